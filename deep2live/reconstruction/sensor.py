"""What a burst shows of the camera itself: clipping, and flaws that its dark frame lacks."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft

from deep2live.arrays import Array, Floats, blur
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.pyramid import jit, row_jit
from deep2live.two_cores import in_halves, together

_HOT_SIGMAS = 5.0
_STEPS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_SIGMAS_PER_MAD = 1.48
_CALM_AREA_PX = (31, 9)  # wide, so that the errors of neighbouring steps cancel
_LEAST_CLIPPED_PIXELS = 8


@dataclass(frozen=True)
class Repaired:
    frames: Array  # a copy if any pixel was hot, and otherwise the burst itself
    dark: Floats
    saturated_share: float  # of the pixels, in any frame


def repair(frames: Array, order: Array, calibration: Calibration) -> Repaired:
    """Fill in hot pixels from their neighbours, and bring the dark frame up to date."""
    mean, peak = np.empty((2, *frames.shape[1:]), np.float32)
    middle = len(mean) // 2
    together(
        lambda: _mean_and_peak(frames, 0, middle, mean, peak),
        lambda: _mean_and_peak(frames, middle, len(mean), mean, peak),
        frames.size,
    )
    dark = _fitting_dark(mean, calibration.dark)
    dark = dark + _column_offsets(mean - dark)
    light = mean - dark
    rows, columns = _hot_pixels(frames, order, light, dark, calibration.patterns)
    if len(rows):
        filled = _beside(frames, dark, rows, columns) + dark[rows, columns]
        original, frames = frames, np.empty_like(frames)
        in_halves(lambda part: np.copyto(frames[part], original[part]), frames)
        frames[:, rows, columns] = np.rint(filled).clip(0) if frames.dtype.kind == "u" else filled
        peak[rows, columns] = peak.min()
    return Repaired(frames, dark, _saturated_share(peak))


def _fitting_dark(mean: Floats, dark: Floats) -> Floats:
    """The dark frame, or a level floor for a burst that was rescaled or has had its dark taken off.

    Light only adds, so a burst that lies well below its dark frame is not in the same units.
    """
    dark_level = float(dark[::4, ::4].mean())
    if float(mean[::4, ::4].mean()) > 0.8 * dark_level or dark_level <= 0:
        return dark
    return np.full_like(dark, min(float(blur(mean, 2).min()), 0.0))


def _beside(frames: Array, dark: Floats, rows: Array, columns: Array) -> Array:
    """(frame, pixel): the median light of four neighbours, since one of them may be hot too."""
    places = np.array([rows, columns]) + _STEPS[:, :, None]
    outside = (places < 0) | (places >= np.array(dark.shape)[:, None])
    places -= 2 * _STEPS[:, :, None] * outside
    around = places[:, 0], places[:, 1]
    light = frames[:, *around] - dark[around]
    return np.asarray((light.sum(axis=1) - light.max(axis=1) - light.min(axis=1)) / 2)


def _hot_pixels(
    frames: Array, order: Array, light: Floats, dark: Floats, patterns: Floats
) -> tuple[Array, Array]:
    """Pixels that stand out more sharply than optics allow, and that ignore the patterns."""
    bends = light[::7, :-2:5] + light[::7, 2::5] - 2 * light[::7, 1:-1:5]
    threshold = _HOT_SIGMAS * _SIGMAS_PER_MAD * _median(abs(bends)) / 2
    rows, columns = _lone_peaks(light, threshold)
    if not len(rows):
        return rows, columns
    series = frames[:, rows, columns] - dark[rows, columns] - _beside(frames, dark, rows, columns)
    excess = series.mean(axis=0)
    series -= excess
    lit = patterns[:, rows, columns][order]
    lit -= lit.mean(axis=0)
    deviation = series.std(axis=0)
    is_steady = excess * np.sqrt(len(frames)) > _HOT_SIGMAS * deviation
    # A point of tissue in a heavily binned frame is as sharp, but is dark under an off mirror.
    follows = (series * lit).mean(axis=0) > 0.65 * deviation * lit.std(axis=0)
    is_hot = is_steady & ~follows
    return rows[is_hot], columns[is_hot]


def _column_offsets(light: Floats) -> Floats:
    """Offsets differ at random from column to column, as nothing seen through a lens does."""
    height, width = light.shape
    upper, lower = (np.diff(half.sum(axis=0), 2) for half in np.split(light, [height // 2]))
    # The top and the bottom half of the frame agree on offsets, in most of the columns.
    if _median(abs(upper + lower)) <= 1.5 * _median(abs(upper - lower)):
        return np.zeros(width, np.float32)
    # Trust the rows where little changes from top to bottom, which offsets have no part in.
    unrest = cv2.blur(np.diff(light, axis=0, append=light[-2:-1]) ** 2, _CALM_AREA_PX)[:, 1:]
    weights = (unrest.mean() / (unrest + 1e-3 * unrest.mean() + 1e-30)) ** 2 + 1e-9
    steps = (weights * np.diff(light, axis=1)).sum(axis=0) / weights.sum(axis=0)
    spectrum = fft.dct(np.concatenate([[0], steps.cumsum()]), norm="ortho")
    power = spectrum**2
    white = power[width // 2 :].mean()
    # Where the profile has more power than the offsets alone, the rest is the specimen's.
    share = np.minimum(1.3 * white / (blur(power[None], 3)[0] + 1e-30), 1)
    return np.asarray(fft.idct(spectrum * share, norm="ortho"), np.float32)


def _saturated_share(peak: Floats) -> float:
    """Clipping piles pixels up on one highest value, whatever the bit depth or the scale."""
    highest = peak.max()
    clipped = np.count_nonzero(peak == highest)
    if clipped < _LEAST_CLIPPED_PIXELS or highest <= 0:
        return 0.0
    next_highest = peak.max(where=peak < highest, initial=-np.inf)
    return clipped / peak.size if clipped > 2 * np.count_nonzero(peak == next_highest) else 0.0


def _median(values: Array) -> float:
    """Five times as quick as numpy's own for a few thousand values."""
    return float(np.sort(values, axis=None)[values.size // 2])


@row_jit
def _inward(index: int, centre: int, size: int) -> int:
    """The index, or the opposite one from `centre` if it is past an edge."""
    return index if 0 <= index < size else 2 * centre - index


@row_jit
def _ring(light: Floats, y: int, x: int, reach: int) -> float:
    """The median of the four pixels at this distance."""
    height, width = light.shape
    above, below = light[_inward(y - reach, y, height), x], light[_inward(y + reach, y, height), x]
    left, right = light[y, _inward(x - reach, x, width)], light[y, _inward(x + reach, x, width)]
    middle = min(max(above, below), max(left, right)), max(min(above, below), min(left, right))
    return float(middle[0] + middle[1]) / 2


@jit
def _lone_peaks(light: Floats, threshold: float) -> tuple[Array, Array]:
    """Pixels that pass their neighbours by `threshold`, with no skirt such as a lens leaves."""
    height, width = light.shape
    found = []
    for y in range(height):
        here, above, below = light[y], light[abs(y - 1)], light[_inward(y + 1, y, height)]
        for x in range(width):
            if here[x] - min(above[x], below[x]) > threshold:
                beside = _ring(light, y, x, 1)
                if here[x] - beside > max(threshold, 6 * (beside - _ring(light, y, x, 2))):
                    found.append(y * width + x)
    places = np.array(found)
    return places // width, places % width


@jit
def _mean_and_peak(frames: Array, first_row: int, end_row: int, mean: Floats, peak: Floats) -> None:
    count, _, width = frames.shape
    for y in range(first_row, end_row):
        total, highest = mean[y], peak[y]
        total[:] = 0
        highest[:] = -3e38
        for index in range(count):
            row = frames[index, y]
            for x in range(width):
                value = np.float32(row[x])
                total[x] += value
                highest[x] = value if value > highest[x] else highest[x]
        for x in range(width):
            total[x] /= np.float32(count)
