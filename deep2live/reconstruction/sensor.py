"""What a burst shows of the camera itself: clipping, and flaws that its dark frame lacks."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft

from deep2live.arrays import Array, Floats, blur, frame_mean, rough_median
from deep2live.calibration.calibration import Calibration
from deep2live.two_cores import in_halves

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
    mean, peak = frame_mean(frames), frames.max(axis=0)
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
    around = _around(rows, columns, 1, dark.shape)
    return _median_of_four(*(frames[:, *around] - dark[around]).swapaxes(0, 1))


def _hot_pixels(
    frames: Array, order: Array, light: Floats, dark: Floats, patterns: Floats
) -> tuple[Array, Array]:
    """Pixels that stand out more sharply than optics allow, and that ignore the patterns."""
    bends = light[::7, :-2:5] + light[::7, 2::5] - 2 * light[::7, 1:-1:5]
    threshold = _HOT_SIGMAS * _SIGMAS_PER_MAD * rough_median(abs(bends)) / 2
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
    if rough_median(abs(upper + lower)) <= 1.5 * rough_median(abs(upper - lower)):
        return np.zeros(width, np.float32)
    # Trust the rows where little changes from top to bottom, which offsets have no part in.
    changes = np.diff(light, axis=0, append=light[-2:-1])
    unrest = cv2.blur(changes * changes, _CALM_AREA_PX)
    usual = cv2.mean(unrest)[0]
    weights = np.square(usual / (unrest[:, 1:] + (1e-3 * usual + 1e-30))) + 1e-9
    steps = np.einsum("yx,yx->x", weights, np.diff(light, axis=1)) / weights.sum(axis=0)
    spectrum = fft.dct(np.concatenate([[0], steps.cumsum()]), norm="ortho")
    power = spectrum**2
    white = power[width // 2 :].mean()
    # Where the profile has more power than the offsets alone, the rest is the specimen's.
    share = np.minimum(1.3 * white / (blur(power[None], 3)[0] + 1e-30), 1)
    return np.asarray(fft.idct(spectrum * share, norm="ortho"), np.float32)


def _saturated_share(peak: Array) -> float:
    """Clipping piles pixels up on one highest value, whatever the bit depth or the scale."""
    highest = peak.max()
    clipped = np.count_nonzero(peak == highest)
    if clipped < _LEAST_CLIPPED_PIXELS or highest <= 0:
        return 0.0
    next_highest = peak.max(where=peak < highest, initial=peak.min())
    if next_highest == highest:
        return 1.0
    return clipped / peak.size if clipped > 2 * np.count_nonzero(peak == next_highest) else 0.0


def _lone_peaks(light: Floats, threshold: float) -> tuple[Array, Array]:
    """Pixels that pass their neighbours by `threshold`, with no skirt such as a lens leaves."""
    padded = cv2.copyMakeBorder(light, 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
    beside = _median_of_four(
        padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    )
    rows, columns = np.divmod(np.flatnonzero(light - beside > threshold), light.shape[1])
    beside, further = beside[rows, columns], light[_around(rows, columns, 2, light.shape)]
    is_lone = light[rows, columns] - beside > 6 * (beside - _median_of_four(*further))
    return rows[is_lone], columns[is_lone]


def _around(rows: Array, columns: Array, reach: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """(side, pixel): the four pixels at this distance, with the opposite one past an edge."""
    steps = reach * _STEPS[:, :, None]
    places = np.array([rows, columns]) + steps
    places -= 2 * steps * ((places < 0) | (places >= np.array(shape)[:, None]))
    return places[:, 0], places[:, 1]


def _median_of_four(above: Array, below: Array, left: Array, right: Array) -> Array:
    higher = np.minimum(np.maximum(above, below), np.maximum(left, right))
    lower = np.maximum(np.minimum(above, below), np.minimum(left, right))
    return np.asarray((higher + lower) / 2)
