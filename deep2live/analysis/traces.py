"""Regions that a user draws, and their fluorescence in each burst's image."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, PositiveFloat

from deep2live.arrays import Array, Floats, Shape

_BASELINE_PERCENTILE = 20
_DARK_SHARE = 0.02  # of an image's bright level
_SIGMAS_PER_MEDIAN_STEP = 1.05  # of white noise


class Roi(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A region of the image, such as a cell, whose fluorescence is traced.

    It is an ellipse, unless it has an `outline`. Make an outlined one with `polygon` or `around`.
    Places are in pixels, and the first pixel is centred on (0, 0).

    Attributes:
        name: What its trace is called. No two regions of a run may share one.
        y: The row of its centre.
        x: The column of its centre.
        height: Its full size along y.
        width: Its full size along x.
        outline: Its corners (y, x), as shares of the height and width from -0.5 to 0.5. So any
            region is moved and scaled by the same four numbers.
    """

    name: str
    y: float
    x: float
    height: PositiveFloat
    width: PositiveFloat
    outline: tuple[tuple[float, float], ...] = ()

    @classmethod
    def polygon(cls, name: str, corners_px: ArrayLike) -> Self:
        """Make the region that lies inside a polygon, with the pixels on its edges.

        Args:
            name: What its trace is called.
            corners_px: The corners in turn, each as (y, x) in pixels.
        """
        corners = np.asarray(corners_px, float)
        centre, sizes = (corners.max(axis=0) + corners.min(axis=0)) / 2, np.ptp(corners, axis=0) + 1
        outline = tuple((y, x) for y, x in ((corners - centre) / sizes).round(5).tolist())
        return cls(
            name=name, y=centre[0], x=centre[1], height=sizes[0], width=sizes[1], outline=outline
        )

    @classmethod
    def around(cls, name: str, mask: Array) -> Self:
        """Make the region that outlines a mask.

        Args:
            name: What its trace is called.
            mask: An image (y, x) that is true inside the region.

        Holes are filled, and a mask of several parts gives their convex hull.
        """
        parts, _ = cv2.findContours(
            mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        corners = parts[0] if len(parts) == 1 else cv2.convexHull(np.concatenate(parts))
        return cls.polygon(name, corners[:, 0, ::-1])

    @property
    def corners_px(self) -> Array:
        """The corners of the `outline` in pixels, as (corner, y and x). An ellipse has none."""
        shares = np.reshape(self.outline, (-1, 2))
        return np.asarray(shares * (self.height, self.width) + (self.y, self.x))


def pixels_of(roi: Roi, shape: Shape) -> Array:
    """The region's pixels that are in the frame, counting along the rows."""
    centre, reach = np.array([roi.y, roi.x]), np.array([roi.height, roi.width]) / 2
    top, left = np.floor(centre - reach).clip(0, shape).astype(int)
    bottom, right = (np.ceil(centre + reach) + 1).clip(0, shape).astype(int)
    y, x = np.mgrid[top:bottom, left:right]
    if roi.outline and y.size:
        corners = np.rint(roi.corners_px - (top, left)).clip(-1e6, 1e6).astype(np.int32)
        inside = cv2.fillPoly(np.zeros(y.shape, np.uint8), [corners[:, ::-1].copy()], (1,)) > 0
    else:
        inside = np.hypot((y - roi.y) / roi.height, (x - roi.x) / roi.width) <= 0.5
    return np.asarray(y * shape[1] + x)[inside]


class RegionMeans:
    """Call it with an image for each region's mean, or NaN for one that lies outside it."""

    def __init__(self, rois: Sequence[Roi]) -> None:
        self.rois = tuple(rois)
        self._layout = lru_cache(1)(self._lay_out)

    def __call__(self, image: Floats) -> Array:
        pixels, owners, counts = self._layout(image.shape)
        return np.asarray(np.bincount(owners, image.take(pixels), len(counts)) / counts)

    def _lay_out(self, shape: Shape) -> tuple[Array, Array, Array]:
        pixels = [pixels_of(roi, shape) for roi in self.rois]
        counts = np.array([len(own) for own in pixels], int)
        owners = np.repeat(np.arange(len(counts)), counts)
        return np.concatenate([np.empty(0, int), *pixels]), owners, np.where(counts, counts, np.nan)


def dark_level(image: Floats) -> float:
    """A region that rests below this holds nothing, in an image like this one."""
    return _DARK_SHARE * float(np.percentile(image, 99.9))


def resting_level(trace: Array, dark: float = 0) -> float:
    """The trace's 20th percentile; or NaN if that is lost in its noise, or is below `dark`."""
    known = trace[np.isfinite(trace)]
    if not len(known):
        return np.nan
    resting = float(np.percentile(known, _BASELINE_PERCENTILE))
    # A few samples cannot tell noise from activity.
    noise = _SIGMAS_PER_MEDIAN_STEP * np.median(abs(np.diff(known))) if len(known) > 8 else 0
    return resting if resting > max(noise, dark) else np.nan


def df_over_f(trace: Array, dark: float = 0) -> Array:
    """Turn a trace of fluorescence F into dF/F, its change as a share of its resting level.

    The resting level is the trace's 20th percentile.

    Args:
        trace: One region's fluorescence over time. It may hold NaN.
        dark: The least resting level that counts as light, in the trace's units.

    Returns:
        An array as long as the trace. It is all NaN if the resting level is no more than `dark`
        or than the trace's noise, since dividing by it would then give nonsense.
    """
    return np.asarray(trace / resting_level(np.asarray(trace, float), dark) - 1)
