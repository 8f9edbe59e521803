"""Compiled steps that take a frame to half resolution, and find its smooth halo."""

import numba
import numpy as np

from deep2live.arrays import Floats

jit = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
# For steps that work on one row, where the call itself would cost as much as the work.
row_jit = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy", forceinline=True)
QUARTER = np.float32(0.25)
HALF = np.float32(0.5)
_THREE_QUARTERS = np.float32(0.75)


@jit
def smooth(source: Floats, target: Floats, line: Floats) -> None:
    """Blur with [1, 2, 1] / 4 along both axes. `line` is scratch space, two longer than a row."""
    height, width = source.shape
    for y in range(height):
        above, here, below = source[max(y - 1, 0)], source[y], source[min(y + 1, height - 1)]
        for x in range(width):
            line[x + 1] = QUARTER * (above[x] + below[x]) + HALF * here[x]
        line[0], line[width + 1] = line[1], line[width]
        out = target[y]
        for x in range(width):
            out[x] = QUARTER * (line[x] + line[x + 2]) + HALF * line[x + 1]


@jit
def halve(source: Floats, target: Floats) -> None:
    """Average blocks of 2 x 2."""
    for y in range(target.shape[0]):
        upper, lower, out = source[2 * y], source[2 * y + 1], target[y]
        for x in range(target.shape[1]):
            out[x] = QUARTER * (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])


def halved(image: Floats) -> Floats:
    """A new image of the means of 2 x 2 blocks."""
    result = np.empty((image.shape[0] // 2, image.shape[1] // 2), np.float32)
    halve(image, result)
    return result


@jit
def double(source: Floats, target: Floats, line: Floats) -> None:
    """Bilinear upsampling by two."""
    height, width = source.shape
    for y in range(2 * height):
        here, other = source[y // 2], source[min(max(y // 2 + 2 * (y % 2) - 1, 0), height - 1)]
        for x in range(width):
            line[x + 1] = _THREE_QUARTERS * here[x] + QUARTER * other[x]
        line[0], line[width + 1] = line[1], line[width]
        out = target[y]
        for x in range(width):
            out[2 * x] = _THREE_QUARTERS * line[x + 1] + QUARTER * line[x]
            out[2 * x + 1] = _THREE_QUARTERS * line[x + 1] + QUARTER * line[x + 2]


@jit
def find_halo(quarter: Floats, halo: Floats, medium: Floats, coarse: Floats, line: Floats) -> None:
    """Blur a quarter-resolution image by about 10 camera pixels, into a half-resolution one.

    `medium` is scratch space of the input's size, and `coarse` holds two images of half that.
    """
    halve(quarter, coarse[0])
    smooth(coarse[0], coarse[1], line)
    smooth(coarse[1], coarse[0], line)
    double(coarse[0], medium, line)
    double(medium, halo, line)
