"""Reading from the images which pattern lit each frame."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numba
import numpy as np

from deep2live.arrays import Array, Floats, bin_mean, blur
from deep2live.calibration.calibration import Calibration

NO_PATTERN = -1  # a dark frame
_MIN_EVIDENCE_SIGMAS = 5.5
_SLIP_LOG_ODDS = 20.0  # about 6 standard deviations at the worst frame count
_STRONG_FRAME_SIGMAS = 3.3


class Verdict(IntEnum):
    UNKNOWN = 0  # too little signal, or no calibration
    VERIFIED = 1
    SLIPPED = 2


@dataclass(frozen=True)
class Evidence:
    """All that the order check needs of a burst. It does not depend on other bursts."""

    sigmas: Array  # (frame, pattern): how well each frame matches each pattern
    dark_lead: int  # frames at the start that hold no light
    frozen_on: int | None  # a pattern that is imprinted on the whole burst


@dataclass(frozen=True)
class OrderCheck:
    order: Array
    verdict: Verdict
    lost_frames: int = 0
    dmd_stopped: bool = False


class PatternMatcher:
    """Correlates frames with the calibrated patterns, at half resolution."""

    def __init__(self, calibration: Calibration) -> None:
        binned = bin_mean(calibration.patterns, 2)
        centred = (binned - binned.mean(axis=0)) / calibration.on_level.max()
        # High-passing the patterns rejects the halo just as high-passing every frame would.
        self._templates = np.array([pattern - blur(pattern, 3) for pattern in centred])
        self._dark = bin_mean(calibration.dark, 2)

    def warm_up(self, burst: Array) -> None:
        OrderTracker().check(np.arange(len(burst)), self.weigh(burst))

    def weigh(self, burst: Array) -> Evidence:
        scores, levels = _correlate(_native(burst), self._dark, self._templates)
        sigmas = _standardise(scores - scores.mean(axis=0))
        usual = np.median(levels)
        dark_lead = int(np.argmax(levels > 0.1 * usual))
        # A sparse specimen has dark frames of its own, but then its lit ones vary widely too.
        if not (usual > 2 and levels[dark_lead:].min() > 0.5 * usual):
            dark_lead = 0
        modulated = np.median(sigmas.max(axis=1)) > 1.5 + np.sqrt(2 * np.log(len(burst)))
        return Evidence(sigmas, dark_lead, None if modulated else self._imprint(burst))

    def _imprint(self, burst: Array) -> int | None:
        """A stopped DMD leaves its pattern in the mean frame. Displaced copies show chance."""
        mean = bin_mean(burst.mean(axis=0, dtype=np.float32), 2) - self._dark
        detail = mean - blur(mean, 3)
        steps = np.arange(9)
        shifts = zip(steps * len(mean) // 9, steps * 4 % 9 * mean.shape[1] // 9, strict=True)
        moved = np.array([np.roll(detail, shift, (0, 1)) for shift in shifts])
        scores = np.einsum("syx,pyx->sp", moved, self._templates)
        chance = max(6.5 * scores[1:].std(), 1.5 * abs(scores[1:]).max())
        return int(scores[0].argmax()) if scores[0].max() > chance > 0 else None

    def drift_px(self, burst: Array, order: Array) -> float:
        """How far the patterns in a verified burst lie from their calibration."""
        frames = bin_mean(burst, 2)
        frames = (frames - frames.mean(axis=0))[:, 1:-1, 1:-1]
        templates, (_, height, width) = self._templates[order], frames.shape

        def match(y: int, x: int) -> float:
            return float(
                np.einsum("nyx,nyx->", frames, templates[:, y : y + height, x : x + width])
            )

        centre, offsets = match(1, 1), []
        for before, after in [(match(0, 1), match(2, 1)), (match(1, 0), match(1, 2))]:
            # The peak is about a triangle, whose tip the two neighbours locate.
            offsets.append(
                (after - before) / max(max(centre, before, after) - min(before, after), 1e-9)
            )
        return math.hypot(*offsets)


class OrderTracker:
    """Follows the order from burst to burst. After a slip it expects the new order."""

    def __init__(self) -> None:
        self.offset = 0  # the true pattern less the one that the frame count gives
        self._last_counted: int | None = None

    def check(self, counted: Array, evidence: Evidence | None) -> OrderCheck:
        """`counted` is each frame's pattern by the camera's frame count alone."""
        count = len(counted)
        before = counted[0] - 1 if self._last_counted is None else self._last_counted
        self._last_counted = int(counted[-1])
        counter_jumped = bool(((np.diff(counted, prepend=before) - 1) % count).any())
        assumed = (counted + self.offset) % count
        if evidence is None:
            return OrderCheck(assumed, Verdict.SLIPPED if counter_jumped else Verdict.UNKNOWN)

        # A state is either an offset at which the patterns advance, or a pattern that stays on.
        advancing = (counted[:, None] + np.arange(count)) % count
        patterns = np.hstack([advancing, np.broadcast_to(np.arange(count), advancing.shape)])
        gains = np.take_along_axis(evidence.sigmas, patterns, axis=1)
        frames = np.arange(count)
        rough = _best_path(gains, self.offset, 8.0)
        strength = np.clip(gains[frames, rough].mean(), 0.1, _STRONG_FRAME_SIGMAS)
        path = _best_path(gains, self.offset, _SLIP_LOG_ODDS / strength)
        steps = np.diff(path, prepend=self.offset)
        needed = (_MIN_EVIDENCE_SIGMAS + 1.5 * np.count_nonzero(steps)) * np.sqrt(count)
        if gains[frames, path].sum() < needed:
            if evidence.frozen_on is not None:
                return OrderCheck(np.full(count, evidence.frozen_on), Verdict.SLIPPED, 0, True)
            return OrderCheck(assumed, Verdict.SLIPPED if counter_jumped else Verdict.UNKNOWN)

        order = patterns[frames, path]
        order[: evidence.dark_lead] = NO_PATTERN
        jumps = steps[1:] % count * (path[1:] < count) * (path[:-1] < count)
        self.offset = int(patterns[-1, path[-1]] - counted[-1]) % count
        slipped = counter_jumped or steps.any() or evidence.dark_lead > 0
        return OrderCheck(
            order,
            Verdict.SLIPPED if slipped else Verdict.VERIFIED,
            int(jumps[jumps < count / 2].sum()),
            dmd_stopped=bool((path[-3:] >= count).all()),
        )


def _native(burst: Array) -> Array:
    return np.ascontiguousarray(burst, np.uint16 if burst.dtype == np.uint16 else np.float32)


def _standardise(scores: Array) -> Array:
    """Scale each frame's scores by the spread of the patterns that did not light it."""
    count = len(scores)
    others = np.sort(scores, axis=1)[:, :-1]
    # Dropping the best score narrows pure noise, and a few scores say little of their spread.
    variance = others.var(axis=1) * (1 + 7 / count)
    variance = (count * variance + 16 * variance.mean()) / (count + 16)
    return np.asarray(scores / np.sqrt(np.maximum(variance, 1e-30))[:, None])


@numba.njit(cache=True, nogil=True, fastmath=True)
def _correlate(burst: Array, dark: Floats, templates: Floats) -> tuple[Array, Array]:
    count, height, width = templates.shape
    scores, levels = np.zeros((len(burst), count)), np.zeros(len(burst))
    band_rows = max(1024 // width, 1)  # a band of every template stays in the cache
    band = np.empty((band_rows, width), np.float32)
    for top in range(0, height, band_rows):
        rows = min(band_rows, height - top)
        pixels = band[:rows].ravel()
        for frame in range(len(burst)):
            for y in range(rows):
                upper, lower = burst[frame, 2 * (top + y)], burst[frame, 2 * (top + y) + 1]
                out, bias = band[y], dark[top + y]
                for x in range(width):
                    left = np.float32(upper[2 * x]) + np.float32(lower[2 * x])
                    right = np.float32(upper[2 * x + 1]) + np.float32(lower[2 * x + 1])
                    out[x] = np.float32(0.25) * (left + right) - bias[x]
            levels[frame] += pixels.sum() / (height * width)
            for pattern in range(count):
                template, total = templates[pattern, top : top + rows].ravel(), np.float32(0)
                for index in range(len(pixels)):
                    total += pixels[index] * template[index]
                scores[frame, pattern] += total
    return scores, levels


@numba.njit(cache=True, nogil=True)
def _best_path(gains: Array, start: int, penalty: float) -> Array:
    """The Viterbi path through `gains` (frame, state), where changing state costs `penalty`."""
    frame_count, state_count = gains.shape
    totals = np.full(state_count, -np.inf)
    totals[start] = 0
    came_from = np.empty(gains.shape, np.int64)
    for frame in range(frame_count):
        leader = totals.argmax()
        by_changing = totals[leader] - penalty
        for state in range(state_count):
            came_from[frame, state] = state if totals[state] >= by_changing else leader
            totals[state] = max(totals[state], by_changing) + gains[frame, state]
    path = np.empty(frame_count, np.int64)
    state = int(totals.argmax())
    for frame in range(frame_count - 1, -1, -1):
        path[frame] = state
        state = came_from[frame, state]
    return path
