"""The streaming kernel: add one frame's products with its centred pattern to running sums.

Full-resolution maps are kept as four half-resolution phases, the layout the network takes.
Every product uses the frame less its low-pass. The halo, and any laser flicker on it, is
smooth, so that removes both without rescaling a frame, which would erase a sparse specimen.
"""

import numba
import numpy as np

from deep2live.arrays import Array, Floats

PATTERN_UNIT = 4096  # centred patterns are int16, which halves the memory traffic

# Planes of the sums.
TOTAL = slice(0, 4)  # the frames themselves
SHARP = slice(4, 8)  # pattern times frame
NEAR = 8  # pattern times the frame blurred by about 1.5 pixels
WIDE = 9  # the same at about 4 pixels; both gather light that scattered a short way
NEAR_BAND = 10  # the blurred frame alone, to centre a subset of the patterns
CHECKER_SQUARED = 11  # the squared checkerboard part of 2 x 2 blocks, which is mostly noise
PLANE_COUNT = 12

_jit = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_QUARTER, _HALF, _THREE_QUARTERS = np.float32(0.25), np.float32(0.5), np.float32(0.75)


@_jit
def _smooth(source: Floats, target: Floats, line: Floats) -> None:
    """Blur with [1, 2, 1] / 4 along both axes."""
    height, width = source.shape
    for y in range(height):
        above, here, below = source[max(y - 1, 0)], source[y], source[min(y + 1, height - 1)]
        for x in range(width):
            line[x + 1] = _QUARTER * (above[x] + below[x]) + _HALF * here[x]
        line[0], line[width + 1] = line[1], line[width]
        out = target[y]
        for x in range(width):
            out[x] = _QUARTER * (line[x] + line[x + 2]) + _HALF * line[x + 1]


@_jit
def _halve(source: Floats, target: Floats) -> None:
    for y in range(target.shape[0]):
        upper, lower, out = source[2 * y], source[2 * y + 1], target[y]
        for x in range(target.shape[1]):
            out[x] = _QUARTER * (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])


@_jit
def _double(source: Floats, target: Floats, line: Floats) -> None:
    """Bilinear upsampling by two."""
    height, width = source.shape
    for y in range(2 * height):
        here, other = source[y // 2], source[min(max(y // 2 + 2 * (y % 2) - 1, 0), height - 1)]
        for x in range(width):
            line[x + 1] = _THREE_QUARTERS * here[x] + _QUARTER * other[x]
        line[0], line[width + 1] = line[1], line[width]
        out = target[y]
        for x in range(width):
            out[2 * x] = _THREE_QUARTERS * line[x + 1] + _QUARTER * line[x]
            out[2 * x + 1] = _THREE_QUARTERS * line[x + 1] + _QUARTER * line[x + 2]


@_jit
def _add_product(
    total: Floats, left: Floats, right: Floats, less: Floats, weight: np.float32
) -> None:
    for x in range(len(total)):
        total[x] += weight * left[x] * (right[x] - less[x])


@_jit
def accumulate(
    frames: Array,
    frame_indices: Array,
    centred: Array,
    pattern_indices: Array,
    sign: float,
    sums: Floats,
) -> None:
    """Add (`sign` 1) or remove (-1) the chosen frames. Their sides must divide by 8."""
    _, height, width = sums.shape
    fine = np.empty((4, height, width), np.float32)
    medium = np.empty((2, height // 2, width // 2), np.float32)
    coarse = np.empty((2, height // 4, width // 4), np.float32)
    binned, near, wide, low = fine[0], fine[1], fine[2], fine[3]
    line, pattern_row = np.empty(width + 2, np.float32), np.empty(width, np.float32)
    signed, weight = np.float32(sign), np.float32(sign / PATTERN_UNIT)

    for index in range(len(frame_indices)):
        frame, pattern = frames[frame_indices[index]], centred[pattern_indices[index]]
        for y in range(height):
            upper, lower, out, noise = (
                frame[2 * y],
                frame[2 * y + 1],
                binned[y],
                sums[CHECKER_SQUARED, y],
            )
            for x in range(width):
                falling = np.float32(upper[2 * x]) + np.float32(lower[2 * x + 1])
                rising = np.float32(upper[2 * x + 1]) + np.float32(lower[2 * x])
                out[x] = _QUARTER * (falling + rising)
                noise[x] += signed * (falling - rising) * (falling - rising)

        _smooth(binned, near, line)
        _halve(near, medium[0])
        _smooth(medium[0], medium[1], line)
        _double(medium[1], wide, line)
        _halve(medium[1], coarse[0])
        _smooth(coarse[0], coarse[1], line)
        _smooth(coarse[1], coarse[0], line)
        _double(coarse[0], medium[0], line)
        _double(medium[0], low, line)

        for y in range(height):
            halo = low[y]
            for parity in range(2):
                row, left, right = frame[2 * y + parity], 2 * parity, 2 * parity + 1
                left_total, right_total = sums[left, y], sums[right, y]
                left_sharp, right_sharp = sums[4 + left, y], sums[4 + right, y]
                left_pattern, right_pattern = pattern[left, y], pattern[right, y]
                for x in range(width):
                    even, odd = np.float32(row[2 * x]), np.float32(row[2 * x + 1])
                    left_total[x] += signed * even
                    right_total[x] += signed * odd
                    left_sharp[x] += weight * np.float32(left_pattern[x]) * (even - halo[x])
                    right_sharp[x] += weight * np.float32(right_pattern[x]) * (odd - halo[x])
            p0, p1, p2, p3 = pattern[0, y], pattern[1, y], pattern[2, y], pattern[3, y]
            band, near_row = sums[NEAR_BAND, y], near[y]
            for x in range(width):
                pattern_row[x] = _QUARTER * (
                    np.float32(p0[x]) + np.float32(p1[x]) + np.float32(p2[x]) + np.float32(p3[x])
                )
                band[x] += signed * (near_row[x] - halo[x])
            _add_product(sums[NEAR, y], pattern_row, near_row, halo, weight)
            _add_product(sums[WIDE, y], pattern_row, wide[y], halo, weight)
