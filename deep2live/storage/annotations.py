"""What the experimenter adds to a session, and the traces and shifts that follow from it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from deep2live.analysis import motion
from deep2live.analysis.traces import Roi, fluorescence
from deep2live.arrays import Array, Floats
from deep2live.storage.session import Session
from deep2live.storage.zarr_io import LazyArray, read_header, write_array, write_header, writing


class Event(BaseModel, frozen=True):
    time_s: float  # on the clock of the frames' host times
    label: str


class Annotations(BaseModel, frozen=True):
    notes: str = ""
    events: tuple[Event, ...] = ()
    rois: tuple[Roi, ...] = ()


@dataclass(frozen=True)
class Measurements:
    """One row per reconstructed burst."""

    times_s: Array
    fluorescence: Array  # (burst, roi), after motion correction
    shifts_px: Array  # (burst, y and x); NaN without motion correction


def write_annotations(session_path: Path, annotations: Annotations) -> None:
    with writing(session_path):
        write_header(session_path / "analysis", "analysis", annotations.model_dump(mode="json"))


def write_reference(session_path: Path, reference: Floats) -> None:
    with writing(session_path):
        write_array(session_path / "analysis/reference", ("y", "x"), reference)


def read_annotations(session: Session) -> Annotations:
    folder = session.path / "analysis"
    return Annotations.model_validate(read_header(folder)) if folder.exists() else Annotations()


def read_reference(session: Session) -> Floats | None:
    folder = session.path / "analysis/reference"
    return LazyArray(folder)[:] if folder.exists() else None


def measurements(session: Session) -> Measurements:
    """As stored; or from the images, for a session that crashed before they were."""
    count, stored = len(session.support), session.path / "analysis/measurements"
    table = LazyArray(stored)[:] if (stored / "zarr.json").exists() else np.empty(0)
    if len(table) != count or count == 0:
        table = _measure(session)
    return Measurements(session.burst_times_s[:count], table[:, 2:], table[:, :2])


def store_measurements(session: Session) -> None:
    if len(session.support) and (
        read_annotations(session).rois or read_reference(session) is not None
    ):
        table = _measure(session)
        with writing(session.path):
            write_array(session.path / "analysis/measurements", ("burst", "column"), table)


def carry_over(source: Session, target: Session) -> None:
    """Give new images of a session its annotations, and measure them anew."""
    if (source.path / "analysis").exists():
        write_annotations(target.path, read_annotations(source))
        if (reference := read_reference(source)) is not None:
            write_reference(target.path, reference)
        store_measurements(target)


def _measure(session: Session) -> Array:
    rois, reference = read_annotations(session).rois, read_reference(session)
    estimator = None if reference is None else motion.MotionEstimator(reference)
    table = np.full((len(session.support), 2 + len(rois)), np.nan)
    for index in range(len(table) if rois or estimator else 0):
        image = session.image(index)
        shift = estimator.shift(image) if estimator else (np.nan, np.nan)
        table[index] = *shift, *fluorescence(motion.undo(image, shift), rois)
    return table
