"""Memory that several processes map, and that goes when the last of them does."""

import ctypes
import mmap
import os
import sys
import tempfile
import uuid
import weakref
from pathlib import Path
from typing import Self

_MFD_CLOEXEC = 1


class SharedBlock:
    """A block of zeros. Unpickling it maps the same memory, for as long as the original lives.

    multiprocessing's version needs a tracker process, and on Linux it is confined to /dev/shm,
    which a container makes too small for a ring.
    """

    def __init__(self, size_bytes: int) -> None:
        if sys.platform == "win32":
            self._name = f"deep2live-{uuid.uuid4().hex}"
        elif sys.platform == "linux":
            descriptor = _file_in_memory()
            self._name = f"/proc/{os.getpid()}/fd/{descriptor}"
            weakref.finalize(self, os.close, descriptor).atexit = False
            os.ftruncate(descriptor, size_bytes)
        else:
            descriptor, self._name = tempfile.mkstemp(prefix="deep2live-")
            weakref.finalize(self, os.unlink, self._name)
            os.ftruncate(descriptor, size_bytes)
            os.close(descriptor)
        self.memory = _map(self._name, size_bytes)

    def __reduce__(self) -> tuple[object, ...]:
        return self._attach, (self._name, len(self.memory))

    @classmethod
    def _attach(cls, name: str, size_bytes: int) -> Self:
        block = cls.__new__(cls)
        block._name = name
        block.memory = _map(name, size_bytes)
        return block


def _file_in_memory() -> int:
    """Its descriptor. The portable Pythons that uv installs have no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"deep2live", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _map(name: str, size_bytes: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size_bytes, tagname=name)
    with Path(name).open("r+b") as file:
        return mmap.mmap(file.fileno(), size_bytes)
