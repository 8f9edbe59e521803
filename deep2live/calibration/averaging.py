"""Averaging the thin layer's bursts into one image for each pattern, a burst at a time."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from deep2live.arrays import Array, Floats, Shape, bin_mean
from deep2live.calibration import quality
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.order import OrderTracker, PatternMatcher, Verdict
from deep2live.calibration.photon_transfer import PhotonTransfer
from deep2live.errors import CalibrationError

_CHECKED_PIXELS = 512**2  # of each frame; on a thin layer, more would prove nothing more
_BAND_ROWS = 16
_STILL_SHARE = 1 / 3  # of how much the frames of a series' first burst differ


class PatternAverage:
    """The sum of those bursts whose order is proved.

    It is proved against `expected`, the patterns as the map says that they look, or without
    those against the first repeat.
    """

    def __init__(
        self,
        count: int,
        dark: Floats,
        read_variance: float,
        saturation_counts: float,
        expected: Iterable[Array] | None,
    ) -> None:
        self.repeat_count = 0
        self.saturated_share = 0.0
        self._dark = dark
        self._saturation_counts = saturation_counts
        self._rows = _checked_rows((dark.shape[0], dark.shape[1]))
        self._read_noise_counts = float(np.sqrt(read_variance))
        self.transfer = PhotonTransfer(dark[self._rows], read_variance)
        self._matcher = None
        if expected is not None:
            self._matcher = self._matcher_of(np.array([image[self._rows] for image in expected]))
        self._tracker = OrderTracker()
        self._total = np.zeros((count, *dark.shape), np.float32)
        self._clean_count = 0
        self._lead_change = 0.0
        self._stills: list[bool] = []

    @property
    def stops_after_one_set(self) -> bool:
        """Whether the image changed from frame to frame in the first burst, and then no more."""
        return self._stills[0] and self._stills[-1]

    def add(self, number: int, frames: Array, counted: Array) -> None:
        """`number` counts the bursts since the camera started. `counted` is the order by that."""
        sample = frames[:, self._rows]
        if number == 0:  # a dark or repeated first frame must not be averaged in
            self._lead_change, self._tracker = _change(sample), OrderTracker()
            return
        self.repeat_count += 1
        self._stills.append(_change(sample) < _STILL_SHARE * self._lead_change)
        if self._stills[-1]:
            return
        if self._stills.count(False) == 1:
            self._begin_with(sample, counted)
            saturated = sum(np.count_nonzero(frame >= self._saturation_counts) for frame in frames)
            self.saturated_share = saturated / frames.size
        assert self._matcher is not None
        check = self._tracker.check(counted, self._matcher.weigh(sample))
        if check.verdict is Verdict.UNKNOWN or len(set(check.order) - {-1}) != len(frames):
            return
        for frame, pattern in zip(frames, check.order, strict=True):
            if self._clean_count == 1:  # so the sum is one frame that saw the same light
                self.transfer.add(self._total[pattern, self._rows], frame[self._rows])
            self._total[pattern] += frame
        self._clean_count += 1

    def finish(self) -> Floats:
        """Each pattern's mean above dark. It takes the sum's memory, so no more can be added."""
        if self._clean_count < max(2, self.repeat_count // 2):
            raise CalibrationError(
                "The patterns do not modulate the light in a steady order. Check the trigger cable "
                "from the camera to the DMD and the focus on the thin layer, and calibrate again."
            )
        self._total /= self._clean_count
        self._total -= self._dark
        return self._total

    def _begin_with(self, sample: Array, counted: Array) -> None:
        dark = self._dark[self._rows]
        quality.require_light(float(np.percentile(sample[:4] - dark, 98)), self._read_noise_counts)
        if self._matcher is None:
            self._matcher = self._matcher_of(sample[np.argsort(counted)] - dark)

    def _matcher_of(self, patterns: Floats) -> PatternMatcher:
        return PatternMatcher(Calibration(patterns, self._dark[self._rows]))


def _checked_rows(shape: Shape) -> Array:
    """All rows of a small frame. Of a large one, bands from top to bottom."""
    bands = np.arange(shape[0]) // _BAND_ROWS
    every = -(-shape[0] * shape[1] // _CHECKED_PIXELS)
    return np.flatnonzero(bands % every == every // 2)


def _change(frames: Array) -> float:
    """How much a frame typically differs from the one before."""
    binned = (bin_mean(frame, 2) for frame in frames)
    return float(np.median([abs(after - before).mean() for before, after in pairwise(binned)]))
