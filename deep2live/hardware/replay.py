"""A saved session as a Micro-Manager camera. Nothing that the session names is loaded or run."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from deep2live.arrays import Array, Shape
from deep2live.errors import Deep2LiveError, InputError
from deep2live.hardware.core import new_core
from deep2live.hardware.frames import REPLAY_BACKLOG_FRAMES, REPLAYED_PATTERN
from deep2live.hardware.profile import DmdProfile, Profile
from deep2live.hardware.python_devices import CameraDevice, UniMMCore
from deep2live.hardware.rig import Rig
from deep2live.storage.session import Session, open_session

REPLAYED_BURST = "deep2live-Burst"
_FOLLOW_S = 3.0  # how long an unfinished session may stay the same before it counts as crashed


class Playhead:
    """The transport controls, for any thread. They take effect between bursts."""

    def __init__(self, session: Session, speed: float = 1) -> None:
        self.session, self.speed = session, speed
        self.paused = self.looping = False
        self.position = 0  # the next burst to play
        self.halted = threading.Event()
        self.error: Deep2LiveError | None = None
        self._step_owed = False
        self._lock = threading.Lock()

    def seek(self, burst: int) -> None:
        """Go to a burst, and show it even while paused."""
        with self._lock:
            self.position, self._step_owed = min(max(burst, 0), self.session.burst_count - 1), True

    def step(self) -> None:
        self.paused = True
        self.seek(self.position)

    def bursts(self) -> Iterator[int]:
        grown_at_s = time.monotonic()
        while not self.halted.is_set():
            index = self._take()
            if index is not None:
                yield index
                grown_at_s = time.monotonic()
            elif self.paused:
                self.halted.wait(0.01)
            elif self._may_grow(grown_at_s):
                self.halted.wait(0.05)
                self.session = open_session(self.session.path)
            elif self.looping:
                self.position = 0
            else:
                return

    def _take(self) -> int | None:
        with self._lock:
            if (self.paused and not self._step_owed) or self.position >= self.session.burst_count:
                return None
            self._step_owed = False
            self.position += 1
            return self.position - 1

    def _may_grow(self, grown_at_s: float) -> bool:
        info = self.session.info
        quiet_s = time.monotonic() - grown_at_s
        return not info.ended and quiet_s < _FOLLOW_S + 2 * (info.interval_s or 0)


class ReplayCamera(CameraDevice):
    def __init__(self, playhead: Playhead, backlog: Callable[[], int]) -> None:
        super().__init__()
        self._playhead, self._backlog, self._info = playhead, backlog, playhead.session.info

    def shape(self) -> Shape:
        return self._info.shape

    def dtype(self) -> DTypeLike:
        return np.uint16

    def get_exposure(self) -> float:
        return float(self._info.settings.get("exposure_ms", 1))

    def set_exposure(self, exposure: float) -> None:
        raise RuntimeError("a replay keeps its recorded exposure")

    def start_sequence(
        self, n: int | None, get_buffer: Callable[[Sequence[int], DTypeLike], Array]
    ) -> Iterator[Mapping[str, Any]]:
        playhead, due_s, previous_s = self._playhead, time.monotonic(), np.nan
        expected, sent = playhead.position, 0
        for index in playhead.bursts():
            try:
                frames, record = playhead.session.burst(index), playhead.session.record(index)
            except Deep2LiveError as error:  # raising would only end this thread, unseen
                playhead.error = type(error)(f"Burst {index} cannot be replayed. {error}")
                return
            if index != expected or due_s < time.monotonic() - 0.5:  # after a seek or a pause
                due_s, previous_s = time.monotonic(), np.nan
            expected = index + 1
            for frame, pattern, time_s in zip(
                frames, record.order, record.host_time_s, strict=True
            ):
                if not playhead.paused:
                    due_s += float(np.nan_to_num(time_s - previous_s)) / playhead.speed
                previous_s = time_s
                playhead.halted.wait(due_s - time.monotonic())
                while self._backlog() > REPLAY_BACKLOG_FRAMES and not playhead.halted.wait(0.001):
                    pass
                if playhead.halted.is_set() or sent == n:
                    return
                get_buffer(self.shape(), np.uint16)[:] = frame
                sent += 1
                yield {REPLAYED_PATTERN: pattern, REPLAYED_BURST: index}


class ReplayRig(Rig):
    is_replay = True

    def __init__(self, session: Session, speed: float = 1) -> None:
        if session.burst_count == 0:
            raise InputError(f"{session.path} holds no whole burst, so there is nothing to replay.")
        session.raw  # noqa: B018  (refuses a session without raw frames)
        self.playhead = Playhead(session, speed)
        profile = Profile(
            config=session.path,
            pixel_um=session.info.pixel_um,
            dmd=DmdProfile(mode="external"),
        )
        core = new_core(profile, python_devices=True)
        assert isinstance(core, UniMMCore)
        core.loadPyDevice("Replay", ReplayCamera(self.playhead, core.getRemainingImageCount))
        core.initializeDevice("Replay")
        super().__init__(core, profile)
        self.simulated = session.info.simulated

    def settings(self) -> dict[str, Any]:
        session = self.playhead.session
        return session.info.settings | {"replay_of": session.path.name}
