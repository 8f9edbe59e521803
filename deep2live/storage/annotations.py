"""What the experimenter adds to a session, and the traces and shifts that follow from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from pydantic import BaseModel, field_validator

from deep2live.analysis.regions import Regions
from deep2live.analysis.traces import Roi
from deep2live.arrays import Array, Floats
from deep2live.storage.parts import relist
from deep2live.storage.session import Session
from deep2live.storage.zarr_io import LazyArray, read_header, write_array, write_header, writing


class Event(BaseModel, frozen=True):
    """Something that happened during a recording, such as a stimulus or a mark of your own.

    Attributes:
        time_s: When it happened, from the start of the run, as for frames and images.
        label: What it was, such as `stimulus on` or `trial 3`.
        duration_s: How long it lasted, if it is a pause of the camera or an imported interval.
        uncertainty_s: How far a measured time may be off, either way. A mark has None.
        source: `"rig"` if the devices reported it, the file's name if it was imported, and
            empty for a mark.
    """

    time_s: float
    label: str
    duration_s: float = 0
    uncertainty_s: float | None = None
    source: str = ""


class Annotations(BaseModel, frozen=True):
    """What a session holds about the experiment, beside its frames and images.

    Attributes:
        notes: The experimenter's own text.
        events: Marks, triggers, stimuli and changes of the rig, in order of time.
        rois: The regions that were drawn or found.
        trace_frames: Whether those regions were traced in every camera frame.
    """

    notes: str = ""
    events: tuple[Event, ...] = ()
    rois: tuple[Roi, ...] = ()
    trace_frames: bool = False

    @field_validator("events")
    @classmethod
    def _in_order(cls, events: tuple[Event, ...]) -> tuple[Event, ...]:
        """The rig reports some late, and imported ones come afterwards."""
        return tuple(sorted(events, key=lambda event: event.time_s))


@runtime_checkable
class Amended(Protocol):
    """A session that is read with other annotations than it was recorded with."""

    annotations: Annotations


@dataclass(frozen=True)
class Measurements:
    """What was measured in each burst's image of a session.

    Attributes:
        times_s: The time of each image, from the start of the run.
        fluorescence: Each region's mean brightness as (burst, region), after any motion
            correction. The regions are in the order of `read_annotations(session).rois`.
        shifts_px: How far the tissue had moved, as (burst, y and x). It is NaN if the session
            was recorded without motion correction.
    """

    times_s: Array
    fluorescence: Array
    shifts_px: Array


@dataclass(frozen=True)
class Traces:
    """Measurements as an export needs them. In a z-stack, a region has one trace in each plane."""

    measured: Measurements
    regions: Regions
    fluorescence: Array  # (burst, region); NaN for the bursts of other planes
    df_over_f: Array


def write_annotations(session_path: Path, annotations: Annotations) -> None:
    with writing(session_path):
        write_header(session_path / "analysis", "analysis", annotations.model_dump(mode="json"))
    relist(session_path, "analysis/zarr.json")


def write_reference(session_path: Path, reference: Floats) -> None:
    with writing(session_path):
        write_array(session_path / "analysis/reference", ("y", "x"), reference)


def read_annotations(session: Session) -> Annotations:
    """Read the notes, events and regions that are stored in a session.

    Args:
        session: A recording, from `open_session`.

    Returns:
        The annotations, which are empty if the session has none.
    """
    if isinstance(session, Amended):
        return session.annotations
    if not session.has("analysis/zarr.json"):
        return Annotations()
    return Annotations.model_validate(read_header(session.path / "analysis"))


def read_reference(session: Session) -> Floats | None:
    return _read_array(session, "analysis/reference")


def read_measurement_table(session: Session) -> Array | None:
    """Rows of the y and x shift and then each region's F, if the run lasted to store them."""
    return _read_array(session, "analysis/measurements")


def _read_array(session: Session, part: str) -> Array | None:
    folder = session.path / part
    return LazyArray(folder)[:] if session.has(part) and (folder / "zarr.json").exists() else None


def write_measurement_table(session_path: Path, table: Array) -> None:
    with writing(session_path):
        write_array(session_path / "analysis/measurements", ("burst", "column"), table)
