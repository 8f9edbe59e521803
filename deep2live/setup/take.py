"""Taking a few bursts, outside any run."""

import math
import traceback
from collections.abc import Callable

from deep2live.arrays import Array
from deep2live.calibration import quality
from deep2live.errors import CalibrationError, StorageError
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import Exposures, Happening
from deep2live.sources.shared_frames import SharedFrames
from deep2live.workers import Workers

# Given a burst's number, its frames, and their patterns by the frame count.
type OnBurst = Callable[[int, Array, Array], None]
_RING_PIXELS = 9 * 32 * 512**2
_LEAST_RING_BURSTS = 2


class Take:
    """One series of bursts, each handed on as it arrives, so that few are in memory at a time.

    The first saturated burst turns the light off. So does falling behind the camera, which ends
    the take early, but never before its second burst.
    """

    def __init__(
        self, rig: Rig, ticket: int, burst_count: int, burst_length: int, on_burst: OnBurst
    ) -> None:
        self._rig = rig
        self._ticket = ticket
        self._burst_count = burst_count
        self._on_burst = on_burst
        shape = rig.state.camera.shape
        fitting = max(_RING_PIXELS // (burst_length * math.prod(shape)), _LEAST_RING_BURSTS)
        self.ring = SharedFrames(min(burst_count, fitting), burst_length, shape)
        self._reader = Workers(1, "take")
        self._handed_count = 0
        self._failure: Exception | None = None

    def carry_out(self, wanted: Exposures) -> None:
        """Returns with the light off, once every whole burst has been handed on."""
        self.ring.hold_from(0)
        try:
            with self._reader:
                self._rig.capture(self._ticket, self.ring, wanted, self)
        except StorageError as error:  # the ring is full
            traceback.clear_frames(error.__traceback__)  # which would keep it beside the next one
        self._hand_on()
        if self._failure is not None:
            raise self._failure

    def arrived(self, frame_count: int, lost_frames: int) -> None:
        whole, within = divmod(frame_count, self.ring.burst_length)
        if within == 0 and whole < self._burst_count:
            try:
                quality.require_unsaturated(self.ring.view(whole - 1)[1]["saturated"].mean())
            except CalibrationError as error:
                self._fail(error)
            self._reader.submit(self._hand_on)

    def began(self, clock_s: float) -> None:
        """It keeps no times."""

    def waiting(self, trial: int) -> None:
        """It waits for no trigger."""

    def happened(self, event: Happening) -> None:
        """It keeps no events."""

    def _hand_on(self) -> None:
        ring = self.ring
        while self._failure is None and self._handed_count < ring.frame_count // ring.burst_length:
            frames, facts = ring.view(self._handed_count)
            try:
                self._on_burst(self._handed_count, frames, facts["pattern"].copy())
            except Exception as error:
                self._fail(error)
            self._handed_count += 1
            ring.hold_from(self._handed_count)

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._rig.stop(self._ticket)
