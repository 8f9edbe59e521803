"""The live driver of every method: it gives a session its images, beside the raw recording."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from deep2live.arrays import Counts, Floats
from deep2live.methods.interface import Method, bursts_of
from deep2live.reconstruction.reconstructor import Reconstruction
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.storage.session import Session, open_session
from deep2live.storage.session_writer import SessionWriter

_MAX_WAITING_IMAGES = 64  # the rest are made again from the raw data
_STORE_BATCH = 16
_GATHER_S = 0.4  # storing rewrites eight files, for one image or for several


@dataclass(frozen=True, eq=False)
class Volume:
    """One unpatterned z-stack of a run, as `Run.volume` gives it.

    Attributes:
        time_index: The number of its time point in the plan, from 0.
        raw: The camera's frames (z, y, x).
        descattered: The same planes without their scattered light.
        geometry: The voxel size, depth and scattering length that the network was told.
        uncertainty: Each voxel's expected error, or None for a model that gives none.
    """

    time_index: int
    raw: Counts
    descattered: Floats
    geometry: StackGeometry
    uncertainty: Floats | None = None

    @classmethod
    def last_of(cls, session: Session) -> Self | None:
        """The newest one that is de-scattered, even if it was cut short."""
        count = len(session.support)
        if session.info.volume is None or count == 0:
            return None
        time_index = (count - 1) // session.info.plane_count
        planes = range(time_index * session.info.plane_count, count)
        return cls(
            time_index,
            np.array([session.burst(index)[0] for index in planes]),
            np.array([session.image(index) for index in planes]),
            session.info.volume,
            np.array([session.uncertainty(index) for index in planes])
            if session.info.keeps_uncertainty
            else None,
        )


class SessionImages:
    """`run` has a thread of its own, so that neither a slow method nor a failing one costs a frame.

    A method of single bursts is the display's too. Its images are offered, and those that the
    display skipped are made from the disk at the end. Any other method gets each span as it ends.
    """

    def __init__(
        self,
        writer: SessionWriter,
        method: Method,
        on_volume: Callable[[Volume], None],
        warn: Callable[[str, Exception], None],
    ) -> None:
        self._writer = writer
        self._method = method
        self._on_volume = on_volume
        self._warn = warn
        self._takes_offers = writer.info.volume is None and method.span == 1
        self._offered: dict[int, Reconstruction] = {}
        self._next_burst = 0  # the first of the next span
        self._changed = threading.Condition()
        self._recording_ended = False
        self.failure: Exception | None = None  # why images are lacking in the end

    def offer(self, burst: int, result: Reconstruction) -> None:
        with self._changed:
            if self._takes_offers and len(self._offered) < _MAX_WAITING_IMAGES:
                self._offered[burst] = result
                self._changed.notify()

    def notice_bursts(self) -> None:
        with self._changed:
            self._changed.notify()

    def notice_end(self) -> None:
        with self._changed:
            self._recording_ended = True
            self._changed.notify()

    def run(self) -> None:
        while not self._recording_ended:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._recording_ended or self._storable() or self._span_is_due()
                )
            try:
                self._store_offered()
                if self._span_is_due():
                    self._next_burst += self._method.span
                    self._make(range(self._next_burst - self._method.span, self._next_burst))
            except Exception as error:  # it is tried again at the end
                self._warn("Images could not be stored", error)
            if self._takes_offers:
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._recording_ended or len(self._offered) >= _STORE_BATCH,
                        _GATHER_S,
                    )
        try:
            self._store_offered()
            self._make(range(self._writer.burst_count))
        except Exception as error:
            self.failure = error

    def _storable(self) -> list[int]:
        return [index for index in self._offered if index < self._writer.burst_count]

    def _span_is_due(self) -> bool:
        recorded = self._next_burst + self._method.span <= self._writer.burst_count
        return recorded and not self._takes_offers

    def _store_offered(self) -> None:
        with self._changed:
            ready = {index: self._offered.pop(index) for index in self._storable()}
        if ready:
            self._writer.store(ready)

    def _make(self, bursts: range) -> None:
        """From the disk, for those spans of `bursts` that lack an image."""
        writer, span = self._writer, self._method.span
        spans = (bursts[start : start + span] for start in range(0, len(bursts), span))
        lacking = [one for one in spans if not all(map(writer.has_image, one))]
        if not lacking:
            return
        read, made = bursts_of(open_session(writer.path)), {}
        for one in lacking:
            for image in self._method.images(read, one):
                made[image.burst] = image.result
                if len(made) == _STORE_BATCH:
                    writer.store(made)
                    made = {}
        writer.store(made)
        if (volume := Volume.last_of(open_session(writer.path))) is not None:
            self._on_volume(volume)
