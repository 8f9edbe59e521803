"""What a user asks of a run. It is checked here once, for the window, the terminal and Python."""

from pathlib import Path
from typing import Any, Self

from pydantic import (
    BaseModel,
    Field,
    InstanceOf,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from deep2live.calibration.calibration import Calibration
from deep2live.errors import InputError
from deep2live.hardware.state import CameraChange, Pulse
from deep2live.imaging.plan import MAX_STEPS


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Everything that is chosen before a run starts. `deep2live.live` explains most fields.

    Without a calibration the mock measures its own, and a real rig shows the mean.
    """

    calibration: InstanceOf[Calibration] | None = None
    method: str | Path | None = None  # for patterned bursts
    volume_model: str | Path | None = None  # for unpatterned z-stacks
    backend: str = "auto"
    camera: CameraChange = CameraChange()
    power: float | None = None  # of the laser, in the unit of the rig's profile
    # To use only the first patterns of the set; 1 for single frames in even light.
    pattern_count: PositiveInt | None = None
    depth_um: float | None = None  # of an unpatterned z-stack's first plane
    scattering_length_um: float | None = None
    every_frame: bool = False  # an image for every frame, not only for every burst
    pre_trigger_s: float = Field(0, ge=0)
    output: Path | None = None  # to record from the start
    # What ends the run. With none of these, it goes on until it is stopped.
    bursts: PositiveInt | None = None
    duration_s: PositiveFloat | None = None
    plan: str | None = None  # its YAML or JSON text
    # With a trigger, `bursts` or `duration_s` is each trial's; in a plan, a trial is a time point.
    trigger: str | None = None  # "camera" for its own input, or the name of a digital input
    trials: int = Field(1, ge=1, le=MAX_STEPS)
    pulses: tuple[Pulse, ...] = ()

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError.from_validation("The settings need correcting", error) from error

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        if sum(limit is not None for limit in (self.bursts, self.duration_s, self.plan)) > 1:
            raise InputError(
                "Bursts, a duration and a plan each set the run's length. Give one of them."
            )
        return self

    @model_validator(mode="after")
    def _trials_can_end(self) -> Self:
        if self.trials > 1 and not (self.trigger and (self.bursts or self.duration_s)):
            raise InputError(
                "Trials need a trigger, and bursts or a duration for each. In a plan, the time "
                "points are the trials."
            )
        if self.trigger is not None and self.pre_trigger_s:
            raise InputError(
                "The light is off until the trigger, so there is nothing for a pre-trigger to "
                "keep. Leave it out, and send the trigger earlier."
            )
        return self

    @property
    def has_limit(self) -> bool:
        return bool(self.bursts or self.duration_s or self.plan is not None)

    def but(self, **changes: Any) -> Settings:
        return Settings(**dict(self) | changes)

    def as_preview(self) -> Settings:
        """The same, with no limit, trigger, pulses or recording."""
        return self.but(
            output=None, bursts=None, duration_s=None, plan=None, trigger=None, trials=1, pulses=()
        )

    def unpatterned(self) -> Settings:
        """For single frames in even light, where a `method` is the model file for z-stacks."""
        return self.but(pattern_count=1, method=None, volume_model=self.method or self.volume_model)
