"""The compiled core of the front end: move frames and patterns back together, and sum products.

Frames move by whole pixels. That keeps the noise white, and blurs by only 0.3 pixel. Every product
uses the frame less its low-pass. The halo, and any laser flicker on it, is smooth, so that removes
both without rescaling a frame, which would erase a sparse specimen.
"""

import numpy as np

from deep2live.arrays import Array, Floats
from deep2live.calibration.pyramid import QUARTER, double, find_halo, halve, jit, smooth

PATTERN_UNIT = 4096  # stored patterns are int16, which halves the memory traffic

# Planes of the sums at full resolution. Patterns are centred over the burst.
TOTAL = 0  # the frames themselves
PRODUCT = 1  # pattern times frame
ENERGY = 2  # pattern times pattern
LIGHTING = 3  # the mean of the patterns before centring, where an on mirror is 1
FULL_PLANE_COUNT = 4
# Planes of the sums at half resolution: the pattern times the frame's low-passes.
NEAR = 0  # blurred by about 1.5 pixels, less the halo
WIDE = 1  # the same at about 4 pixels; both gather light that scattered a short way
HALO = 2
NEAR_ALONE = 3  # these two centre the even or the odd frames by themselves
PATTERN_ALONE = 4
BAND_PLANE_COUNT = 5


@jit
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
    """Fill some rows of `full`, `checker` and `binned`, working a row at a time to stay in cache.

    `origin_px` is where the frame's corner lies in `patterns`, which have a margin. `checker` gets
    the squared checkerboard part of 2 x 2 blocks, which is mostly noise. `binned` is (2, frame,
    y / 2, x / 2): the moved frames, then their centred patterns.
    """
    count, padded = len(frames), full.shape[2]
    reach = int(np.abs(shifts_px).max())
    # With this margin each source row is copied whole, which is quicker than any part of it.
    lights = np.empty((2, count, padded + 2 * reach), np.float32)
    lits = np.empty((2, count, padded + 2 * reach), np.float32)
    seen = np.empty(padded, np.float32)
    for site_row in range(site_rows[0], site_rows[1]):
        for parity in range(2):
            row = 2 * site_row + parity
            y = _mirrored(row, frames.shape[1])
            _move_frames(frames, dark, y, shifts_px, reach, padded, lights[parity])
            _move_patterns(
                patterns, order, origin_px, dark.shape, y, shifts_px, reach, lits[parity]
            )
            _centre(lits[parity], dark.shape, y, shifts_px, reach, seen, full[LIGHTING, row])
            total, product, energy = full[TOTAL, row], full[PRODUCT, row], full[ENERGY, row]
            total[:] = product[:] = energy[:] = 0
            for frame in range(count):
                light, lit = lights[parity, frame, reach:], lits[parity, frame, reach:]
                for x in range(padded):
                    total[x] += light[x]
                    product[x] += lit[x] * light[x]
                    energy[x] += lit[x] * lit[x]
        noise = checker[site_row]
        noise[:] = 0
        for frame in range(count):
            upper, lower = lights[0, frame, reach:], lights[1, frame, reach:]
            out = binned[0, frame, site_row]
            for x in range(len(out)):
                falling = upper[2 * x] + lower[2 * x + 1]
                rising = upper[2 * x + 1] + lower[2 * x]
                out[x] = QUARTER * (falling + rising)
                noise[x] += (falling - rising) * (falling - rising)
            upper, lower = lits[0, frame, reach:], lits[1, frame, reach:]
            out = binned[1, frame, site_row]
            for x in range(len(out)):
                out[x] = QUARTER * (
                    upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
                )


@jit
def _move_frames(
    frames: Array, dark: Floats, y: int, shifts_px: Array, reach: int, padded: int, moved: Floats
) -> None:
    """One row of each frame above dark, moved back. Its edge stands in for what left the view."""
    count, height, width = frames.shape
    for frame in range(count):
        dx = shifts_px[frame, 1]
        source_y = min(max(y + shifts_px[frame, 0], 0), height - 1)
        source, bias = frames[frame, source_y], dark[source_y]
        target = moved[frame, reach - dx :]
        for x in range(width):
            target[x] = np.float32(source[x]) - bias[x]
        line = moved[frame, reach:]
        for x in range(-dx):
            line[x] = target[0]
        for x in range(width - dx, width):
            line[x] = target[width - 1]
        for x in range(width, padded):
            line[x] = line[_mirrored(x, width)]


@jit
def _move_patterns(
    patterns: Array,
    order: Array,
    origin_px: Array,
    shape: tuple[int, ...],
    y: int,
    shifts_px: Array,
    reach: int,
    moved: Floats,
) -> None:
    """The light that one row of tissue got in each frame; zero where it was out of view."""
    height, width = shape[0], shape[1]
    top, left = int(origin_px[0]), int(origin_px[1])
    down, right = origin_px[0] - top, origin_px[1] - left
    weights = np.array(
        [(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right]
    )
    first, second, third, fourth = (weights / PATTERN_UNIT).astype(np.float32)
    for frame in range(len(order)):
        dy, dx = shifts_px[frame, 0], shifts_px[frame, 1]
        line = moved[frame, reach:]
        if 0 <= y + dy < height:
            upper = patterns[order[frame], top + y + dy, left:]
            lower = patterns[order[frame], top + y + dy + 1, left:]
            target = moved[frame, reach - dx :]
            for x in range(width):
                above = first * np.float32(upper[x]) + second * np.float32(upper[x + 1])
                target[x] = above + third * np.float32(lower[x]) + fourth * np.float32(lower[x + 1])
        _blank_unseen(line, y + dy, dx, height, width)


@jit
def _blank_unseen(line: Floats, source_y: int, dx: int, height: int, width: int) -> None:
    for x in range(-dx if 0 <= source_y < height else width):
        line[x] = 0
    for x in range(width - dx, width):
        line[x] = 0


@jit
def _centre(
    lits: Floats,
    shape: tuple[int, ...],
    y: int,
    shifts_px: Array,
    reach: int,
    seen: Floats,
    mean: Floats,
) -> None:
    """Take from each pixel's patterns their mean over the frames that saw it."""
    height, width = shape[0], shape[1]
    mean[:] = seen[:] = 0
    in_view = 0
    for frame in range(len(lits)):
        dy, dx = shifts_px[frame, 0], shifts_px[frame, 1]
        if 0 <= y + dy < height:
            in_view += 1
            line = lits[frame, reach:]
            for x in range(width):
                mean[x] += line[x]
            for x in range(-dx):
                seen[x] -= 1
            for x in range(width - dx, width):
                seen[x] -= 1
    for x in range(width):
        mean[x] /= max(seen[x] + np.float32(in_view), np.float32(1))
    for x in range(width, len(mean)):
        mean[x] = mean[_mirrored(x, width)]
    for frame in range(len(lits)):
        line = lits[frame, reach:]
        for x in range(width):
            line[x] -= mean[x]
        _blank_unseen(line, y + shifts_px[frame, 0], shifts_px[frame, 1], height, width)
        for x in range(width, len(mean)):
            line[x] = line[_mirrored(x, width)]


@jit
def sum_bands(images: Floats, patterns: Floats, sums: Floats) -> None:
    """Fill `sums` (2, plane, y, x) from binned images and their patterns, both (frame, y, x).

    Even and odd frames are summed apart, which gives two independent images to compare.
    """
    _, height, width = images.shape
    fine = np.empty((3, height, width), np.float32)
    medium = np.empty((3, height // 2, width // 2), np.float32)
    coarse = np.empty((2, height // 4, width // 4), np.float32)
    line = np.empty(width + 2, np.float32)
    near, wide, halo = fine[0].ravel(), fine[1].ravel(), fine[2].ravel()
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
                near_sum[site] += pattern[site] * (near[site] - halo[site])
                near_alone[site] += near[site] - halo[site]
                pattern_alone[site] += pattern[site]
            for site in range(len(pattern)):
                wide_sum[site] += pattern[site] * (wide[site] - halo[site])
                halo_sum[site] += pattern[site] * halo[site]
