"""The electron-multiplying camera: photons in, counts out."""

import numba
import numpy as np
from pydantic import BaseModel, Field, PositiveFloat

from deep2live.arrays import Array, Counts, Shape, for_each_frame

STAGE_PROBABILITY = 0.01
# Above this many electrons the output is drawn from one skewed normal with the exact mean
# and variance, which is several times faster than drawing each stage of the chain.
_MANY_ELECTRONS = 5.0


class Emccd(BaseModel, frozen=True, extra="forbid"):
    """Defaults are those of the DEEP² paper's camera."""

    em_gain: float = Field(500, ge=1)
    electrons_per_count: PositiveFloat = 16.6
    bias_counts: float = Field(300, ge=0)
    read_noise_electrons: float = Field(3, ge=0)
    dark_electrons_per_s: float = Field(0.005, ge=0)
    clock_induced_electrons: float = Field(0.001, ge=0)  # per pixel and frame
    full_scale_counts: int = Field(65535, gt=0, le=65535)

    @property
    def counts_per_photon(self) -> float:
        return self.em_gain / self.electrons_per_count

    @property
    def excess_noise_squared(self) -> float:
        """Output variance over that of noiseless gain, for the register's branching process."""
        return 1 + (1 - STAGE_PROBABILITY) / (1 + STAGE_PROBABILITY) * (1 - 1 / self.em_gain)

    def expose(self, photons: Array, rng: np.random.Generator, exposure_s: float = 0.018) -> Counts:
        """Counts for an array of expected photons."""
        frame_count = len(photons) if photons.ndim == 3 else 1
        frames = np.ascontiguousarray(photons, np.float32).reshape(frame_count, -1)
        counts, streams = np.empty(frames.shape, np.uint16), rng.spawn(frame_count)

        def expose_one(index: int) -> None:
            _expose(
                streams[index],
                streams[index].standard_normal(frames.shape[1], np.float32),
                frames[index],
                self.dark_electrons_per_s * exposure_s + self.clock_induced_electrons,
                self.excess_noise_squared - 1,
                self.read_noise_electrons / self.em_gain,
                self.counts_per_photon,
                float(self.bias_counts),
                float(self.full_scale_counts),
                counts[index],
            )

        for_each_frame(expose_one, frame_count)
        return counts.reshape(photons.shape)

    def multiply(self, electrons: Array, rng: np.random.Generator) -> Array:
        """Pass electrons through the register stage by stage: the slow law behind `expose`."""
        stage_count = int(np.ceil(np.log(self.em_gain) / np.log1p(STAGE_PROBABILITY)))
        electrons = electrons.astype(np.int64)
        for _ in range(stage_count):
            electrons += rng.binomial(electrons, self.em_gain ** (1 / stage_count) - 1)
        return electrons


class SensorFlaws:
    """Hot pixels and column offsets, which a dark frame from another day does not show."""

    def __init__(
        self, shape: Shape, hot_share: float, column_counts: float, rng: np.random.Generator
    ) -> None:
        # A hot pixel's charge is multiplied like light, and is as noisy.
        charge = np.exp(rng.uniform(np.log(2), np.log(300), shape))
        self.hot_electrons = np.where(rng.random(shape) < hot_share, charge, 0).astype(np.float32)
        self.column_counts = np.rint(rng.normal(0, column_counts, shape[1])).astype(np.int32)

    def expose(
        self,
        camera: Emccd,
        photons: Array,
        rng: np.random.Generator,
        exposure_s: float = 0.018,
        corner: tuple[int, int] = (0, 0),
    ) -> Counts:
        """Counts for the part of the sensor that starts at `corner` (y, x)."""
        rows, columns = (
            slice(start, start + size)
            for start, size in zip(corner, photons.shape[-2:], strict=True)
        )
        counts = camera.expose(photons + self.hot_electrons[rows, columns], rng, exposure_s)
        if not self.column_counts.any():
            return counts
        offset = counts + self.column_counts[columns]
        return offset.clip(0, camera.full_scale_counts).astype(np.uint16)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _expose(
    rng: np.random.Generator,
    normal: Array,
    photons: Array,
    dark_electrons: float,
    gain_variance: float,
    read_noise: float,
    counts_per_photon: float,
    bias_counts: float,
    full_scale_counts: float,
    counts: Array,
) -> None:
    # Signals are in input electrons until they are digitised.
    for index in range(len(photons)):
        mean = max(photons[index], 0.0) + dark_electrons
        if mean > _MANY_ELECTRONS + 8 * read_noise:
            variance = (1 + gain_variance) * mean + read_noise**2
            centre = np.sqrt(mean * mean - variance / 2)
            signal = (np.sqrt(centre) + np.sqrt(max(mean - centre, 0.0)) * normal[index]) ** 2
        else:
            electrons = 0
            term = np.exp(-mean)
            remaining = rng.random() - term
            while remaining > 0 and term > 0:
                electrons += 1
                term *= mean / electrons
                remaining -= term
            signal = float(electrons)
            if electrons > 0 and gain_variance > 0:
                signal = rng.standard_gamma(electrons / gain_variance) * gain_variance
            signal += read_noise * normal[index]
        counts[index] = min(
            max(signal * counts_per_photon + bias_counts + 0.5, 0), full_scale_counts
        )
