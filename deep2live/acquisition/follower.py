"""Live reconstruction. It jumps to the newest burst when it falls behind."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deep2live.acquisition.ring import Ring
from deep2live.calibration.order import OrderTracker
from deep2live.reconstruction.reconstructor import BurstStream, Reconstruction, Reconstructor
from deep2live.storage.session_format import BurstRecord


@dataclass(frozen=True)
class LiveImage:
    burst: int
    source_burst: int  # its number in the session, when that is being replayed
    result: Reconstruction
    record: BurstRecord
    captured_s: float  # when its last frame reached the host, on the monotonic clock


class Follower:
    def __init__(
        self,
        ring: Ring,
        reconstructor: Reconstructor,
        tracker: OrderTracker,
        deliver: Callable[[LiveImage], None],
    ) -> None:
        self._ring, self._reconstructor, self._tracker, self._deliver = (
            ring,
            reconstructor,
            tracker,
            deliver,
        )
        self.skipped_bursts = 0

    def run(self) -> None:
        ring, burst = self._ring, 0
        while not (ring.writing_ended and burst >= ring.burst_count):
            image = self._follow(burst)
            if image is not None:
                self._deliver(image)
            following = max(burst + 1, ring.checked_count - 1)
            self.skipped_bursts += (
                following - burst - (image is not None or burst >= ring.burst_count)
            )
            burst = following

    def _follow(self, burst: int) -> LiveImage | None:
        """Sum the frames as they arrive, in the order that is expected of them."""
        ring, length = self._ring, self._ring.burst_length
        stream, frames, last = BurstStream(self._reconstructor), [], None
        while (summed := len(stream.order)) < length:
            wanted = burst * length + summed + 1
            with ring.changed:
                while ring.frame_count < wanted and not ring.writing_ended:
                    ring.changed.wait()
            arrived = min(ring.frame_count - burst * length, length)
            piece = ring.copy(burst, summed, arrived) if arrived > summed else None
            if piece is None:
                return None
            frames.append(piece[0])
            last = piece[1][-1]
            stream.add(piece[0], (piece[1]["pattern"] + self._tracker.offset) % length)
        with ring.changed:
            ring.changed.wait_for(lambda: ring.checked_count > burst or ring.checking_ended)
        record = ring.record(burst)
        if record is None or last is None:
            return None
        if np.array_equal(stream.order, record.order) and len(set(record.order)) == length:
            result = stream.finish()
        else:
            result = self._reconstructor.detailed(np.concatenate(frames), record.order)
        return LiveImage(burst, int(last["source"]), result, record, float(last["host_time_s"]))
