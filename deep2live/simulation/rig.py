"""A simulated microscope that turns a specimen into a burst and its truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deep2live.arrays import Array, Counts, Floats
from deep2live.calibration.calibration import Calibration, Provenance
from deep2live.physics.emccd import Emccd
from deep2live.physics.forward import ForwardModel
from deep2live.physics.optics import Optics
from deep2live.physics.scattering import Tissue


@dataclass(frozen=True)
class Acquired:
    burst: Counts
    truth: Floats  # the point-scanned image, in the specimen's units
    photons_per_unit: float  # what scaled the forward model's output to photons


class SimulatedRig:
    """Fixed patterns, optics and depth. `illumination` (n, y, x) is the light at the sample."""

    def __init__(
        self,
        illumination: Array,
        depth_sl: float,
        optics: Optics,
        tissue: Tissue,
        camera: Emccd,
        defocus_um: Sequence[float] = (0.0,),
        *,
        measured: bool = False,
    ) -> None:
        """With `measured`, the illumination comes from a calibration and is already blurred."""
        shape = illumination.shape[1], illumination.shape[2]
        self.camera = camera
        self.model = ForwardModel(shape, optics, tissue, depth_sl, defocus_um)
        self.excitation = self.model.excite(illumination)
        self._illumination = illumination
        if measured and 0 in defocus_um:
            self.excitation[list(defocus_um).index(0)] = illumination

    def calibrate(self, rng: np.random.Generator, photons: float = 5000) -> Calibration:
        """A calibration that averaged `photons` under each on mirror, over 50 frames."""
        camera, repeats = self.camera, 50
        layer = self.model.thin_layer(self._illumination)
        noise = rng.standard_normal(layer.shape, np.float32)
        variance = np.maximum(layer, 0) * (camera.excess_noise_squared / photons)
        seen = (layer + noise * np.sqrt(variance)) * (photons / repeats)
        dark = camera.expose(np.zeros((8, *self.model.shape)), rng).mean(axis=0, dtype=np.float32)
        counts = (seen * camera.counts_per_photon).astype(np.float32)
        return Calibration(counts, dark, Provenance(simulated=True))

    def acquire(
        self,
        volume: Floats,
        peak_photons: float,
        rng: np.random.Generator,
        *,
        flicker: float = 0.0,
        stray: Floats | None = None,
        photons_per_unit: float | None = None,
    ) -> Acquired:
        """`stray` is unpatterned light from outside the frame, relative to the mean frame.

        Pass an earlier result's `photons_per_unit` to keep its laser power, whatever the peak.
        """
        light = self.model.project(self.excitation, volume)
        if stray is not None:
            light += stray * light.mean()
        if photons_per_unit is None:
            photons_per_unit = peak_photons / max(float(light.max()), 1e-12)
        laser = 1 + flicker * rng.standard_normal((len(light), 1, 1), np.float32)
        light *= laser * photons_per_unit
        return Acquired(self.camera.expose(light, rng), self.model.truth(volume), photons_per_unit)
