"""TIFF files whose voxel size Fiji reads, with or without Bio-Formats."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from deep2live.arrays import Array

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
_CLASSIC_TIFF_BYTES = 2**32 - 2**28


def write_ome(
    path: Path,
    frames: Iterator[Array],
    shape: tuple[int, ...],
    dtype: str,
    voxel_um: tuple[float | None, float | None],
    metadata: dict[str, Any],
) -> None:
    """`voxel_um` is the pixel size and the z step."""
    pixel_um, step_um = voxel_um
    sizes = {"PhysicalSizeX": pixel_um, "PhysicalSizeY": pixel_um, "PhysicalSizeZ": step_um}
    # Without Bio-Formats, Fiji reads the pixel size from the plain resolution tags.
    per_cm = pixel_um and 1e4 / pixel_um
    tifffile.imwrite(
        path,
        frames,
        shape=shape,
        dtype=dtype,
        photometric="minisblack",
        ome=True,
        bigtiff=math.prod(shape) * np.dtype(dtype).itemsize > _CLASSIC_TIFF_BYTES,
        metadata=metadata | {name: abs(size) for name, size in sizes.items() if size},
        resolution=(per_cm, per_cm) if per_cm else None,
        resolutionunit="CENTIMETER" if per_cm else None,
    )


def write_stacks(
    path: Path,
    planes: Iterator[Array],
    shape: tuple[int, ...],
    voxel_um: tuple[float | None, float | None],
    note: str,
) -> None:
    """A float32 file (t, z, y, x).

    It is an ImageJ stack, the only kind whose z step plain Fiji reads, unless its name asks for
    OME-TIFF, it is too large, or only one of the two sizes is known.
    """
    pixel_um, step_um = voxel_um
    half_known = bool(pixel_um) != bool(step_um)
    if ".ome." in path.name.lower() or 4 * math.prod(shape) > _CLASSIC_TIFF_BYTES or half_known:
        metadata = {"axes": "TZYX", "Description": note}
        write_ome(path, planes, shape, "float32", voxel_um, metadata)
        return
    sizes = {"unit": "um", "spacing": abs(step_um)} if step_um else {}
    tifffile.imwrite(
        path,
        planes,
        shape=shape,
        dtype="float32",
        imagej=True,
        resolution=(1 / (pixel_um or 1),) * 2,
        metadata={"axes": "TZYX", **sizes} | ({"Info": note} if note else {}),
    )
