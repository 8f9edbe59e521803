"""How light spreads on its way to the camera, as a mix of blurs that costs little to apply.

The blurs are those of an image pyramid, so every step is its own transpose or has one at hand.
Images here are of sites (2 x 2 pixels), padded so that each level halves exactly.
"""

import numpy as np

from deep2live.arrays import Array, Floats
from deep2live.calibration.pyramid import double, halve, jit, smooth

LEVELS = 5
BLUR_COUNT = LEVELS + 2  # by 0, 0.7, 1.2, 2.7, 5.6, 11 and 23 sites


def padded(images: Array) -> Floats:
    padding = [(0, 0)] * (images.ndim - 2) + [(0, -size % 2**LEVELS) for size in images.shape[-2:]]
    return np.ascontiguousarray(np.pad(images, padding) if np.any(padding) else images, np.float32)


@jit
def _smoothed(image: Floats) -> Floats:
    result = np.empty_like(image)
    smooth(image, result, np.empty(image.shape[1] + 2, np.float32))
    return result


@jit
def _halved(image: Floats) -> Floats:
    result = np.empty((image.shape[0] // 2, image.shape[1] // 2), np.float32)
    halve(image, result)
    return result


@jit
def shrink(image: Floats, levels: int) -> Floats:
    """Local means on a grid that is 2 ** `levels` times as coarse: the transpose of `grow`."""
    for _ in range(levels):
        image = _halved(_smoothed(image))
    return image


@jit
def grow(grid: Floats, levels: int) -> Floats:
    """The smooth image that a coarse grid stands for."""
    for _ in range(levels):
        finer = np.empty((2 * grid.shape[0], 2 * grid.shape[1]), np.float32)
        double(grid, finer, np.empty(grid.shape[1] + 2, np.float32))
        grid = finer
    return grid


@jit
def spread(image: Floats, mix: Floats) -> Floats:
    """The sum of the image's BLUR_COUNT blurs, each times its share in `mix`."""
    smoothed = _smoothed(image)
    pyramid = [_halved(smoothed)]
    for _ in range(LEVELS - 1):
        pyramid.append(shrink(pyramid[-1], 1))
    total = np.zeros_like(pyramid[-1])
    for level in range(LEVELS - 1, -1, -1):
        add_scaled(total, pyramid[level], mix[level + 2])
        total = grow(total, 1)
    add_scaled(total, smoothed, mix[1])
    add_scaled(total, image, mix[0])
    return total


@jit
def add_scaled(total: Floats, image: Floats, share: float) -> None:
    target, source, factor = total.ravel(), image.ravel(), np.float32(share)
    for site in range(len(target)):
        target[site] += factor * source[site]


def blurs(image: Floats) -> list[Floats]:
    return [spread(image, mix) for mix in np.eye(BLUR_COUNT, dtype=np.float32)]
