"""The ring buffer: one writer, readers that hold their place, and readers that skip."""

import math
import threading
import time
from dataclasses import dataclass

import numpy as np

from deep2live.arrays import Array, Counts, Shape
from deep2live.errors import InputError
from deep2live.storage.session_format import BurstRecord

_SECONDS = 10
MIN_BURSTS = 6
_MAX_BYTES = 2**30
_WAKE_EVERY_S = 0.008  # waking the readers for each frame of a fast camera would slow it
FRAME_FACTS = np.dtype(
    [
        ("pattern", "i8"),
        ("camera_time_s", "f8"),
        ("host_time_s", "f8"),
        ("saturated", "f8"),
        ("source", "i8"),
        ("stage_um", "f8", 3),
    ]
)


def capacity_for(burst_bytes: int, burst_s: float, pre_trigger_s: float) -> int:
    """In bursts. The pre-trigger comes on top, so it takes no room from a stalled disk."""
    kept = math.ceil(pre_trigger_s / burst_s)
    if not 0 <= kept * burst_bytes <= _MAX_BYTES:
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
    """Frames are numbered from the start of the run; every `burst_length` of them is a burst."""

    def __init__(self, capacity_bursts: int, burst_length: int, shape: Shape) -> None:
        self.capacity_bursts, self.burst_length = capacity_bursts, burst_length
        # Filling touches every page now, rather than during capture.
        self._frames = np.full((capacity_bursts, burst_length, *shape), 0, np.uint16)
        self._facts = np.zeros((capacity_bursts, burst_length), FRAME_FACTS)
        self._records: dict[int, BurstRecord] = {}
        self._holds: list[Hold] = []
        self.changed = threading.Condition()
        self.frame_count, self._wake_due_s = 0, 0.0
        self.checked_count = 0  # bursts whose record is ready
        self.writing_ended = self.checking_ended = False

    @property
    def burst_count(self) -> int:
        return self.frame_count // self.burst_length

    @property
    def fill(self) -> float:
        with self.changed:
            oldest = min((hold.burst for hold in self._holds), default=self.burst_count)
            return (self.frame_count / self.burst_length - oldest) / self.capacity_bursts

    def hold(self, earlier_bursts: int = 0) -> Hold:
        """Hold from the burst that is being written, or from some before it."""
        with self.changed:
            self._holds.append(Hold(max(self.burst_count - earlier_bursts, 0)))
            return self._holds[-1]

    def age_s(self, burst: int) -> float:
        """How long ago a held burst began; 0 if it has not."""
        if self.frame_count <= burst * self.burst_length:
            return 0.0
        return time.monotonic() - float(self.view(burst)[1]["host_time_s"][0])

    def release(self, hold: Hold) -> None:
        with self.changed:
            self._holds.remove(hold)

    def push(self, pixels: Array, facts: tuple[object, ...]) -> bool:
        """Returns False, and writes nothing, if that would overwrite a held burst."""
        burst, within = divmod(self.frame_count, self.burst_length)
        if within == 0 and self.fill >= 1:
            return False
        self._frames[burst % self.capacity_bursts, within] = pixels
        self._facts[burst % self.capacity_bursts, within] = facts
        with self.changed:
            self.frame_count += 1
            if within == self.burst_length - 1 or time.monotonic() > self._wake_due_s:
                self._wake_due_s = time.monotonic() + _WAKE_EVERY_S
                self.changed.notify_all()
        return True

    def view(self, burst: int) -> tuple[Counts, Array]:
        """The frames of a held burst and their facts, without a copy."""
        return self._frames[burst % self.capacity_bursts], self._facts[burst % self.capacity_bursts]

    def copy(self, burst: int, start: int, stop: int) -> tuple[Counts, Array] | None:
        """For readers without a hold. Returns None, never a torn frame, if the writer got there."""
        frames, facts = (part[start:stop].copy() for part in self.view(burst))
        return (frames, facts) if self.burst_count < burst + self.capacity_bursts else None

    def add_record(self, record: BurstRecord) -> None:
        with self.changed:
            self._records[self.checked_count] = record
            self._records.pop(self.checked_count - self.capacity_bursts, None)
            self.checked_count += 1
            self.changed.notify_all()

    def record(self, burst: int) -> BurstRecord | None:
        return self._records.get(burst)

    def end_writing(self) -> None:
        with self.changed:
            self.writing_ended = True
            self.changed.notify_all()

    def end_checking(self) -> None:
        with self.changed:
            self.checking_ended = True
            self.changed.notify_all()
