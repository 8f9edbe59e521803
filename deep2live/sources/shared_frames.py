"""The memory of the ring, and its writing side. The writer may be in another process."""

import math
import mmap

import numpy as np

from deep2live.arrays import Array, Counts, Shape
from deep2live.shared_memory import SharedBlock

UNCHECKED = -1
FRAME_FACTS = np.dtype(
    [
        ("pattern", "i8"),  # by the frame count alone, unless there is a verdict
        ("verdict", "i8"),  # UNCHECKED, or that of the burst when it was recorded
        ("source_burst", "i8"),
        ("time_s", "f8"),  # the middle of the exposure
        ("camera_time_s", "f8"),
        ("host_time_s", "f8"),
        ("pushed_s", "f8"),  # on the clock itself, for measuring delays
        ("saturated", "f8"),
        ("stage_um", "f8", 3),
        ("laser_power", "f8"),
        ("begins_series", "?"),  # the camera was started for it, and the DMD with it
    ]
)
_WRITTEN, _HELD = range(2)
_HEADER_BYTES = 64
_NOTHING_HELD = 2**62


class SharedFrames:
    """Frames are numbered from the start of the run; every `burst_length` of them is a burst.

    The writer alone counts frames, and the readers alone say which burst they hold, so no lock
    is shared, and a process that dies cannot block the other.
    """

    def __init__(
        self,
        capacity_bursts: int,
        burst_length: int,
        shape: Shape,
        block: SharedBlock | None = None,
    ) -> None:
        self.capacity_bursts = capacity_bursts
        self.burst_length = burst_length
        self.shape = shape
        slots = capacity_bursts, burst_length
        pixels_start = _HEADER_BYTES + 64 * math.ceil(math.prod(slots) * FRAME_FACTS.itemsize / 64)
        self._block = block or SharedBlock(pixels_start + 2 * math.prod(slots + shape))
        memory = self._block.memory
        self._header: Array = np.ndarray(2, np.int64, memory)
        self._facts: Array = np.ndarray(slots, FRAME_FACTS, memory, _HEADER_BYTES)
        self._pixels: Counts = np.ndarray(slots + shape, np.uint16, memory, pixels_start)
        if block is None:
            self.hold_from(None)

    def __reduce__(self) -> tuple[object, ...]:
        return SharedFrames, (self.capacity_bursts, self.burst_length, self.shape, self._block)

    @property
    def size_bytes(self) -> int:
        return self._pixels.nbytes

    @property
    def frame_count(self) -> int:
        return int(self._header[_WRITTEN])

    @property
    def fill(self) -> float:
        """The share that is held for a reader."""
        held_bursts = self.frame_count / self.burst_length - int(self._header[_HELD])
        return max(held_bursts / self.capacity_bursts, 0)

    def touch(self) -> None:
        """Have the system provide every page now, rather than during capture."""
        self._pixels.reshape(-1)[:: mmap.PAGESIZE // 2] = 0

    def hold_from(self, burst: int | None) -> None:
        self._header[_HELD] = _NOTHING_HELD if burst is None else burst

    def push(self, pixels: Array, **facts: object) -> bool:
        """Returns False, and writes nothing, if that would overwrite a held burst."""
        burst, within = divmod(self.frame_count, self.burst_length)
        if within == 0 and self.fill >= 1:
            return False
        slot = burst % self.capacity_bursts, within
        self._pixels[slot] = pixels
        self._facts[slot] = tuple(facts[name] for name in FRAME_FACTS.names or ())
        self._header[_WRITTEN] += 1
        return True

    def view(self, burst: int) -> tuple[Counts, Array]:
        """The frames of a burst and their facts, without a copy."""
        slot = burst % self.capacity_bursts
        return self._pixels[slot], self._facts[slot]

    def overwritten(self, burst: int) -> bool:
        """Whether the writer has reached this burst's place again."""
        return self.frame_count // self.burst_length >= burst + self.capacity_bursts
