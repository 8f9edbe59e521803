"""Keeping every other deep2live on this PC away from devices that are in use."""

import hashlib
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
import platformdirs

from deep2live.errors import RigError
from deep2live.hardware.config_file import MOCK_LIBRARY, ConfigFile
from deep2live.hardware.profile import Profile

_WAIT_S = 2  # for a rig that is just being put away
_WITHOUT_HARDWARE = (MOCK_LIBRARY, "DemoCamera", "SequenceTester", "Utilities")


@contextmanager
def claimed(profile: Profile) -> Iterator[None]:
    """Hold a lock for each device, so that a copy of the .cfg is kept out too. A crash frees it."""
    with ExitStack() as locks:
        for name in sorted(_names(profile)):
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
            lock = filelock.FileLock(_folder() / f"deep2live-{digest}.lock", _WAIT_S, mode=0o666)
            try:
                locks.enter_context(lock)
            except filelock.Timeout as error:
                raise RigError(
                    "The rig is in use by another deep2live, so it was not touched. Close that "
                    "one first."
                ) from error
        yield


def _names(profile: Profile) -> set[str]:
    if profile.connection.kind == "pycromanager":
        return {f"port {profile.connection.port}"}
    assert profile.config is not None
    config = ConfigFile.read(profile.config)
    libraries = config.libraries
    if set(libraries.values()) == {MOCK_LIBRARY}:  # each user has a mock of their own
        return set()
    physical = [label for label, library in libraries.items() if library not in _WITHOUT_HARDWARE]
    return {str(profile.config.resolve()), *(repr(config.identity(label)) for label in physical)}


def _folder() -> Path:
    """One that all users share."""
    if sys.platform == "win32":
        return platformdirs.site_data_path("deep2live", appauthor=False, ensure_exists=True)
    return Path(tempfile.gettempdir())
