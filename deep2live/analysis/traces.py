"""Fluorescence in regions of interest."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from pydantic import BaseModel, PositiveFloat

from deep2live.arrays import Array, Floats, Shape

_BASELINE_PERCENTILE = 20


class Roi(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """An ellipse in pixels, by its centre and full sizes. Pixel (0, 0) is centred on (0, 0)."""

    name: str
    y: float
    x: float
    height: PositiveFloat
    width: PositiveFloat


def mask(roi: Roi, shape: Shape) -> Array:
    y, x = np.ogrid[: shape[0], : shape[1]]
    return np.asarray(np.hypot((y - roi.y) / roi.height, (x - roi.x) / roi.width) <= 0.5)


@lru_cache(256)
def _pixels(roi: Roi, shape: Shape) -> Array:
    return np.flatnonzero(mask(roi, shape))


def fluorescence(image: Floats, rois: Sequence[Roi]) -> list[float]:
    """Each region's mean, or NaN for one that lies outside the image."""
    inside = (_pixels(roi, image.shape) for roi in rois)
    return [float(image.take(pixels).mean()) if len(pixels) else np.nan for pixels in inside]


def df_over_f(trace: Array) -> Array:
    """Change over the resting level, which is the trace's 20th percentile."""
    resting = np.percentile(trace, _BASELINE_PERCENTILE) if len(trace) else 0
    return np.asarray(trace / resting - 1) if resting > 0 else np.full(len(trace), np.nan)
