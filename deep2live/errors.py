"""Errors that a user can act on. Each message gives the fact, then the remedy."""

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from pydantic import ValidationError


class Deep2LiveError(Exception):
    """The base class of every error that a user can act on.

    Its message says what is wrong, and then what to do. The command line and the window show it
    without a traceback. Its subclasses are in `deep2live.errors`.
    """


class InputError(Deep2LiveError):
    """A file, array or option cannot be used as given."""

    @classmethod
    def from_validation(cls, lead: str, error: ValidationError) -> Self:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: "
            + ("no such setting" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        ]
        return cls(f"{lead}. " + "; ".join(fault.removeprefix(": ") for fault in faults) + ".")


class CalibrationError(Deep2LiveError):
    """The calibration is unusable, or does not fit the camera or the patterns."""


class BackendError(Deep2LiveError):
    """An inference back end cannot run, or gave a wrong result."""


class RigError(Deep2LiveError):
    """A device could not be loaded, or failed during a run."""


class StorageError(Deep2LiveError):
    """A session cannot be written, or is damaged."""


class HeldError(Deep2LiveError):
    """Another program keeps a file open, so Windows refuses access. Nothing is damaged."""


class DeviceError(RigError):
    """A call to a device's driver failed. `reason` has the driver's own words."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"A device failed: {self.reason}. Check its power and cables, then run "
            "`deep2live doctor`."
        )


class ShutterError(RigError):
    """The shutter did not close, so the light may be on. This takes any other error's place."""


class ImageError(Deep2LiveError):
    """Images or traces could not be made. The raw frames are not affected."""
