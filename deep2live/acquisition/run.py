"""One run: its threads, how it stops, and how it is going."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from deep2live.acquisition.capture import Capture
from deep2live.acquisition.checker import Checker
from deep2live.acquisition.follower import Follower, LiveImage
from deep2live.acquisition.recorder import Recorder
from deep2live.acquisition.ring import Ring, capacity_for
from deep2live.calibration.order import PatternMatcher
from deep2live.errors import InputError, RigError
from deep2live.hardware import frames
from deep2live.hardware.replay import ReplayRig
from deep2live.hardware.rig import Rig
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.storage.session_writer import SessionWriter

_TICK_S = 0.05
_STUCK_GRACE_S = 1.0


@dataclass(frozen=True)
class Status:
    frames_per_s: float
    bursts: int
    recorded_bursts: int
    buffer_fill: float
    lost_frames: int
    flagged_bursts: int
    skipped_bursts: int  # by the display; they are still recorded
    delay_ms: float  # from a burst's last frame to its image
    drift_px: float


class Run:
    """Made by `Microscope.start`. Leaving its `with` block stops it and raises its error."""

    def __init__(
        self,
        rig: Rig,
        reconstructor: Reconstructor,
        matcher: PatternMatcher | None,
        pattern_count: int,
        new_session: Callable[[Path], SessionWriter],
        bursts: int | None,
        duration_s: float | None,
    ) -> None:
        self._rig, self._reconstructor, self._new_session = rig, reconstructor, new_session
        self._playhead = rig.playhead if isinstance(rig, ReplayRig) else None
        self._duration_s, self._timeout_s = duration_s, frames.frame_timeout_s(rig)
        height, width = rig.camera.shape
        burst_s = pattern_count * max(rig.camera.exposure_ms, 0.01) / 1000
        capacity = capacity_for(
            2 * pattern_count * height * width, 1e3 if rig.is_replay else burst_s
        )
        self._ring = Ring(capacity, pattern_count, (height, width))
        self._stop, self._done = threading.Event(), threading.Event()
        frame_count = min(
            bursts * pattern_count if bursts else frames.ENDLESS_FRAMES, frames.ENDLESS_FRAMES
        )
        self._capture = Capture(rig, self._ring, frame_count, self._stop)
        playhead = self._playhead
        recorded = (lambda index: playhead.session.record(index)) if playhead else None
        self._checker = Checker(
            self._ring, matcher, self._capture.rearm_dmd.set, self._fail, recorded
        )
        self._follower = Follower(self._ring, reconstructor, self._checker.tracker, self._deliver)
        self._recorder: Recorder | None = None
        self._recorder_threads: list[threading.Thread] = []
        self._rate: deque[tuple[float, int]] = deque(maxlen=int(1.5 / _TICK_S))
        self._delay_ms, self._bursts, self._timed_out = 0.0, bursts, False
        self.latest: LiveImage | None = None
        self.error: Exception | None = None

    def start(self, output: Path | None = None) -> Self:
        if output is not None:
            self.record(output)
        if self._playhead:
            self._playhead.halted.clear()
        atexit.register(self.finish)
        self._spawn("supervisor", self._supervise)
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.finish()
        if kind is None:
            self.wait()

    @property
    def running(self) -> bool:
        """True until the light is off and every session is closed."""
        return not self._done.is_set()

    @property
    def capturing(self) -> bool:
        return not self._ring.writing_ended

    @property
    def recording(self) -> Path | None:
        return self._recorder.writer.path if self._recorder and self._recorder.active else None

    @property
    def last_session(self) -> Path | None:
        return self._recorder.writer.path if self._recorder else None

    @property
    def reached_limit(self) -> bool:
        return self._timed_out or (
            self._bursts is not None and self._ring.burst_count >= self._bursts
        )

    def record(self, path: Path) -> None:
        if self.recording or not self.capturing:
            raise InputError("Recording needs a live run that is not recording yet.")
        recorder = Recorder(
            self._ring, self._new_session(path), self._reconstructor, replayed=self._rig.is_replay
        )
        self._recorder = recorder
        self._recorder_threads.append(
            self._spawn("recorder", lambda: recorder.run(self._fail, lambda: self.error))
        )

    def stop_recording(self) -> None:
        if self._recorder is not None:
            self._recorder.finish()

    def stop(self) -> None:
        """Close the shutter now. Safe from any thread and from a signal handler."""
        self._stop.set()
        if self._playhead:
            self._playhead.halted.set()
        try:
            if self._rig.shutter.is_open:
                self._rig.shutter.close()
        except RigError as error:
            self.error = error  # nothing matters more to the user than this one

    def wait(self, timeout_s: float | None = None) -> bool:
        """Whether the run has ended. Raises what ended it, if that was an error."""
        if self._done.wait(timeout_s) and self.error is not None:
            raise self.error
        return not self.running

    def status(self) -> Status:
        samples = list(self._rate) or [(0.0, 0)]
        (first_s, first_count), (last_s, last_count) = samples[0], samples[-1]
        return Status(
            frames_per_s=(last_count - first_count) / (last_s - first_s)
            if last_s > first_s
            else 0.0,
            bursts=self._ring.burst_count,
            recorded_bursts=self._recorder.writer.burst_count if self._recorder else 0,
            buffer_fill=self._ring.fill,
            lost_frames=self._capture.lost_frames + self._checker.lost_frames,
            flagged_bursts=self._checker.flagged_count,
            skipped_bursts=self._follower.skipped_bursts,
            delay_ms=self._delay_ms,
            drift_px=self._checker.drift_px,
        )

    def finish(self) -> None:
        """Stop, and wait until every session is closed."""
        self.stop()
        self._done.wait()

    def _deliver(self, image: LiveImage) -> None:
        self.latest, self._delay_ms = image, 1000 * (time.monotonic() - image.captured_s)
        if self._recorder is not None:
            self._recorder.offer(image)

    def _fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.stop()

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._fail(error)

        # Daemons, because a driver may never return; `finish` is what waits for the data.
        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def _supervise(self) -> None:
        try:
            checker, follower = (
                self._spawn("checker", self._checker.run),
                self._spawn("follower", self._follower.run),
            )
            self._watch(self._spawn("capture", self._capture.run))
            if self._playhead and self._playhead.error:
                self._fail(self._playhead.error)
            self.stop()
            self._ring.end_writing()
            checker.join()
            self._ring.end_checking()
            for thread in [follower, *self._recorder_threads]:
                thread.join()
        finally:
            atexit.unregister(self.finish)
            self._done.set()

    def _watch(self, capture: threading.Thread) -> None:
        """Return once capture has ended, or is stuck in a driver with the light off."""
        began_s = max(time.monotonic(), self._rig.camera.settled_at_s)
        first_frame_s = stopped_s = None
        while capture.is_alive():
            now_s, last_frame_s = time.monotonic(), self._capture.last_frame_s
            if last_frame_s is not None:
                first_frame_s = first_frame_s or last_frame_s
                self._rate.append((last_frame_s, self._ring.frame_count))
            if self._stop.is_set():
                stopped_s = stopped_s or now_s
                if now_s - stopped_s > self._timeout_s:
                    self._fail(RigError("A device driver does not respond. Restart deep2live."))
                    return
            elif self._duration_s and first_frame_s and now_s - first_frame_s >= self._duration_s:
                self._timed_out = True
                self.stop()
            elif (
                not self._playhead
                and now_s - (last_frame_s or began_s) > self._timeout_s + _STUCK_GRACE_S
            ):
                self._fail(frames.no_frame_error(self._timeout_s))
            capture.join(_TICK_S)
