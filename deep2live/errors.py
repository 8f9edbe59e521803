"""Errors that a user can act on. Each message gives the fact, then the remedy."""


class Deep2LiveError(Exception):
    """Base class; the command line and the window show these without a traceback."""


class InputError(Deep2LiveError):
    """A file, array or option cannot be used as given."""


class CalibrationError(Deep2LiveError):
    """The calibration is unusable, or does not fit the camera or the patterns."""


class BackendError(Deep2LiveError):
    """An inference back end cannot run, or gave a wrong result."""


class RigError(Deep2LiveError):
    """A device could not be loaded, or failed during a run."""


class StorageError(Deep2LiveError):
    """A session cannot be written, or is damaged."""
