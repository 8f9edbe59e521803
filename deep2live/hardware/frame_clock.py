"""Putting a camera's time stamps on the PC's clock."""

import math

_MAX_DRIFT = 2e-4  # between two quartz clocks, with room to spare


class FrameClock:
    """For one exposure sequence.

    A frame can arrive late but never early, so the least delay seen gives the offset between the
    clocks. The offset may creep upwards, as it does under a camera whose clock is slow.
    """

    def __init__(self) -> None:
        self._offset_s = math.inf
        self._last_stamp_s = -math.inf

    def observe(self, stamp_s: float, arrived_s: float) -> None:
        if math.isnan(stamp_s):
            return
        if stamp_s < self._last_stamp_s:  # the camera's counter has wrapped round or restarted
            self._offset_s = math.inf
        crept_s = self._offset_s + _MAX_DRIFT * abs(stamp_s - self._last_stamp_s)
        self._offset_s = min(crept_s, arrived_s - stamp_s)
        self._last_stamp_s = stamp_s

    def ready_s(self, stamp_s: float, arrived_s: float) -> float:
        """When an observed frame would have arrived, had nothing held it up."""
        return arrived_s if math.isnan(stamp_s) else min(stamp_s + self._offset_s, arrived_s)
