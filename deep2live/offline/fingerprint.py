"""Telling whether a job's input is still what it was, without reading it all."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


class WholePaths:
    """A base for a frozen dataclass of options, which makes each of its paths absolute.

    A job is then the same job from any working folder, also on a cluster's workers.
    """

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Path):
                object.__setattr__(self, name, value.resolve())


def fingerprint_of(options: object, paths: Iterable[Path]) -> str:
    """Changes with the options, and when any of these files, or any in these folders, does."""
    digest = hashlib.sha256(repr(options).encode())
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():
                found = file.stat()
                # A copy may keep the size and the modification time, but not the change time.
                stamp = str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns
                digest.update(repr(stamp).encode())
    return digest.hexdigest()
