"""Array types and the few image operations that every layer shares."""

import math
import os
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from deep2live.workers import Workers

type Array = NDArray[Any]
type Floats = NDArray[np.float32]
type Counts = NDArray[np.uint16]
type Shape = tuple[int, int]

_CACHE_LINE_BYTES = 64
_thread_pools = ThreadpoolController()
_workers = Workers(os.cpu_count(), "frames")
_on_all_cores = True


def use_one_core() -> None:
    """For a process that is one of many, where threads would only fight each other."""
    global _on_all_cores
    _on_all_cores = False
    _thread_pools.limit(limits=1)
    cv2.setNumThreads(1)


def for_each_frame(work: Callable[[int], None], count: int) -> None:
    """Call `work` for each index, on all cores. It should release the GIL."""
    # BLAS's own threads would fight these, and spin on afterwards.
    with _thread_pools.limit(limits=1, user_api="blas"):
        list((_workers.map if count > 1 and _on_all_cores else map)(work, range(count)))


def aligned(shape: tuple[int, ...]) -> Floats:
    """An empty array that begins on a cache line, which loops over its rows fill sooner."""
    size = math.prod(shape)
    spare = np.empty(size + _CACHE_LINE_BYTES // 4, np.float32)
    return spare[-spare.ctypes.data % _CACHE_LINE_BYTES // 4 :][:size].reshape(shape)


def rough_median(values: Array) -> float:
    """The middle value, or the one above it. Five times as quick as numpy's for a small image."""
    return float(np.sort(values, axis=None)[values.size // 2])


def blur(image: Array, sigma_px: float) -> Floats:
    """Gaussian blur of one image, mirrored at the borders."""
    image = np.asarray(image, np.float32)
    if sigma_px < 0.05:
        return image
    size = 2 * int(3 * sigma_px + 0.5) + 1
    blurred = cv2.GaussianBlur(image, (size, size), sigma_px, borderType=cv2.BORDER_REFLECT)
    return np.asarray(blurred, np.float32)


def resize(image: Array, shape: Shape, interpolation: int = cv2.INTER_LINEAR) -> Floats:
    resized = cv2.resize(np.asarray(image, np.float32), shape[::-1], interpolation=interpolation)
    return np.asarray(resized, np.float32)


def bin_mean(images: Array, factor: int) -> Floats:
    """Average square blocks of the last two axes, dropping any ragged edge."""
    height, width = (size - size % factor for size in images.shape[-2:])
    shape = (*images.shape[:-2], height // factor, width // factor)
    if 0 in shape:
        return np.zeros(shape, np.float32)
    rows = images[..., :height, :width].reshape(-1, width)
    return resize(rows, (len(rows) // factor, width // factor), cv2.INTER_AREA).reshape(shape)


def native(frames: Array) -> Array:
    """Frames in one of the two types that the compiled steps take."""
    return np.ascontiguousarray(frames, np.uint16 if frames.dtype == np.uint16 else np.float32)


def frame_mean(frames: Array) -> Floats:
    """The mean along the first axis, several times as quick as numpy's for camera counts."""
    rows = native(frames).reshape(len(frames), -1)
    mean = cv2.reduce(rows, 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
    return np.asarray(mean, np.float32).reshape(frames.shape[1:])


def pad_to_multiple(images: Array, multiple: int) -> Array:
    """Mirror the bottom and right edges until both sizes divide by `multiple`."""
    padding = [(0, -size % multiple) for size in images.shape[-2:]]
    if not any(after for _, after in padding):
        return images
    return np.pad(images, [(0, 0)] * (images.ndim - 2) + padding, mode="symmetric")
