"""The compiled core of the front end: move frames and patterns back together, and sum products.

Frames move by whole pixels. That keeps the noise white, and blurs by only 0.3 pixel. Every product
uses the frame less its low-pass. The halo, and any laser flicker on it, is smooth, so that removes
both without rescaling a frame, which would erase a sparse specimen.
"""

import numpy as np

from deep2live.arrays import Array, Floats
from deep2live.calibration.pyramid import QUARTER, double, find_halo, halve, jit, row_jit, smooth

PATTERN_UNIT = 4096  # stored patterns are int16, which halves the memory traffic
_ROWS_AT_ONCE = 4  # of sites

# Planes of the sums at full resolution. Patterns are centred over the burst.
TOTAL = 0  # the frames themselves
PRODUCT = 1  # pattern times frame
ENERGY = 2  # pattern times pattern
LIGHTING = 3  # the mean of the patterns less their fill, where an on mirror is 1
FULL_PLANE_COUNT = 4
# Planes of the sums at half resolution: the pattern times the frame's low-passes.
NEAR = 0  # blurred by about 1.5 pixels, less the halo
WIDE = 1  # the same at about 4 pixels; both gather light that scattered a short way
HALO = 2
NEAR_ALONE = 3  # these two centre the even or the odd frames by themselves
PATTERN_ALONE = 4
BAND_PLANE_COUNT = 5


@row_jit
def _mirrored(index: int, size: int) -> int:
    """Where a pixel of the padding past `size` takes its value from."""
    return index if index < size else 2 * size - 1 - index


@jit
def sum_pixels(
    frames: Array,
    dark: Floats,
    patterns: Array,
    order: Array,
    shifts_px: Array,
    origin_px: Array,
    site_rows: tuple[int, int],
    full: Floats,
    checker: Floats,
    binned: Floats,
) -> None:
    """Fill some rows of `full`, `checker` and `binned`, a few at a time to stay in the cache.

    `patterns` are less their fill, and `origin_px` is where the frame's corner lies in them.
    `checker` gets the squared checkerboard part of 2 x 2 blocks, which is mostly noise. `binned` is
    (2, frame, y / 2, x / 2): the moved frames, then their patterns.
    """
    count, height, width = frames.shape
    padded = full.shape[2]
    reach = 0
    for frame in range(count):
        reach = max(reach, abs(shifts_px[frame, 1]))
    # With a margin, each source row is copied whole, which is quicker than any part of it.
    lines = np.empty((4, padded + 2 * reach), np.float32)
    top, left = int(origin_px[0]), int(origin_px[1])
    down, right = origin_px[0] - top, origin_px[1] - left
    up, back = (1 - down) / PATTERN_UNIT, 1 - right
    corners = up * back, up * right, down / PATTERN_UNIT * back, down / PATTERN_UNIT * right
    for first in range(site_rows[0], site_rows[1], _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, site_rows[1])
        full[:, 2 * first : 2 * last] = 0
        checker[first:last] = 0
        for frame in range(count):
            dy, dx, pattern = shifts_px[frame, 0], shifts_px[frame, 1], patterns[order[frame]]
            for site_row in range(first, last):
                for parity in range(2):
                    row = 2 * site_row + parity
                    y = _mirrored(row, height) + dy
                    light, lit = lines[parity], lines[2 + parity]
                    seen_y = min(max(y, 0), height - 1)
                    _copy_light(frames[frame, seen_y], dark[seen_y], light[reach - dx :])
                    upper, lower = pattern[top + seen_y, left:], pattern[top + seen_y + 1, left:]
                    _copy_pattern(upper, lower, corners, width, lit[reach - dx :])
                    _finish_edges(light, lit, reach, dx, y == seen_y, width, padded)
                    _add_row(light[reach:], lit[reach:], full, row)
                _bin(
                    lines,
                    reach,
                    binned[0, frame, site_row],
                    binned[1, frame, site_row],
                    checker[site_row],
                )
        for row in range(2 * first, 2 * last):
            _centre(full, row, count)


@row_jit
def _copy_light(source: Array, bias: Floats, target: Floats) -> None:
    for x in range(len(source)):
        target[x] = np.float32(source[x]) - bias[x]


@row_jit
def _copy_pattern(
    upper: Array, lower: Array, corners: tuple[float, ...], width: int, target: Floats
) -> None:
    """One row, from between two rows and two columns."""
    first, second = np.float32(corners[0]), np.float32(corners[1])
    third, fourth = np.float32(corners[2]), np.float32(corners[3])
    for x in range(width):
        above = first * np.float32(upper[x]) + second * np.float32(upper[x + 1])
        target[x] = above + third * np.float32(lower[x]) + fourth * np.float32(lower[x + 1])


@row_jit
def _finish_edges(
    light: Floats, lit: Floats, start: int, dx: int, is_seen: bool, width: int, padded: int
) -> None:
    """Tissue that was out of view takes the edge's light, and counts as evenly lit."""
    if not is_seen:
        lit[:] = 0
    for x in range(start, start - dx):
        light[x] = light[start - dx]
        lit[x] = 0
    for x in range(start + width - dx, start + width):
        light[x] = light[start + width - dx - 1]
        lit[x] = 0
    for x in range(width, padded):
        light[start + x] = light[start + _mirrored(x, width)]
        lit[start + x] = lit[start + _mirrored(x, width)]


@row_jit
def _add_row(light: Floats, lit: Floats, full: Floats, row: int) -> None:
    total, product = full[TOTAL, row], full[PRODUCT, row]
    for x in range(len(total)):
        total[x] += light[x]
        product[x] += lit[x] * light[x]
    energy, lighting = full[ENERGY, row], full[LIGHTING, row]
    for x in range(len(total)):
        energy[x] += lit[x] * lit[x]
        lighting[x] += lit[x]


@row_jit
def _bin(lines: Floats, start: int, light: Floats, lit: Floats, checker: Floats) -> None:
    upper, lower = lines[0, start:], lines[1, start:]
    for x in range(len(light)):
        falling = upper[2 * x] + lower[2 * x + 1]
        rising = upper[2 * x + 1] + lower[2 * x]
        light[x] = QUARTER * (falling + rising)
        checker[x] += (falling - rising) * (falling - rising)
    upper, lower = lines[2, start:], lines[3, start:]
    for x in range(len(lit)):
        lit[x] = QUARTER * (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])


@row_jit
def _centre(full: Floats, row: int, count: int) -> None:
    """Make the sums those of patterns whose mean over the burst is zero at every pixel."""
    total, product = full[TOTAL, row], full[PRODUCT, row]
    energy, lighting = full[ENERGY, row], full[LIGHTING, row]
    for x in range(len(total)):
        mean = lighting[x] / np.float32(count)
        product[x] -= mean * total[x]
        energy[x] -= mean * lighting[x]
        lighting[x] = mean


@jit
def sum_bands(images: Floats, patterns: Floats, mean_pattern: Floats, sums: Floats) -> None:
    """Fill `sums` (2, plane, y, x) from binned images and their patterns, both (frame, y, x).

    Even and odd frames are summed apart, which gives two independent images to compare.
    """
    _, height, width = images.shape
    fine = np.empty((3, height, width), np.float32)
    medium = np.empty((3, height // 2, width // 2), np.float32)
    coarse = np.empty((2, height // 4, width // 4), np.float32)
    line = np.empty(width + 2, np.float32)
    near, wide, halo = fine[0].ravel(), fine[1].ravel(), fine[2].ravel()
    mean = mean_pattern.ravel()
    for parity in range(2):
        flat = sums[parity].reshape(BAND_PLANE_COUNT, -1)
        flat[:] = 0
        near_sum, wide_sum, halo_sum = flat[NEAR], flat[WIDE], flat[HALO]
        near_alone, pattern_alone = flat[NEAR_ALONE], flat[PATTERN_ALONE]
        for frame in range(parity, len(images), 2):
            smooth(images[frame], fine[0], line)
            halve(fine[0], medium[0])
            smooth(medium[0], medium[1], line)
            double(medium[1], fine[1], line)
            find_halo(medium[1], fine[2], medium[2], coarse, line)
            pattern = patterns[frame].ravel()
            for site in range(len(pattern)):
                centred = pattern[site] - mean[site]
                near_sum[site] += centred * (near[site] - halo[site])
                near_alone[site] += near[site] - halo[site]
                pattern_alone[site] += centred
            for site in range(len(pattern)):
                centred = pattern[site] - mean[site]
                wide_sum[site] += centred * (wide[site] - halo[site])
                halo_sum[site] += centred * halo[site]
