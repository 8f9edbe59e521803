"""Finding where the calibrated patterns lie in the tissue, from a burst's own frames."""

from dataclasses import dataclass

import numpy as np

from deep2live.arrays import Array, Floats, bin_mean
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.detail import Layout
from deep2live.calibration.pyramid import jit
from deep2live.two_cores import in_halves

MAX_SHIFT_PX = 12
_REACH_SITES = MAX_SHIFT_PX // 2
_STRIPS = 16
_FOUND_SIGMAS = 4.5  # chance reaches this once in a thousand searches of the whole range
_LEAST_SHIFT_PX = 0.35  # a smaller one costs under 2% of the signal
_NEIGHBOURS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


@dataclass(frozen=True)
class PatternFit:
    """`shift_px` (y, x) is where the patterns have moved to. It is zero if they were not found."""

    shift_px: tuple[float, float]
    sigmas: float  # how clearly the frames follow the patterns there

    @property
    def found(self) -> bool:
        return self.sigmas >= _FOUND_SIGMAS


class PatternLocator:
    """Correlates a burst's detail with its patterns, both centred over time."""

    def __init__(self, calibration: Calibration) -> None:
        self.layout = layout = Layout.of_frame(calibration.shape)
        binned = bin_mean(calibration.patterns, 2) / bin_mean(calibration.on_level, 2)
        centred = layout.flatten(np.clip(binned - binned.mean(axis=0), -2, 2))
        # With a margin, a pattern can be read at any offset in the range.
        self._margin = (_REACH_SITES + 2) * (layout.stride + 1)
        self._patterns = np.pad(centred, [(0, 0), (self._margin, self._margin)])

    def locate(self, detail: Floats, order: Array) -> PatternFit:
        """`order` gives the pattern that lit each frame."""
        mean = _mean(detail)
        site, blocks = self._climb(detail, mean, order, np.zeros(2, int))
        if _sigmas(blocks[0]) < _FOUND_SIGMAS:
            # The peak is two sites wide, so every other site of a chessboard is enough.
            sites = np.argwhere(np.ones((2 * _REACH_SITES + 1,) * 2))[::2] - _REACH_SITES
            best = self._match(detail, mean, order, sites).sum(axis=(1, 2)).argmax()
            site, blocks = self._climb(detail, mean, order, sites[best])
        sigmas = _sigmas(blocks[0])
        if sigmas < _FOUND_SIGMAS:
            return PatternFit((0.0, 0.0), sigmas)
        shift_px, error_px = _peak_px(site, blocks.sum(axis=1))
        if np.hypot(*shift_px) < max(_LEAST_SHIFT_PX, 2 * error_px):
            return PatternFit((0.0, 0.0), sigmas)
        return PatternFit((float(shift_px[0]), float(shift_px[1])), sigmas)

    def in_tissue(self, order: Array, fit: PatternFit) -> Floats:
        """The centred pattern of each frame (n, site), moved to where it was found."""
        whole, part = np.divmod(-np.array(fit.shift_px) / 2, 1)
        start = self._margin + int(whole[0]) * self.layout.stride + int(whole[1])
        moved = np.empty((len(order), self.layout.window.size), np.float32)
        _move(self._patterns, order, start, self.layout.stride, part, self.layout.window, moved)
        return moved

    def _climb(
        self, detail: Floats, mean: Floats, order: Array, site: Array
    ) -> tuple[Array, Array]:
        """The nearest peak, and the matches at it and at its four neighbours."""
        while True:
            blocks = self._match(detail, mean, order, site + _NEIGHBOURS)
            step = _NEIGHBOURS[blocks.sum(axis=(1, 2)).argmax()]
            if not step.any() or abs(site + step).max() > _REACH_SITES:
                return site, blocks
            site = site + step

    def _match(self, detail: Floats, mean: Floats, order: Array, sites: Array) -> Array:
        """(site, frame, strip): the correlation of each strip of each frame, for each shift."""
        starts = self._margin - sites @ (self.layout.stride, 1)
        blocks = np.empty((len(detail), _STRIPS, len(sites)))
        in_halves(
            lambda part: _correlate(
                detail[part], mean, self._patterns, order[part], starts, blocks[part]
            ),
            detail,
        )
        return blocks.transpose(2, 0, 1)


def _sigmas(blocks: Array) -> float:
    """The sum over its own spread, which needs no model of the noise or the specimen."""
    return float(blocks.sum() / max(np.sqrt((blocks**2).sum()), 1e-300))


def _peak_px(site: Array, strips: Array) -> tuple[Array, float]:
    """The peak between sites, and its standard error from how the strips disagree.

    A few bright spots pull it towards the middles of their own cells, and the error shows that.
    """
    centre, before, after = strips[0], strips[1::2], strips[2::2]
    slopes = (after - before) / 2
    curvatures = 2 * centre - before - after
    curvature = np.maximum(curvatures.sum(axis=1), 0.05 * centre.sum())
    offset = np.clip(slopes.sum(axis=1) / curvature, -0.6, 0.6)
    misses = (slopes - offset[:, None] * curvatures) / curvature[:, None]
    # With all the light in one strip there is nothing to disagree, so each also counts for itself.
    lone_share = (centre**2).sum() / centre.sum() ** 2
    return 2 * (site + offset), 2 * float(np.sqrt((misses**2).sum() / 2 + 0.2 * lone_share**2))


@jit
def _mean(detail: Floats) -> Floats:
    total = np.zeros(detail.shape[1], np.float32)
    for frame in detail:
        for index in range(len(total)):
            total[index] += frame[index]
    return total / np.float32(len(detail))


@jit
def _correlate(
    detail: Floats, mean: Floats, patterns: Floats, order: Array, starts: Array, blocks: Array
) -> None:
    length = len(mean) // _STRIPS
    centred = np.empty(length, np.float32)
    for frame in range(len(detail)):
        for strip in range(_STRIPS):
            first = strip * length
            light, usual = detail[frame, first:], mean[first:]
            for index in range(length):
                centred[index] = light[index] - usual[index]
            for shift in range(len(starts)):
                pattern = patterns[order[frame], starts[shift] + first :]
                total = np.float32(0)
                for index in range(length):
                    total += centred[index] * pattern[index]
                blocks[frame, strip, shift] = total


@jit
def _move(
    patterns: Floats,
    order: Array,
    start: int,
    stride: int,
    part: Array,
    window: Floats,
    moved: Floats,
) -> None:
    down, right = np.float32(part[0]), np.float32(part[1])
    for frame in range(len(order)):
        upper, lower = patterns[order[frame], start:], patterns[order[frame], start + stride :]
        out = moved[frame]
        for index in range(len(out)):
            above = upper[index] + right * (upper[index + 1] - upper[index])
            below = lower[index] + right * (lower[index + 1] - lower[index])
            out[index] = window[index] * (above + down * (below - above))
