"""One step's frames, from opening the shutter to closing it."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import Any

from deep2live.clock import now_s
from deep2live.errors import RigError
from deep2live.hardware.devices import Devices
from deep2live.hardware.profile import CAMERA_TRIGGER
from deep2live.hardware.series import POLL_S, Frame, drain, numbered, size_buffer
from deep2live.hardware.state import Exposures, Happening
from deep2live.hardware.vitals import Halt

_REACTION_S = 0.02  # from a frame reaching the core until the shutter has been told to open


def stream(
    devices: Devices, wanted: Exposures, halt: Halt, trial: int | None = None
) -> Generator[Frame]:
    """One step's frames. Close the generator: that closes the shutter first.

    If the step begins a `trial`, it waits in the dark for the trigger, and starts the pulses.
    """
    devices.camera.wait_until_settled(halt)
    with ExitStack() as cleanup:
        yield from _Step(devices, wanted, halt, trial, cleanup).frames()


class _Step:
    def __init__(
        self, devices: Devices, wanted: Exposures, halt: Halt, trial: int | None, cleanup: ExitStack
    ) -> None:
        self._devices = devices
        self._wanted = wanted
        self._halt = halt
        self._trial = trial
        self._trigger = wanted.trigger if trial is not None else None
        self._cleanup = cleanup
        self._patterned = wanted.pattern_count > 1
        self._exposure_s = devices.camera.exposure_ms / 1000

    def frames(self) -> Iterator[Frame]:
        devices, cleanup = self._devices, self._cleanup
        if self._patterned and not devices.dmd.follows_trigger:
            self._begin()
            yield from _one_by_one(devices, self._wanted, self._halt)
            return
        size_buffer(devices)
        if self._patterned:
            devices.dmd.time_for(1000 * self._exposure_s)
            cleanup.callback(_tidy, devices.dmd.disarm, devices)
            devices.dmd.arm()
        on_trigger = ExitStack()
        cleanup.callback(_tidy, on_trigger.close, devices)
        cleanup.callback(_tidy, devices.core.stopSequenceAcquisition, devices)
        if self._trigger == CAMERA_TRIGGER:
            on_trigger.enter_context(devices.camera.starting_on_trigger())
        else:
            self._begin()
        left = self._wanted.frames_per_step
        waits = self._trigger == CAMERA_TRIGGER
        while not self._halt.is_set():
            left -= yield from self._series(left, waits=waits)
            if left == 0 or self._halt.is_set():
                return
            devices.core.stopSequenceAcquisition()
            on_trigger.close()
            waits = False
            if self._patterned:
                devices.dmd.disarm()
                devices.dmd.arm()

    def _series(self, most_frames: int, *, waits: bool) -> Generator[Frame, None, int]:
        """One series of whole bursts. Returns how many frames it was to give.

        Starting one empties the core's buffer and costs time, so they are long. But an iXon takes
        the count for the length of a kinetic series, and fails on a huge one.
        """
        devices, pattern_count = self._devices, self._wanted.pattern_count
        lead = devices.profile.camera.lead_frames
        if waits:  # until the first frame is read out and the shutter has opened
            opening_s = devices.opening_s + devices.vitals.usual_closing_s + _REACTION_S
            lead = max(lead, 2 + math.ceil(opening_s / max(self._exposure_s, 1e-4)))
        trigger_limit = devices.dmd.trigger_limit if self._patterned else math.inf
        if trigger_limit < lead + pattern_count:
            raise RigError(
                f"The DMD does not wrap round, and its {trigger_limit} patterns are too few for a "
                f"burst and {lead} lead frames. Raise dmd.padded_length, or use fewer patterns."
            )
        room = int(min(devices.profile.camera.series_frames, trigger_limit)) - lead
        count = min(max(room // pattern_count, 1) * pattern_count, most_frames)
        devices.core.startSequenceAcquisition(lead + count, 0, True)
        frames = drain(devices, lead + count, self._halt, waits=waits)
        if waits:
            self._announce_waiting()
            frames = self._lit_by_first(frames, lead)
        yield from numbered(devices, pattern_count, lead, frames)
        return count

    def _begin(self) -> None:
        """Wait for an input's edge, if the trial starts on one, and turn the light on."""
        devices, edge = self._devices, None
        if self._trigger is not None:
            edge = self._await_rise(self._trigger)
            if edge is None:
                return
            self._start_pulses(edge.clock_s)
            devices.tell("event", edge._replace(label=f"trial {self._trial}"))
        if self._wanted.lit:
            self._cleanup.enter_context(devices.lit(self._halt))
        devices.outputs.is_ready = True
        devices.tell("began", now_s())
        if edge is None and self._trial is not None:
            self._start_pulses(now_s())

    def _await_rise(self, name: str) -> Happening | None:
        inputs = self._devices.inputs
        earlier = inputs.rises.get(name)
        self._announce_waiting()
        while not self._halt.is_set():
            if (latest := inputs.rises.get(name)) is not earlier:
                return latest
            if failure := inputs.failures.get(name):
                raise RigError(f"{failure} No trial can start. Check its cable.")
            self._devices.serve_waiting()
            time.sleep(POLL_S)
        return None

    def _lit_by_first(
        self, frames: Iterator[tuple[Frame, Any]], lead: int
    ) -> Iterator[tuple[Frame, Any]]:
        """Turn the light on once a frame shows that the trigger has come."""
        devices = self._devices
        lag_s = self._exposure_s + devices.profile.camera.readout_ms / 1000
        first: Frame | None = None
        for index, (frame, tags) in enumerate(frames):
            if first is None:
                first = frame
                self._cleanup.enter_context(devices.light.on(self._halt))
                devices.tell("began", frame.ready_s - lag_s)
                self._start_pulses(frame.ready_s - lag_s)
            if index == lead:  # by now the camera's clock is tied better to the PC's
                since_first_s = frame.camera_time_s - first.camera_time_s
                ready_s = min(first.ready_s, frame.ready_s - since_first_s)
                devices.tell("event", Happening(ready_s - lag_s, f"trial {self._trial}"))
            yield frame, tags

    def _announce_waiting(self) -> None:
        self._devices.outputs.is_ready = True
        self._devices.tell("waiting", self._trial)

    def _start_pulses(self, start_s: float) -> None:
        self._devices.outputs.begin_trial(self._halt.ticket, start_s, self._wanted.pulses)


def _tidy(undo: Any, devices: Devices) -> None:
    """A device that fails here must not hide a shutter that has not closed."""
    try:
        undo()
    except RigError:
        if not devices.vitals.lit:
            raise


def _one_by_one(devices: Devices, wanted: Exposures, halt: Halt) -> Iterator[Frame]:
    for index in range(wanted.frames_per_step):
        devices.serve_waiting()
        if halt.is_set():
            return
        pattern = index % wanted.pattern_count
        devices.dmd.step_to(pattern)
        pixels, arrived_s = devices.snap(), now_s()
        yield Frame(pixels, pattern, 0, math.nan, arrived_s, arrived_s, index == 0)
