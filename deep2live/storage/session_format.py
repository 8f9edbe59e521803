"""What a session's header and logs hold. docs/sessions.md describes the whole format."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from deep2live.arrays import Array
from deep2live.calibration.order import Verdict
from deep2live.reconstruction.volume.geometry import StackGeometry

FRAME_COLUMNS = ("pattern", "camera_time_s", "host_time_s", "time_s")
BURST_COLUMNS = ("verdict", "saturated_share", "stage_z_um", "stage_y_um", "stage_x_um")


class SessionInfo(BaseModel, frozen=True):
    """A "reconstruction" is a session without raw frames, as `reconstruct` writes."""

    kind: Literal["session", "reconstruction"] = "session"
    pattern_count: int
    shape: tuple[int, int]
    plane_count: int = 1
    pixel_um: float | None = None
    step_um: float | None = None
    interval_s: float | None = None  # between time points; measured, once there are frames
    frame_period_s: float | None = None  # measured
    volume: StackGeometry | None = None  # of unpatterned z-stacks, as the network was told it
    simulated: bool = False
    started: datetime = Field(default_factory=lambda: datetime.now().astimezone())
    software: str
    method: str
    backend: str
    model_sha256: str | None
    settings: dict[str, Any] = {}
    complete: bool = False
    error: str | None = None
    image_error: str | None = None  # why images or traces are lacking, though the frames are not

    def inherited(self) -> dict[str, Any]:
        """The fields that hold for anything that is made of this session."""
        return self.model_dump(exclude={"kind", "complete", "error", "image_error"})

    @property
    def ended(self) -> bool:
        return self.complete or self.error is not None


@dataclass(frozen=True)
class BurstRecord:
    """What is known of a burst's frames. Times that are not known are NaN."""

    order: Array
    verdict: Verdict
    saturated_share: float
    camera_time_s: Array  # on the camera's own clock
    host_time_s: Array  # when each frame reached the PC, from the start of the run
    time_s: Array  # the middle of each exposure, from the start of the run
    stage_um: tuple[float, ...] = (math.nan,) * 3  # z, y, x

    @classmethod
    def untimed(cls, order: Array, verdict: Verdict) -> Self:
        unknown = np.full(len(order), np.nan)
        return cls(order, verdict, math.nan, unknown, unknown, unknown)


def middle_s(frame_times_s: Array) -> Array:
    """The time of an image: the middle of its exposures, which run along the last axis."""
    return np.asarray((frame_times_s[..., 0] + frame_times_s[..., -1]) / 2)
