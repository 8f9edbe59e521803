"""What ends a run that nobody stops: its own length, or a preview that has been forgotten."""

import math

from deep2live.clock import now_s
from deep2live.errors import RigError
from deep2live.imaging.prepared import Prepared


class Limits:
    """The rig itself ends a run after its bursts or its plan. Durations are timed here."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        self._used_s = now_s()  # when a preview was last of any use
        self.timed_out = False

    def is_reached(self, burst_count: int) -> bool:
        return self.timed_out or burst_count >= (self._prepared.extent.burst_count or math.inf)

    def notice_use(self) -> None:
        self._used_s = now_s()

    def check(self, began_s: float, recording_began_s: float | None, is_recording: bool) -> None:
        """Set `timed_out` if the duration is over. Raise if a preview has been forgotten.

        The times are on the clock: of the first exposure, and of the first recording's start.
        """
        settings, longest_s = self._prepared.settings, self._prepared.max_preview_s
        is_armed = settings.pre_trigger_s > 0 and recording_began_s is None
        if settings.duration_s and not is_armed:
            start_s = max(began_s, recording_began_s or 0) if settings.pre_trigger_s else began_s
            self.timed_out = now_s() - start_s >= settings.duration_s
        if is_recording or (settings.has_limit and not is_armed):
            self.notice_use()
        elif now_s() - max(self._used_s, began_s) > longest_s:
            raise RigError(
                f"The light was on for {longest_s:g} s with nothing recorded or moved, so it was "
                "turned off. Start again, or raise shutter.max_preview_s."
            )
