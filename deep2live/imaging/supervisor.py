"""The threads of one run, from their start to the end of the last, and its faults."""

import logging
import os
import threading
from collections.abc import Callable

from deep2live import two_cores, windows
from deep2live.clock import now_s
from deep2live.errors import ImageError, RigError, ShutterError
from deep2live.imaging.checker import Checker
from deep2live.imaging.follower import Follower, LiveImage
from deep2live.imaging.journal import Journal
from deep2live.imaging.limits import Limits
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.live_cells import LiveCells
from deep2live.imaging.prepared import Prepared
from deep2live.imaging.recording import Recordings
from deep2live.imaging.ring import Ring
from deep2live.imaging.status import RateMeter, Status, pattern_drift_px
from deep2live.imaging.subscribers import Inbox, Subscribers

_TICK_S = 0.05
_CROWDING_BURST_S = 0.3  # with shorter bursts, the threads of a run fill two cores by themselves


class Supervisor:
    """Joins a feed to the ring and its readers. No light is used before `start`."""

    def __init__(self, prepared: Prepared, analysis: LiveAnalysis, journal: Journal) -> None:
        self._prepared = prepared
        self.analysis = analysis
        self.journal = journal
        self.latest: LiveImage | None = None
        self.error: Exception | None = None
        self.warning = ""
        self._warned: set[str] = set()
        self.done = threading.Event()
        self.inbox = Inbox[LiveImage](item_bytes=prepared.extent.burst_bytes)
        self.subscribers = Subscribers[LiveImage](self._note_failed_subscriber)
        self.limits = Limits(prepared)
        self._rate = RateMeter()
        self._delay_ms = 0.0
        self.ring = ring = Ring(prepared.ring_bursts, prepared.pattern_count, prepared.camera.shape)
        self.feed = prepared.new_feed()
        self.recordings = Recordings(self, prepared, ring, self.feed)
        self._checker = Checker(
            ring,
            prepared.viewing.matcher,
            self.feed.rearm_dmd,
            self.fail,
            self.warn,
            restarts=prepared.restarts_dmd,
        )
        can_slide = prepared.one_plane and not prepared.unpatterned
        self._follower = Follower(
            ring,
            prepared.reconstructor,
            self._deliver,
            self.warn,
            prepared.camera.saturation_counts,
            sliding=prepared.settings.every_frame and can_slide,
            in_a_plan=not prepared.one_plane,
        )
        self.cells = LiveCells(ring, prepared, analysis, self.warn, self._note_failed_subscriber)

    def start(self) -> None:
        self.analysis.restart(self._prepared.reconstructor)
        if not self.feed.keeps_reference:
            self.analysis.forget_reference()
        windows.register_exit(self.finish)
        self._spawn("supervisor", self._supervise)

    def stop(self) -> None:
        """This takes no lock, so a signal handler may call it."""
        self.cells.subscribers.silence()
        self.subscribers.silence()
        self.feed.stop()

    def finish(self) -> None:
        """Stop, and wait for the end. Ctrl-C takes effect only after that."""
        interrupt = None
        while not self.done.is_set():
            try:
                self.stop()
                self.done.wait()
            except KeyboardInterrupt as error:
                interrupt = error
        if interrupt is not None:
            raise interrupt

    def status(self) -> Status:
        return Status(
            frames_per_s=self._rate.frames_per_s,
            bursts=self.ring.burst_count,
            recorded_bursts=self.recordings.burst_count,
            buffer_fill=self.ring.frames.fill,
            lost_frames=self.feed.lost_frames + self._checker.lost_frames,
            flagged_bursts=self._checker.flagged_count,
            skipped_bursts=self._follower.skipped_bursts,
            traced_frames=self.cells.traced_frames,
            untraced_frames=self.cells.untraced_frames,
            delay_ms=self._delay_ms,
            drift_px=pattern_drift_px(self.latest),
        )

    def fail(self, error: Exception) -> None:
        """End the run. The first error is kept, but nothing matters more than the shutter."""
        if self.error is None or isinstance(error, ShutterError):
            self.error = error
        self.stop()
        self.journal.log(logging.INFO, f"The run failed. {error}", error)

    def warn(self, fact: str, error: Exception) -> None:
        """Report a fault that costs no frame, once."""
        self.warning = f"{fact} ({error!r})."
        if fact not in self._warned:
            self._warned.add(fact)
            self.journal.log(logging.INFO, fact, error)
            self.journal.log(logging.WARNING, f"{self.warning} Raw frames are not affected.")

    def _note_failed_subscriber(self, error: Exception) -> None:
        self.journal.log(logging.ERROR, "A subscriber failed; the run goes on.", error)

    def _deliver(self, image: LiveImage) -> None:
        try:
            image = self.analysis.process(image, one_plane=self._prepared.one_plane)
        except Exception as error:
            self.warn("An image could not be analysed", error)
        self.latest = image
        self._delay_ms = 1000 * (now_s() - image.captured_s)
        self.inbox.put(image)
        self.subscribers.put(image)
        if image.whole_burst:
            self.recordings.offer(image)

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        burst_s = self._prepared.extent.burst_s

        def guarded() -> None:
            if (os.process_cpu_count() or 1) <= 2 and burst_s < _CROWDING_BURST_S:
                two_cores.work_alone()
            try:
                work()
            except Exception as error:
                self.fail(error)

        # Daemons, so that a script can end; `finish` is what waits for the data.
        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    @windows.keeping_awake()
    def _supervise(self) -> None:
        try:
            checker = self._spawn("checker", self._checker.run)
            follower = self._spawn("follower", self._follower.run)
            cells = self._spawn("cells", self.cells.run)
            capture = self._spawn(
                "capture",
                lambda: self.feed.deliver(self.ring, self.journal, self.recordings.note),
            )
            while capture.is_alive():
                self._rate.observe(self.ring)
                self.feed.show_recording(self.recordings.active)
                self._enforce_limits()
                capture.join(_TICK_S)
            self.recordings.end_capture()
            checker.join()
            self.ring.end_checking()
            follower.join()
            cells.join()
        finally:
            self._close()

    def _enforce_limits(self) -> None:
        began_s, recordings = self.feed.began_s, self.recordings
        if began_s is None or self.error is not None:
            return
        try:
            self.limits.check(began_s, recordings.first_began_s, recordings.active)
        except RigError as error:
            self.fail(error)
        if self.limits.timed_out:
            self.stop()
        if (failure := self._follower.failure) is not None and not recordings.active:
            self.fail(ImageError(f"No image can be made ({failure!r}), so the preview has ended."))

    def _close(self) -> None:
        try:
            self.feed.stop()
            self.feed.show_recording(False)
            self.recordings.end_capture()
            self.ring.end_checking()
            self.subscribers.end()
            image_error = self.recordings.await_closing()
            self.error = self.error or image_error
            self.ring.free()
            self.subscribers.await_return()
            self.journal.note(f"Ended: {self.status()}")
        finally:
            windows.unregister_exit(self.finish)
            self.done.set()
            self.inbox.end()
