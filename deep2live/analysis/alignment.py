"""Bringing the bursts of one plane to one place, a stretch at a time so that memory is bounded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from deep2live.analysis.tracking import Frames, Tracker
from deep2live.arrays import Array, Floats, native
from deep2live.errors import InputError
from deep2live.reconstruction import sensor
from deep2live.reconstruction.frame_motion import Track
from deep2live.reconstruction.front_end import AlignedBurst, FrontEnd, Survey

_STRETCH_FRAMES = 512
_STRETCH_PIXELS = 2**25
_SAMPLE_PIXELS = 2**27
_SAMPLE_PARTS = 4


class RawBurst(NamedTuple):
    frames: Array
    order: Array  # the pattern that lit each frame, or -1 for a frame that was dark or is lost

    def lit(self) -> RawBurst:
        is_lit = self.order >= 0
        order = self.order[is_lit].astype(np.int64)
        return RawBurst(self.frames if is_lit.all() else self.frames[is_lit], order)


@dataclass(frozen=True)
class Places:
    """Where the tissue and the patterns were, for some consecutive bursts."""

    order: Array  # (burst, frame)
    shifts_px: Array  # (burst, frame, y and x); NaN for a frame that was not lit
    error_px: Array  # (burst)
    pattern_shifts_px: Array  # (burst, y and x)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """In order, and about the tissue's mean position."""
        whole = cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))
        return replace(whole, shifts_px=whole.shifts_px - np.nanmean(whole.shifts_px, axis=(0, 1)))

    def of(self, burst: int, frames: Array, front_end: FrontEnd) -> PlacedBurst | None:
        """None if no frame of it was lit."""
        frames, order = RawBurst(frames, self.order[burst]).lit()
        if not len(order):
            return None
        repaired = sensor.repair(native(frames), order, front_end.calibration)
        shifts_px = self.shifts_px[burst, self.order[burst] >= 0]
        track = Track(np.rint(shifts_px), float(self.error_px[burst]))
        shift_y, shift_x = self.pattern_shifts_px[burst]
        return PlacedBurst(
            front_end, repaired.frames, repaired.dark, order, track, (shift_y, shift_x)
        )


@dataclass(frozen=True)
class PlacedBurst:
    """Mended frames, with all that is needed to move them back."""

    front_end: FrontEnd
    frames: Array
    dark: Floats
    order: Array
    track: Track
    pattern_shift_px: tuple[float, float]

    def sums(self) -> AlignedBurst:
        inputs = self.frames, self.dark, self.order, self.track, self.pattern_shift_px
        return self.front_end.sum(*inputs)

    def moved_back(self) -> Floats:
        inputs = self.frames, self.dark, self.order, self.track.shifts_px, self.pattern_shift_px
        return self.front_end.moved_back(*inputs)


class Aligner:
    """Takes its reference from bursts all over the recording. Any thread may use it."""

    def __init__(
        self, front_end: FrontEnd, read: Callable[[int], RawBurst], burst_count: int
    ) -> None:
        self.front_end = front_end
        self._read = read
        self._burst_count = burst_count
        parts = [[read(i).lit() for i in part] for part in sample_of(front_end, burst_count)]
        lengths = [sum(len(burst.order) for burst in part) for part in parts]
        if not any(lengths):
            raise InputError("No frame was lit by a pattern. Check the light and the calibration.")
        survey, frames = surveyed(front_end, [burst for part in parts for burst in part])
        ends = pairwise(accumulate(filter(None, lengths), initial=0))
        self.tracker = Tracker.of_sample(frames, [slice(*pair) for pair in ends])
        kept = slice(front_end.calibration.count)  # enough for a verdict
        self.survey = replace(
            survey, frames=survey.frames[kept].copy(), detail=survey.detail[kept].copy()
        )

    def locate_all(self) -> Places:
        """For all of the bursts, about the tissue's mean position."""
        stretches = stretches_of(self.front_end, self._burst_count)
        return Places.joined([self.locate(list(map(self._read, part))) for part in stretches])

    def locate(self, bursts: Sequence[RawBurst]) -> Places:
        """For consecutive bursts."""
        order = np.array([burst.order for burst in bursts])
        shifts_px = np.full((*order.shape, 2), np.nan)
        error_px, fit = 0.0, self.survey.fit
        if (order >= 0).any():
            survey, frames = surveyed(self.front_end, [burst.lit() for burst in bursts])
            track = self.tracker.track(frames)
            shifts_px[order >= 0], error_px = track.shifts_px, track.error_px
            fit = survey.fit if survey.fit.found else fit
        count = len(bursts)
        return Places(order, shifts_px, np.full(count, error_px), np.tile(fit.shift_px, (count, 1)))


def surveyed(front_end: FrontEnd, bursts: Sequence[RawBurst]) -> tuple[Survey, Frames]:
    """Of lit frames."""
    frames, order = (np.concatenate(part) for part in zip(*bursts, strict=True))
    survey, locator = front_end.survey(frames, order), front_end.locator
    return survey, Frames(survey.detail, locator.in_tissue(order, survey.fit), locator.layout)


def stretches_of(front_end: FrontEnd, burst_count: int) -> list[range]:
    """All of the bursts, in runs of about equal length that fit in memory."""
    return _split(burst_count, math.ceil(burst_count / _fitting(front_end, _STRETCH_PIXELS)))


def sample_size(front_end: FrontEnd) -> int:
    """How many bursts a reference is made of, at most."""
    return _fitting(front_end, _SAMPLE_PIXELS)


def sample_of(front_end: FrontEnd, burst_count: int) -> list[range]:
    """A few runs of bursts that stand for the whole recording."""
    size = sample_size(front_end)
    parts = _split(burst_count, min(_SAMPLE_PARTS, size, burst_count))
    if burst_count <= size:
        return parts
    length = size // len(parts)
    return [part[(len(part) - length) // 2 :][:length] for part in parts]


def _fitting(front_end: FrontEnd, pixels: int) -> int:
    frame_count = min(_STRETCH_FRAMES, pixels // math.prod(front_end.padded_shape))
    return max(frame_count // front_end.calibration.count, 1)


def _split(count: int, parts: int) -> list[range]:
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
