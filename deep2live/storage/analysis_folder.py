"""The folder that `analyse` writes for one plane. docs/cells.md describes its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile
from pydantic import BaseModel, ValidationError

from deep2live.analysis.regions import Regions
from deep2live.arrays import Array, Floats
from deep2live.errors import InputError
from deep2live.storage.annotations import Event
from deep2live.storage.session import Session

SUMMARY = "analysis.json"
TRACES = "traces.h5"
IN_SESSION = "cells"
FORMAT_VERSION = 1


class AnalysisInfo(BaseModel, frozen=True):
    """The summary of an analysis, which is its file `analysis.json`.

    Attributes:
        version: The version of the folder's format.
        software: The release of deep2live that wrote it.
        source: The name of the recording.
        label: Which plane, position and channel this is; empty if the recording has only one.
        simulated: Whether the recording came from the simulated rig.
        model_sha256: The checksum of the model that made the image.
        pixel_um: The size of a pixel at the sample, if it is known.
        frames_per_s: The camera's frame rate, if it is known.
        frame_count: The length of each trace.
        cell_count: The number of traces.
        cells_from: `"found"`, or the name of the file that gave the regions.
        trust: The verdict on the image from all of the frames, such as `"good"`.
        motion_error_px: The expected error of the frames' shifts, as a root mean square.
        decay_frames: The number of frames in which a calcium transient falls by a factor of e.
        lost_bursts: The bursts that could not be read. Their frames have NaN in every trace.
        events: The recording's events, such as its stimuli, on the clock of `times_s`.
    """

    version: int = FORMAT_VERSION
    software: str
    source: str
    label: str
    simulated: bool
    model_sha256: str | None
    pixel_um: float | None
    frames_per_s: float | None
    frame_count: int
    cell_count: int
    cells_from: str
    trust: str
    motion_error_px: float
    decay_frames: float | None
    lost_bursts: list[int] = []
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Analysis:
    """The cells of one plane and their traces, as `analyse` and `open_analysis` give them.

    A trace has a value for every camera frame, and is NaN where a frame was dark or lost. Each
    array is read from disk when it is first asked for.

    Attributes:
        path: The folder that holds the results.
        info: A summary, with the number of cells and the recording's events.
    """

    path: Path
    info: AnalysisInfo

    @cached_property
    def mean(self) -> Floats:
        """One de-scattered image (y, x) from all of the frames, at the tissue's mean position."""
        return np.asarray(tifffile.imread(self.path / "mean.tif"), np.float32)

    @cached_property
    def regions(self) -> Regions:
        """The cells, in the order of the traces' columns.

        It has their `names` and `numbers`. `mask(index)` gives one cell's pixels, `labels()` an
        image of them all, and `centres_px()` their centres as (cell, y and x).
        """
        with self.opened() as file:
            cells = file["cells"]
            ends = np.cumsum(cells["pixel_count"][:])
            return Regions(
                self.mean.shape,
                tuple(cells["number"][:].tolist()),
                tuple(cells["name"].asstr()[:]),
                tuple(np.split(cells["pixels"][:], ends)[:-1]),
            )

    @cached_property
    def times_s(self) -> Array:
        """The time of each frame. It is NaN if the input has no times and no rate was given."""
        return self.read("time_s")

    @cached_property
    def shifts_px(self) -> Array:
        """How far the tissue was from its mean position, as (frame, y and x)."""
        return self.read("shift_px")

    @cached_property
    def fluorescence(self) -> Array:
        """Each cell's smoothed brightness F as (frame, cell), in the units of `mean`."""
        return self.read("F")

    @cached_property
    def unsmoothed(self) -> Array:
        """F before any smoothing, as (frame, cell). Use it for statistics and trial averages."""
        return self.read("unsmoothed")

    @cached_property
    def resting(self) -> Array:
        """Each cell's resting fluorescence; NaN where that is too near zero for a dF/F."""
        return self.read("cells/resting")

    @property
    def df_over_f(self) -> Array:
        """The smoothed change in brightness as (frame, cell): `fluorescence / resting - 1`."""
        return np.asarray(self.fluorescence / self.resting - 1)

    @cached_property
    def noise(self) -> Array:
        """For each cell, the standard deviation of one `unsmoothed` value."""
        return self.read("cells/noise")

    @cached_property
    def smoothing_frames(self) -> Array:
        """For each cell, the length of a running mean that would smooth as much."""
        return self.read("cells/smoothing_frames")

    @cached_property
    def spike_frames(self) -> list[Array]:
        """For each cell, the frames in which it is estimated to have fired."""
        numbers, frames = self.read("spikes/cell"), self.read("spikes/frame")
        return [frames[numbers == number] for number in self.regions.numbers]

    def read(self, name: str, part: Any = ()) -> Array:
        """Read part of an array in `traces.h5`, for a recording that is too long to read whole.

        Args:
            name: The array, such as `"F"`, `"unsmoothed"`, `"time_s"` or `"shift_px"`.
            part: A numpy index, such as `numpy.s_[:1000, 3]`. The default is the whole array.
        """
        with self.opened() as file:
            return np.asarray(file[name][part])

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            with h5py.File(self.path / TRACES, "r") as file:
                yield file
        except (OSError, KeyError) as error:
            raise InputError(
                f"{self.path / TRACES} cannot be read ({error}). Run `deep2live analyse` again."
            ) from error


def is_analysis(path: Path) -> bool:
    return (path / SUMMARY).is_file()


def open_analysis(path: str | Path) -> Analysis:
    """Open the cells and traces of an earlier analysis.

    Args:
        path: The folder that `analyse` wrote, or a session that was recorded with its cells
            traced in every frame. If there were several planes, positions or colours, give the
            folder of one, such as `results/z0`.

    Returns:
        The results for that plane.
    """
    path = Path(path)
    folder = path / IN_SESSION if is_analysis(path / IN_SESSION) else path
    if not is_analysis(folder):
        parts = sorted(found.parent.name for found in path.glob(f"*/{SUMMARY}"))
        remedy = f"Choose from its folders: {', '.join(parts)}." if parts else ""
        raise InputError(
            f"{path} holds no analysis of one plane. {remedy or 'Run `deep2live analyse` first.'}"
        )
    try:
        info = AnalysisInfo.model_validate_json((folder / SUMMARY).read_bytes())
    except ValidationError as error:
        raise InputError.from_validation(f"{folder / SUMMARY} is damaged", error) from error
    if info.version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a later deep2live. Upgrade to open it.")
    return Analysis(folder, info)


def analysis_in(session: Session) -> Analysis | None:
    """Of a session that was recorded with every frame traced."""
    return open_analysis(session.path) if session.has(IN_SESSION) else None
