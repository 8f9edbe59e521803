"""The reader that never loses a frame: from the ring to a session."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from deep2live.acquisition.follower import LiveImage
from deep2live.acquisition.live_analysis import LiveAnalysis
from deep2live.acquisition.ring import Hold, Ring
from deep2live.acquisition.stacks import StackWorker
from deep2live.errors import Deep2LiveError
from deep2live.reconstruction.reconstructor import Reconstruction, Reconstructor
from deep2live.storage import annotations
from deep2live.storage.annotations import Annotations, Event
from deep2live.storage.session import open_session
from deep2live.storage.session_writer import SessionWriter

_MAX_BATCH = 16
_MAX_WAITING_IMAGES = 64  # the rest are made again from the raw data
_ANNOTATE_EVERY_S = 0.5


class Recorder:
    """Records the bursts from `hold` on; or only `chosen` ones, for one position of a plan.

    `analysis` supplies the notes, the regions and the reference for motion correction. With
    `stacks`, the session's images come from there.
    """

    def __init__(
        self,
        ring: Ring,
        hold: Hold,
        writer: SessionWriter,
        reconstructor: Reconstructor,
        analysis: LiveAnalysis,
        *,
        chosen: Sequence[int] | None = None,
        replayed_events: Sequence[Event] | None = None,
        stacks: StackWorker | None = None,
    ) -> None:
        self._ring, self._hold, self.writer = ring, hold, writer
        self._reconstructor, self._analysis, self._stacks = reconstructor, analysis, stacks
        self._first, self._end = hold.burst, float("inf")
        self._chosen = None if chosen is None else {burst: i for i, burst in enumerate(chosen)}
        # The session's start on the monotonic clock. Replayed times count from a start already.
        self._replayed = replayed_events is not None
        age_s = time.time() - writer.info.started.timestamp()
        self._origin_s = 0.0 if self._replayed else time.monotonic() - age_s
        self._events, self._newest_s = list(replayed_events or ()), 0.0
        self._annotations, self._has_reference = Annotations(), False
        self._images: dict[int, Reconstruction] = {}
        self.active = True  # until the last burst has left the ring

    def offer(self, image: LiveImage) -> None:
        index = None if self._stacks else self._index_of(image.burst)
        with self._ring.changed:
            if index is not None and len(self._images) < _MAX_WAITING_IMAGES:
                self._images[index] = image.result
                self._ring.changed.notify_all()

    def mark(self, label: str) -> None:
        time_s = self._newest_s if self._replayed else time.monotonic() - self._origin_s
        self._events.append(Event(time_s=time_s, label=label))

    def finish(self) -> None:
        """End with the burst that is being captured now."""
        with self._ring.changed:
            self._end = min(self._end, self._ring.burst_count + 1)

    def run(
        self, fail: Callable[[Exception], None], run_error: Callable[[], Exception | None]
    ) -> None:
        try:
            self._record()
            self._annotate()
        except Exception as error:
            fail(error)  # the light goes off before the slow tidying below
        finally:
            self._ring.release(self._hold)
            self.active = False
        try:
            self._fill_in()
            annotations.store_measurements(open_session(self.writer.path))
        except Deep2LiveError as error:
            fail(error)
        problem = run_error()
        self.writer.close(str(problem) if problem else None)

    def _index_of(self, burst: int) -> int | None:
        if not self._first <= burst < self._end:
            return None
        return burst - self._first if self._chosen is None else self._chosen.get(burst)

    def _record(self) -> None:
        ring, hold = self._ring, self._hold
        while hold.burst < self._end:
            with ring.changed:
                ring.changed.wait_for(
                    lambda: (
                        ring.checked_count > hold.burst or ring.checking_ended or self._storable()
                    ),
                    _ANNOTATE_EVERY_S,
                )
                ended = ring.checking_ended
                batch = range(
                    hold.burst, int(min(ring.checked_count, hold.burst + _MAX_BATCH, self._end))
                )
            if own := [burst for burst in batch if self._index_of(burst) is not None]:
                records = [record for burst in own if (record := ring.record(burst))]
                records = [replace(r, host_time_s=r.host_time_s - self._origin_s) for r in records]
                self.writer.append(records, [ring.view(burst)[0] for burst in own])
                self._newest_s = float(records[-1].host_time_s[-1])
            hold.burst += len(batch)
            self._store_offered()
            if self._stacks:
                self._stacks.advance()
            self._annotate()
            if ended and not batch:
                frames, facts = ring.view(hold.burst)
                count = min(ring.frame_count - hold.burst * ring.burst_length, ring.burst_length)
                if count and self._index_of(hold.burst) is not None:
                    self.writer.keep_leftover(frames[:count], facts["pattern"][:count])
                return

    def _annotate(self) -> None:
        """Written as they change, so that a crash loses none."""
        analysis, estimator = self._analysis, self._analysis.estimator
        now = Annotations(notes=analysis.notes, events=tuple(self._events), rois=analysis.rois)
        one_plane = self._chosen is None and self.writer.info.plane_count == 1
        refer = one_plane and analysis.correct_motion and not self._has_reference
        if estimator is not None and refer and estimator.reference.shape == self.writer.info.shape:
            annotations.write_annotations(self.writer.path, now)
            annotations.write_reference(self.writer.path, estimator.reference)
            self._has_reference = True
        elif now != self._annotations:
            annotations.write_annotations(self.writer.path, now)
        self._annotations = now

    def _storable(self) -> list[int]:
        return [index for index in self._images if index < self.writer.burst_count]

    def _store_offered(self) -> None:
        with self._ring.changed:
            ready = {index: self._images.pop(index) for index in self._storable()}
        if ready:
            self.writer.store(ready)

    def _fill_in(self) -> None:
        """Reconstruct what the live path skipped, from the disk."""
        if self._stacks:
            self._stacks.finish()
        self._store_offered()
        session, lacking = open_session(self.writer.path), self.writer.lacking_reconstruction()
        for start in range(0, len(lacking), _MAX_BATCH):
            self.writer.store(
                {
                    index: self._reconstructor.detailed(
                        session.burst(index), session.record(index).order
                    )
                    for index in lacking[start : start + _MAX_BATCH]
                }
            )
