"""What brings one run its frames: a rig, or a replay."""

import threading
from datetime import datetime
from typing import Protocol

from deep2live.clock import now_s
from deep2live.errors import InputError
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import Exposures
from deep2live.imaging.journal import Journal
from deep2live.imaging.ring import Ring
from deep2live.sources.replay import Replay
from deep2live.storage.annotations import Event, read_annotations


class Feed(Protocol):
    started: datetime  # the origin of all of the run's times
    began_s: float | None  # when the first exposure began, on the clock
    lost_frames: int
    events: tuple[Event, ...]  # that come with the frames
    keeps_reference: bool  # whether the last reference for motion correction still holds

    def deliver(self, ring: Ring, journal: Journal) -> None:
        """Fill the ring, and return when that has ended with the light off."""

    def stop(self) -> None:
        """Turn the light off now, and have `deliver` return. Any thread may call it."""

    def time_s(self) -> float:
        """The present, from the origin."""

    def rearm_dmd(self) -> None: ...

    def jog(self, axis: str, step_um: float) -> None: ...


class RigFeed:
    def __init__(self, rig: Rig, wanted: Exposures) -> None:
        self._rig = rig
        self._ticket = rig.ticket()
        self._origin_s = now_s()
        self.started = datetime.now().astimezone()
        self._wanted = Exposures(
            wanted.pattern_count, wanted.frames_per_step, wanted.steps, self._origin_s
        )
        self.began_s: float | None = None
        self.lost_frames = 0
        self.events: tuple[Event, ...] = ()
        self.keeps_reference = False
        self._ring: Ring | None = None

    def deliver(self, ring: Ring, journal: Journal) -> None:
        link = self._rig.link
        usual_log = link.log
        link.log = journal.log
        self._ring = ring
        try:
            self._rig.capture(self._ticket, ring.frames, self._wanted, self)
        finally:
            link.log = usual_log

    def began(self, clock_s: float) -> None:
        self.began_s = self.began_s or clock_s

    def arrived(self, frame_count: int, lost_frames: int) -> None:
        self.lost_frames = lost_frames
        if self._ring is not None:
            self._ring.announce(frame_count)

    def stop(self) -> None:
        self._rig.stop(self._ticket)

    def time_s(self) -> float:
        return now_s() - self._origin_s

    def rearm_dmd(self) -> None:
        self._rig.rearm_dmd()

    def jog(self, axis: str, step_um: float) -> None:
        self._rig.jog(axis, step_um)


class ReplayFeed:
    """Its times are the recorded ones, whatever the speed."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._halt = threading.Event()
        self._newest_s = 0.0
        self.started = replay.session.info.started
        self.began_s: float | None = None
        self.lost_frames = 0
        self.events = read_annotations(replay.session).events
        self.keeps_reference = True

    def deliver(self, ring: Ring, journal: Journal) -> None:
        def on_frame(time_s: float) -> None:
            self._newest_s = time_s
            ring.announce(ring.frames.frame_count)

        self.began_s = now_s()
        self._replay.play(ring.frames, on_frame, self._halt)

    def stop(self) -> None:
        if not self._halt.is_set():  # a signal handler may have interrupted this very call
            self._halt.set()

    def time_s(self) -> float:
        return float(self._newest_s)

    def rearm_dmd(self) -> None:
        """Recorded bursts are not checked again, so nothing asks for this."""

    def jog(self, axis: str, step_um: float) -> None:
        raise InputError("A replay has no stage to move.")
