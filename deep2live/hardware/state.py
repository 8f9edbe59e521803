"""What the main process and the rig process tell each other about the devices."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt

from deep2live.arrays import Shape
from deep2live.sources.camera_state import CameraState

Position = dict[str, float]  # micrometres, by the axes "x", "y" and "z"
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


@dataclass(frozen=True)
class Step:
    """One exposure sequence, with the shutter closed before and after it."""

    position_index: int
    start_s: float  # not before this long after the capture's start
    target: Position


@dataclass(frozen=True)
class Exposures:
    """The frames to take. With a `pattern_count` of 1 the DMD is left as it is."""

    pattern_count: int
    frames_per_step: int
    steps: tuple[Step, ...] = (Step(0, 0, {}),)
    origin_s: float = 0  # the clock's reading from which times count
    lit: bool = True
