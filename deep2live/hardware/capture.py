"""The work that uses light: filling the ring, and photographing the DMD's stripes."""

import ctypes
import platform
import sys
from contextlib import ExitStack, closing

from deep2live.arrays import Array
from deep2live.calibration import geometry, quality
from deep2live.calibration.patterns import Masks
from deep2live.clock import now_s
from deep2live.errors import CalibrationError, DeviceError, RigError, StorageError
from deep2live.hardware import sequence
from deep2live.hardware.camera import saturated_share
from deep2live.hardware.channels import Colours
from deep2live.hardware.devices import Devices
from deep2live.hardware.dmd import SoftwareDmd
from deep2live.hardware.series import Frame
from deep2live.hardware.state import Exposures, Happening, Step
from deep2live.hardware.vitals import Halt
from deep2live.sources.shared_frames import UNCHECKED, SharedFrames

_HARMFUL_SHARE = 0.005  # of the pixels
_HARMFUL_S = 1.0
_TELL_EVERY_S = 0.008  # waking the readers for each frame of a fast camera would slow them


class _SensorGuard:
    """Ends a run that keeps saturating a sensor which is, or may be, under EM gain."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._harmed_s = 0.0
        self.read_camera()

    def read_camera(self) -> None:
        camera, profile = self._devices.camera, self._devices.profile.camera
        self._limit_counts = camera.saturation_counts
        self._at_risk = camera.em_gain != 1 and profile.stop_on_saturation

    def saturated_share(self, pixels: Array) -> float:
        return saturated_share(pixels, self._limit_counts)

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
        self._lost_frames = 0
        self._tell_due_s = 0.0
        self._read_camera()

    def _read_camera(self) -> None:
        devices = self._devices
        self._guard.read_camera()
        self._exposure_s = devices.camera.exposure_ms / 1000
        self._lag_s = self._exposure_s / 2 + devices.profile.camera.readout_ms / 1000
        devices.be_patient_for_a_frame()

    def follow_steps(self, halt: Halt) -> None:
        devices, steps = self._devices, self._wanted.steps
        stages, light = devices.stages, devices.light
        home = {axis: stages.position[axis] for axis in steps[0].target}
        with ExitStack() as undo:
            colours = None
            if steps[0].channel is not None:
                colours = devices.colours({step.channel for step in steps if step.channel})
                undo.enter_context(colours.restored())
            usual_power, sets_power = light.power, any(step.power is not None for step in steps)
            if sets_power:
                undo.callback(light.set_power, usual_power)
            start_s = now_s()
            for step in steps:
                if step.trial is not None:
                    self._finish_pulses(halt)
                self._get_ready(step, colours, halt)
                while (left_s := start_s + step.start_s - now_s()) > 0 and not halt.is_set():
                    devices.serve_waiting()
                    halt.wait(min(left_s, 0.002))
                if halt.is_set():
                    return
                if sets_power:
                    light.set_power(usual_power if step.power is None else step.power)
                self._take_step(step, halt)
            self._finish_pulses(halt)
            devices.await_shutter(halt)
        if home and not halt.is_set():  # after a stop, no stage may move
            stages.move(home, checked=False)
            devices.tell("moved", stages.position)

    def _finish_pulses(self, halt: Halt) -> None:
        """In the dark. A reward, say, may be due after a trial's last frame."""
        outputs = self._devices.outputs
        outputs.end_repeats()
        while self._wanted.pulses and outputs.is_in_trial and not halt.wait(0.002):
            self._devices.serve_waiting()

    def _get_ready(self, step: Step, colours: Colours | None, halt: Halt) -> None:
        """Once the shutter has closed, move the stages and change the colour side by side."""
        devices, stages = self._devices, self._devices.stages
        devices.await_shutter(halt)
        if step.target and not halt.is_set():
            stages.move(step.target)
        if colours is not None and step.channel is not None and not halt.is_set():
            colours.select(step.channel, halt)
            self._read_camera()
        if step.target and not halt.is_set():
            stages.settle(halt)
            devices.tell("moved", stages.position)

    def _take_step(self, step: Step, halt: Halt) -> None:
        previous_s = None
        with closing(sequence.stream(self._devices, self._wanted, halt, step.trial)) as frames:
            for frame in frames:
                if halt.is_set():  # the shutter may have cut into this frame
                    return
                elapsed_s = self._exposure_s if previous_s is None else frame.ready_s - previous_s
                if frame.begins_series and previous_s is not None:
                    ended_s = previous_s - self._lag_s + self._exposure_s / 2
                    gap = Happening(ended_s, "gap", max(elapsed_s - self._exposure_s, 0))
                    self._devices.tell("event", gap)
                share = self._guard.saturated_share(frame.pixels)
                self._push(frame, share)
                self._guard.add(share, elapsed_s)
                previous_s = frame.ready_s

    def _push(self, frame: Frame, share: float) -> None:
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
            saturated=share,
            stage_um=self._devices.stages.zyx_um,
            laser_power=self._devices.light.power,
            begins_series=frame.begins_series,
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
    with devices.working(ticket) as halt, ExitStack() as lines:
        _return_freed_memory()
        ring.touch()
        devices.ring = ring
        try:
            if wanted.lit:
                lines.enter_context(devices.inputs.watched())
                lines.enter_context(devices.outputs.driven(halt))
            _Capture(devices, ring, wanted).follow_steps(halt)
        finally:
            devices.ring = None


def _return_freed_memory() -> None:
    """glibc would keep what an upload to the DMD took, which is a byte for each mirror and mask."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class _HaltedError(Exception):
    pass


class _SaturatedError(Exception):
    pass


def find_map(devices: Devices, ticket: int) -> Array | str:
    """The affine map from mirrors to pixels, or the reason why there is none."""
    dmd, limit_counts = devices.dmd, devices.camera.saturation_counts
    assert isinstance(dmd, SoftwareDmd)
    assert dmd.shape is not None
    with devices.working(ticket) as halt:

        def photograph(mask: Masks) -> Array:
            dmd.show(mask)
            image = devices.snap()
            if halt.is_set():
                raise _HaltedError
            try:
                quality.require_unsaturated(saturated_share(image, limit_counts))
            except CalibrationError as error:
                raise _SaturatedError(str(error)) from error
            return image

        devices.camera.wait_until_settled(halt)
        try:
            with devices.lit(halt):
                return geometry.find_map(dmd.shape, photograph)
        except _HaltedError:
            return "It was stopped."
        except _SaturatedError as error:  # so no more light may be used
            raise CalibrationError(str(error)) from error
        except (CalibrationError, DeviceError) as error:
            return str(error)
