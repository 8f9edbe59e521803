"""Which reader takes which file."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from deep2live.errors import InputError
from deep2live.sources.files import cameras, containers, ome_tiff, scanimage, tiff
from deep2live.sources.files.source import Source
from deep2live.sources.files.stored_array import array_source
from deep2live.storage.tiff_writer import SUFFIXES as TIFF_SUFFIXES


def _open_png(path: Path, variable: str | None, option: str) -> Source:
    frame = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if frame is None:
        raise ValueError("it is not a whole PNG image")
    if frame.ndim != 2:
        raise InputError(f"{path} is a colour image. Give the camera's grey frames.")
    return array_source(path, frame, frame.shape)


READERS = {
    **dict.fromkeys(TIFF_SUFFIXES, tiff.open_tiff),
    ome_tiff.COMPANION_SUFFIX: ome_tiff.open_ome,
    ".png": _open_png,
    ".sif": cameras.open_sif,
    **dict.fromkeys((".fits", ".fit", ".fts"), cameras.open_fits),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), containers.open_hdf5),
    ".mat": containers.open_matlab,
    ".npy": containers.open_npy,
}


def open_file(path: Path, variable: str | None, option: str) -> Source:
    """The file, and any others that its own metadata lead to."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path} is of no known type. Give a folder, or {', '.join(READERS)}.")
    return reader(path, variable, option)


def open_alone(path: Path, variable: str | None, option: str) -> Source:
    """Only the frames in this very file."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return open_file(path, variable, option)
    with tifffile.TiffFile(path) as file:
        if file.is_scanimage:
            return scanimage.open_files([path])
        if not file.is_ome or ome_tiff.is_one_of_several(file):
            return tiff.open_plain(path, file, variable, option)
    return ome_tiff.open_ome(path, variable, option)
