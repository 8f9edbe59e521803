"""Where a stack's voxels lie in the tissue."""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, field_validator

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.physics.two_gaussian import PAPER_OPTICS, PAPER_SCATTERING_LENGTH_UM

# What the shipped model was trained on.
PIXEL_RANGE_UM, STEP_RANGE_UM, MAX_TRAINED_DEPTH_SL = (0.1, 0.8), (0.4, 4.0), 2.5
_PAPER_DEPTHS_UM = (14, 78)
_MAX_DEPTH_SL = (
    5  # under 1% of the light is ballistic here; correcting further amplifies only noise
)


class StackGeometry(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """`depth_um` is the first plane's, if it is known. A negative step leads upwards."""

    pixel_um: float = Field(PAPER_OPTICS.pixel_um, ge=0.02, le=5)
    step_um: float = Field(1.0, ge=-100, le=100)
    depth_um: float | None = Field(None, ge=0)
    scattering_length_um: float = Field(PAPER_SCATTERING_LENGTH_UM, ge=10)

    @field_validator("step_um")
    @classmethod
    def _moves(cls, step_um: float) -> float:
        if step_um == 0:
            raise ValueError("must not be zero")
        return step_um

    @classmethod
    def stated(cls, **values: float | None) -> Self:
        """Values that are None take their defaults, which are the paper's."""
        try:
            return cls.model_validate({name: v for name, v in values.items() if v is not None})
        except ValidationError as error:
            raise InputError.from_validation(
                "The stack's geometry needs correcting", error
            ) from error

    def cautions(self, plane_count: int) -> list[str]:
        """What was assumed, and where the stack lies outside the shipped model's training."""
        notes = [
            f"The {title} is not known, so {getattr(self, name):g} µm is assumed. "
            f"If it differs, set {name} (--{name.replace('_', '-')})."
            for name, title in (("pixel_um", "pixel size"), ("step_um", "z step"))
            if name not in self.model_fields_set
        ]
        trained = [
            ("pixels", self.pixel_um, *PIXEL_RANGE_UM),
            ("steps", abs(self.step_um), *STEP_RANGE_UM),
            (
                "depths",
                self.depths_sl(plane_count).max() * self.scattering_length_um,
                0,
                MAX_TRAINED_DEPTH_SL * self.scattering_length_um,
            ),
        ]
        return notes + [
            f"The shipped model knows {title} of {low:g} to {high:.3g} µm, and this stack has "
            f"{value:.3g}. Check the result against the raw planes."
            for title, value, low, high in trained
            if not low <= value <= high
        ]

    def depths_sl(self, plane_count: int) -> Array:
        """An unknown depth is taken to be the middle of the paper's range."""
        depths_um = self.step_um * np.arange(plane_count, dtype=float)
        if self.depth_um is None:
            top_um = max((sum(_PAPER_DEPTHS_UM) - np.ptp(depths_um)) / 2, _PAPER_DEPTHS_UM[0])
            depths_um += top_um - depths_um.min()
        else:
            depths_um += self.depth_um
        return np.asarray(np.clip(depths_um / self.scattering_length_um, 0, _MAX_DEPTH_SL))
