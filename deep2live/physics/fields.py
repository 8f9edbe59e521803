"""Smooth random fields, for whatever varies gently over the frame."""

import cv2
from numpy.random import Generator

from deep2live.arrays import Floats, Shape, resize


def smooth_field(shape: Shape, scale_px: float, rng: Generator) -> Floats:
    """Noise of about unit deviation that varies over `scale_px`."""
    knots = rng.standard_normal([int(size / scale_px) + 2 for size in shape])
    return resize(knots, shape, cv2.INTER_CUBIC)
