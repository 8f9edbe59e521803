"""Finding where each mirror lands on the camera, from Gray-coded stripes."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import ArrayLike

from deep2live.arrays import Array, Floats, Shape, blur
from deep2live.calibration.patterns import Masks
from deep2live.errors import CalibrationError

_MIN_STRIPE_CONTRAST = 0.4


def find_map(dmd_shape: Shape, photograph: Callable[[Masks], Array]) -> Array:
    """The affine map (2, 3) from mirror (x, y) to pixel (x, y), with any rotation or mirroring."""
    on, off = (photograph(np.full(dmd_shape, state)).astype(np.float32) for state in (True, False))
    swing = blur(on - off, 1.5)
    lit = swing > 0.25 * np.percentile(swing, 99.5)
    noise = (on - blur(on, 1.5))[lit].std() if lit.any() else np.inf
    if lit.sum() < 100 or np.median(swing[lit]) < max(2 * noise, 1):
        raise CalibrationError(
            "Switching every mirror on made no clear difference. Check that the laser is on, "
            "the layer is in focus, and dmd.on_value is right."
        )
    (rows, row_step), (columns, column_step) = (
        _decode_axis(dmd_shape, axis, photograph, swing, lit) for axis in (0, 1)
    )
    mirrors = np.column_stack([columns, rows]).astype(np.float32)
    pixels = np.argwhere(lit)[:, ::-1].astype(np.float32)
    # The mirror positions are the coarse side of each pair, so they are the ones to predict.
    rough, agrees = cv2.estimateAffine2D(
        pixels, mirrors, ransacReprojThreshold=1.5 * max(row_step, column_step)
    )
    if rough is None or agrees.mean() < 0.7:
        raise CalibrationError(
            "The DMD's stripes do not map onto the camera. Focus on the thin layer and try again."
        )
    kept = agrees.ravel() > 0
    design = np.column_stack([pixels[kept], np.ones(kept.sum())])
    to_mirror = np.linalg.lstsq(design, mirrors[kept].astype(float))[0].T
    return np.asarray(cv2.invertAffineTransform(to_mirror))


def _decode_axis(
    dmd_shape: Shape, axis: int, photograph: Callable[[Masks], Array], swing: Floats, lit: Array
) -> tuple[Array, int]:
    """Each lit pixel's mirror coordinate, and the width of the finest step that was resolved."""
    index = np.indices(dmd_shape, sparse=True)[axis]
    gray = index ^ (index >> 1)
    bit_count = (dmd_shape[axis] - 1).bit_length()
    position, step = np.zeros(lit.sum(), int), 1 << bit_count
    for bit in reversed(range(bit_count)):
        stripes = np.broadcast_to((gray >> bit) & 1 == 1, dmd_shape)
        difference = (photograph(stripes).astype(np.float32) - photograph(~stripes))[lit]
        if np.median(abs(difference) / swing[lit]) < _MIN_STRIPE_CONTRAST:
            break
        position, step = 2 * position + ((position & 1) ^ (difference > 0)), step // 2
    if len(np.unique(position)) < 4:
        raise CalibrationError(
            "Even wide stripes are blurred away. Focus on the thin layer and try again."
        )
    return step * position + (step - 1) / 2, step


def pixels_per_mirror(mirror_to_pixel: Array) -> float:
    return float(np.sqrt(abs(np.linalg.det(mirror_to_pixel[:, :2]))))


def warp(mask: ArrayLike, mirror_to_pixel: Array, shape: Shape) -> Floats:
    """The share of each pixel that a mask lights."""
    sigma_mirrors = np.sqrt(max(pixels_per_mirror(mirror_to_pixel) ** -2 - 2, 0) / 12)
    smoothed = blur(np.asarray(mask), sigma_mirrors)
    return np.asarray(cv2.warpAffine(smoothed, mirror_to_pixel, shape[::-1]), np.float32)
