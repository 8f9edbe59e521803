"""What a burst shows of the camera itself: clipping, and flaws that its dark frame lacks."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft

from deep2live.arrays import Array, Floats, blur
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.pyramid import jit
from deep2live.two_cores import together

_HOT_SIGMAS = 5.0
_LESS_NEIGHBOURS = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], np.float32) / 4
_STEPS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_SIGMAS_PER_MAD = 1.48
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
    light = mean - dark
    rows, columns = _hot_pixels(frames, order, light, dark, calibration.patterns)
    if len(rows):
        around = _around(rows, columns, light.shape)
        filled = (frames[:, *around] - dark[around]).mean(axis=1) + dark[rows, columns]
        frames = frames.copy()
        frames[:, rows, columns] = np.rint(filled).clip(0) if frames.dtype.kind == "u" else filled
        light[rows, columns] = light[around].mean(axis=0)
        peak[rows, columns] = peak.min()
    return Repaired(frames, dark + _column_offsets(light), _saturated_share(peak))


def _fitting_dark(mean: Floats, dark: Floats) -> Floats:
    """The dark frame, or a level floor for a burst that was rescaled or has had its dark taken off.

    Light only adds, so a burst that lies well below its dark frame is not in the same units.
    """
    dark_level = float(dark[::4, ::4].mean())
    if float(mean[::4, ::4].mean()) > 0.8 * dark_level or dark_level <= 0:
        return dark
    return np.full_like(dark, min(float(blur(mean, 2).min()), 0.0))


def _around(rows: Array, columns: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Indices (4, pixel) of the pixels above, below and beside; the opposite one at an edge."""
    places = np.array([rows, columns]) + _STEPS[:, :, None]
    outside = (places < 0) | (places >= np.array(shape)[:, None])
    places -= 2 * _STEPS[:, :, None] * outside
    return places[:, 0], places[:, 1]


def _hot_pixels(
    frames: Array, order: Array, light: Floats, dark: Floats, patterns: Floats
) -> tuple[Array, Array]:
    """Pixels that stand out more sharply than optics allow, and that ignore the patterns."""
    excess = np.asarray(cv2.filter2D(light, -1, _LESS_NEIGHBOURS), np.float32)
    spread = _SIGMAS_PER_MAD * _median(abs(excess[::7, ::5]))
    rows, columns = _lone_peaks(light, excess, _HOT_SIGMAS * spread)
    if not len(rows):
        return rows, columns
    around = _around(rows, columns, light.shape)
    series = frames[:, rows, columns] - dark[rows, columns]
    series -= (frames[:, *around] - dark[around]).mean(axis=1)
    series -= series.mean(axis=0)
    lit = patterns[:, rows, columns][order]
    lit -= lit.mean(axis=0)
    deviation = series.std(axis=0)
    is_steady = excess[rows, columns] * np.sqrt(len(frames)) > 4 * deviation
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
    steps = np.sort(np.diff(light, axis=1).T)[:, height // 2]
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


@jit
def _lone_peaks(light: Floats, excess: Floats, threshold: float) -> tuple[Array, Array]:
    """Pixels that pass their neighbours by `threshold`, with no skirt such as a lens leaves."""
    height, width = light.shape
    found = []
    for y in range(height):
        for x in range(width):
            if excess[y, x] > threshold:
                above, below = abs(y - 2), y + 2 if y + 2 < height else y - 2
                left, right = abs(x - 2), x + 2 if x + 2 < width else x - 2
                ring = (light[above, x] + light[below, x] + light[y, left] + light[y, right]) / 4
                if excess[y, x] > 6 * (light[y, x] - excess[y, x] - ring):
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
