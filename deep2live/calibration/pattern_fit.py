"""Finding where the calibrated patterns lie in the tissue, from a burst's own frames."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from deep2live.arrays import Array, Floats, aligned, bin_mean, frame_mean
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.correlation import correlate
from deep2live.calibration.detail import Layout
from deep2live.calibration.pyramid import at, jit
from deep2live.two_cores import in_halves

MAX_SHIFT_PX = 12
_REACH_SITES = MAX_SHIFT_PX // 2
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
        # With a margin, a pattern can be read at any offset in the range.
        self._margin = margin = (_REACH_SITES + 2) * (layout.stride + 1)
        self._patterns = np.zeros((calibration.count, layout.window.size + 2 * margin), np.float32)
        mean = bin_mean(frame_mean(calibration.patterns), 2)
        on_level = bin_mean(calibration.on_level, 2)
        for stored, pattern in zip(self._patterns, calibration.patterns, strict=True):
            centred = np.clip((bin_mean(pattern, 2) - mean) / on_level, -2, 2)
            stored[margin:-margin] = layout.flatten(centred[None])

    def locate(self, detail: Floats, order: Array) -> PatternFit:
        """`order` gives the pattern that lit each frame."""
        mean = frame_mean(detail)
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
        whole, (down, right) = np.divmod(-np.array(fit.shift_px) / 2, 1)
        stride, window = self.layout.stride, self.layout.window
        start = self._margin + int(whole[0]) * stride + int(whole[1])
        moved = aligned((len(order), window.size))
        place = start, stride, np.float32(down), np.float32(right)
        in_halves(
            lambda part: _move(self._patterns, order[part], *place, window, moved[part]), moved
        )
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
        offsets = self._margin - sites @ (self.layout.stride, 1)
        starts = order[:, None] * self._patterns.shape[1] + offsets
        return correlate(detail, mean, self._patterns, starts).swapaxes(0, 1)


_locators: WeakKeyDictionary[Calibration, PatternLocator] = WeakKeyDictionary()


def locator_of(calibration: Calibration) -> PatternLocator:
    """The one that the order check and the reconstruction share, since it is large."""
    if calibration not in _locators:
        _locators[calibration] = PatternLocator(calibration)
    return _locators[calibration]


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
def _move(
    patterns: Floats,
    order: Array,
    start: int,
    stride: int,
    down: np.float32,
    right: np.float32,
    window: Floats,
    moved: Floats,
) -> None:
    back = np.float32(1) - right
    for frame in range(len(order)):
        shown = order[frame]
        for site in range(len(window)):
            upper, lower = start + site, start + site + stride
            above = back * patterns[shown, at(upper)] + right * patterns[shown, at(upper + 1)]
            below = back * patterns[shown, at(lower)] + right * patterns[shown, at(lower + 1)]
            moved[frame, site] = window[site] * (above + down * (below - above))
