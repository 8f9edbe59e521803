"""The reading side of the ring: readers that hold their place, and readers that skip."""

import math
import threading
from dataclasses import dataclass

from deep2live.arrays import Array, Counts, Shape
from deep2live.errors import InputError
from deep2live.sources.shared_frames import SharedFrames
from deep2live.storage.session_format import BurstRecord

_SECONDS = 10
MIN_BURSTS = 6
_MAX_BYTES = 2**30


def capacity_for(burst_bytes: int, burst_s: float, pre_trigger_s: float) -> int:
    """In bursts. The pre-trigger comes on top, so it takes no room from a stalled disk."""
    kept = math.ceil(min(pre_trigger_s / burst_s, _MAX_BYTES))
    if kept * burst_bytes > _MAX_BYTES:
        raise InputError(
            f"A pre-trigger of {pre_trigger_s:g} s does not fit in memory at these settings. "
            f"Choose 0 to {_MAX_BYTES // burst_bytes * burst_s:.0f} s."
        )
    return kept + max(min(int(_SECONDS / burst_s) + 1, _MAX_BYTES // burst_bytes), MIN_BURSTS)


@dataclass(eq=False)
class Hold:
    """The writer never overwrites this burst, nor any after it."""

    burst: int


class Ring:
    """Readers go by `frame_count`, which is as much as the writer has announced."""

    def __init__(self, capacity_bursts: int, burst_length: int, shape: Shape) -> None:
        self.frames = SharedFrames(capacity_bursts, burst_length, shape)
        self.burst_length = burst_length
        self._records: dict[int, BurstRecord] = {}
        self._holds: list[Hold] = []
        self.changed = threading.Condition()
        self.frame_count = 0
        self.checked_count = 0  # bursts whose record is ready
        self.writing_ended = self.checking_ended = False

    @property
    def burst_count(self) -> int:
        return self.frame_count // self.burst_length

    def announce(self, frame_count: int) -> None:
        with self.changed:
            self.frame_count = max(self.frame_count, frame_count)
            self.changed.notify_all()

    def hold(self, earlier_bursts: int = 0) -> Hold:
        """Hold from the burst that is being written, or from some before it."""
        with self.changed:
            hold = Hold(max(self.burst_count - earlier_bursts, 0))
            self._holds.append(hold)
            self._publish_holds()
            while self.frames.overwritten(hold.burst):  # the writer was there first
                self.advance(hold, 1)
            return hold

    def advance(self, hold: Hold, bursts: int) -> None:
        with self.changed:
            hold.burst += bursts
            self._publish_holds()

    def release(self, hold: Hold) -> None:
        with self.changed:
            self._holds.remove(hold)
            self._publish_holds()

    def view(self, burst: int) -> tuple[Counts, Array]:
        """The frames of a held burst and their facts, without a copy."""
        return self.frames.view(burst)

    def copy(self, burst: int, start: int, stop: int) -> tuple[Counts, Array] | None:
        """For readers without a hold. Returns None, never a torn frame, if the writer got there."""
        frames, facts = (part[start:stop].copy() for part in self.view(burst))
        return None if self.frames.overwritten(burst) else (frames, facts)

    def add_record(self, record: BurstRecord) -> None:
        with self.changed:
            self._records[self.checked_count] = record
            self._records.pop(self.checked_count - self.frames.capacity_bursts, None)
            self.checked_count += 1
            self.changed.notify_all()

    def record(self, burst: int) -> BurstRecord | None:
        return self._records.get(burst)

    def end_writing(self) -> None:
        """Also takes in the frames that a writer did not live to announce."""
        with self.changed:
            self.writing_ended = True
            self.announce(self.frames.frame_count)

    def end_checking(self) -> None:
        with self.changed:
            self.checking_ended = True
            self.changed.notify_all()

    def free(self) -> None:
        """Give the memory back once all have read. A finished run may be kept for a long time."""
        self.frames = SharedFrames(1, self.burst_length, (1, 1))

    def _publish_holds(self) -> None:
        self.frames.hold_from(min((hold.burst for hold in self._holds), default=None))
