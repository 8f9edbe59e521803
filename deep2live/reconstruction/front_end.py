"""The linear front end: any number of frames in, a fixed set of maps for the network out."""

from dataclasses import dataclass

import numba
import numpy as np

from deep2live.arrays import Array, Floats, bin_mean, blur, pad_to_multiple, resize
from deep2live.calibration.calibration import Calibration
from deep2live.reconstruction import running_sums as planes
from deep2live.reconstruction.running_sums import PATTERN_UNIT, accumulate
from deep2live.workers import Workers

# Trained models depend on everything that `FrontEnd.features` computes. A change to it needs
# a new model input kind, with this one kept for the models that users already have.
FEATURE_COUNT = 20
PHASED_FEATURES = (slice(0, 4), slice(4, 8))  # full-resolution maps, as four phases each
SIZE_MULTIPLE_PX = 16
_FEATURE_LIMIT = np.float32(64)  # keeps fp16 back ends far from overflow

_second_core = Workers(thread_name_prefix="front-end")


@dataclass(frozen=True)
class Features:
    maps: Floats  # (FEATURE_COUNT, y / 2, x / 2), divided by `scale`
    scale: float


class FrontEnd:
    """Everything that depends on the calibration alone. It is read-only once built.

    Sums have the shape (2, plane, y / 2, x / 2): even and odd patterns are summed apart, which
    gives two threads their own memory and two independent images to compare.
    """

    def __init__(self, calibration: Calibration) -> None:
        self.count, self.shape = calibration.count, calibration.shape
        on_level = calibration.on_level
        self.illumination: Floats = on_level / on_level.max()
        patterns = pad_to_multiple(
            np.clip(calibration.patterns / on_level, -1, 3), SIZE_MULTIPLE_PX
        )
        mean = patterns.mean(axis=0)
        self._centred = np.empty((self.count, *to_phases(mean).shape), np.int16)
        for centred, pattern in zip(self._centred, patterns, strict=True):
            centred[:] = to_phases(np.rint((pattern - mean) * PATTERN_UNIT))
        self._half_shape = self._centred.shape[2], self._centred.shape[3]
        self._dark = to_phases(pad_to_multiple(calibration.dark, SIZE_MULTIPLE_PX))
        self._offset_of_half = np.array(
            [self._centred[half::2].mean(axis=(0, 1), dtype=np.float32) for half in range(2)]
        ) / np.float32(PATTERN_UNIT)

        # A thin uniform layer gives the patterns themselves, so their sums are the unit response.
        self._response = self.sum_burst(patterns).sum(axis=0)
        sharp = self._response[planes.SHARP].mean(axis=0)
        lit = blur(sharp, 4) > 0.2 * np.percentile(sharp, 95)
        self._typical_response = float(sharp[lit].mean())
        self._base_response = np.maximum(blur(sharp, 1), 0.2 * self._typical_response)
        self._fill = float(to_phases(mean)[:, lit].mean())
        self._exposure_excess = to_phases(mean) / self._fill - 1
        pattern_energy = float(self._centred[:, 0][:, lit].var(axis=0).mean()) / PATTERN_UNIT**2
        self._noise_gain = np.sqrt(pattern_energy * self.count) / self._typical_response
        self._fixed_maps = np.array(
            np.broadcast_arrays(
                sharp / self._typical_response - 1,
                self._exposure_excess.mean(axis=0),
                2 * self._response[planes.NEAR] / self._typical_response - 1,
                np.log(32 / self.count) / 2,
                4 * self._fill - 1.5,
            ),
            np.float32,
        )

    def empty_sums(self) -> Floats:
        return np.zeros((2, planes.PLANE_COUNT, *self._half_shape), np.float32)

    def add(self, sums: Floats, frames: Array, patterns: Array, sign: float = 1.0) -> None:
        """Add frames (n, y, x), lit by the given pattern indices, or remove them (`sign` -1)."""
        if frames.dtype != np.uint16:
            frames = frames.astype(np.float32, copy=False)
        frames = np.ascontiguousarray(pad_to_multiple(frames, SIZE_MULTIPLE_PX))

        def add_half(half: int) -> None:
            (chosen,) = np.nonzero(patterns % 2 == half)
            if len(chosen):
                accumulate(frames, chosen, self._centred, patterns[chosen], sign, sums[half])

        if frames.size < 2**19:  # waking a thread would cost more than it saves
            add_half(0)
            add_half(1)
        else:
            odd = _second_core.submit(add_half, 1)
            add_half(0)
            odd.result()

    def sum_burst(self, burst: Array) -> Floats:
        """Sums of one frame per pattern, in pattern order."""
        sums = self.empty_sums()
        self.add(sums, burst, np.arange(self.count))
        return sums

    def mean_frame(self, sums: Floats) -> Floats:
        """The widefield image, in counts above dark."""
        total = sums[0, planes.TOTAL] + sums[1, planes.TOTAL]
        return self.crop(from_phases(total / self.count - self._dark))

    def crop(self, padded: Floats) -> Floats:
        return padded[: self.shape[0], : self.shape[1]]

    def uniform_gain(self, sharp_sums: Floats) -> float:
        """The mean of the base image, from the SHARP planes of a uniform specimen."""
        weight = self._response[planes.SHARP].mean(axis=0)
        level = bin_mean(pad_to_multiple(self.illumination, SIZE_MULTIPLE_PX), 2)
        return float(sharp_sums.mean() / (weight * level).mean() * self.illumination.mean())

    def support(self, sums: Floats) -> float:
        """Agreement of the images from the even and the odd patterns: 0 is noise, 1 is clean."""
        even, odd = (
            blur(bin_mean(half[planes.NEAR] - offset * half[planes.NEAR_BAND], 2), 1).ravel()
            for half, offset in zip(sums, self._offset_of_half, strict=True)
        )
        even, odd = even.astype(np.float64), odd.astype(np.float64)
        energy = (even * even + odd * odd).sum() / 2
        return max(float((even * odd).sum() / energy), 0.0) if energy > 0 else 0.0

    def features(self, sums: Floats) -> Features:
        """The network's input, from sums that hold one frame for each pattern."""
        both = sums[0] + sums[1]
        base = blur(both[planes.SHARP].mean(axis=0), 1) / self._base_response
        total = both[planes.TOTAL]
        still_checker = total[0] + total[3] - total[1] - total[2]
        checker_variance = both[planes.CHECKER_SQUARED] - still_checker**2 / self.count
        pixel_variance = blur(np.maximum(checker_variance, 0), 1.5) / (4 * (self.count - 1))
        noise = np.sqrt(pixel_variance) * np.float32(self._noise_gain)
        # The noise floor stops darkness from being stretched into structure.
        sample = np.sort(base[::2, ::2], axis=None)
        scale = max(sample[int(0.995 * len(sample))], 0.3 * base.max(), 0.5 * noise.mean(), 1e-12)

        # The mean frame, as if every pixel had been lit equally often.
        mean = (total / self.count - self._dark) / self._fill - self._exposure_excess * base
        fine = blur(mean.mean(axis=0), 1)
        medium = blur(fine, 2.5)
        coarse = resize(blur(bin_mean(medium, 2), 3), self._half_shape)

        maps = np.empty((FEATURE_COUNT, *self._half_shape), np.float32)
        # Pattern sums enter as what the base image leaves unexplained.
        for index, plane in [(0, 4), (1, 5), (2, 6), (3, 7), (9, planes.NEAR), (10, planes.WIDE)]:
            gain = (1 if index < 4 else 2) / (self._typical_response * scale)
            _scaled_residual(both[plane], self._response[plane], base, gain, maps[index])
        # Map 8 is the base image. Maps 4 to 7, 11 and 12 are bands of the mean frame.
        maps[4:8] = mean - fine
        maps[8], maps[11], maps[12] = base, fine - medium, medium - coarse
        for part in (maps[4:9], maps[11:13]):
            np.clip(part / np.float32(scale), -_FEATURE_LIMIT, _FEATURE_LIMIT, out=part)
        maps[13] = np.log1p(np.maximum(medium, 0) / scale) / 2 - 0.5
        maps[14] = np.log(noise / scale + 0.02) / 2 + 0.5
        maps[15:] = self._fixed_maps
        return Features(maps, float(scale))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _scaled_residual(value: Array, unit: Array, amount: Array, gain: float, out: Floats) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            residual = np.float32(gain) * (value[y, x] - unit[y, x] * amount[y, x])
            out[y, x] = min(max(residual, -_FEATURE_LIMIT), _FEATURE_LIMIT)


def to_phases(image: Array) -> Floats:
    return np.array([image[y::2, x::2] for y in range(2) for x in range(2)], np.float32)


def from_phases(phases: Floats) -> Floats:
    image = np.empty((2 * phases.shape[1], 2 * phases.shape[2]), np.float32)
    for index, phase in enumerate(phases):
        image[index // 2 :: 2, index % 2 :: 2] = phase
    return image
