"""Where caches live, and writing a file so that readers see all of it or none."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import filelock
import platformdirs

from deep2live.errors import InputError


def cache_folder(topic: str) -> Path:
    root = os.environ.get("DEEP2LIVE_CACHE") or platformdirs.user_cache_dir("deep2live")
    folder = Path(root) / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        if scratch.is_file():  # a Zarr folder syncs its own files
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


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
