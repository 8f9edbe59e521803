"""The compiled core of the front end: move frames and patterns back together, and sum products.

Frames move by whole pixels. That keeps the noise white, and blurs by only 0.3 pixel. Every product
uses the frame less its low-pass. The halo, and any laser flicker on it, is smooth, so that removes
both without rescaling a frame, which would erase a sparse specimen.
"""

from typing import NamedTuple

import numpy as np

from deep2live.arrays import Array, Floats, Shape, aligned
from deep2live.calibration.pyramid import (
    QUARTER,
    at,
    double,
    find_halo,
    halve,
    jit,
    scratch_for,
    smooth,
)
from deep2live.two_cores import together

PATTERN_UNIT = 4096  # stored patterns are int16, which halves the memory traffic
_ROWS_AT_ONCE = 8  # of sites
_LIGHT, _LIT = 0, 1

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


class PixelSums(NamedTuple):
    full: Floats  # (plane, y, x)
    checker: Floats  # the squared checkerboard part of 2 x 2 blocks, which is mostly noise
    binned: Floats  # (2, frame, y / 2, x / 2): the moved frames, then their patterns


def sum_pixels(
    frames: Array,
    dark: Floats,
    patterns: Array,
    order: Array,
    shifts_px: Array,
    origin_px: Array,
    padded_shape: Shape,
) -> PixelSums:
    """Move each frame and its pattern back by whole `shifts_px`, and sum them.

    `patterns` are less their fill, and `origin_px` is where the frame's corner lies in them.
    """
    height, width = (size // 2 for size in padded_shape)
    sums = PixelSums(
        aligned((FULL_PLANE_COUNT, *padded_shape)),
        aligned((height, width)),
        aligned((2, len(frames), height, width)),
    )
    (top, left), (down, right) = np.divmod(origin_px, 1)
    corners = (np.outer([1 - down, down], [1 - right, right]) / PATTERN_UNIT).astype(np.float32)
    margin = int(abs(shifts_px[:, 1]).max())
    inputs = frames, dark, patterns, order, shifts_px, int(top), int(left), corners, margin

    def add(first: int, end: int) -> None:
        lines = aligned((2, 2, padded_shape[1] + 2 * margin))
        sums.full[:, 2 * first : 2 * end] = sums.checker[first:end] = 0
        _add_frames(*inputs, first, end, lines, *sums)

    together(lambda: add(0, height // 2), lambda: add(height // 2, height), frames.size)
    return sums


def centre(full: Floats, frame_count: int) -> None:
    """Make the sums those of patterns whose mean over the burst is zero at every pixel."""
    mean = full[LIGHTING] / frame_count
    full[PRODUCT] -= mean * full[TOTAL]
    full[ENERGY] -= mean * full[LIGHTING]
    full[LIGHTING] = mean


@jit
def _add_frames(
    frames: Array,
    dark: Floats,
    patterns: Array,
    order: Array,
    shifts_px: Array,
    top: int,
    left: int,
    corners: Floats,
    margin: int,
    first_site_row: int,
    end_site_row: int,
    lines: Floats,
    full: Floats,
    checker: Floats,
    binned: Floats,
) -> None:
    """Work through a few rows of every frame at a time, to stay in the cache.

    `lines` is (light or pattern, even or odd row, x), with a `margin` on both sides. With that,
    each source row is copied whole, which is quicker than any part of it.
    """
    count, height, width = frames.shape
    padded = full.shape[2]
    a, b, c, d = corners[0, 0], corners[0, 1], corners[1, 0], corners[1, 1]
    for first in range(first_site_row, end_site_row, _ROWS_AT_ONCE):
        stop = first + _ROWS_AT_ONCE if first + _ROWS_AT_ONCE < end_site_row else end_site_row
        for frame in range(count):
            shown, dx = order[frame], shifts_px[frame, 1]
            for site_row in range(first, stop):
                for row in range(2 * site_row, 2 * site_row + 2):
                    odd = row & 1
                    wanted = (row if row < height else 2 * height - 1 - row) + shifts_px[frame, 0]
                    # Tissue that was out of view takes the edge's light, and counts as evenly lit.
                    y = 0 if wanted < 0 else height - 1 if wanted >= height else wanted
                    seen = np.float32(y == wanted)
                    for x in range(width):
                        here, beside = at(left + x), at(left + x + 1)
                        lines[_LIGHT, odd, at(margin + x)] = (
                            np.float32(frames[frame, y, x]) - dark[y, x]
                        )
                        lines[_LIT, odd, at(margin + x)] = seen * (
                            a * np.float32(patterns[shown, top + y, here])
                            + b * np.float32(patterns[shown, top + y, beside])
                            + c * np.float32(patterns[shown, top + y + 1, here])
                            + d * np.float32(patterns[shown, top + y + 1, beside])
                        )
                    edge, step = (margin, -1) if dx < 0 else (margin + width - 1, 1)
                    for place in range(edge + step, edge + step + dx, step):
                        lines[_LIGHT, odd, place] = lines[_LIGHT, odd, edge]
                        lines[_LIT, odd, place] = 0
                    end = margin + dx + width
                    for past in range(padded - width):
                        lines[_LIGHT, odd, end + past] = lines[_LIGHT, odd, end - 1 - past]
                        lines[_LIT, odd, end + past] = lines[_LIT, odd, end - 1 - past]
                for row in range(2 * site_row, 2 * site_row + 2):
                    for x in range(padded):
                        light = lines[_LIGHT, row & 1, at(margin + dx + x)]
                        lit = lines[_LIT, row & 1, at(margin + dx + x)]
                        full[TOTAL, row, x] += light
                        full[PRODUCT, row, x] += lit * light
                        full[ENERGY, row, x] += lit * lit
                        full[LIGHTING, row, x] += lit
                for x in range(padded >> 1):
                    here, beside = at(margin + dx + 2 * x), at(margin + dx + 2 * x + 1)
                    falling = lines[_LIGHT, 0, here] + lines[_LIGHT, 1, beside]
                    rising = lines[_LIGHT, 0, beside] + lines[_LIGHT, 1, here]
                    upper = lines[_LIT, 0, here] + lines[_LIT, 0, beside]
                    lower = lines[_LIT, 1, here] + lines[_LIT, 1, beside]
                    checker[site_row, x] += (falling - rising) * (falling - rising)
                    binned[_LIGHT, frame, site_row, x] = QUARTER * (falling + rising)
                    binned[_LIT, frame, site_row, x] = QUARTER * (upper + lower)


def sum_bands(images: Floats, patterns: Floats, mean_pattern: Floats, sums: Floats) -> None:
    """Fill `sums` (2, plane, y, x) from binned images and their patterns, both (frame, y, x).

    Even and odd frames are summed apart, which gives two independent images to compare.
    """
    sums[:] = 0
    _add_bands(images, patterns, mean_pattern, sums, *scratch_for(*images.shape[1:]))


@jit
def _add_bands(
    images: Floats,
    patterns: Floats,
    mean_pattern: Floats,
    sums: Floats,
    fine: Floats,
    medium: Floats,
    coarse: Floats,
    line: Floats,
) -> None:
    count, height, width = images.shape
    for odd in range(2):
        for frame in range(odd, count, 2):
            smooth(images[frame], fine[NEAR], line)
            halve(fine[NEAR], medium[1])
            smooth(medium[1], medium[0], line)
            double(medium[0], fine[WIDE], line)
            find_halo(medium, fine[HALO], coarse, line)
            for y in range(height):
                for x in range(width):
                    centred, halo = patterns[frame, y, x] - mean_pattern[y, x], fine[HALO, y, x]
                    near, wide = fine[NEAR, y, x] - halo, fine[WIDE, y, x] - halo
                    sums[odd, NEAR, y, x] += centred * near
                    sums[odd, WIDE, y, x] += centred * wide
                    sums[odd, HALO, y, x] += centred * halo
                    sums[odd, NEAR_ALONE, y, x] += near
                    sums[odd, PATTERN_ALONE, y, x] += centred
