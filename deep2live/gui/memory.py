"""What the command line tells the window, and the rig that the window last used.

This is read before the rig connects, so it imports nothing slow.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from deep2live.files import cache_folder

if TYPE_CHECKING:
    from deep2live.imaging.settings import Settings


@dataclass(frozen=True)
class Launch:
    """What was given on the command line, which comes before anything that is remembered."""

    rig: Path | None = None
    calibration: Path | None = None
    asked: Settings | None = None

    @property
    def profile(self) -> Path | None:
        """The rig's file. The default simulated rig has none."""
        from deep2live.hardware.profile import MOCK_PROFILE, file_of

        path = file_of(self.rig)
        return None if path == MOCK_PROFILE else path.resolve()


def last_rig() -> Path | None:
    """None for the simulated rig, and for one whose file has gone."""
    note = _last_rig_file()
    path = Path(note.read_text("utf-8")) if note.is_file() else None
    return path if path is not None and path.is_file() else None


def remember_rig(profile: Path | None) -> None:
    _last_rig_file().write_text(str(profile or ""), "utf-8")


def _last_rig_file() -> Path:
    return cache_folder("window") / "last-rig.txt"
