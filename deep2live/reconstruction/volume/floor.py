"""Find a stack's darkest level, the camera's offset under it, and any outline drawn on it."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from deep2live.arrays import Array

_BLOCK_PX = 8
_DARKEST_SHARE = 0.1
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Floor:
    counts: float  # the mean of the darkest parts
    light_counts: float  # how much of that is light; the rest is the camera's offset
    span_counts: float  # from there up to the bright structures; never zero

    @classmethod
    def estimate(cls, planes: Array, measured: Array) -> Self:
        """From a few planes (z, y, x)."""
        blocks = _blocks(planes)[_blocks(measured).all(axis=(1, 2))].astype(np.float32)
        values = planes[measured][::3] if measured.any() else np.zeros(1)
        low, high = np.percentile(values, [10, 99.9]).tolist()
        span_counts = high - low or float(np.ptp(values)) or 1.0
        if len(blocks) < 20:
            return cls(low, 0.0, span_counts)
        # Blocks are ranked by half of their pixels and measured on the other half, or the
        # ranking would pick dark noise.
        order = np.argsort(blocks[:, ::2].mean(axis=(1, 2)), kind="stable")
        rows = blocks[order, 1::2]
        darkest = rows[: max(round(_DARKEST_SHARE * len(rows)), 10)]
        counts, variance = float(darkest.mean()), float(np.mean(_curvature(darkest) ** 2) / 6)
        # An even background is left out inside an outline, or it would draw that outline.
        light_counts = _light_counts(rows, counts, variance) if measured.all() else 0
        return cls(counts, min(light_counts, max(counts, 0)), span_counts)


def _blocks(planes: Array) -> Array:
    rows, columns = (size // _BLOCK_PX for size in planes.shape[1:])
    cut = planes[:, : rows * _BLOCK_PX, : columns * _BLOCK_PX]
    tiled = cut.reshape(len(planes), rows, _BLOCK_PX, columns, _BLOCK_PX).swapaxes(2, 3)
    return tiled.reshape(-1, _BLOCK_PX, _BLOCK_PX)


def _curvature(rows: Array) -> Array:
    """Second differences: 6 times the noise's variance, and 6 times its third cumulant."""
    return np.asarray(2 * rows[..., 1:-1] - rows[..., :-2] - rows[..., 2:])


def _light_counts(rows: Array, floor_counts: float, floor_variance: float) -> float:
    """Shot noise is skewed and read noise is not, so the skew counts the photons in the floor."""
    excess = rows.mean(axis=(1, 2)) - floor_counts
    curvature = _curvature(rows).astype(np.float64)
    # Sharp structure would pass for noise in the brightest blocks.
    usable = slice(len(rows) // 2, round(0.97 * len(rows)))
    rise = np.mean(curvature[usable] ** 2) / 6 - floor_variance
    if rise <= 0 or excess[usable].mean() <= 0:
        return 0.0
    gain = rise / excess[usable].mean()
    dark = slice(len(rows) // 2)
    cubes = np.mean(curvature[dark] ** 3, axis=(1, 2)) / 6
    # Less two standard errors: in doubt, a floor counts as offset and leaves no haze.
    light = (cubes.mean() - 2 * cubes.std() / np.sqrt(len(cubes))) / gain**2 - excess[dark].mean()
    return float(np.clip(light, 0, floor_variance / gain))


class Outline:
    """Tells pixels that someone set to zero from pixels that caught no photon."""

    def __init__(self, planes: Array) -> None:
        zero = (planes == 0).view(np.uint8)
        specks = sum(
            np.count_nonzero(cv2.filter2D(plane, -1, _NEIGHBOURS) == np.where(plane, 1, 8))
            for plane in zero
        )
        self._fixed: Array | None = None
        if specks > 1e-3 * np.count_nonzero(planes):
            # Noise reaches zero, so only an area that is zero throughout can be an outline.
            self._fixed = _outside_areas(zero.min(axis=0), 9 if len(planes) > 3 else 25)

    def measured(self, plane: Array) -> Array:
        if self._fixed is not None:
            return np.asarray(self._fixed | (plane != 0))
        return _outside_areas((plane == 0).view(np.uint8), 3)


def _outside_areas(zero: Array, side_px: int) -> Array:
    """True except in areas of zeros that hold a square of this side."""
    if not zero.any():
        return np.ones(zero.shape, bool)
    cores = cv2.erode(zero, np.ones((side_px, side_px), np.uint8))
    return np.asarray(cv2.dilate(cores, np.ones((side_px + 4, side_px + 4), np.uint8)) & zero == 0)
