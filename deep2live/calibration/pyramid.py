"""Compiled steps between a frame's resolutions, and the smooth halo that they find.

The first start waits while these loops compile, and so they are kept cheap to compile wherever
live imaging needs them. They index arrays directly, allocate nothing, and assign to no slice.
"""

import numba
import numpy as np

from deep2live.arrays import Floats, aligned

jit = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
# For a step that only calls others, which would all be compiled once more inside it.
_inlined = numba.njit(inline="always")
# Marks an index as never negative. A loop that might count from the end cannot be vectorised.
at = np.uintp
QUARTER = np.float32(0.25)
HALF = np.float32(0.5)
_THREE_QUARTERS = np.float32(0.75)


def scratch_for(height: int, width: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Room for three images at each of one frame's levels, which so stay in the cache, and a line.

    The finest level has this size.
    """
    fine, medium, coarse = (aligned((3, height // n, width // n)) for n in (1, 2, 4))
    return fine, medium, coarse, np.empty(width + 2, np.float32)


@jit
def smooth(source: Floats, target: Floats, line: Floats) -> None:
    """Blur with [1, 2, 1] / 4 along both axes. `line` is scratch space, two longer than a row."""
    height, width = source.shape
    for y in range(height):
        above, below = y - (y > 0), y + (y < height - 1)
        for x in range(width):
            line[x + 1] = QUARTER * (source[above, x] + source[below, x]) + HALF * source[y, x]
        line[0], line[width + 1] = line[1], line[width]
        for x in range(width):
            target[y, x] = QUARTER * (line[x] + line[x + 2]) + HALF * line[x + 1]


@jit
def halve(source: Floats, target: Floats) -> None:
    """Average blocks of 2 x 2, for compiled code, which cannot call `bin_mean`."""
    for y in range(target.shape[0]):
        for x in range(target.shape[1]):
            upper = source[2 * y, 2 * x] + source[2 * y, 2 * x + 1]
            lower = source[2 * y + 1, 2 * x] + source[2 * y + 1, 2 * x + 1]
            target[y, x] = QUARTER * (upper + lower)


@jit
def double(source: Floats, target: Floats, line: Floats) -> None:
    """Bilinear upsampling by two."""
    height, width = source.shape
    for row in range(2 * height):
        y = row >> 1
        other = y + (y < height - 1) if row & 1 else y - (y > 0)
        for x in range(width):
            line[x + 1] = _THREE_QUARTERS * source[y, x] + QUARTER * source[other, x]
        line[0], line[width + 1] = line[1], line[width]
        for x in range(width):
            target[row, 2 * x] = _THREE_QUARTERS * line[x + 1] + QUARTER * line[x]
            target[row, 2 * x + 1] = _THREE_QUARTERS * line[x + 1] + QUARTER * line[x + 2]


@_inlined
def find_halo(medium: Floats, halo: Floats, coarse: Floats, line: Floats) -> None:
    """Blur `medium[0]` by about 10 camera pixels, into a `halo` of twice its size."""
    halve(medium[0], coarse[0])
    smooth(coarse[0], coarse[1], line)
    smooth(coarse[1], coarse[0], line)
    double(coarse[0], medium[1], line)
    double(medium[1], halo, line)
