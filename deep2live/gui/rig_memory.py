"""What the window remembers of each rig, from one day to the next."""

import hashlib
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from deep2live.analysis.traces import Roi
from deep2live.files import cache_folder, replacing
from deep2live.hardware.state import CameraChange
from deep2live.sources.positions import Place


class RigMemory(BaseModel, frozen=True):
    """The laser's power is left out: it always starts as the rig's profile has it."""

    calibration: Path | None = None
    camera: CameraChange = CameraChange()
    pattern_count: int | None = None
    pre_trigger_s: float = 0
    rois: tuple[Roi, ...] = ()  # in the sensor's own pixels
    places: tuple[Place, ...] = ()
    animal: str = ""
    profile_sha256: str = ""  # of the rig's file, when `camera` was remembered


def recall(profile: Path | None) -> RigMemory:
    """It is only a convenience, so one that cannot be read counts as empty.

    If the profile has been edited since, its camera settings come first.
    """
    with suppress(OSError, ValidationError):
        memory = RigMemory.model_validate_json(_file_of(profile).read_bytes())
        is_edited = memory.profile_sha256 != profile_sha256(profile)
        return memory.model_copy(update={"camera": CameraChange()}) if is_edited else memory
    return RigMemory()


def profile_sha256(profile: Path | None) -> str:
    return hashlib.sha256(profile.read_bytes()).hexdigest() if profile else ""


def memorise(profile: Path | None, memory: RigMemory) -> None:
    with replacing(_file_of(profile)) as scratch:
        scratch.write_text(memory.model_dump_json(), "utf-8")


def _file_of(profile: Path | None) -> Path:
    key = hashlib.sha256(bytes(profile)).hexdigest()[:16] if profile else "mock"
    return cache_folder("window") / f"rig-{key}.json"
