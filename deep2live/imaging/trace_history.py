"""The latest samples of many regions' traces, for plotting."""

from collections.abc import Sequence

import numpy as np

from deep2live.analysis.traces import Roi
from deep2live.arrays import Array


class TraceHistory:
    """It takes no lock of its own."""

    def __init__(self, capacity: int) -> None:
        self._times_s = np.full(capacity, np.nan)
        self._values = np.empty((capacity, 0), np.float32)
        self._columns: dict[Roi, int] = {}
        self._next_row = 0

    def follow(self, rois: Sequence[Roi]) -> None:
        """Give each a column. One that was there before keeps its samples, if renamed too."""
        by_shape = {_shape_of(roi): column for roi, column in self._columns.items()}
        values = np.full((len(self._times_s), len(rois)), np.nan, np.float32)
        for column, roi in enumerate(rois):
            if (before := by_shape.get(_shape_of(roi))) is not None:
                values[:, column] = self._values[:, before]
        self._values = values
        self._columns = {roi: column for column, roi in enumerate(rois)}

    def append(self, time_s: float, values: Array) -> None:
        if self._times_s[self._next_row - 1] >= time_s:  # a replay has gone back
            self._times_s[self._times_s >= time_s] = np.nan
        self._times_s[self._next_row] = time_s
        self._values[self._next_row] = values
        self._next_row = (self._next_row + 1) % len(self._times_s)

    def clear(self) -> None:
        self._times_s[:] = np.nan

    def samples(self) -> tuple[Array, Array]:
        """The times at which any region is known, the oldest first, and F (region, time)."""
        is_known = np.isfinite(self._times_s) & np.isfinite(self._values).any(axis=1)
        rows = np.roll(np.arange(len(is_known)), -self._next_row)
        rows = rows[is_known[rows]]
        return self._times_s[rows], self._values[rows].T


def _shape_of(roi: Roi) -> tuple[object, ...]:
    return roi.y, roi.x, roi.height, roi.width, roi.outline
