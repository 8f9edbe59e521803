"""Seeded, reproducible sets of binary DMD patterns."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel, Field

from deep2live.arrays import Array, Shape

type Masks = NDArray[np.bool_]
MIN_PATTERNS, MAX_PATTERNS = 8, 256
DEFAULT_CELL_PX = 4


class PackedMask:
    """One mask (y, x) at a bit for each mirror, as a DMD holds it. `np.asarray` unpacks it."""

    def __init__(self, mask: Array) -> None:
        self._bits = np.packbits(mask, axis=1)
        self._width = mask.shape[1]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(np.unpackbits(self._bits, axis=1, count=self._width).view(bool), dtype)


class PatternDesign(BaseModel, frozen=True, extra="forbid"):
    """How to draw a set. `fill` is the share of the patterns in which a cell is on."""

    kind: Literal["balanced", "hadamard", "random"] = "balanced"
    count: int = Field(32, ge=MIN_PATTERNS, le=MAX_PATTERNS)
    fill: float = Field(0.5, gt=0, lt=1)
    seed: int = Field(0, ge=0)

    def cells(self, grid: Shape) -> Masks:
        """The set (pattern, row, column), one element per cell."""
        # RandomState's stream is frozen across numpy versions, so a seed names one set for good.
        rng = np.random.RandomState(self.seed)
        if self.kind == "hadamard":
            return _hadamard(self.count, grid, rng)
        draws = rng.random_sample((*grid, self.count))
        if self.kind == "random":
            return np.moveaxis(draws < self.fill, -1, 0)
        on_count = min(max(round(self.fill * self.count), 1), self.count - 1)
        return np.moveaxis(draws.argsort(axis=-1) < on_count, -1, 0)

    def masks(self, shape: Shape, cell_px: float) -> Masks:
        """The set (pattern, y, x), with square cells of `cell_px` pixels."""
        return np.array(list(self.each_mask(shape, cell_px)))

    def each_mask(self, shape: Shape, cell_px: float) -> Iterator[Masks]:
        """The same, one mask at a time."""
        rows, columns = ((np.arange(size) / cell_px).astype(int) for size in shape)
        for cells in self.cells((rows[-1] + 1, columns[-1] + 1)):
            yield cells.take(columns, axis=1).take(rows, axis=0)


class DmdPatterns(BaseModel, frozen=True, extra="forbid"):
    """A design as it is put on the mirrors."""

    design: PatternDesign = PatternDesign()
    cell_mirrors: int = Field(2 * DEFAULT_CELL_PX, ge=1)
    cell_um: float | None = None  # the size that was asked for, if one was
    own_sha256: str | None = None  # of the user's own masks, which replace the design


def _hadamard(count: int, grid: Shape, rng: np.random.RandomState) -> Masks:
    """Half-on codes, tiled so that neighbouring cells are orthogonal."""
    order = 1 << (count - 1).bit_length()
    stride = int(np.sqrt(order - 1))
    rows, columns = np.ix_(np.arange(grid[0]), np.arange(grid[1]))
    code = 1 + rng.permutation(order - 1)[(rows * stride + columns) % (order - 1)]
    # Random signs keep the codes orthogonal, and stop any pattern from being all on.
    ones = np.bitwise_count(np.arange(count, dtype=np.uint16)[:, None, None] & code.astype("u2"))
    return np.asarray(ones & 1 == rng.randint(2, size=grid).astype(np.uint8))
