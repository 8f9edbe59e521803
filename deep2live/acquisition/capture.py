"""The drain: from the core's buffer into the ring. Its thread owns the core during a run."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing

import numpy as np

from deep2live.acquisition.plan import Plan
from deep2live.acquisition.ring import Ring
from deep2live.arrays import Array
from deep2live.errors import RigError, StorageError
from deep2live.hardware import frames
from deep2live.hardware.replay import REPLAYED_BURST
from deep2live.hardware.rig import Rig, device_errors

_HARMFUL_SHARE = 0.005  # of the pixels
_HARMFUL_S = 1.0


class Capture:
    def __init__(self, rig: Rig, ring: Ring, stop: threading.Event) -> None:
        self._rig, self._ring, self._stop = rig, ring, stop
        self._shape = rig.camera.shape
        self._saturation_counts = rig.camera.saturation_counts
        self._multiplied = (rig.camera.em_gain or 1) > 1
        self._harmed_s = 0.0
        self.between_frames: deque[Callable[[], None]] = deque()  # quick device calls
        self.lost_frames = 0
        # On the monotonic clock. No frame is awaited while a plan waits or moves.
        self.last_frame_s: float | None = None
        self.awaiting_since_s: float | None = None

    def rearm_dmd(self) -> None:
        self.between_frames.extend([self._rig.dmd.disarm, self._rig.dmd.arm])

    def follow(self, plan: Plan) -> None:
        """One sequence for each burst, with the shutter closed in between."""
        start_s, stages = time.monotonic(), self._rig.stages
        home = {axis: stages.position[axis] for axis in plan.steps[0].target}
        for step in plan.steps:
            if self._stop.is_set():
                return
            with device_errors():
                if step.target:
                    stages.move(step.target)
                    stages.settle(self._stop)
            if not self._stop.wait(start_s + step.start_s - time.monotonic()):
                self.between_frames.clear()  # the sequence arms the DMD itself
                self.take(self._ring.burst_length)
        if not self._stop.is_set():  # after a stop, nothing may move
            with device_errors():
                stages.move(home, checked=False)

    def take(self, frame_count: int) -> None:
        rig, ring = self._rig, self._ring
        self.awaiting_since_s = max(time.monotonic(), rig.camera.settled_at_s)
        with closing(frames.stream(rig, ring.burst_length, frame_count, self._stop)) as stream:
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
                facts = (
                    frame.pattern,
                    frame.camera_time_s,
                    now_s,
                    share,
                    source,
                    rig.stages.zyx_um,
                )
                while not ring.push(frame.pixels, facts):
                    if not rig.is_replay:
                        raise StorageError(
                            "The buffer filled because the disk or the PC fell behind, so the run "
                            "stopped with every frame kept. Use a faster disk or a lower frame "
                            "rate."
                        )
                    if self._stop.wait(0.002):
                        return
                self._guard_sensor(share, now_s - self.awaiting_since_s)
                self.lost_frames += frame.lost_before
                self.last_frame_s = self.awaiting_since_s = now_s
                while self.between_frames:
                    with device_errors():
                        self.between_frames.popleft()()
        self.awaiting_since_s = None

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
                "The sensor stayed saturated under EM gain, so the shutter was closed to protect "
                "it. Lower the laser power, the exposure or the EM gain."
            )
