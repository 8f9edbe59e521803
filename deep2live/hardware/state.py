"""What the main process and the rig process tell each other about the devices."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, model_validator

from deep2live.arrays import Shape
from deep2live.sources.camera_state import CameraState

type Position = dict[str, float]  # micrometres, by the axes "x", "y" and "z"
NO_SHUTTER = (
    "This rig has no shutter, and a DMD leaks even with every mirror off. "
    "deep2live cannot turn the light off: block the beam yourself."
)


class CameraChange(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """New camera settings. What is None stays as it is."""

    exposure_ms: PositiveFloat | None = None
    em_gain: PositiveInt | None = None
    binning: PositiveInt | None = None
    roi: tuple[int, int, int, int] | Literal["whole"] | None = None  # x, y, width, height


@dataclass(frozen=True)
class RigState:
    camera: CameraState
    shutter: str | None  # its label
    dmd_shape: Shape | None
    has_dmd: bool
    dmd_takes_images: bool
    simulated: bool
    can_darken: bool  # by a shutter, or by the laser's off value
    deeper_sign: int  # of a focus move into the tissue
    step_overhead_s: float  # at least: to open and close the shutter, and to stop the camera
    can_start_on_trigger: bool  # the camera's own
    channels: tuple[str, ...]  # the presets of the .cfg's channel group
    cautions: tuple[str, ...]  # where the profile and the .cfg disagree


@dataclass(frozen=True)
class Channel:
    """A colour: one of Micro-Manager's presets."""

    preset: str
    group: str | None = None  # None for the .cfg's channel group
    exposure_ms: float | None = None


class Pulse(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A stimulus: one of the rig's outputs is on for a while, in each trial or time point.

    Attributes:
        output: The output's name in the rig profile.
        at_s: When it goes on, in seconds after the trial or time point begins.
        duration_s: How long it stays on.
        every_s: The period at which it repeats until the trial's last frame, or None for one
            pulse. It must be longer than `duration_s`.
    """

    output: str
    at_s: float = Field(ge=0)
    duration_s: PositiveFloat
    every_s: PositiveFloat | None = None

    @model_validator(mode="after")
    def _ends_before_it_repeats(self) -> Self:
        if self.every_s is not None and self.every_s <= self.duration_s:
            raise ValueError("a pulse must be shorter than the period at which it repeats")
        return self


@dataclass(frozen=True)
class Order:
    """To switch an output, in the run with this ticket alone."""

    ticket: int
    output: str
    due_s: float  # on the clock
    on: bool = True
    duration_s: float | None = None  # None to stay so
    every_s: float | None = None
    of_trial: bool = False  # which then lasts until the pulse is over


class Happening(NamedTuple):
    """An event as the rig process sees it, on the clock."""

    clock_s: float
    label: str
    duration_s: float = 0
    uncertainty_s: float | None = None

    @classmethod
    def between(cls, earliest_s: float, latest_s: float, label: str) -> Self:
        return cls((earliest_s + latest_s) / 2, label, 0, (latest_s - earliest_s) / 2)


@dataclass(frozen=True)
class Step:
    """Frames at one place and in one colour, with the light off before and after them."""

    session_index: int
    start_s: float  # not before this long after the capture's start
    target: Position
    channel: Channel | None = None
    power: float | None = None  # None for the power that is set
    trial: int | None = None  # from 1, if a trial or a time point begins with this step


@dataclass(frozen=True)
class Exposures:
    """The frames to take. With a `pattern_count` of 1 the DMD is left as it is."""

    pattern_count: int
    frames_per_step: int
    steps: tuple[Step, ...] = (Step(0, 0, {}, trial=1),)
    origin_s: float = 0  # the clock's reading from which times count
    lit: bool = True
    trigger: str | None = None  # for which each trial waits: the camera's, or an input's name
    pulses: tuple[Pulse, ...] = ()
