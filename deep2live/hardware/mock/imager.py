"""The light that reaches the mock camera's sensor."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from deep2live.arrays import Array, Floats, Shape
from deep2live.calibration.geometry import warp
from deep2live.calibration.patterns import PackedMask
from deep2live.physics import anatomy
from deep2live.physics.emccd import SensorFlaws
from deep2live.physics.forward import ForwardModel
from deep2live.physics.life import Life
from deep2live.physics.living import LivingSpecimen, Moment, bend, cut_sections
from deep2live.physics.optics import Optics
from deep2live.physics.scattering import Tissue
from deep2live.physics.specimens import Point, Spheres, View

type Mirrors = Array | PackedMask
OPTICS, TISSUE = Optics(), Tissue()
_LEAK = 0.005  # through an off mirror
_SECTION_UM = 5.0
_SHIFT_HEADING = 0.6  # radians from the x axis, in which the tissue moves the patterns
_SWING_PER_RMS = 3.0
_AWAKE = Life.awake()
_SPECIMEN_UM = (40.0, 200.0, 200.0)
_REFERENCE_MS = 17.8  # the exposure at which `peak_photons` holds
_LAYER_PHOTONS = 500.0  # per frame, whatever the exposure: a user would set the laser so


@dataclass(frozen=True)
class Scene:
    """Everything that decides the expected image, but for the mirrors and the time."""

    sensor_shape: Shape = (256, 256)
    specimen: str = "dendrites"
    slide: str = "specimen"
    depth_sl: float = 4.0
    peak_photons: float = 47.0
    seed: int = 1
    rotation_deg: float = 2.0
    mirrored: bool = False
    pixels_per_mirror: float = 0.5
    vignetting: float = 0.35  # the light lost in the corners
    drift_px: float = 0.0
    breathing_um: float = 3.0  # the swing of each breath, with heartbeats and twitches to match
    other_planes_um: float = _AWAKE.other_planes_um
    pattern_shift_um: float = _AWAKE.pattern_shift_um
    pattern_blur_um: float = _AWAKE.pattern_blur_um
    flicker: float = _AWAKE.flicker
    # The sensor gains these after it is calibrated, so the thin layer does not show them.
    hot_pixel_share: float = 0.0
    column_offset_counts: float = 0.0
    bleaching_s: float = 0.0  # the lit time in which the dye fades by a factor of e; 0 for never
    jolt_px: tuple[float, float] = (0.0, 0.0)
    stage_um: tuple[float, float, float] = (0.0, 0.0, 0.0)
    offset_um: tuple[float, float, float] = (0.0, 0.0, 0.0)  # of the specimen, on the stage's axes

    @property
    def view_um(self) -> Array:
        """The z, y and x in the specimen that is in the middle of the field."""
        return np.subtract(self.stage_um, self.offset_um)

    @property
    def life(self) -> Life:
        motion_um = self.breathing_um / _SWING_PER_RMS
        return Life(
            motion_um=motion_um,
            axial_motion_um=motion_um * _AWAKE.axial_motion_um / _AWAKE.motion_um,
            strain=_AWAKE.strain,
            other_planes_um=self.other_planes_um,
            pattern_shift_um=self.pattern_shift_um,
            pattern_blur_um=self.pattern_blur_um,
            firing=True,
        )

    @property
    def dmd_shape(self) -> Shape:
        """Larger than the sensor's field at any rotation."""
        side = 16 * int(np.hypot(*self.sensor_shape) / self.pixels_per_mirror / 16 + 1)
        return side, side + 32

    @property
    def mirror_to_pixel(self) -> Array:
        angle = np.radians(self.rotation_deg)
        linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear *= self.pixels_per_mirror * np.array([-1 if self.mirrored else 1, 1])
        sensor_centre, dmd_centre = (
            (np.array(s[::-1]) - 1) / 2 for s in (self.sensor_shape, self.dmd_shape)
        )
        return np.column_stack([linear, sensor_centre - linear @ dmd_centre + (self.drift_px, 0)])


class Imager:
    """Expected photons for one scene."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        height, width = scene.sensor_shape
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        self._beam = ((1 - scene.vignetting) ** ((y**2 + x**2) / 2)).astype(np.float32)
        depth_sl = scene.depth_sl + float(scene.view_um[0]) / TISSUE.scattering_length_um
        self._model = ForwardModel(scene.sensor_shape, OPTICS, TISSUE, min(depth_sl, 12))
        self._life = scene.life
        self._rng = np.random.default_rng([scene.seed, 1])
        stale = scene.slide == "specimen"
        self.flaws = SensorFlaws(
            scene.sensor_shape,
            stale * scene.hot_pixel_share,
            stale * scene.column_offset_counts,
            np.random.default_rng(scene.seed),
        )
        fires = _specimen(scene.specimen, scene.seed).cell_count > 0
        self._changes = (fires or scene.breathing_um > 0) and scene.slide == "specimen"
        # Keyed by identity, and kept only while something else holds the mirrors' image.
        self._seen: dict[int, tuple[Callable[[], Mirrors | None], Array]] = {}

    def truth(self, times_s: ArrayLike | None = None) -> Floats:
        """The point-scanned image over these times, at its mean position; or else at rest."""
        if times_s is None:
            focal = self._tissue.at(0, np.zeros(3)).focal
        else:
            times_s = np.atleast_1d(times_s)
            focal = self._tissue.mean(times_s, self._tissue.displacement_px(times_s))
        return np.asarray(self._model.truth(focal) * self._beam)

    def shifts_px(self, times_s: Array) -> Array:
        """(time, y and x): where the animal's own motion puts the specimen."""
        return self._tissue.displacement_px(times_s)[:, 1:]

    def cells_px(self) -> dict[int, tuple[float, float, float]]:
        """The y, x and diameter of each soma that is in view and in focus, by its cell number."""
        table, centre_px = (
            _specimen(self.scene.specimen, self.scene.seed).table,
            np.array(self.scene.sensor_shape) / 2,
        )
        cells = {}
        for *position_um, radius_um, density, cell in table[
            (table[:, 3] > 3.9) & (table[:, 5] >= 0)
        ]:
            z_um, *across_um = np.subtract(position_um, self.scene.view_um)
            across_px, radius_px = (
                np.divide(across_um, OPTICS.pixel_um),
                radius_um / OPTICS.pixel_um,
            )
            if (
                density > 0
                and abs(z_um) < radius_um
                and (abs(across_px) + radius_px < centre_px).all()
            ):
                y, x = (across_px + centre_px - 0.5).tolist()
                cells[int(cell)] = y, x, 1.6 * float(radius_px)
        return cells

    def photons(
        self,
        mirrors: Mirrors,
        time_s: float,
        exposure_ms: float,
        stimulus_ages_s: Sequence[float] = (),
    ) -> Floats:
        if id(mirrors) not in self._seen or self._seen[id(mirrors)][0]() is not mirrors:
            self._seen = {key: seen for key, seen in self._seen.items() if seen[0]() is not None}
            self._seen[id(mirrors)] = weakref.ref(mirrors), self._prepare(np.asarray(mirrors))
        prepared = self._seen[id(mirrors)][1]
        if self.scene.slide == "thin-layer":
            return prepared.astype(np.float32)
        if self._changes:
            displacement_px = self._tissue.displacement_px(np.array([time_s]))[0]
            moment = self._tissue.at(time_s, displacement_px, stimulus_ages_s)
            prepared = self._project(prepared, moment)
        laser = 1 + self.scene.flicker * self._rng.standard_normal()
        return np.asarray(prepared * np.float32(exposure_ms * laser))

    def forget(self, mirrors: Mirrors) -> None:
        """Free what was prepared for mirrors that will not be asked for again soon."""
        self._seen.pop(id(mirrors), None)

    @cached_property
    def _tissue(self) -> LivingSpecimen:
        scene = self.scene
        z_um, y_um, x_um = np.subtract(
            scene.view_um, np.multiply((0, *scene.jolt_px), OPTICS.pixel_um)
        )
        return _living(
            scene.specimen, scene.seed, scene.sensor_shape, (z_um, y_um, x_um), self._life
        )

    def _prepare(self, mirrors: Array) -> Array:
        """The finished image if nothing changes with time, and otherwise the excitation."""
        lit: Array = mirrors > 0
        if lit.size > 1:
            lit = warp(lit, self.scene.mirror_to_pixel, self.scene.sensor_shape)
        light = ((_LEAK + (1 - _LEAK) * lit) * self._beam)[None]
        if self.scene.slide == "thin-layer":
            # Half precision errs by a hundredth of the shot noise, and halves what a set takes.
            return np.asarray(self._model.thin_layer(light)[0] * _LAYER_PHOTONS, np.float16)
        light = bend(light, self._life, OPTICS.pixel_um, _SHIFT_HEADING)
        excitation = self._model.excite(light)[:, 0]
        if self._changes:
            return excitation
        return self._project(excitation, self._tissue.at(0, np.zeros(3)))

    def _project(self, excitation: Floats, moment: Moment) -> Floats:
        scene = self.scene
        power = scene.peak_photons / _half_lit_peak(
            scene.specimen, scene.seed, scene.depth_sl, scene.sensor_shape, scene.other_planes_um
        )
        light = self._model.collect_alone(self._tissue.emission(moment, excitation))
        return light * np.float32(power / _REFERENCE_MS)


@lru_cache(4)
def _specimen(kind: str, seed: int) -> Spheres:
    return anatomy.draw(kind, _SPECIMEN_UM, np.random.default_rng(seed), crowding=0.7)


@lru_cache(4)
def _living(kind: str, seed: int, shape: Shape, centre_um: Point, life: Life) -> LivingSpecimen:
    view = View(shape, OPTICS.pixel_um, centre_um, slab_um=_SECTION_UM)
    sections = cut_sections(_specimen(kind, seed), view, life, focal_weight=1)
    return LivingSpecimen(sections, shape, OPTICS.pixel_um, life, seed)


@lru_cache(4)
def _half_lit_peak(
    kind: str, seed: int, depth_sl: float, shape: Shape, other_planes_um: float
) -> float:
    """The laser power is set once, at the stage's origin, so moving changes the brightness."""
    tissue = _living(kind, seed, shape, (0, 0, 0), Life(other_planes_um=other_planes_um))
    light = tissue.emission(tissue.at(0, np.zeros(3)), np.full((1, *shape), 0.5, np.float32))
    return max(
        float(ForwardModel(shape, OPTICS, TISSUE, depth_sl).collect_alone(light).max()), 1e-9
    )
