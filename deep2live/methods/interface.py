"""What every method is to the live driver and the offline one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

from deep2live.arrays import Array
from deep2live.reconstruction.model_file import Model
from deep2live.reconstruction.reconstructor import Reconstruction
from deep2live.storage.session import Session
from deep2live.storage.session_format import middle_s

type OnProgress = Callable[[int, int], None]  # done, total


@dataclass(frozen=True, eq=False)
class Burst:
    """Frames (n, y, x), with the pattern that lit each and the middle of its exposure."""

    frames: Array
    patterns: Array
    times_s: Array

    @property
    def time_s(self) -> float:
        return float(middle_s(self.times_s))


type ReadBurst = Callable[[int], Burst]


@dataclass(frozen=True, eq=False)
class TimedImage:
    burst: int  # the one that it is stored with
    time_s: float
    result: Reconstruction


class Engine(Protocol):
    """How a method's images are made."""

    @property
    def method(self) -> str: ...

    @property
    def backend(self) -> str: ...

    @property
    def backend_note(self) -> str: ...

    @property
    def model(self) -> Model | None: ...


class Method(Protocol):
    @property
    def span(self) -> int:
        """How many consecutive bursts are taken together."""

    @property
    def engine(self) -> Engine: ...

    def images(
        self, read: ReadBurst, bursts: range, on_progress: OnProgress = ...
    ) -> Iterator[TimedImage]:
        """The images of one span, in order. The last span of a recording may be short."""


def bursts_of(session: Session) -> ReadBurst:
    def read(index: int) -> Burst:
        record = session.record(index)
        return Burst(session.burst(index), record.order, record.time_s)

    return read


def describe(method: Method) -> dict[str, object]:
    """The fields of a session that say how its images were made."""
    engine = method.engine
    return {
        "software": f"deep2live {version('deep2live')}",
        "method": Path(engine.method).name,
        "backend": engine.backend,
        "model_sha256": engine.model and engine.model.sha256,
    }
