"""Where caches live, writing a file whole or not at all, and waiting for one that is held.

Windows lets nobody replace, rename or remove a file that another program has open. Viewers, virus
scanners and the indexer keep files open for seconds, and some keep other readers out too.
"""

import errno
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import filelock
import platformdirs

from deep2live.clock import now_s
from deep2live.errors import HeldError, InputError

PATIENCE_S = 30.0
_FIRST_PAUSE_S = 0.002
_LONGEST_PAUSE_S = 0.1


def cache_folder(topic: str) -> Path:
    root = os.environ.get("DEEP2LIVE_CACHE") or platformdirs.user_cache_dir("deep2live")
    folder = Path(root) / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def is_held(error: BaseException) -> bool:
    """Whether waiting may cure an error. tensorstore raises all of its own as ValueError."""
    denied = isinstance(error, PermissionError) or str(error).startswith("PERMISSION_DENIED")
    return isinstance(error, HeldError) or (denied and sys.platform == "win32")


def patiently[Result](
    action: Callable[[], Result], path: Path, patience_s: float | None = None
) -> Result:
    """Repeat an action on `path` for as long as it fails because a file is held."""
    deadline_s = now_s() + (PATIENCE_S if patience_s is None else patience_s)
    pause_s = _FIRST_PAUSE_S
    while True:
        try:
            return action()
        except (OSError, ValueError, HeldError) as error:
            if not is_held(error):
                raise
            if now_s() >= deadline_s:
                raise HeldError(
                    f"Windows denies access to {path} or a file in it. Close the program that "
                    "has it open, or check its permissions."
                ) from error
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def rename(finished: Path, path: Path) -> None:
    """Give a finished file or folder its name. If that stays impossible, the work is kept."""
    try:
        patiently(lambda: finished.replace(path), path)
    except HeldError as error:
        raise HeldError(
            f"The result is complete, but another program keeps it from being named {path}. "
            f"It is in {finished}: close that program, and rename it."
        ) from error


def remove(path: Path) -> bool:
    """Remove a file or folder, if there is one. False if another program keeps some of it."""

    def attempt() -> None:
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)

    try:
        patiently(attempt, path)
    except HeldError:
        return False
    except OSError as error:
        # A scanner's file can be removed while it is open, but stays in its folder until closed.
        if error.errno != errno.ENOTEMPTY:
            raise
        return False
    return True


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    is_finished = False
    try:
        yield scratch
        is_finished = True
        if scratch.is_file():  # a Zarr folder syncs its own files
            with suppress(HeldError), patiently(lambda: scratch.open("rb+"), scratch) as written:
                os.fsync(written.fileno())
        rename(scratch, path)
    except BaseException as error:
        if not (is_finished and isinstance(error, HeldError)):
            remove(scratch)
        raise


def require_new(path: Path) -> None:
    """Refuse an output path before any work is spent on it."""
    if path.exists():
        raise InputError(f"{path} already exists. Choose another name, or remove it first.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another.")


def dated_path(folder: Path, kind: str, suffix: str) -> Path:
    """A new name, such as session-20270104-153000.zarr."""
    stem = f"{kind}-{datetime.now():%Y%m%d-%H%M%S}"
    taken = len(list(folder.glob(f"{stem}*")))
    return folder / (f"{stem}-{taken + 1}{suffix}" if taken else stem + suffix)


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Be the only process that works towards `path`. A crash frees the lock."""
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        with filelock.FileLock(lock_path, timeout=0):
            try:
                yield
            finally:
                with suppress(OSError):  # Windows removes it on release instead
                    lock_path.unlink()
    except filelock.Timeout as error:
        raise InputError(f"Another run is writing {path}. Choose another name.") from error
