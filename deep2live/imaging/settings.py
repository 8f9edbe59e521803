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
from deep2live.hardware.state import CameraChange


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Without a calibration the mock measures its own, and a real rig shows the mean."""

    calibration: InstanceOf[Calibration] | None = None
    method: str | Path | None = None  # for patterned bursts
    volume_model: str | Path | None = None  # for unpatterned z-stacks
    backend: str = "auto"
    camera: CameraChange = CameraChange()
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

    @property
    def has_limit(self) -> bool:
        return bool(self.bursts or self.duration_s or self.plan is not None)

    def but(self, **changes: Any) -> "Settings":
        return Settings(**dict(self) | changes)

    def as_preview(self) -> "Settings":
        """The same, with no limit and no recording."""
        return self.but(output=None, bursts=None, duration_s=None, plan=None)

    def unpatterned(self) -> "Settings":
        """For single frames in even light, where a `method` is the model file for z-stacks."""
        return self.but(pattern_count=1, method=None, volume_model=self.method or self.volume_model)
