"""The four ways to make a DMD show one pattern per frame, and a rig without one."""

import math
import time
from contextlib import suppress

import numpy as np
from pymmcore_plus import CMMCorePlus, DeviceType

from deep2live.arrays import Array, Shape
from deep2live.calibration.patterns import Masks, PackedMask
from deep2live.errors import DeviceError, RigError
from deep2live.hardware.adapters import (
    await_rest,
    facts_about,
    find_device,
    library_of,
    of_type,
    offered,
    read_properties,
    set_properties,
)
from deep2live.hardware.profile import DmdProfile, Properties

_UPLOAD_TIMEOUT_S = 30
_SHOW_TIMEOUT_S = 4  # the light may be on


class Dmd:
    """A DMD that was programmed outside Micro-Manager, and that the camera's trigger advances."""

    follows_trigger = True

    def __init__(self, core: CMMCorePlus, profile: DmdProfile) -> None:
        self._core, self._profile = core, profile
        self.shape: Shape | None = profile.mirrors and profile.mirrors[::-1]
        self.wraps = True  # from its last pattern to its first. Set it before loading.
        self.trigger_limit = math.inf  # how many it follows after each arming

    def problems(self, count: int) -> list[str]:
        return []

    def load(self, count: int, masks: list[PackedMask] | None) -> None:
        """Upload the set. Modes that cannot take images ignore `masks`."""

    def light_evenly(self) -> None:
        raise RigError(
            "deep2live cannot turn on every mirror of an external DMD. Do that in its own "
            'software, and set dmd.mode = "none".'
        )

    def time_for(self, exposure_ms: float) -> None:
        """Called in the dark before each step, for a DMD that times its own patterns."""

    def _padded(self, count: int, limit: int) -> list[int]:
        """The patterns to load. Without wrapping, the set is repeated to make gaps rare."""
        length = count if self.wraps else max(min(limit, self._profile.padded_length), count)
        self.trigger_limit = math.inf if self.wraps else length
        return [index % count for index in range(length)]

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

    def load(self, count: int, masks: list[PackedMask] | None) -> None:
        states = self._profile.states or range(count)
        limit = self._core.getPropertySequenceMaxLength(*self._property)
        self._states = [str(states[pattern]) for pattern in self._padded(count, limit)]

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
        self.label = label = _slm_label(core, profile)
        self.shape = core.getSLMHeight(label), core.getSLMWidth(label)
        self._on_value = np.uint8(profile.on_value or 255)
        self._masks: list[PackedMask] | None = None
        usual = offered(core, label, facts_about(core, label).image_properties)
        if not self.follows_trigger:  # then the profile's properties are for single images
            usual = {name: value for name, value in usual.items() if name not in profile.properties}
        self._image_properties = usual | profile.image_properties
        self._displaced: Properties | None = None  # by those, while single images are shown
        self._connect()

    def _connect(self) -> None:
        set_properties(self._core, self.label, self._profile.properties)

    def load(self, count: int, masks: list[PackedMask] | None) -> None:
        self._masks = masks

    def step_to(self, pattern: int) -> None:
        assert self._masks is not None
        self.show(self._masks[pattern])

    def light_evenly(self) -> None:
        assert self.shape is not None
        self.show(np.ones(self.shape, bool))

    def show(self, mask: Masks | PackedMask) -> None:
        core, label, profile = self._core, self.label, self._profile
        if self._displaced is None:
            self._displaced = read_properties(core, label, self._image_properties)
            set_properties(core, label, self._image_properties)
        core.setSLMImage(label, self._image(mask))
        if profile.display_properties:
            set_properties(core, label, profile.display_properties)
        else:
            core.displaySLMImage(label)
        await_rest(core, [label], _SHOW_TIMEOUT_S, None)
        time.sleep(profile.settle_ms / 1000)

    def _image(self, mask: Masks | PackedMask) -> Array:
        return np.ascontiguousarray(np.asarray(mask) * self._on_value, np.uint8)


class SlmSequenceDmd(SoftwareDmd):
    """An SLM that holds the whole set, and that the camera's trigger advances."""

    follows_trigger = True

    def _connect(self) -> None:
        with suppress(DeviceError):  # another program may have left a sequence running
            self.disarm()
        super()._connect()

    @property
    def _limit(self) -> int:
        try:
            return self._core.getSLMSequenceMaxLength(self.label)
        except DeviceError:  # the only way that the core says "not sequenceable"
            return 0

    def problems(self, count: int) -> list[str]:
        return _length_problems(self._limit, count)

    def load(self, count: int, masks: list[PackedMask] | None) -> None:
        assert masks is not None
        self._set_for_sequences()  # trigger settings must precede an upload
        images = [self._image(mask).tobytes() for mask in masks]
        self._upload([images[pattern] for pattern in self._padded(count, self._limit)])

    def _set_for_sequences(self) -> None:
        core, label = self._core, self.label
        usual = offered(core, label, facts_about(core, label).sequence_properties)
        set_properties(core, label, (self._displaced or {}) | usual | self._profile.properties)
        self._displaced = None

    def _upload(self, images: list[bytes]) -> None:
        self._core.loadSLMSequence(self.label, images)
        await_rest(self._core, [self.label], _UPLOAD_TIMEOUT_S, None)

    def arm(self) -> None:
        self._core.startSLMSequence(self.label)

    def disarm(self) -> None:
        self._core.stopSLMSequence(self.label)


class Mosaic3(SlmSequenceDmd):
    """It runs nothing until it is told how long each pattern is on, and then it needs the images.

    The calls are in the order of Micro-Manager's Projector plugin.
    """

    def _connect(self) -> None:
        super()._connect()
        self._images: list[bytes] = []
        self._on_ms: int | None = None

    def _upload(self, images: list[bytes]) -> None:
        self._images, self._on_ms = images, None

    def time_for(self, exposure_ms: float) -> None:
        # Whole milliseconds, and over before the next trigger can come.
        on_ms = max(math.ceil(exposure_ms) - 1, 1)
        if on_ms != self._on_ms:
            events = "".join(f"{index} {on_ms} 0 1;" for index in range(len(self._images)))
            definition: Properties = {"PixelMode": "BlackAndWhite", "SequenceSettings": events}
            set_properties(self._core, self.label, definition)
            super()._upload(self._images)
            self._set_for_sequences()
            self._on_ms = on_ms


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
    if issubclass(kind, SoftwareDmd) and not (profile.device or of_type(core, DeviceType.SLM)):
        return NoDmd(core, profile)
    if kind is SlmSequenceDmd and library_of(core, _slm_label(core, profile)) == "Mosaic3":
        return Mosaic3(core, profile)
    return kind(core, profile)


def _slm_label(core: CMMCorePlus, profile: DmdProfile) -> str:
    return str(find_device(core, DeviceType.SLM, "dmd.device", profile.device, core.getSLMDevice()))
