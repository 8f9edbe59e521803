"""Random microscopes and specimens, wide enough that one model serves every lab."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
from numpy.random import Generator

from deep2live.arrays import Array, Floats, Shape, blur
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.patterns import PatternDesign
from deep2live.physics import anatomy, two_gaussian
from deep2live.physics.emccd import Emccd
from deep2live.physics.fields import smooth_field
from deep2live.physics.life import Life
from deep2live.physics.optics import Optics
from deep2live.physics.scattering import Tissue
from deep2live.physics.specimens import Stack, View
from deep2live.simulation.rig import SimulatedRig

_DEFAULT_MIX = {
    "dendrites": 0.27,
    "twigs": 0.04,
    "vessels": 0.17,
    "organelles": 0.16,
    "beads": 0.13,
    "somata": 0.07,
    "cortex": 0.08,
    "texture": 0.08,
}
_PATTERN_COUNTS = {8: 0.17, 12: 0.02, 16: 0.12, 32: 0.65, 64: 0.028, 128: 0.008, 256: 0.004}


@dataclass(frozen=True)
class Conditions:
    """What a model is trained for. Anything left unset is drawn from the full range."""

    specimens: Sequence[str | Stack] = ()
    depth_sl: tuple[float, float] = (0, 7)
    peak_photons: tuple[float, float] = (2, 500)
    calibration: Calibration | None = None
    optics: Optics | None = None
    tissue: Tissue | None = None
    life: Life | None = None

    def choose_specimen(self, default_mix: dict[str, float], rng: Generator) -> str | Stack:
        if self.specimens:
            return self.specimens[int(rng.integers(len(self.specimens)))]
        return str(rng.choice(list(default_mix), p=list(default_mix.values())))

    def describe(self) -> dict[str, object]:
        """For a model's record. None stands for the full random range."""
        names = [s if isinstance(s, str) else f"stack {s.voxels.shape}" for s in self.specimens]
        patterns = self.calibration.patterns if self.calibration else None
        return {
            "specimens": names or None,
            "depth_sl": self.depth_sl,
            "peak_photons": self.peak_photons,
            "patterns_sha256": None if patterns is None else sha256(patterns.tobytes()).hexdigest(),
            "optics": self.optics and self.optics.model_dump(),
            "tissue": self.tissue and self.tissue.model_dump(),
            "life": self.life and self.life.model_dump(),
        }


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_peak_photons(conditions: Conditions, rng: Generator) -> float:
    # The mean of two draws favours the middle of the range, where experiments are.
    return float(np.sqrt(np.prod([log_uniform(rng, *conditions.peak_photons) for _ in range(2)])))


def random_rig(conditions: Conditions, shape: Shape, rng: Generator) -> tuple[SimulatedRig, View]:
    tissue = conditions.tissue or Tissue(
        scattering_length_um=log_uniform(rng, 35, 90),
        law="two-gaussian" if rng.random() < 0.35 else "monte-carlo",
    )
    optics = conditions.optics or _random_optics(tissue, rng)
    camera = Emccd(em_gain=log_uniform(rng, 100, 1000), electrons_per_count=rng.uniform(12, 25))
    if rng.random() < 0.1:  # no multiplication, as on a CMOS camera
        camera = Emccd(em_gain=1, electrons_per_count=0.4, read_noise_electrons=rng.uniform(1, 2))
    low, high = conditions.depth_sl
    depth_sl = low + (high - low) * rng.beta(1.6, 1.15)
    view = View(shape, optics.pixel_um, slab_um=log_uniform(rng, 2.5, 20))
    if rng.random() < 0.06:
        view = View(shape, optics.pixel_um, defocus_um=(-1.0, 0.0, 1.0), slab_um=1.0)
    if conditions.calibration is None:
        light = _random_illumination(shape, rng)
    else:
        light = conditions.calibration.patterns / conditions.calibration.on_level.max()
    measured = conditions.calibration is not None
    rig = SimulatedRig(
        light,
        depth_sl,
        optics,
        tissue,
        camera,
        view.defocus_um,
        measured=measured,
        life=conditions.life or _random_wear(optics.pixel_um, rng),
        seed=int(rng.integers(2**31)),
    )
    return rig, view


def _random_wear(pixel_um: float, rng: Generator) -> Life:
    """What has happened to the patterns and the sensor since the calibration."""
    bent, stale = rng.random() < 0.55, rng.random() < 0.12
    return Life(
        pattern_shift_um=bent * pixel_um * abs(rng.normal(0, 2)),
        pattern_blur_um=bent * pixel_um * rng.uniform(0, 1.3),
        hot_pixel_share=stale * log_uniform(rng, 1e-4, 2e-3),
        column_offset_counts=stale * log_uniform(rng, 1, 40),
    )


def _random_optics(tissue: Tissue, rng: Generator) -> Optics:
    """Excitation and detection are blurred about equally, as by one objective.

    A calibration shows only their joint blur. A truth much sharper than the detection would
    teach the network to deconvolve by a guess.
    """
    pixel_um = 0.33 if rng.random() < 0.5 else log_uniform(rng, 0.17, 0.8)
    optics = Optics(pixel_um=pixel_um, emission_blur_um=pixel_um * rng.uniform(0, 0.9))
    if tissue.law == "two-gaussian":  # its ballistic part is blurred already
        optics = Optics(pixel_um=pixel_um, emission_blur_um=optics.emission_blur_um / 3)
        blur_um = two_gaussian.sharp_sigma_um(optics)
    else:
        # Diffraction spreads the emission further than it does the two-photon excitation.
        blur_um = float(np.hypot(optics.emission_blur_um, min(0.2, 0.65 * pixel_um)))
    return optics.model_copy(update={"excitation_blur_um": blur_um * rng.uniform(0.88, 1.12)})


def _random_illumination(shape: Shape, rng: Generator) -> Floats:
    count = int(rng.choice(list(_PATTERN_COUNTS), p=list(_PATTERN_COUNTS.values())))
    design = PatternDesign(
        kind=rng.choice(["balanced", "random", "hadamard"], p=[0.55, 0.35, 0.1]),
        count=count,
        fill=rng.choice([0.5, 0.375, 0.25, 0.125], p=[0.72, 0.04, 0.17, 0.07]),
        seed=int(rng.integers(2**31)),
    )
    cell_px = float(np.clip(rng.lognormal(np.log(4), 0.35), 1.8, 12))
    angle = rng.choice([0, rng.normal(0, 0.06), rng.uniform(0, np.pi / 2)], p=[0.2, 0.6, 0.2])
    y, x = np.indices(shape, np.float32)
    side = int(1.5 * max(shape) / cell_px) + 4
    cells = design.cells((side, side)).reshape(count, -1)
    light = np.zeros((count, *shape), np.float32)
    origin = side / 2 + rng.random(2)
    for dy, dx in [(-0.125, -0.375), (0.125, 0.375), (0.375, -0.125), (-0.375, 0.125)]:
        v, u = (y + dy - shape[0] / 2) / cell_px, (x + dx - shape[1] / 2) / cell_px
        rows = (origin[0] + v * np.cos(angle) + u * np.sin(angle)).astype(int)
        columns = (origin[1] + u * np.cos(angle) - v * np.sin(angle)).astype(int)
        light += cells.take(rows * side + columns, axis=1)

    centre_y, centre_x = rng.normal(0.5, 0.12, 2) * shape
    falloff = rng.uniform(0, 1.8) / max(*shape, 192) ** 2
    beam = np.exp(-falloff * ((y - centre_y) ** 2 + (x - centre_x) ** 2))
    if rng.random() < 0.05:  # the DMD does not fill the camera
        edge = (y - centre_y) * np.cos(angle) + (x - centre_x) * np.sin(angle)
        beam *= rng.choice([-1, 1]) * edge < rng.uniform(0.2, 0.5) * min(shape)
    leak = rng.choice([0, rng.uniform(0, 0.08)])
    return np.asarray((leak + (1 - leak) / 4 * light) * beam, np.float32)


def random_volume(conditions: Conditions, view: View, rng: Generator) -> Floats:
    """A specimen (plane, y, x) with something in view."""
    for _ in range(100):
        choice = conditions.choose_specimen(_DEFAULT_MIX, rng)
        if isinstance(choice, Stack):
            volume = _from_stack(choice, view, rng)
        else:
            volume = _roughen(_drawn(choice, view, rng), rng)
        if volume.max() > 0:
            break
    return np.asarray(volume / max(float(volume.max()), 1e-12), np.float32)


def _from_stack(stack: Stack, view: View, rng: Generator) -> Floats:
    z, y, x = rng.uniform(-0.5, 0.5, 3) * stack.extent_um
    return stack.render(View(view.shape, view.pixel_um, (z, y, x), view.defocus_um))


def _drawn(kind: str, view: View, rng: Generator) -> Floats:
    if kind == "texture":
        field = smooth_field(view.shape, log_uniform(rng, 3, 30), rng)
        field += rng.random() * smooth_field(view.shape, log_uniform(rng, 15, 80), rng)
        field = 1.2 - 3 * abs(field) if rng.random() < 0.3 else field  # ridges, like membranes
        image = np.clip((field - rng.uniform(-0.5, 1.1)) * log_uniform(rng, 0.3, 6), 0, 1)
        return np.array([image * glow(view.shape, 60, 0.6, rng)] * len(view.defocus_um))
    # Drawing at another pixel size varies the size of everything.
    pixel_um = view.pixel_um * log_uniform(rng, 0.6, 1.4)
    box_um = (4.0, view.shape[0] * pixel_um, view.shape[1] * pixel_um)
    spheres = anatomy.draw(kind, box_um, rng, crowding=log_uniform(rng, 0.7, 4))
    return spheres.render(View(view.shape, pixel_um, (0, 0, 0), view.defocus_um, view.slab_um))


def glow(shape: Shape, scale_px: float, strength: float, rng: Generator) -> Floats:
    return np.asarray(np.exp(strength * smooth_field(shape, scale_px, rng)))


def _roughen(volume: Floats, rng: Generator) -> Floats:
    """Add what real images have and drawings lack: softness, texture, haze and background."""
    shape = volume.shape[1], volume.shape[2]
    if rng.random() < 0.3:
        return volume
    volume = volume * glow(shape, log_uniform(rng, 25, 120), rng.uniform(0, 0.6), rng)
    sigma_px = rng.uniform(0, 1.2)
    softness = np.clip(0.5 * smooth_field(shape, 60, rng) + rng.uniform(-0.6, 0.4), 0, 1)
    haze, haze_px = log_uniform(rng, 0.01, 0.5), log_uniform(rng, 2, 14)
    texture = glow(shape, log_uniform(rng, 1.5, 8), rng.uniform(0, 0.25), rng)
    planes: list[Array] = []
    for plane in volume:
        sharp = blur(plane * texture, sigma_px)
        planes.append(sharp + softness * (blur(sharp, 2.2) - sharp) + haze * blur(sharp, haze_px))
    volume = np.array(planes) / max(np.max(planes), 1e-12)
    if rng.random() < 0.35:  # the brightest structures are often filled evenly
        volume = np.minimum(volume * rng.uniform(1, 3), 1)
    if rng.random() < 0.7:
        level = log_uniform(rng, 0.001, 0.06)
        volume = volume + level * glow(shape, log_uniform(rng, 8, 100), rng.uniform(0, 0.7), rng)
    return np.asarray(volume, np.float32)
