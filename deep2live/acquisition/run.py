"""One run: its threads, how it stops, and how it is going."""

import atexit
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Self

from deep2live.acquisition.capture import Capture
from deep2live.acquisition.checker import Checker
from deep2live.acquisition.consumers import Feed
from deep2live.acquisition.follower import Follower, LiveImage
from deep2live.acquisition.recorder import Recorder
from deep2live.acquisition.ring import Ring
from deep2live.acquisition.run_setup import RunSetup
from deep2live.acquisition.stacks import StackWorker, Volume
from deep2live.acquisition.status import Status
from deep2live.errors import InputError, RigError
from deep2live.hardware import frames
from deep2live.hardware.replay import ReplayRig
from deep2live.storage.annotations import read_annotations

_TICK_S = 0.05
_STUCK_GRACE_S = 1.0
# Each frame needs the GIL several times, and a busy thread would keep it for 5 ms each time.
_SWITCH_INTERVAL_S = 1e-3 if sys.platform == "win32" else 2.5e-4  # Windows waits in whole ms


class Run:
    """Made by `Microscope.start`. Leaving its `with` block stops it and raises its error."""

    def __init__(self, setup: RunSetup) -> None:
        rig = self._rig = setup.rig
        self._setup, self.analysis, self.plan = setup, setup.analysis, setup.limit.plan
        self._playhead = playhead = rig.playhead if isinstance(rig, ReplayRig) else None
        self._timeout_s = frames.frame_timeout_s(rig)
        self._stop, self._done = threading.Event(), threading.Event()
        self._ring = ring = Ring(setup.ring_bursts, setup.info.pattern_count, setup.info.shape)
        self._capture = Capture(rig, ring, self._stop)
        self._checker = Checker(
            ring,
            setup.matcher,
            self._capture.rearm_dmd,
            self._fail,
            (lambda index: playhead.session.record(index)) if playhead else None,
            restarts=self.plan is not None and rig.profile.dmd.mode != "external",
        )
        self._one_plane = self.plan is None and setup.info.plane_count == 1
        sliding = setup.sliding and self._one_plane
        self._follower = Follower(
            ring, setup.reconstructor, self._deliver, rig.camera.saturation_counts, sliding=sliding
        )
        self._recorders: list[Recorder] = []
        self._recorder_threads: list[threading.Thread] = []
        self._recording_lock = threading.Lock()
        self._feeds = [Feed()]
        self._rate: deque[tuple[float, int]] = deque(maxlen=int(1.5 / _TICK_S))
        self._delay_ms, self._timed_out = 0.0, False
        self.latest: LiveImage | None = None
        self.volume: Volume | None = None  # the latest unpatterned z-stack
        self.error: Exception | None = None

    def start(self, output: Path | None = None) -> Self:
        self.analysis.restart()
        if not self._playhead:  # a replay keeps its session's reference
            self.analysis.forget_reference()
        try:
            if output is not None:
                self.record(output)
        except BaseException:
            self._stop.set()  # the sessions of other positions still have to be closed
            raise
        finally:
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

    def __iter__(self) -> Iterator[LiveImage]:
        """Images until the run ends. A loop that falls behind skips to the recent ones."""
        return iter(self._feeds[0])

    def subscribe(self, callback: Callable[[LiveImage], object]) -> None:
        """Call back on a thread of its own. An exception there is logged, and the run goes on."""
        self._feeds.append(feed := Feed())
        if not self.running:
            feed.end()
        self._spawn("subscriber", lambda: feed.serve(callback))

    @property
    def running(self) -> bool:
        """True until the light is off and every session is closed."""
        return not self._done.is_set()

    @property
    def capturing(self) -> bool:
        return not self._ring.writing_ended

    @property
    def recording(self) -> bool:
        return any(recorder.active for recorder in self._recorders)

    @property
    def sessions(self) -> list[Path]:
        """Of the latest recording: one, or one for each position."""
        return [recorder.writer.path for recorder in self._recorders]

    @property
    def reached_limit(self) -> bool:
        return self._timed_out or self._ring.burst_count >= (
            self._setup.limit.burst_count or math.inf
        )

    def record(self, path: str | Path) -> None:
        """Start a session, with the pre-trigger's bursts from before this moment."""
        setup, ring, plan = self._setup, self._ring, self.plan
        with self._recording_lock:
            if self.recording or not self.capturing or (plan and ring.frame_count):
                raise InputError(
                    "Recording needs a live run that is not recording or following a plan."
                )
            events = read_annotations(self._playhead.session).events if self._playhead else None
            self._recorders = []
            for position, output in enumerate(setup.limit.outputs(Path(path))):
                hold = ring.hold(setup.pre_trigger_bursts)
                try:
                    writer = setup.new_session(output, ring.age_s(hold.burst))
                except BaseException:
                    ring.release(hold)
                    raise
                chosen = plan.bursts_of(position) if plan else None
                recorder = Recorder(
                    ring,
                    hold,
                    writer,
                    setup.reconstructor,
                    self.analysis,
                    chosen=chosen,
                    replayed_events=events,
                    stacks=StackWorker(setup.volumes, writer, self._keep)
                    if setup.volumes
                    else None,
                )
                self._recorders.append(recorder)
                self._recorder_threads.append(
                    self._spawn("recorder", partial(recorder.run, self._fail, lambda: self.error))
                )

    def stop_recording(self) -> None:
        for recorder in self._recorders:
            recorder.finish()

    def mark(self, label: str = "event") -> None:
        """Note an event in the session, at the present time."""
        if not self.recording:
            raise InputError("An event is kept only in a session. Start recording first.")
        for recorder in self._recorders:
            recorder.mark(label)

    def jog(self, axis: str, step_um: float) -> None:
        """Move the stage's "x", "y" or "z" during a preview."""
        if self.recording or self.plan:
            raise InputError("The stages are locked while recording or following a plan.")
        moved: Future[None] = Future()

        def move() -> None:
            try:
                self._rig.stages.jog(axis, step_um)
                moved.set_result(None)
            except RigError as error:  # a refused move must not end the preview
                moved.set_exception(error)

        self._capture.between_frames.append(move)
        while not moved.done() and self.capturing:
            time.sleep(0.002)
        if moved.done():
            moved.result()
        self.analysis.forget_reference(moving=True)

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

    def finish(self) -> None:
        """Stop, and wait until every session is closed."""
        if self.running:
            self.stop()
        self._done.wait()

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
            recorded_bursts=sum(recorder.writer.burst_count for recorder in self._recorders),
            buffer_fill=self._ring.fill,
            lost_frames=self._capture.lost_frames + self._checker.lost_frames,
            flagged_bursts=self._checker.flagged_count,
            skipped_bursts=self._follower.skipped_bursts,
            delay_ms=self._delay_ms,
            drift_px=self._checker.drift_px,
        )

    def _deliver(self, image: LiveImage) -> None:
        self.latest = image = self.analysis.process(image, one_plane=self._one_plane)
        self._delay_ms = 1000 * (time.monotonic() - image.captured_s)
        for feed in self._feeds:
            feed.put(image)
        for recorder in self._recorders if image.whole_burst else ():
            recorder.offer(image)

    def _keep(self, volume: Volume) -> None:
        self.volume = volume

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

    def _acquire(self) -> None:
        if self.plan is not None:
            self._capture.follow(self.plan)
        else:
            wanted = (self._setup.limit.bursts or math.inf) * self._ring.burst_length
            self._capture.take(int(min(wanted, frames.ENDLESS_FRAMES)))

    def _supervise(self) -> None:
        usual_interval_s = sys.getswitchinterval()
        try:
            sys.setswitchinterval(_SWITCH_INTERVAL_S)
            checker = self._spawn("checker", self._checker.run)
            follower = self._spawn("follower", self._follower.run)
            self._watch(self._spawn("capture", self._acquire))
            if self._playhead and self._playhead.error:
                self._fail(self._playhead.error)
            self.stop()
            with self._recording_lock:
                self._ring.end_writing()
            checker.join()
            self._ring.end_checking()
            for thread in [follower, *self._recorder_threads]:
                thread.join()
        finally:
            if usual_interval_s > 2 * _SWITCH_INTERVAL_S:  # else another run set it, and undoes it
                sys.setswitchinterval(usual_interval_s)
            atexit.unregister(self.finish)
            self._done.set()
            for feed in self._feeds:
                feed.end()

    def _watch(self, capture: threading.Thread) -> None:
        """Return once capture has ended, or is stuck in a driver with the light off."""
        duration_s, first_frame_s, stopped_s = self._setup.limit.duration_s, None, None
        while capture.is_alive():
            now_s, awaiting_since_s = time.monotonic(), self._capture.awaiting_since_s
            if (last_frame_s := self._capture.last_frame_s) is not None:
                first_frame_s = first_frame_s or last_frame_s
                self._rate.append((last_frame_s, self._ring.frame_count))
            silent_s = 0 if self._playhead or awaiting_since_s is None else now_s - awaiting_since_s
            if self._stop.is_set():
                stopped_s = stopped_s or now_s
                if now_s - stopped_s > self._timeout_s:
                    self._fail(RigError("A device driver does not respond. Restart deep2live."))
                    return
            elif duration_s and first_frame_s and now_s - first_frame_s >= duration_s:
                self._timed_out = True
                self.stop()
            elif silent_s > self._timeout_s + _STUCK_GRACE_S:
                self._fail(frames.no_frame_error(self._timeout_s))
            capture.join(_TICK_S)
