"""De-scattering the unpatterned z-stacks of a session as each one ends."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np

from deep2live.arrays import Counts, Floats
from deep2live.reconstruction.reconstructor import Reconstruction
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.storage.session import Session, open_session
from deep2live.storage.session_writer import SessionWriter


@dataclass(frozen=True, eq=False)
class Volume:
    """One z-stack (z, y, x), as it was taken and de-scattered."""

    time_index: int
    raw: Counts
    descattered: Floats
    geometry: StackGeometry

    @classmethod
    def last_of(cls, session: Session) -> Self | None:
        if session.info.volume is None or not len(session.reconstruction):
            return None
        last = len(session.reconstruction) - 1
        return cls(last, session.raw[last, 0], session.reconstruction[last, 0], session.info.volume)


class StackWorker:
    """The network runs on a thread of its own, so the next stack is recorded meanwhile.

    Call it from the thread that writes the session.
    """

    def __init__(
        self,
        reconstructor: VolumeReconstructor,
        writer: SessionWriter,
        deliver: Callable[[Volume], None],
    ) -> None:
        self._reconstructor, self._writer, self._deliver = reconstructor, writer, deliver
        self._thread = ThreadPoolExecutor(1, "stacks")
        self._under_way: deque[Future[Volume]] = deque()
        self._next_burst = 0

    def advance(self) -> None:
        while self._next_burst + self._writer.info.plane_count <= self._writer.burst_count:
            self._submit()
        while self._under_way and self._under_way[0].done():
            self._store(self._under_way.popleft().result())

    def finish(self) -> None:
        """Wait for every stack, and for the planes of one that was cut short."""
        try:
            while self._next_burst < self._writer.burst_count:
                self._submit()
            while self._under_way:
                self._store(self._under_way.popleft().result())
        finally:
            self._thread.shutdown(cancel_futures=True)

    def _submit(self) -> None:
        first = self._next_burst
        self._next_burst = min(first + self._writer.info.plane_count, self._writer.burst_count)
        self._under_way.append(self._thread.submit(self._make, range(first, self._next_burst)))

    def _make(self, bursts: range) -> Volume:
        session = open_session(self._writer.path)
        geometry = session.info.volume
        assert geometry is not None
        raw = np.array([session.burst(index)[0] for index in bursts])
        descattered = self._reconstructor(raw, **geometry.model_dump())
        return Volume(bursts[0] // session.info.plane_count, raw, descattered, geometry)

    def _store(self, volume: Volume) -> None:
        planes = enumerate(volume.descattered, volume.time_index * self._writer.info.plane_count)
        self._writer.store({index: Reconstruction(plane, plane, np.nan) for index, plane in planes})
        self._deliver(volume)
