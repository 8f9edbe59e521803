"""Live reconstruction. It jumps to the newest frames when it falls behind."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from deep2live.analysis.motion import Shift
from deep2live.arrays import Array, Counts, Floats
from deep2live.clock import now_s
from deep2live.imaging.ring import Ring
from deep2live.reconstruction.reconstructor import Reconstruction, Reconstructor, SlidingBurst
from deep2live.storage.session_format import BurstRecord, middle_s

_MIN_REFRESH_S = 1 / 70
_QUICK_ENOUGH_BURST_S = 1 / 30  # such bursts refresh the view by themselves
_TOO_SLOW_TO_SLIDE_S = 0.1
_SLIDE_MARGIN = 1.5  # on the time that an image between bursts is expected to take
_STALE_S = 0.3  # a burst that has waited longer is skipped for a newer one
_STALE_IN_A_PLAN_S = 3.0  # where a newer burst shows another place, and so replaces nothing
_OVERLOADED_REFRESH_S = 0.1
_PRESSED_REFRESH_S = 0.4
_PRESSED_FILL = 0.1  # of the ring: the recorder is falling behind
_RECENT_IMAGES = 9


@dataclass(frozen=True)
class LiveImage:
    """One de-scattered image during a run, as iterating over a `Run` gives it.

    It is of a whole burst. With `every_frame`, there are also images between two bursts, each of
    the latest frame under every pattern.

    Attributes:
        burst: The number of the last whole burst, from 0 at the start of the run.
        source_burst: In a replay, that burst's number in the session.
        whole_burst: Whether the image is of exactly that burst, and of no later frame.
        result: The image itself, as `result.image`, with its uncertainty and verdict.
        record: The patterns and times of that burst's frames.
        time_s: The middle of the image's exposures, from the start of the run.
        captured_s: When its last frame reached the PC, on the clock of `time.perf_counter`.
        new_frames: How many frames the camera has taken since the image before.
        last_frame: The newest raw frame (y, x).
        last_pattern: The number of the pattern that lit it.
        saturated: A mask (y, x) of the pixels that reached the camera's limit, or None.
        displayed: The image after any motion correction between bursts, and any averaging.
        shift_px: The motion (y, x) that was corrected in `displayed`, or NaN.
        fluorescence: Each region's mean brightness, by its name.
        frames: A whole burst's raw frames (frame, y, x), in the order that `record` gives.
    """

    burst: int
    source_burst: int
    whole_burst: bool
    result: Reconstruction
    record: BurstRecord
    time_s: float
    captured_s: float
    new_frames: int
    last_frame: Counts
    last_pattern: int
    saturated: Array | None
    displayed: Floats
    shift_px: Shift = (math.nan, math.nan)
    fluorescence: dict[str, float] = field(default_factory=dict)
    frames: Counts | None = None


class Follower:
    def __init__(
        self,
        ring: Ring,
        reconstructor: Reconstructor,
        deliver: Callable[[LiveImage], None],
        warn: Callable[[str, Exception], None],
        saturation_counts: int,
        *,
        sliding: bool,
        in_a_plan: bool = False,
    ) -> None:
        self._ring = ring
        self._reconstructor = reconstructor
        self._deliver = deliver
        self._warn = warn
        self._saturation_counts = saturation_counts
        self._sliding = sliding
        self._in_a_plan = in_a_plan
        self.failure: Exception | None = None  # if the latest image could not be made
        self._next_burst = self._frames_seen = self._offset = 0
        self._held: tuple[SlidingBurst, BurstRecord, int] | None = None
        self._recent_s: deque[float] = deque(maxlen=_RECENT_IMAGES)  # that images took
        self._image_s = 0.0  # the median of those
        self._frame_s = math.inf  # between the frames of the latest burst
        self.skipped_bursts = 0

    def run(self) -> None:
        ring = self._ring
        while True:
            with ring.changed:
                ring.changed.wait_for(
                    lambda: (
                        ring.checked_count > self._next_burst
                        or ring.checking_ended
                        or self._can_slide()
                    )
                )
            began_s = now_s()
            try:
                if ring.checked_count > self._next_burst:
                    self._take_burst(self._oldest_fresh_burst())
                    refresh_s = self._burst_refresh_s()
                elif ring.checking_ended:
                    return
                else:
                    self._slide()
                    refresh_s = _MIN_REFRESH_S
            except Exception as error:  # the frames go on being recorded
                self._warn("An image could not be made", error)
                self._held = None
                self.failure = error
                continue
            took_s = now_s() - began_s
            self._recent_s.append(took_s)
            self._image_s = statistics.median(self._recent_s)
            if took_s > _TOO_SLOW_TO_SLIDE_S:
                self._held = None  # leave the time to the next whole burst
            if took_s < refresh_s:
                time.sleep(refresh_s - took_s)

    def _burst_refresh_s(self) -> float:
        """When bursts are skipped in any case, the recorder needs the time more."""
        is_pressed = self._ring.frames.fill > _PRESSED_FILL
        if not self._is_overloaded() or (self._in_a_plan and not is_pressed):
            return 0
        return _PRESSED_REFRESH_S if is_pressed else _OVERLOADED_REFRESH_S

    def _is_overloaded(self) -> bool:
        """Whether an image usually takes longer than a burst lasts."""
        return self._image_s > self._frame_s * self._ring.burst_length

    def _oldest_fresh_burst(self) -> int:
        """The newest, unless a brief hold-up has left patterned ones that can be made up."""
        ring = self._ring
        burst = ring.checked_count - 1
        stale_s = _STALE_IN_A_PLAN_S if self._in_a_plan else _STALE_S
        if ring.burst_length > 1 and (self._in_a_plan or not self._is_overloaded()):
            while burst > self._next_burst and not ring.frames.overwritten(burst - 1):
                if now_s() - ring.view(burst - 1)[1]["pushed_s"][-1] > stale_s:
                    break
                burst -= 1
        return burst

    def _can_slide(self) -> bool:
        """Not if that would keep the next whole burst waiting."""
        ring = self._ring
        frames_left = (self._next_burst + 1) * ring.burst_length - ring.frame_count
        return (
            self._held is not None
            and frames_left * self._frame_s > _SLIDE_MARGIN * self._image_s
            and ring.frame_count > self._frames_seen
        )

    def _take_burst(self, burst: int) -> None:
        length = self._ring.burst_length
        piece, record = self._ring.copy(burst, 0, length), self._ring.record(burst)
        self.skipped_bursts += burst - self._next_burst
        self._next_burst, self._held = burst + 1, None
        if piece is None or record is None:
            self.skipped_bursts += 1
            return
        frames, facts = piece
        window = SlidingBurst(self._reconstructor, frames, record.order)
        self._offset = int(record.order[-1] - facts["pattern"][-1])
        held = window, record, int(facts["source_burst"][-1])
        self._show(held, frames, facts, (burst + 1) * length)
        span_s = float(np.ptp(record.time_s))
        self._frame_s = span_s / (length - 1) if length > 1 else math.inf
        if self._sliding and span_s > _QUICK_ENOUGH_BURST_S:
            self._held = held

    def _slide(self) -> None:
        ring, length = self._ring, self._ring.burst_length
        first = self._next_burst * length
        end = min(ring.frame_count, first + length - 1)  # the last frame comes with its burst
        piece = ring.copy(self._next_burst, self._frames_seen - first, end - first)
        if piece is not None and self._held is not None and len(piece[0]):
            if self._frames_seen == first:  # the whole burst's image has been given its frames
                self._held[0].frames = self._held[0].frames.copy()
            for frame, pattern in zip(piece[0], piece[1]["pattern"], strict=True):
                if pattern >= 0:
                    self._held[0].replace(frame, (pattern + self._offset) % length)
            self._show(self._held, *piece, end)

    def _show(
        self, held: tuple[SlidingBurst, BurstRecord, int], frames: Counts, facts: Array, end: int
    ) -> None:
        window, record, source = held
        result, length, last = window.reconstruct(), self._ring.burst_length, facts[-1]
        any_saturated = record.saturated_share > 0 or facts["saturated"].any()
        # Between bursts, the oldest frame in the image is the last burst's next to be replaced.
        ends_s = np.array([record.time_s[end % length], last["time_s"]])
        image = LiveImage(
            burst=self._next_burst - 1,
            source_burst=source,
            whole_burst=end % length == 0,
            result=result,
            record=record,
            time_s=float(middle_s(ends_s)),
            captured_s=float(last["pushed_s"]),
            new_frames=end - self._frames_seen,
            last_frame=frames[-1].copy(),
            last_pattern=int(last["pattern"] + self._offset) % length,
            saturated=self._saturated(window.frames) if any_saturated else None,
            displayed=result.image,
            frames=frames if end % length == 0 else None,
        )
        self._frames_seen = end
        self.failure = None
        self._deliver(image)

    def _saturated(self, frames: Counts) -> Array:
        """A camera may clip below the limit of its bit depth."""
        peak = frames.max(axis=0)
        return np.asarray(peak >= min(self._saturation_counts, int(peak.max())))
