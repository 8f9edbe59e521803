"""The four ways to make a DMD show one pattern per frame, and a rig without one."""

import time

import numpy as np
from pymmcore_plus import CMMCorePlus, DeviceType

from deep2live.arrays import Array, Shape
from deep2live.calibration.patterns import Masks
from deep2live.clock import now_s
from deep2live.errors import DeviceError, RigError
from deep2live.hardware.adapters import facts_about, find_device, of_type, set_properties
from deep2live.hardware.profile import DmdProfile

_UPLOAD_TIMEOUT_S = 30
_SHOW_TIMEOUT_S = 4  # the light may be on


class Dmd:
    """A DMD that was programmed outside Micro-Manager, and that the camera's trigger advances."""

    follows_trigger = True

    def __init__(self, core: CMMCorePlus, profile: DmdProfile) -> None:
        self._core, self._profile = core, profile
        self.shape: Shape | None = profile.mirrors and profile.mirrors[::-1]

    def problems(self, count: int) -> list[str]:
        return []

    def load(self, count: int, masks: Masks | None) -> None:
        """Upload the set. Modes that cannot take images ignore `masks`."""

    def light_evenly(self) -> None:
        raise RigError(
            "deep2live cannot turn on every mirror of an external DMD. Do that in its own "
            'software, and set dmd.mode = "none".'
        )

    def arm(self) -> None:
        """Start again from the first pattern."""

    def disarm(self) -> None:
        pass

    def step_to(self, pattern: int) -> None:
        """Only called when the DMD does not follow the trigger."""


class NoDmd(Dmd):
    def problems(self, count: int) -> list[str]:
        return [
            "The rig has no SLM device. Add the DMD to the configuration, or set dmd.mode to "
            '"external" or "property-sequence" in a rig profile. Without a DMD, use --unpatterned.'
        ]

    def light_evenly(self) -> None:
        pass


class PropertySequenceDmd(Dmd):
    """The patterns are stored in the device, and a sequenced property chooses among them."""

    def __init__(self, core: CMMCorePlus, profile: DmdProfile) -> None:
        super().__init__(core, profile)
        label, name = str(profile.device), str(profile.sequence_property)
        if label not in core.getLoadedDevices() or not core.hasProperty(label, name):
            raise RigError(
                f"The rig has no {label} with a property {name}. Correct the profile's [dmd]."
            )
        self._property = label, name
        set_properties(core, label, profile.properties)

    def problems(self, count: int) -> list[str]:
        states = self._profile.states
        if states is not None and len(states) < count:
            return [
                f"dmd.states lists {len(states)} states for {count} patterns. List one for each."
            ]
        sequenceable = self._core.isPropertySequenceable(*self._property)
        return _length_problems(
            self._core.getPropertySequenceMaxLength(*self._property) if sequenceable else 0, count
        )

    def load(self, count: int, masks: Masks | None) -> None:
        self._states = [str(state) for state in self._profile.states or range(count)][:count]

    def light_evenly(self) -> None:
        if (state := self._profile.all_on_state) is None:
            raise RigError(
                "It is not known which of the DMD's patterns has every mirror on. Store one, and "
                "name it in dmd.all_on_state."
            )
        set_properties(self._core, self._property[0], {self._property[1]: state})

    def arm(self) -> None:
        self._core.loadPropertySequence(*self._property, self._states)
        self._core.startPropertySequence(*self._property)

    def disarm(self) -> None:
        self._core.stopPropertySequence(*self._property)


class SoftwareDmd(Dmd):
    """An SLM that is sent each image in turn. Slow, but it needs no trigger."""

    follows_trigger = False

    def __init__(self, core: CMMCorePlus, profile: DmdProfile) -> None:
        super().__init__(core, profile)
        label = find_device(core, DeviceType.SLM, "dmd.device", profile.device, core.getSLMDevice())
        assert label is not None
        self.label = label
        self.shape = core.getSLMHeight(label), core.getSLMWidth(label)
        self._on_value = np.uint8(profile.on_value or facts_about(core, label).on_value)
        self._masks: Masks | None = None
        set_properties(core, label, profile.properties)  # trigger settings must precede an upload

    def load(self, count: int, masks: Masks | None) -> None:
        self._masks = masks

    def step_to(self, pattern: int) -> None:
        assert self._masks is not None
        self.show(self._masks[pattern])

    def light_evenly(self) -> None:
        assert self.shape is not None
        self.show(np.ones(self.shape, bool))

    def show(self, mask: Masks) -> None:
        self._core.setSLMImage(self.label, self._image(mask))
        self._core.displaySLMImage(self.label)
        self._wait(_SHOW_TIMEOUT_S)

    def _image(self, mask: Masks) -> Array:
        return np.ascontiguousarray(mask * self._on_value, np.uint8)

    def _wait(self, timeout_s: float) -> None:
        # waitForDevice would hold the device's lock, and so block a stop.
        deadline_s = now_s() + timeout_s
        while self._core.deviceBusy(self.label):
            if now_s() > deadline_s:
                raise RigError(f"{self.label} stayed busy for {timeout_s} s. Switch it off and on.")
            time.sleep(0.001)


class SlmSequenceDmd(SoftwareDmd):
    """An SLM that holds the whole set, and that the camera's trigger advances."""

    follows_trigger = True

    def problems(self, count: int) -> list[str]:
        try:
            limit = self._core.getSLMSequenceMaxLength(self.label)
        except DeviceError:  # the only way that the core says "not sequenceable"
            limit = 0
        return _length_problems(limit, count)

    def load(self, count: int, masks: Masks | None) -> None:
        assert masks is not None
        self._core.loadSLMSequence(self.label, [self._image(mask).tobytes() for mask in masks])
        self._wait(_UPLOAD_TIMEOUT_S)

    def arm(self) -> None:
        self._core.startSLMSequence(self.label)

    def disarm(self) -> None:
        self._core.stopSLMSequence(self.label)


def _length_problems(limit: int, count: int) -> list[str]:
    if limit == 0:
        return [
            "The DMD cannot run a hardware sequence. "
            'Set its trigger properties, or dmd.mode = "software".'
        ]
    if limit < count:
        return [f"The DMD holds {limit} patterns, not {count}. Lower patterns.count."]
    return []


_MODES: dict[str, type[Dmd]] = {
    "slm-sequence": SlmSequenceDmd,
    "property-sequence": PropertySequenceDmd,
    "external": Dmd,
    "software": SoftwareDmd,
    "none": NoDmd,
}


def open_dmd(core: CMMCorePlus, profile: DmdProfile) -> Dmd:
    kind = _MODES[profile.mode]
    missing = not (profile.device or of_type(core, DeviceType.SLM))
    return (NoDmd if issubclass(kind, SoftwareDmd) and missing else kind)(core, profile)
