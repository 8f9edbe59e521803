"""What a session's header and logs hold. docs/sessions.md describes the whole format."""

import math
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from deep2live.arrays import Array
from deep2live.calibration.order import Verdict
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor

FRAME_COLUMNS = ("pattern", "camera_time_s", "host_time_s")
BURST_COLUMNS = ("verdict", "saturated_share", "stage_z_um", "stage_y_um", "stage_x_um")


class SessionInfo(BaseModel, frozen=True):
    """A "reconstruction" is a session without raw frames, as `reconstruct` writes."""

    kind: Literal["session", "reconstruction"] = "session"
    pattern_count: int
    shape: tuple[int, int]
    plane_count: int = 1
    pixel_um: float | None = None
    step_um: float | None = None
    interval_s: float | None = None  # between time points, nominally; the log has measured times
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

    @property
    def ended(self) -> bool:
        return self.complete or self.error is not None


@dataclass(frozen=True)
class BurstRecord:
    """Host times count from the session's start. Times that are not known are NaN."""

    order: Array
    verdict: Verdict
    saturated_share: float
    camera_time_s: Array
    host_time_s: Array
    stage_um: tuple[float, ...] = (math.nan,) * 3  # z, y, x


def describe(reconstructor: Reconstructor | VolumeReconstructor) -> dict[str, object]:
    """The fields of a session that say how its images were made."""
    return {
        "software": f"deep2live {version('deep2live')}",
        "method": Path(reconstructor.method).name,
        "backend": reconstructor.backend,
        "model_sha256": reconstructor.model and reconstructor.model.sha256,
    }
