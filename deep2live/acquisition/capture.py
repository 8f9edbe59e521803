"""The drain: from the core's buffer into the ring, and nothing else."""

import threading
import time
from contextlib import closing

import numpy as np

from deep2live.acquisition.ring import Ring
from deep2live.arrays import Array
from deep2live.errors import RigError, StorageError
from deep2live.hardware import frames
from deep2live.hardware.replay import REPLAYED_BURST
from deep2live.hardware.rig import Rig

_HARMFUL_SHARE = 0.005  # of the pixels
_HARMFUL_S = 1.0


class Capture:
    def __init__(self, rig: Rig, ring: Ring, frame_count: int, stop: threading.Event) -> None:
        self._rig, self._ring, self._frame_count, self._stop = rig, ring, frame_count, stop
        self._shape = rig.camera.shape
        self._saturation_counts = rig.camera.saturation_counts
        self._multiplied = (rig.camera.em_gain or 1) > 1
        self._harmed_s = 0.0
        self.rearm_dmd = threading.Event()
        self.lost_frames = 0
        self.last_frame_s: float | None = None  # on the monotonic clock

    def run(self) -> None:
        rig, ring = self._rig, self._ring
        with closing(
            frames.stream(rig, ring.burst_length, self._frame_count, self._stop)
        ) as stream:
            for frame in stream:
                now_s = time.monotonic()
                if self._stop.is_set():  # the shutter may have cut into this frame
                    return
                if frame.pixels.shape != self._shape:
                    raise RigError(
                        "The camera's image size changed during the run. Start it again."
                    )
                share = self._saturated_share(frame.pixels)
                source = int(frame.tags[REPLAYED_BURST]) if rig.is_replay else ring.burst_count
                while not ring.push(
                    frame.pixels, (frame.pattern, frame.camera_time_s, now_s, share, source)
                ):
                    if not rig.is_replay:
                        raise StorageError(
                            "The buffer filled because the disk or the PC fell behind, so the run "
                            "stopped with every frame kept. Use a faster disk or a lower frame "
                            "rate."
                        )
                    if self._stop.wait(0.002):
                        return
                self._guard_sensor(share, now_s - (self.last_frame_s or now_s))
                self.lost_frames += frame.lost_before
                self.last_frame_s = now_s
                if self.rearm_dmd.is_set():
                    self.rearm_dmd.clear()
                    rig.dmd.disarm()
                    rig.dmd.arm()

    def _saturated_share(self, pixels: Array) -> float:
        if pixels.max() < self._saturation_counts:
            return 0.0
        return np.count_nonzero(pixels >= self._saturation_counts) / pixels.size

    def _guard_sensor(self, share: float, elapsed_s: float) -> None:
        # Patterns dim a bright spot in some frames, so a clean frame only partly undoes a bad one.
        self._harmed_s = max(
            self._harmed_s + elapsed_s * (1 if share > _HARMFUL_SHARE else -0.1), 0
        )
        if self._multiplied and self._harmed_s > _HARMFUL_S:
            raise RigError(
                "The sensor stayed saturated under EM gain, so the shutter was closed to "
                "protect it. "
                "Lower the laser power, the exposure or the EM gain."
            )
