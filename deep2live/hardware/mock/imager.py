"""The light that reaches the mock camera's sensor."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from deep2live.arrays import Array, Floats, Shape
from deep2live.calibration.geometry import warp
from deep2live.physics import anatomy
from deep2live.physics.forward import ForwardModel
from deep2live.physics.optics import Optics
from deep2live.physics.scattering import Tissue
from deep2live.physics.specimens import Spheres, View

OPTICS, TISSUE = Optics(), Tissue()
_LEAK = 0.005  # through an off mirror
_SECTION_UM = 5.0
_BREATHS_PER_S = 1.2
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
    breathing_um: float = 0.0
    bleaching_s: float = 0.0  # the lit time in which the dye fades by a factor of e; 0 for never
    jolt_px: tuple[float, float] = (0.0, 0.0)
    stage_um: tuple[float, float, float] = (0.0, 0.0, 0.0)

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
        depth_sl = scene.depth_sl + scene.stage_um[0] / TISSUE.scattering_length_um
        self._model = ForwardModel(scene.sensor_shape, OPTICS, TISSUE, min(depth_sl, 12))
        self._active = (
            scene.specimen == "somata" or scene.breathing_um > 0
        ) and scene.slide == "specimen"
        self._still = self._volume(None)
        # Keyed by identity, with the image kept so that its identity is not given out again.
        self._seen: dict[int, tuple[Array, Floats]] = {}

    def truth(self, time_s: float | None = None) -> Floats:
        return np.asarray(self._model.truth(self._volume(time_s)) * self._beam)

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
            z_um, *across_um = np.subtract(position_um, self.scene.stage_um)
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

    def photons(self, mirrors: Array, time_s: float, exposure_ms: float) -> Floats:
        if id(mirrors) not in self._seen:
            if len(self._seen) > 256:
                self._seen.clear()
            self._seen[id(mirrors)] = mirrors, self._prepare(mirrors)
        prepared = self._seen[id(mirrors)][1]
        if self.scene.slide == "thin-layer":
            return prepared
        per_ms = self._project(prepared, self._volume(time_s)) if self._active else prepared
        return np.asarray(per_ms * exposure_ms)

    def _prepare(self, mirrors: Array) -> Floats:
        """The finished image if nothing changes with time, and otherwise the excitation."""
        lit: Array = mirrors > 0
        if lit.size > 1:
            lit = warp(lit, self.scene.mirror_to_pixel, self.scene.sensor_shape)
        light = ((_LEAK + (1 - _LEAK) * lit) * self._beam)[None]
        if self.scene.slide == "thin-layer":
            return np.asarray(self._model.thin_layer(light)[0] * _LAYER_PHOTONS)
        excitation = self._model.excite(light)
        return excitation if self._active else self._project(excitation, self._still)

    def _project(self, excitation: Floats, volume: Floats) -> Floats:
        scene = self.scene
        power = scene.peak_photons / _half_lit_peak(
            scene.specimen, scene.seed, scene.depth_sl, scene.sensor_shape
        )
        return np.asarray(self._model.project(excitation, volume)[0] * (power / _REFERENCE_MS))

    def _volume(self, time_s: float | None) -> Floats:
        scene = self.scene
        spheres, (z_um, y_um, x_um) = _specimen(scene.specimen, scene.seed), scene.stage_um
        y_um, x_um = np.array([y_um, x_um]) - np.array(scene.jolt_px) * OPTICS.pixel_um
        if time_s is not None:
            # A breath is a short swing with a long rest, along one direction.
            swing_um = scene.breathing_um * np.sin(np.pi * _BREATHS_PER_S * time_s) ** 8
            y_um, x_um = y_um + 0.8 * swing_um, x_um + 0.6 * swing_um
            spheres = spheres.with_activity(
                anatomy.calcium_gain(spheres.cell_count, time_s, scene.seed)
            )
        return spheres.render(
            View(scene.sensor_shape, OPTICS.pixel_um, (z_um, y_um, x_um), slab_um=_SECTION_UM)
        )


@lru_cache(4)
def _specimen(kind: str, seed: int) -> Spheres:
    return anatomy.draw(kind, _SPECIMEN_UM, np.random.default_rng(seed), crowding=0.7)


@lru_cache(4)
def _half_lit_peak(kind: str, seed: int, depth_sl: float, shape: Shape) -> float:
    """The laser power is set once, at the stage's origin, so moving changes the brightness."""
    volume = _specimen(kind, seed).render(View(shape, OPTICS.pixel_um, slab_um=_SECTION_UM))
    half_lit = np.full((1, 1, *shape), 0.5, np.float32)
    return max(
        float(ForwardModel(shape, OPTICS, TISSUE, depth_sl).project(half_lit, volume).max()), 1e-9
    )
