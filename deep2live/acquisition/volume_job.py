"""De-scattering saved plain z-stacks from file to file, in bounded memory."""

import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from deep2live.arrays import Array
from deep2live.calibration.order import Verdict
from deep2live.errors import InputError, StorageError
from deep2live.files import exclusive, replacing, require_new
from deep2live.reconstruction.reconstructor import Reconstruction
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.storage import tiff_writer
from deep2live.storage.export import OnProgress
from deep2live.storage.formats import open_source
from deep2live.storage.formats.tiff import SUFFIXES as TIFF_SUFFIXES
from deep2live.storage.session import open_session
from deep2live.storage.session_format import BurstRecord, SessionInfo, describe
from deep2live.storage.session_writer import RESERVE_BYTES, SessionWriter

Stated = dict[str, float | None]  # fields of a StackGeometry; None where nothing is known


@dataclass(frozen=True)
class Stacks:
    """An open file of stacks (t, z, y, x), with what it says about them."""

    shape: tuple[int, ...]
    plane: Callable[[int, int], Array]
    stated: Stated
    simulated: bool = False


@dataclass(frozen=True)
class _OneStack:
    shape: tuple[int, ...]
    read: Callable[[int], Array]

    def __getitem__(self, index: int) -> Array:
        return self.read(index)


@contextmanager
def open_stacks(path: Path, variable: str | None, plane_axis: int | None) -> Iterator[Stacks]:
    if (path / "zarr.json").exists():
        yield _recorded(path)
        return
    with open_source(path, variable) as source:
        numbers = source.stack_frames(plane_axis)
        yield Stacks(
            (*numbers.shape, *source.shape[-2:]),
            lambda time, z: source.frames(numbers[time, z : z + 1])[0],
            {"pixel_um": source.pixel_um, "step_um": source.step_um},
        )


def _recorded(path: Path) -> Stacks:
    session = open_session(path)
    info, count = session.info, session.burst_count
    if info.pattern_count > 1:
        raise InputError(f"{path} holds patterned bursts. Use `deep2live reconstruct` for those.")
    if count == 0:
        raise InputError(f"{path} holds no plane, so there is nothing to de-scatter.")
    planes = min(info.plane_count, count)  # a lone unfinished stack is still worth having
    stated = info.volume.model_dump() if info.volume else {}
    return Stacks(
        (count // planes, planes, *info.shape),
        lambda time, z: session.burst(time * planes + z)[0],
        {"step_um": info.step_um} | stated | {"pixel_um": info.pixel_um},
        info.simulated,
    )


def descatter(
    stacks: Stacks,
    stated: Stated,
    output: Path,
    reconstructor: VolumeReconstructor,
    on_progress: OnProgress = lambda *_: None,
) -> None:
    """Only a voxel size that was stated goes into the output, never an assumed one."""
    is_zarr = output.suffix.lower() == ".zarr"
    if not is_zarr and output.suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{output} has no suffix that can be written. Use .tif or .zarr.")
    require_new(output)
    needed_bytes = (8 if is_zarr else 4) * math.prod(stacks.shape) + RESERVE_BYTES
    if needed_bytes > shutil.disk_usage(output.resolve().parent).free:
        raise StorageError(
            f"{output} needs {needed_bytes / 1e9:.1f} GB. Free some space or choose another disk."
        )
    geometry = StackGeometry.stated(**stated)
    with exclusive(output), replacing(output) as scratch:
        tiff_writer.reserve(
            scratch, stacks.shape, stated["pixel_um"], stated["step_um"], stacks.simulated
        )
        for time in range(stacks.shape[0]):

            def report(done: int, total: int, time: int = time) -> None:
                on_progress(time * total + done, stacks.shape[0] * total)

            stack = _OneStack(stacks.shape[1:], partial(stacks.plane, time))
            for box, block in reconstructor.blocks(stack, geometry, report):
                # Mapping the file anew each time lets go of the pages that were written before.
                tifffile.memmap(scratch).reshape(stacks.shape)[time][box] = block[0]
                del block
        if is_zarr:
            fields = describe(reconstructor) | {
                "kind": "reconstruction",
                "pattern_count": 1,
                "shape": stacks.shape[2:],
                "plane_count": stacks.shape[1],
                "pixel_um": stated["pixel_um"],
                "step_um": stated["step_um"],
                "simulated": stacks.simulated,
                "volume": geometry,
            }
            _convert_to_zarr(scratch, SessionInfo.model_validate(fields))


def _convert_to_zarr(path: Path, info: SessionInfo) -> None:
    """In place. Zarr's chunks are whole planes, and blocks are not."""
    tiff = path.rename(path.with_suffix(".tif"))
    unknown = np.full(1, np.nan)
    try:
        writer = SessionWriter.create(path, info, None)
        with open_source(tiff) as source:
            record = BurstRecord(np.zeros(1, int), Verdict.UNKNOWN, np.nan, unknown, unknown)
            writer.append([record] * source.frame_count)
            for first in range(0, source.frame_count, 8):
                numbers = np.arange(first, min(first + 8, source.frame_count))
                planes = zip(numbers.tolist(), source.frames(numbers), strict=True)
                writer.store({index: Reconstruction(p, p, np.nan) for index, p in planes})
        writer.close()
    finally:
        tiff.unlink()
