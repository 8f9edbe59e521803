"""Stacks of frames in the formats that labs keep them in."""

from pathlib import Path

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.sources.files import containers, tiff
from deep2live.sources.files.source import Source
from deep2live.storage.tiff_writer import SUFFIXES as TIFF_SUFFIXES

_READERS = {
    **dict.fromkeys(TIFF_SUFFIXES, tiff.open_file),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), containers.open_hdf5),
    ".mat": containers.open_matlab,
    ".npy": containers.open_npy,
}


def open_source(path: Path, variable: str | None = None, option: str = "--variable") -> Source:
    """`variable` chooses among the arrays in one file, and `option` is how a user gives it."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    reader = tiff.open_folder if path.is_dir() else _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path} is of no known type. Give a folder, or {', '.join(_READERS)}.")
    with Source.reading(path):
        return reader(path, variable, option)


def read_stack(path: Path, variable: str | None, option: str) -> Array:
    with open_source(path, variable, option) as source:
        return source.frames()
