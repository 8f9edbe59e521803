"""Array files: .npy, HDF5, and MATLAB v5 and v7.3."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from deep2live.arrays import Array
from deep2live.calibration.calibration import MIN_SIZE_PX
from deep2live.sources.files.source import Source, pick

_PAPER_DATA_SET = "input"


def open_npy(path: Path, variable: str | None, option: str) -> Source:
    def read(numbers: Array) -> Array:
        # Mapping the file anew each time lets go of the pages that were read before.
        return _gather(np.load(path, mmap_mode="r", allow_pickle=False), numbers)

    return Source(path, np.load(path, mmap_mode="r", allow_pickle=False).shape, read)


def open_hdf5(path: Path, variable: str | None, option: str, *, matlab: bool = False) -> Source:
    file = h5py.File(path, "r")
    try:
        names: list[str] = []
        file.visit(names.append)
        arrays = {
            name.replace("/", ".") if matlab else name: item
            for name in names
            if isinstance(item := file[name], h5py.Dataset) and not name.startswith("#")
        }
        if variable is None and not matlab and _PAPER_DATA_SET in arrays:
            variable = _PAPER_DATA_SET
        data = pick(path, arrays, _likely(arrays), variable, option)
    except BaseException:
        file.close()
        raise
    if not matlab:
        return Source(path, data.shape, lambda numbers: _gather(data, numbers), file.close)
    # HDF5 shows MATLAB's (y, x, frame, burst) reversed, which leaves x and y swapped.
    shape = (*data.shape[:-2], *data.shape[:-3:-1])
    return Source(path, shape, lambda numbers: _gather(data, numbers).swapaxes(1, 2), file.close)


def open_matlab(path: Path, variable: str | None, option: str) -> Source:
    import scipy.io  # slow to import, and every command comes through this package

    if h5py.is_hdf5(path):
        return open_hdf5(path, variable, option, matlab=True)
    variables = dict(_leaves("", scipy.io.loadmat(path, simplify_cells=True)))
    arrays = {name: array.T.swapaxes(-1, -2) for name, array in variables.items()}
    data = pick(path, arrays, _likely(arrays), variable, option)
    return Source(path, data.shape, lambda numbers: _gather(data, numbers))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Arrays by their dotted names, through structs and arrays of structs."""
    if isinstance(value, dict):
        for key, field in value.items():
            yield from _leaves(f"{name}.{key}".lstrip("."), field)
    elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        for index, element in enumerate(value, 1):
            yield from _leaves(f"{name}({index})", element)
    elif isinstance(value, np.ndarray) and value.ndim >= 2:
        yield name, value


def _likely(arrays: dict[str, Any]) -> list[str]:
    return [
        name
        for name, array in arrays.items()
        if array.dtype.kind in "buif" and array.ndim >= 2 and min(array.shape[-2:]) >= MIN_SIZE_PX
    ]


def _gather(data: Any, numbers: Array) -> Array:
    if data.ndim <= 2:
        return np.array([data[()]])
    return np.array([data[np.unravel_index(number, data.shape[:-2])] for number in numbers])
