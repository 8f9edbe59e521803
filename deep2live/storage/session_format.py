"""What a session's header and logs hold. docs/sessions.md describes the whole format."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from deep2live.arrays import Array
from deep2live.calibration.order import Verdict
from deep2live.reconstruction.trust import Trust
from deep2live.reconstruction.volume.geometry import StackGeometry

RUN_LOG = "log/run.log"
FRAME_COLUMNS = ("pattern", "camera_time_s", "host_time_s", "time_s")
IMAGE_COLUMNS = ("trust", "relative_error", "pattern_shift_y_px", "pattern_shift_x_px")
BURST_COLUMNS = (
    "verdict",
    "saturated_share",
    "stage_z_um",
    "stage_y_um",
    "stage_x_um",
    "laser_power",
)


class SessionInfo(BaseModel, frozen=True):
    """A "reconstruction" is a session without raw frames, as `reconstruct` writes."""

    kind: Literal["session", "reconstruction"] = "session"
    pattern_count: int
    shape: tuple[int, int]
    plane_count: int = 1
    bursts_per_step: int = 1  # taken one after another at each plane, and pooled into one image
    channel: str | None = None  # the name of the colour's preset
    pixel_um: float | None = None
    step_um: float | None = None  # of the stage from plane to plane, with its sign
    interval_s: float | None = None  # between time points; measured, once there are frames
    frame_period_s: float | None = None  # measured
    volume: StackGeometry | None = None  # of unpatterned z-stacks, as the network was told it
    keeps_uncertainty: bool = False  # for every pixel, beside the images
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
        return self.model_dump(
            exclude={"kind", "complete", "error", "image_error", "keeps_uncertainty"}
        )

    @property
    def bursts_per_time_point(self) -> int:
        return self.plane_count * self.bursts_per_step

    @property
    def images_are_frames(self) -> bool:
        """True of an unpatterned series, where nothing is de-scattered or pooled."""
        single_frames = self.pattern_count == self.bursts_per_step == 1
        return self.kind == "session" and single_frames and self.volume is None

    def place_of(self, burst: int) -> tuple[int, int]:
        """The time point and the plane of a burst."""
        return divmod(burst // self.bursts_per_step, self.plane_count)

    def raw_index_of(self, burst: int) -> tuple[int, slice, int]:
        """Where a burst lies on the t, c and z axes of the raw frames."""
        time_point, plane = self.place_of(burst)
        first_frame = burst % self.bursts_per_step * self.pattern_count
        return time_point, slice(first_frame, first_frame + self.pattern_count), plane

    @property
    def ended(self) -> bool:
        return self.complete or self.error is not None


@dataclass(frozen=True)
class BurstRecord:
    """The patterns, times and conditions of one burst's frames. What is not known is NaN.

    Attributes:
        order: The number of the pattern that lit each frame, or -1 for a dark frame.
        verdict: The result of the pattern-order check: VERIFIED, SLIPPED or UNKNOWN.
        saturated_share: The share of the pixels at the camera's limit, in the worst frame.
        camera_time_s: Each frame's time on the camera's own clock.
        host_time_s: When each frame reached the PC, from the start of the run.
        time_s: The middle of each exposure, from the start of the run. Use this one.
        stage_um: Where the stage was, as (z, y, x).
        laser_power: The laser's power at the last frame, in the unit of the rig's profile.
    """

    order: Array
    verdict: Verdict
    saturated_share: float
    camera_time_s: Array
    host_time_s: Array
    time_s: Array
    stage_um: tuple[float, ...] = (math.nan,) * 3
    laser_power: float = math.nan

    @classmethod
    def untimed(cls, order: Array, verdict: Verdict) -> Self:
        unknown = np.full(len(order), np.nan)
        return cls(order, verdict, math.nan, unknown, unknown, unknown)


@dataclass(frozen=True)
class ImageLog:
    """The verdicts and shifts of all of a session's images. Numbers that are not known are NaN.

    Attributes:
        trust: The verdict on each burst's image.
        relative_error: Each image's expected error, as a share of its contrast.
        pattern_shifts_px: How far the patterns lay from their calibration, as (burst, y and x).
        frame_shifts_px: How far the tissue was from its mean position in the burst, as
            (burst, frame, y and x).
    """

    trust: list[Trust]
    relative_error: Array
    pattern_shifts_px: Array
    frame_shifts_px: Array

    @property
    def faults(self) -> dict[Trust, list[int]]:
        """The bursts whose image should not be believed, by the reason."""
        found: dict[Trust, list[int]] = {}
        for burst, verdict in enumerate(self.trust):
            if verdict.advice:
                found.setdefault(verdict, []).append(burst)
        return found


def image_columns(pattern_count: int) -> tuple[str, ...]:
    shifts = (f"frame_{n}_shift_{axis}_px" for n in range(pattern_count) for axis in "yx")
    return (*IMAGE_COLUMNS, *shifts)


def middle_s(frame_times_s: Array) -> Array:
    """The time of an image: the middle of its exposures, which run along the last axis."""
    return np.asarray((frame_times_s[..., 0] + frame_times_s[..., -1]) / 2)
