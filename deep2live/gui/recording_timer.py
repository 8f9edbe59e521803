"""Timing a recording, and ending one that has a set length. It holds no Qt."""

import time

from deep2live.clock import now_s
from deep2live.imaging.run import Run

_TICK_S = 0.02


class RecordingTimer:
    """Times the recording that `run` has just begun. A `length_s` of None never ends it."""

    def __init__(self, run: Run, length_s: float | None) -> None:
        self.length_s = length_s
        self._run = run
        self._sessions = run.sessions
        self._began_s = now_s()

    @property
    def elapsed_s(self) -> float:
        return now_s() - self._began_s

    def end_in_time(self) -> None:
        """Blocks until the recording ends. The light goes off too, since its user may have left."""
        run = self._run
        assert self.length_s is not None
        while self._goes_on() and not (run.status().frames_per_s or run.status().bursts):
            self._began_s = now_s()  # the camera has yet to start
        while self.elapsed_s < self.length_s:
            if not self._goes_on():
                return
        run.stop_recording()
        while self._goes_on():
            pass  # the burst under way is completed
        if run.sessions == self._sessions:
            run.stop()

    def _goes_on(self) -> bool:
        """After a short wait: whether this same recording is still being made."""
        time.sleep(_TICK_S)
        return self._run.recording and self._run.sessions == self._sessions
