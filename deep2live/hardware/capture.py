"""The work that uses light: filling the ring, and photographing the DMD's stripes."""

from contextlib import closing

import numpy as np

from deep2live.arrays import Array
from deep2live.calibration import geometry, quality
from deep2live.calibration.patterns import Masks
from deep2live.clock import now_s
from deep2live.errors import RigError, StorageError
from deep2live.hardware import sequence
from deep2live.hardware.devices import Devices
from deep2live.hardware.dmd import SoftwareDmd
from deep2live.hardware.state import Exposures
from deep2live.hardware.vitals import Halt
from deep2live.sources.shared_frames import UNCHECKED, SharedFrames

_HARMFUL_SHARE = 0.005  # of the pixels
_HARMFUL_S = 1.0
_TELL_EVERY_S = 0.008  # waking the readers for each frame of a fast camera would slow them


class _SensorGuard:
    """Ends a run that keeps saturating a sensor which is, or may be, under EM gain."""

    def __init__(self, devices: Devices) -> None:
        self._limit_counts = devices.camera.saturation_counts
        self._at_risk = devices.camera.em_gain != 1 and devices.profile.camera.stop_on_saturation
        self._harmed_s = 0.0

    def saturated_share(self, pixels: Array) -> float:
        if pixels.max() < self._limit_counts:
            return 0.0
        return np.count_nonzero(pixels >= self._limit_counts) / pixels.size

    def add(self, share: float, duration_s: float) -> None:
        # Patterns dim a bright spot in some frames, so a clean frame only partly undoes a bad one.
        weight = 1 if share > _HARMFUL_SHARE else -0.1
        self._harmed_s = max(self._harmed_s + weight * duration_s, 0)
        if self._at_risk and self._harmed_s > _HARMFUL_S:
            raise RigError(
                "The sensor stayed saturated, so the shutter was closed to protect it. Lower the "
                "laser power, the exposure or the EM gain."
            )


class _Capture:
    def __init__(self, devices: Devices, ring: SharedFrames, wanted: Exposures) -> None:
        self._devices = devices
        self._ring = ring
        self._wanted = wanted
        self._guard = _SensorGuard(devices)
        self._exposure_s = devices.camera.exposure_ms / 1000
        self._lag_s = self._exposure_s / 2 + devices.profile.camera.readout_ms / 1000
        self._lost_frames = 0
        self._tell_due_s = 0.0

    def follow_steps(self, halt: Halt) -> None:
        stages, steps = self._devices.stages, self._wanted.steps
        start_s = now_s()
        home = {axis: stages.position[axis] for axis in steps[0].target}
        for step in steps:
            if step.target and not halt.is_set():
                stages.move(step.target)
                stages.settle(halt)
                self._devices.tell("moved", stages.position)
            while (left_s := start_s + step.start_s - now_s()) > 0 and not halt.is_set():
                self._devices.serve_waiting()
                halt.wait(min(left_s, 0.05))
            if halt.is_set():
                return
            self._take_step(halt)
        if home and not halt.is_set():  # after a stop, nothing may move
            stages.move(home, checked=False)
            self._devices.tell("moved", stages.position)

    def _take_step(self, halt: Halt) -> None:
        previous_s = None
        with closing(sequence.stream(self._devices, self._wanted, halt)) as frames:
            for frame in frames:
                if halt.is_set():  # the shutter may have cut into this frame
                    return
                share = self._guard.saturated_share(frame.pixels)
                self._push(frame, share)
                elapsed_s = self._exposure_s if previous_s is None else frame.ready_s - previous_s
                self._guard.add(share, elapsed_s)
                previous_s = frame.ready_s

    def _push(self, frame: sequence.Frame, saturated_share: float) -> None:
        ring, origin_s = self._ring, self._wanted.origin_s
        if frame.pixels.shape != ring.shape:
            raise RigError("The camera's image size changed during the run. Start it again.")
        accepted = ring.push(
            frame.pixels,
            pattern=frame.pattern,
            verdict=UNCHECKED,
            source_burst=ring.frame_count // ring.burst_length,
            time_s=frame.ready_s - self._lag_s - origin_s,
            camera_time_s=frame.camera_time_s,
            host_time_s=frame.arrived_s - origin_s,
            pushed_s=frame.arrived_s,
            saturated=saturated_share,
            stage_um=self._devices.stages.zyx_um,
        )
        if not accepted:
            raise StorageError(
                "The buffer filled because the disk or the PC fell behind, so the run stopped "
                "with every frame kept. Use a faster disk or a lower frame rate."
            )
        self._lost_frames += frame.lost_before
        if ring.frame_count % ring.burst_length == 0 or frame.arrived_s > self._tell_due_s:
            self._tell_due_s = frame.arrived_s + _TELL_EVERY_S
            self._devices.tell("frames", (ring.frame_count, self._lost_frames))


def capture(devices: Devices, ticket: int, ring: SharedFrames, wanted: Exposures) -> None:
    with devices.working(ticket) as halt:
        ring.touch()
        devices.ring = ring
        try:
            _Capture(devices, ring, wanted).follow_steps(halt)
        finally:
            devices.ring = None


class _HaltedError(Exception):
    pass


def find_map(devices: Devices, ticket: int) -> Array | None:
    """The affine map from mirrors to pixels; None if that was stopped."""
    dmd, limit_counts = devices.dmd, devices.camera.saturation_counts
    assert isinstance(dmd, SoftwareDmd)
    assert dmd.shape is not None
    with devices.working(ticket) as halt:

        def photograph(mask: Masks) -> Array:
            dmd.show(mask)
            image = devices.snap()
            if halt.is_set():
                raise _HaltedError
            quality.require_unsaturated(float(np.mean(image >= limit_counts)))
            return image

        devices.camera.wait_until_settled(halt)
        try:
            with devices.lit(halt):
                return geometry.find_map(dmd.shape, photograph)
        except _HaltedError:
            return None
