"""Compiled steps between a frame's resolutions, and the smooth halo that they find.

The first start waits while these loops compile, and so they are kept cheap to compile wherever
live imaging needs them. They index arrays directly, and neither allocate, slice nor call anything.
"""

import numba
import numpy as np

from deep2live.arrays import Array, Floats, aligned, bin_mean

jit = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
# Marks an index as never negative. A loop that might count from the end cannot be vectorised.
at = np.uintp
QUARTER = np.float32(0.25)
HALF = np.float32(0.5)
_THREE_QUARTERS = np.float32(0.75)


def smoothed(images: Floats) -> Floats:
    """Images (n, y, x), blurred with [1, 2, 1] / 4 along both axes."""
    _, height, width = images.shape
    result = aligned(images.shape)
    smooth(_rows(images), _rows(result), height, np.empty(width + 2, np.float32))
    return result


def doubled(images: Floats) -> Floats:
    """Images (n, y, x), upsampled bilinearly by two."""
    count, height, width = images.shape
    result = aligned((count, 2 * height, 2 * width))
    double(_rows(images), _rows(result), height, np.empty(width + 2, np.float32))
    return result


def halo_of(quarter: Floats) -> Floats:
    """Quarter-resolution images, blurred by about 10 camera pixels into half-resolution ones."""
    return doubled(doubled(smoothed(smoothed(bin_mean(quarter, 2)))))


def _rows(images: Array) -> Array:
    return images.reshape(-1, images.shape[-1])


@jit
def smooth(source: Floats, target: Floats, height: int, line: Floats) -> None:
    """For images of `height` rows, one below the other. `line` is two longer than a row."""
    width = source.shape[1]
    for top in range(0, len(source), height):
        for y in range(top, top + height):
            above, below = y - (y > top), y + (y < top + height - 1)
            for x in range(width):
                line[x + 1] = QUARTER * (source[above, x] + source[below, x]) + HALF * source[y, x]
            line[0], line[width + 1] = line[1], line[width]
            for x in range(width):
                target[y, x] = QUARTER * (line[x] + line[x + 2]) + HALF * line[x + 1]


@jit
def double(source: Floats, target: Floats, height: int, line: Floats) -> None:
    """With the arguments of `smooth`."""
    width = source.shape[1]
    for top in range(0, len(source), height):
        for row in range(2 * top, 2 * (top + height)):
            y = row >> 1
            other = y + (y < top + height - 1) if row & 1 else y - (y > top)
            for x in range(width):
                line[x + 1] = _THREE_QUARTERS * source[y, x] + QUARTER * source[other, x]
            line[0], line[width + 1] = line[1], line[width]
            for x in range(width):
                target[row, 2 * x] = _THREE_QUARTERS * line[x + 1] + QUARTER * line[x]
                target[row, 2 * x + 1] = _THREE_QUARTERS * line[x + 1] + QUARTER * line[x + 2]
