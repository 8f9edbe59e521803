"""What the offline driver needs of a job."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from deep2live.arrays import Array
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.order import Evidence
from deep2live.methods.interface import Method, OnProgress, TimedImage
from deep2live.offline.recording import Recording
from deep2live.storage.session import Session
from deep2live.storage.session_format import BurstRecord

type ImageOf = Callable[[Session, int], Array]  # `Session.image` or `Session.uncertainty`


@dataclass(frozen=True, eq=False)
class Done:
    image: TimedImage
    record: BurstRecord
    evidence: Evidence | None = None  # of the pattern order, while that is not yet confirmed


class Part(Protocol):
    """The work on one position and channel. Several threads may call `block` at once."""

    recording: Recording

    def block(self, bursts: range, on_progress: OnProgress = ...) -> Iterator[Done]:
        """The images of some whole spans, independent of all others."""

    def confirm(self, done: Done) -> Done:
        """Called for each burst in order, to settle what depends on earlier ones."""

    def resume(self, partial: Session) -> None:
        """Take up what `confirm` knew when an earlier attempt was interrupted."""

    def annotate(self, result: Session) -> None: ...


@dataclass(frozen=True)
class Work:
    """A job with its files open."""

    parts: Sequence[Part]
    method: Method
    threads: int
    fields: dict[str, Any]  # for the header of each result
    calibration: Calibration | None
    notes: list[str]  # for the user, before the work starts
    fingerprint: str  # of the input and the options
    write_tiff: Callable[[list[tuple[Recording, Session]], ImageOf, Path], None]
    close: Callable[[], None]


class Job(Hashable, Protocol):
    """Only paths, names and numbers, so that it can be sent to another machine."""

    def open(self, output: Path) -> Work:
        """Raises if `output` cannot be made of these inputs."""
