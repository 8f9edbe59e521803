"""What a run is made from. All of it is read before the capture thread takes over the core."""

import math
import shutil
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from deep2live.acquisition import ring
from deep2live.acquisition.live_analysis import LiveAnalysis
from deep2live.acquisition.plan import Plan
from deep2live.calibration.order import PatternMatcher
from deep2live.errors import InputError, StorageError
from deep2live.files import require_new
from deep2live.hardware.rig import Rig
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.storage.session_format import SessionInfo
from deep2live.storage.session_writer import RESERVE_BYTES, SessionWriter

_LEAST_COMPRESSION = 1.3


@dataclass(frozen=True)
class Limit:
    """What ends a run. With none of these, it goes on until it is stopped."""

    bursts: int | None = None
    duration_s: float | None = None
    plan: Plan | None = None

    def __post_init__(self) -> None:
        given = [value for value in (self.bursts, self.duration_s) if value is not None]
        if len(given) + (self.plan is not None) > 1:
            raise InputError(
                "Bursts, a duration and a plan each set the run's length. Give one of them."
            )
        if given and not 0 < given[0] < math.inf:
            raise InputError(f"A run cannot be {given[0]} long. Give a positive length.")

    @property
    def burst_count(self) -> int | None:
        return len(self.plan.steps) if self.plan else self.bursts

    def outputs(self, output: Path) -> list[Path]:
        return self.plan.outputs(output) if self.plan else [output]


@dataclass(frozen=True)
class BurstSize:
    pattern_count: int
    pixels: int
    seconds: float

    def disk_bytes(self, limit: Limit) -> float:
        """A run without a limit needs room for a few bursts to start."""
        count = limit.burst_count or (limit.duration_s or 0) / self.seconds or 4
        return count * (2 * self.pattern_count / _LEAST_COMPRESSION + 4) * self.pixels

    def require_room(self, output: Path, limit: Limit) -> None:
        for path in limit.outputs(output):
            require_new(path)
        needed, free = (
            RESERVE_BYTES + self.disk_bytes(limit),
            shutil.disk_usage(output.resolve().parent).free,
        )
        if needed > free:
            raise StorageError(
                f"The run needs about {needed / 1e9:.2f} GB but the disk has {free / 1e9:.2f} GB "
                "free. Free some space, shorten the run or choose another disk."
            )

    def ring_bursts(self, pre_trigger_s: float) -> int:
        return ring.capacity_for(2 * self.pattern_count * self.pixels, self.seconds, pre_trigger_s)


@dataclass(frozen=True)
class RunSetup:
    rig: Rig
    reconstructor: Reconstructor
    matcher: PatternMatcher | None
    analysis: LiveAnalysis
    info: SessionInfo
    limit: Limit
    ring_bursts: int
    pre_trigger_bursts: int
    sliding: bool
    volumes: VolumeReconstructor | None  # for unpatterned z-stacks

    def new_session(self, path: Path, age_s: float) -> SessionWriter:
        """`age_s` is how long ago its first frame was taken. A margin keeps its time positive."""
        info = self.info
        if not self.rig.is_replay:
            info = info.model_copy(
                update={"started": datetime.now().astimezone() - timedelta(seconds=age_s + 0.01)}
            )
        return SessionWriter.create(path, info, self.reconstructor.calibration)
