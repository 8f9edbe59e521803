"""Reading from the images which pattern lit each frame."""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from deep2live.arrays import (
    Array,
    Floats,
    aligned,
    bin_mean,
    blur,
    frame_mean,
    native,
    rough_median,
)
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.correlation import correlate
from deep2live.calibration.detail import binned, detail
from deep2live.calibration.pattern_fit import locator_of

NO_PATTERN = -1  # a dark frame
_MIN_EVIDENCE_SIGMAS = 5.5
_SLIP_LOG_ODDS = 20.0  # about 6 standard deviations at the worst frame count
_STRONG_FRAME_SIGMAS = 3.3
_CLEAR_FRAME_SIGMAS = 8.0  # with this much, finding where the patterns lie would add nothing


class Verdict(IntEnum):
    UNKNOWN = 0  # too little signal, or no calibration
    VERIFIED = 1
    SLIPPED = 2


@dataclass(frozen=True)
class Evidence:
    """All that the order check needs of a burst. It does not depend on other bursts."""

    sigmas: Array  # (frame, pattern): how well each frame matches each pattern
    dark_lead: int  # frames at the start that hold no light
    frozen_on: int | None = None  # a pattern that is imprinted on the whole burst
    imprint_sigmas: Array | None = None  # of each pattern in the mean, if no frame shows its own


@dataclass(frozen=True)
class OrderCheck:
    order: Array
    verdict: Verdict
    lost_frames: int = 0
    dmd_stopped: bool = False


class PatternMatcher:
    """Correlates frames with the calibrated patterns, at half resolution."""

    def __init__(self, calibration: Calibration) -> None:
        height, width = calibration.shape
        self._templates = aligned((calibration.count, height // 2, width // 2))
        for template, pattern in zip(self._templates, calibration.patterns, strict=True):
            template[:] = bin_mean(pattern, 2)
        self._templates -= frame_mean(self._templates)
        self._templates /= calibration.on_level.max()
        # High-passing the patterns rejects the halo just as high-passing every frame would.
        for template in self._templates:
            template -= blur(template, 3)
        self._dark = calibration.dark
        self._locator = locator_of(calibration)

    def weigh(self, burst: Array, expected: Array | None = None) -> Evidence:
        """`expected` is the likely order. It saves time, and helps to find moved patterns."""
        burst = native(burst)
        sites = binned(burst, self._dark)
        sigmas, levels = self._match(sites), np.einsum("nyx->n", sites) / sites[0].size
        mean = None
        guess = np.arange(len(burst)) if expected is None else expected.astype(np.int64)
        # Chance would not give every frame its expected pattern as its best.
        is_confirmed = np.array_equal(sigmas.argmax(axis=1), guess)
        if not is_confirmed and _strength(sigmas) < _CLEAR_FRAME_SIGMAS:
            # Look again where the patterns lie, and mostly where the mean frame shows tissue.
            if any(shift_px := self._find_shift(burst, sigmas, guess)):
                del sites  # the moved ones need the memory
                sites = binned(burst, self._dark, shift_px)
            mean = frame_mean(sites)
            sites *= _tissue_weights(mean)
            again = self._match(sites)
            if again.max(axis=1).sum() > sigmas.max(axis=1).sum():
                sigmas = again
        usual = np.median(levels)
        dark_lead = int(np.argmax(levels > 0.1 * usual))
        # A sparse specimen has dark frames of its own, but then its lit ones vary widely too.
        if not (usual > 2 and levels[dark_lead:].min() > 0.5 * usual):
            dark_lead = 0
        modulated = _strength(sigmas) > 1.5 + np.sqrt(2 * np.log(len(burst)))
        if modulated or mean is None:
            return Evidence(sigmas, dark_lead)
        return Evidence(sigmas, dark_lead, *self._imprint(mean))

    def _match(self, sites: Floats) -> Array:
        """(frame, pattern): how well each binned frame matches each pattern, in deviations."""
        frames = sites.reshape(len(sites), -1)
        starts = np.tile(np.arange(len(self._templates)) * frames.shape[1], (len(frames), 1))
        scores = correlate(frames, frame_mean(frames), self._templates, starts)
        return _standardise(scores.sum(axis=2))

    def _imprint(self, mean: Floats) -> tuple[int | None, Array]:
        """A stopped DMD leaves its pattern in the mean frame. Displaced copies show chance."""
        # Evened out, or a hot pixel or one bright spot would outweigh all the other cells.
        fine = mean - blur(mean, 3)
        limit = np.percentile(abs(fine), 99.5)
        fine = fine.clip(-limit, limit)
        steps = np.arange(9)
        shifts = zip(steps * len(mean) // 9, steps * 4 % 9 * mean.shape[1] // 9, strict=True)
        moved = np.array([np.roll(fine, shift, (0, 1)) for shift in shifts])
        scores = np.einsum("syx,pyx->sp", moved, self._templates)
        chance = max(6.5 * scores[1:].std(), 1.5 * abs(scores[1:]).max())
        frozen_on = int(scores[0].argmax()) if scores[0].max() > chance > 0 else None
        return frozen_on, _standardise(scores[:1])[0]

    def _find_shift(self, burst: Array, sigmas: Array, expected: Array) -> tuple[int, int]:
        """Where the patterns lie, to a pixel. Finding them needs an order, so a few are tried."""
        count = len(burst)
        orders = (expected + np.arange(count)[:, None]) % count
        likeliest = int(sigmas[np.arange(count), orders].sum(axis=1).argmax())
        sites = detail(burst, self._dark, self._locator.layout)
        for offset in dict.fromkeys([likeliest, 0, 1, count - 1]):
            fit = self._locator.locate(sites, orders[offset])
            if fit.found:
                return round(fit.shift_px[0]), round(fit.shift_px[1])
        return 0, 0


class OrderTracker:
    """Follows the order from burst to burst. After a slip it expects the new order."""

    def __init__(self) -> None:
        self.offset = 0  # the true pattern less the one that the frame count gives
        self._last_counted: int | None = None

    @property
    def is_new(self) -> bool:
        return self._last_counted is None

    def follow(self, order: Array) -> None:
        """Go on after a whole burst that had this order, as when a job is resumed."""
        self.offset = int(order[-1] + 1) % len(order)

    def expected(self, counted: Array) -> Array:
        """The order of the next burst, if nothing slips."""
        return np.asarray((counted + self.offset) % len(counted))

    def check(self, counted: Array, evidence: Evidence | None) -> OrderCheck:
        """`counted` is each frame's pattern by the camera's frame count alone."""
        count = len(counted)
        before = counted[0] - 1 if self._last_counted is None else self._last_counted
        self._last_counted = int(counted[-1])
        counter_jumped = bool(((np.diff(counted, prepend=before) - 1) % count).any())
        assumed = self.expected(counted)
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
            if (last := _early_stop(evidence, assumed)) is not None:
                return OrderCheck(assumed[np.minimum(frames, last)], Verdict.SLIPPED, 0, True)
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


def _early_stop(evidence: Evidence, assumed: Array) -> int | None:
    """The frame at which the DMD stopped, where neither its imprint nor the frames before prove it.

    Together they can: the first frames follow their patterns, the rest do not, and the mean frame
    holds the very pattern that came next.
    """
    if evidence.imprint_sigmas is None:
        return None
    count = len(assumed)
    own = evidence.sigmas[np.arange(count), assumed]
    for last in range(1, count // 2):
        imprint = evidence.imprint_sigmas[assumed[last]]
        before = (own[:last] - evidence.sigmas[:last, assumed[last]]).sum() / np.sqrt(2 * last)
        after = own[last + 1 :].sum() / np.sqrt(count - last - 1)
        if min(imprint, before) > 2.5 and imprint + before > 7 and after < 2:
            return last
    return None


def _strength(sigmas: Array) -> float:
    """How well the typical frame matches its best pattern."""
    return float(np.median(sigmas.max(axis=1)))


def _tissue_weights(mean: Floats) -> Floats:
    """Most of a sparse specimen's field holds only noise. No pattern order shows in the mean."""
    lone_pixels_gone = cv2.medianBlur(mean, 3)
    structure = blur(lone_pixels_gone, 1) - blur(lone_pixels_gone, 6)
    typical = rough_median(abs(structure)) + 1e-20
    return np.asarray(1 + np.clip(structure / typical - 1, 0, 8), np.float32)


def _standardise(scores: Array) -> Array:
    """Scale each frame's scores by the spread of the patterns that did not light it."""
    count = scores.shape[1]
    others = np.sort(scores, axis=1)[:, :-1]
    # Dropping the best score narrows pure noise, and a few scores say little of their spread.
    variance = others.var(axis=1) * (1 + 7 / count)
    variance = (count * variance + 16 * variance.mean()) / (count + 16)
    return np.asarray(scores / np.sqrt(np.maximum(variance, 1e-30))[:, None])


def _best_path(gains: Array, start: int, penalty: float) -> Array:
    """The Viterbi path through `gains` (frame, state), where changing state costs `penalty`."""
    totals = np.full((len(gains) + 1, gains.shape[1]), -np.inf)
    totals[0, start] = 0
    for before, after, gain in zip(totals, totals[1:], gains, strict=False):
        np.add(np.maximum(before, before[before.argmax()] - penalty), gain, out=after)
    leaders = totals.argmax(axis=1)
    path = [leaders[-1]]
    for frame in range(len(gains) - 1, 0, -1):
        stayed = totals[frame, path[-1]] >= totals[frame, leaders[frame]] - penalty
        path.append(path[-1] if stayed else leaders[frame])
    return np.array(path[::-1])
