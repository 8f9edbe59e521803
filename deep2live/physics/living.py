"""The light that a thick, moving, firing specimen gives off under a pattern."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from deep2live.arrays import Array, Floats, Shape, blur, resize
from deep2live.physics.anatomy import calcium_gain, evoked_gain
from deep2live.physics.fields import smooth_field
from deep2live.physics.life import Life, Motion
from deep2live.physics.specimens import Spheres, Stack, View

# Out of focus, light spreads in a cone. These are its standard deviations for each micrometre of
# defocus, at NA 1. Two-photon excitation squares the light, which narrows it.
_EMISSION_SPREAD = 0.45
_PATTERN_SPREAD = 0.32
_SLAB_EDGES_UM = (2.5, 5.0, 9.0, 14.0, 20.0)  # from the focal plane; the first ends its own slab
_AXIAL_STEP_UM = 1.0
_PROCESS_RADIUS_UM = 1.5
_BLOOD_CELL_UM = 3.0


class Layer(NamedTuple):
    """The tissue at one distance above and below the plane, weighted by its excitation."""

    defocus_um: float
    image: Floats


@dataclass(frozen=True)
class Sections:
    """A specimen at rest. Its images may have an even margin around the frame."""

    focal: Floats  # (plane, y, x), for the forward model's planes
    others: Sequence[Layer] = ()
    neighbours: Floats | None = None  # `focal` a step shallower and a step deeper
    cells: Array | None = None  # the number of the cell at each voxel of `focal`, or -1
    cell_count: int = 0  # in the whole specimen, so that a cell fires alike in any view
    # The thin processes alone, and their cells. One that fires can outshine a soma that hid it.
    processes: tuple[Floats, Array] | None = None


def axial_response(low_um: float, high_um: float, fwhm_um: float) -> float:
    """The integral between two depths of temporal focusing's 1 / sqrt(1 + (z / z0)^2)."""
    z0_um = fwhm_um / np.sqrt(12)
    return float(z0_um * (np.arcsinh(high_um / z0_um) - np.arcsinh(low_um / z0_um)))


def cut_sections(
    specimen: Spheres | Stack, view: View, life: Life, focal_weight: float
) -> Sections:
    """`focal_weight` is what the forward model's planes together give for a density of 1."""
    margin_px = int(np.ceil(4 * life.motion_um / view.pixel_um))
    view = replace(view, shape=(view.shape[0] + 2 * margin_px, view.shape[1] + 2 * margin_px))

    def shifted(z_um: float) -> View:
        return replace(view, centre_um=(view.centre_um[0] + z_um, *view.centre_um[1:]))

    others = _other_planes(specimen, view, life, focal_weight)
    neighbours = None
    if life.axial_motion_um:
        neighbours = np.array([specimen.render(shifted(side * _AXIAL_STEP_UM)) for side in (-1, 1)])
    focal = specimen.render(view)
    if life.firing and isinstance(specimen, Spheres) and specimen.cell_count:
        thin = specimen.thinner_than(_PROCESS_RADIUS_UM)
        processes = thin.render(view), thin.cells(view)
        cells = specimen.cells(view)
        return Sections(focal, others, neighbours, cells, specimen.cell_count, processes)
    return Sections(focal, others, neighbours)


def _other_planes(
    specimen: Spheres | Stack, view: View, life: Life, focal_weight: float
) -> list[Layer]:
    """The nearest tissue, which still sees some of the pattern, and all that lies beyond it."""
    # They are too blurred to need every pixel.
    half = -(-view.shape[0] // 2), -(-view.shape[1] // 2)
    coarse = replace(view, shape=half, pixel_um=2 * view.pixel_um)
    own_slab = 2 * axial_response(0, _SLAB_EDGES_UM[0], life.axial_fwhm_um)
    slabs = []
    for low_um, high_um in pairwise(np.minimum(_SLAB_EDGES_UM, life.other_planes_um)):
        if high_um > low_um:
            middle_um = float(low_um + high_um) / 2
            both_sides = replace(
                coarse, defocus_um=(-middle_um, middle_um), slab_um=high_um - low_um
            )
            weight = focal_weight * axial_response(low_um, high_um, life.axial_fwhm_um) / own_slab
            slabs.append(
                Layer(middle_um, specimen.render(both_sides).sum(axis=0) * np.float32(weight))
            )
    for defocus_um, image in slabs[2:]:
        extra_um = _EMISSION_SPREAD * np.sqrt(defocus_um**2 - slabs[1].defocus_um ** 2)
        slabs[1].image[:] += _wide_blur(image, extra_um / coarse.pixel_um)
    return [Layer(defocus_um, resize(image, view.shape)) for defocus_um, image in slabs[:2]]


class Moment(NamedTuple):
    """The specimen during one exposure, as it lies in the frame."""

    focal: Floats
    others: list[Layer]  # at half resolution, which is finer than their blur


class LivingSpecimen:
    """Sections that move, fire, flow and bleach."""

    def __init__(
        self,
        sections: Sections,
        shape: Shape,
        pixel_um: float,
        life: Life,
        seed: int,
    ) -> None:
        self.shape = shape
        self.life = life
        self._sections = sections
        self._pixel_um = pixel_um
        self._motion = Motion(life, seed)
        self._seed = seed
        rng = np.random.default_rng([seed, 13])
        whole = sections.focal.shape[1], sections.focal.shape[2]
        margins = np.subtract(whole, shape) / 2
        self._grid = (np.indices(shape) + margins[:, None, None]).astype(np.float32)
        self._give = 1 + life.strain * np.array([smooth_field(shape, 200, rng) for _ in "yx"])
        if life.flow_um_per_s:
            field = smooth_field(whole, _BLOOD_CELL_UM / pixel_um, rng)
            self._shadows = np.clip(1 - field, 0.2, 1)
            heading = rng.uniform(0, 2 * np.pi)
            self._flow_direction = np.array([np.sin(heading), np.cos(heading)])

    def displacement_px(self, times_s: Array) -> Array:
        """(time, z y x) from the tissue's resting position."""
        return self._motion.displacement_um(times_s) / self._pixel_um

    def at(
        self, time_s: float, displacement_px: Array, stimulus_ages_s: Sequence[float] = ()
    ) -> Moment:
        """The specimen at this time, moved by (z, y, x), and so long after each stimulus."""
        focal = self._unmoved(time_s, displacement_px[0], stimulus_ages_s)
        rows, columns = self._grid - displacement_px[1:, None, None].astype(np.float32) * self._give
        half = -(-self.shape[0] // 2), -(-self.shape[1] // 2)
        half_rows, half_columns = resize(rows, half), resize(columns, half)
        fading = self._fading(time_s)
        return Moment(
            np.array([_sample(plane, rows, columns) for plane in focal]),
            [
                Layer(defocus_um, fading * _sample(image, half_rows, half_columns))
                for defocus_um, image in self._sections.others
            ],
        )

    def mean(self, times_s: Array, displacement_px: Array) -> Floats:
        """The focal planes averaged over some exposures, held at their mean position."""
        depths_px = displacement_px[:, 0]
        total = sum(map(self._unmoved, times_s, depths_px, strict=True)) / np.float32(len(times_s))
        mean_px = displacement_px[:, 1:].mean(axis=0).astype(np.float32)
        rows, columns = self._grid - mean_px[:, None, None] * self._give
        # Linear interpolation, which stands for the smear of one exposure, would blur the truth.
        planes = [_sample(plane, rows, columns, cv2.INTER_LANCZOS4) for plane in np.asarray(total)]
        return np.maximum(planes, 0)

    def _unmoved(self, time_s: float, z_px: float, stimulus_ages_s: Sequence[float] = ()) -> Floats:
        """The focal planes with their margin, before any motion in the plane."""
        sections = self._sections
        focal = sections.focal
        if sections.neighbours is not None:
            # Tissue that sinks brings its shallower parts into focus.
            share = np.float32(min(abs(z_px) * self._pixel_um / _AXIAL_STEP_UM, 1))
            focal = focal + share * (sections.neighbours[int(z_px < 0)] - focal)
        if sections.cells is not None:
            spontaneous = calcium_gain(sections.cell_count, time_s, self._seed)
            gains = np.append(spontaneous + evoked_gain(sections.cell_count, stimulus_ages_s), 1)
            focal = focal * gains.astype(np.float32).take(sections.cells)
            if sections.processes is not None:
                image, cells = sections.processes
                firing = np.where(gains > 1.01, gains, 0).astype(np.float32)
                focal = np.maximum(focal, image * firing.take(cells))
        if self.life.flow_um_per_s:
            moved_px = self._flow_direction * self.life.flow_um_per_s * time_s / self._pixel_um
            focal = focal * np.roll(self._shadows, np.rint(moved_px).astype(int), (0, 1))
        return focal * self._fading(time_s)

    def emission(self, moment: Moment, excitation: Floats) -> Floats:
        """The light (plane, y, x) under one pattern's excitation (plane, y, x).

        Other planes see the pattern faded. Their light joins the middle plane's, out of focus.
        """
        light = excitation * moment.focal
        if moment.others:
            middle = len(light) // 2
            half = moment.others[0].image.shape[0], moment.others[0].image.shape[1]
            pattern = resize(excitation[middle], half, cv2.INTER_AREA)
            haze = np.zeros(half, np.float32)
            for defocus_um, image in moment.others:
                defocus_sites = defocus_um / (2 * self._pixel_um)
                faded = _wide_blur(pattern, _PATTERN_SPREAD * defocus_sites)
                haze += _wide_blur(faded * image, _EMISSION_SPREAD * defocus_sites)
            light[middle] += resize(haze, self.shape)
        return light

    def _fading(self, time_s: float) -> np.float32:
        bleaching_s = self.life.bleaching_s
        return np.float32(np.exp(-time_s / bleaching_s) if bleaching_s else 1)


def pattern_shift_px(life: Life, pixel_um: float, heading: float) -> Array:
    """The patterns' shift (y, x) in the tissue, towards a heading in radians."""
    distance_px = life.pattern_shift_um / pixel_um
    return np.array([distance_px * np.sin(heading), distance_px * np.cos(heading)])


def bend(light: Array, life: Life, pixel_um: float, heading: float) -> Floats:
    """Patterns (n, y, x) as the tissue shifts and softens them."""
    if not (life.pattern_shift_um or life.pattern_blur_um):
        return np.asarray(light, np.float32)
    shift_px = pattern_shift_px(life, pixel_um, heading)
    rows, columns = (np.indices(light.shape[1:]) - shift_px[:, None, None]).astype(np.float32)
    softened = (blur(pattern, life.pattern_blur_um / pixel_um) for pattern in light)
    return np.array([_sample(pattern, rows, columns) for pattern in softened])


def _sample(
    image: Floats, rows: Floats, columns: Floats, interpolation: int = cv2.INTER_LINEAR
) -> Floats:
    sampled = cv2.remap(image, columns, rows, interpolation, borderMode=cv2.BORDER_REFLECT)
    return np.asarray(sampled, np.float32)


def _wide_blur(image: Floats, sigma_px: float) -> Floats:
    """A Gaussian blur whose cost does not grow with its width."""
    factor = int(sigma_px / 1.5)
    if factor < 2:
        return blur(image, sigma_px)
    shape = image.shape[0], image.shape[1]
    coarse = resize(image, (-(-shape[0] // factor), -(-shape[1] // factor)), cv2.INTER_AREA)
    return resize(blur(coarse, np.sqrt((sigma_px / factor) ** 2 - 0.25)), shape)
