"""Counts per photon, from how the variance grows with the mean."""

import numpy as np

from deep2live.arrays import Array
from deep2live.errors import CalibrationError

EM_EXCESS_NOISE_SQUARED = 2.0


class PhotonTransfer:
    """Collects pairs of frames that saw the same light. Their difference is noise alone."""

    def __init__(self, dark_mean: Array, dark_variance: float) -> None:
        self._dark_mean, self._dark_variance = dark_mean, dark_variance
        self._signal = self._variance = 0.0

    def add(self, first: Array, second: Array) -> None:
        first, second = first - self._dark_mean, second - self._dark_mean
        if first.size > 1000 and second.sum() > 0:  # enough pixels to tell flicker from noise
            second = second * (first.sum() / second.sum())
        self._signal += float((first + second).sum(dtype=float)) / 2
        self._variance += float(((first - second) ** 2).sum(dtype=float)) / 2
        self._variance -= self._dark_variance * first.size

    def counts_per_photon(self, *, multiplied: bool) -> float:
        if self._signal <= 0:
            raise CalibrationError("The frames hold no light. Switch the laser on and try again.")
        return self._variance / self._signal / (EM_EXCESS_NOISE_SQUARED if multiplied else 1)


def dark_variance(frames: Array) -> float:
    """Over the frames, for the mean pixel. A frame at a time, since a whole sensor's are large."""
    mean = frames.mean(axis=0, dtype=float)
    return sum(float(np.square(frame - mean).mean()) for frame in frames) / (len(frames) - 1)
