"""The reader that never loses a frame: from the ring to a session."""

import time
from collections.abc import Callable
from dataclasses import replace

from deep2live.acquisition.follower import LiveImage
from deep2live.acquisition.ring import Ring
from deep2live.errors import StorageError
from deep2live.reconstruction.reconstructor import Reconstruction, Reconstructor
from deep2live.storage.session import open_session
from deep2live.storage.session_writer import SessionWriter

_MAX_BATCH = 16
_MAX_WAITING_IMAGES = 64  # the rest are made again from the raw data


class Recorder:
    """Records from the burst that is being captured when it is made."""

    def __init__(
        self, ring: Ring, writer: SessionWriter, reconstructor: Reconstructor, *, replayed: bool
    ) -> None:
        self._ring, self.writer, self._reconstructor = ring, writer, reconstructor
        self._hold = ring.hold()
        self._first, self._end = self._hold.burst, float("inf")
        # The session's start on the monotonic clock. Replayed times count from a start already.
        age_s = time.time() - writer.info.started.timestamp()
        self._origin_s = 0.0 if replayed else time.monotonic() - age_s
        self._images: dict[int, Reconstruction] = {}
        self.active = True  # until the last burst has left the ring

    def offer(self, image: LiveImage) -> None:
        with self._ring.changed:
            if self._first <= image.burst < self._end and len(self._images) < _MAX_WAITING_IMAGES:
                self._images[image.burst - self._first] = image.result
                self._ring.changed.notify_all()

    def finish(self) -> None:
        """End with the burst that is being captured now."""
        with self._ring.changed:
            self._end = min(self._end, self._ring.burst_count + 1)

    def run(
        self, fail: Callable[[Exception], None], run_error: Callable[[], Exception | None]
    ) -> None:
        try:
            self._record()
        except Exception as error:
            fail(error)  # the light goes off before the slow tidying below
        finally:
            self._ring.release(self._hold)
            self.active = False
        try:
            self._fill_in()
        except StorageError as error:
            fail(error)
        problem = run_error()
        self.writer.close(str(problem) if problem else None)

    def _record(self) -> None:
        ring, hold = self._ring, self._hold
        while hold.burst < self._end:
            with ring.changed:
                ring.changed.wait_for(
                    lambda: (
                        ring.checked_count > hold.burst or ring.checking_ended or self._storable()
                    )
                )
                ended = ring.checking_ended
                batch = range(
                    hold.burst, int(min(ring.checked_count, hold.burst + _MAX_BATCH, self._end))
                )
            if batch:
                records = [record for burst in batch if (record := ring.record(burst))]
                records = [replace(r, host_time_s=r.host_time_s - self._origin_s) for r in records]
                self.writer.append(records, [ring.view(burst)[0] for burst in batch])
                hold.burst = batch.stop
            self._store_offered()
            if ended and not batch:
                frames, facts = ring.view(hold.burst)
                if count := min(
                    ring.frame_count - hold.burst * ring.burst_length, ring.burst_length
                ):
                    self.writer.keep_leftover(frames[:count], facts["pattern"][:count])
                return

    def _storable(self) -> list[int]:
        return [index for index in self._images if index < self.writer.burst_count]

    def _store_offered(self) -> None:
        with self._ring.changed:
            ready = {index: self._images.pop(index) for index in self._storable()}
        if ready:
            self.writer.store(ready)

    def _fill_in(self) -> None:
        """Reconstruct what the live path skipped, from the disk."""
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
