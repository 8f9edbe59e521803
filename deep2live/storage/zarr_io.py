"""Zarr v3 arrays that never claim data which is not on disk, and never hide data that is gone."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from deep2live.arrays import Array
from deep2live.errors import InputError, StorageError
from deep2live.files import is_held, patiently

type Metadata = dict[str, Any]  # the content of a zarr.json
type Index = tuple[int | slice, ...]

FORMAT_VERSIONS = {"session": 3, "reconstruction": 3, "calibration": 1, "analysis": 1}
_UNBOUNDED = 2**40
_BLOSC = {"cname": "lz4", "clevel": 1, "shuffle": "bitshuffle", "blocksize": 0}
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CHECKSUM = {"name": "crc32c"}  # without it a flipped bit is silent


class NewerFormatError(InputError):
    """The header is sound, but of a later format version."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:  # tensorstore reports a full disk as a ValueError
        reason = str(error).split(" [")[0].strip()
        raise StorageError(
            f"Writing {path} failed ({reason}). What was recorded before is kept. "
            "Free some space or choose another disk."
        ) from error


def _store(path: Path) -> dict[str, str]:
    if sys.platform == "win32":
        # tensorstore refuses the prefix of a long path, but takes that of a device path.
        folder = os.path.normpath(path.absolute()).replace("\\", "/").replace("//?/", "//./")
    else:
        folder = str(path.resolve())
    return {"driver": "file", "path": f"{folder}/"}


def write_json(path: Path, document: object, patience_s: float | None = None) -> None:
    """Replace a file in one step, and sync it."""
    store, text = ts.KvStore.open(_store(path.parent)).result(), json.dumps(document, indent=1)
    patiently(lambda: store.write(path.name, text).result(), path, patience_s)


def read_json(path: Path) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(patiently(path.read_bytes, path))
    except (OSError, ValueError) as error:
        raise StorageError(f"{path} is missing or damaged. Restore a copy.") from error
    return document


def write_group(
    path: Path, attributes: dict[str, Any] | None = None, patience_s: float | None = None
) -> None:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    write_json(path / "zarr.json", group, patience_s)


def write_header(
    path: Path, kind: str, fields: dict[str, Any], patience_s: float | None = None
) -> None:
    header = {"kind": kind, "version": FORMAT_VERSIONS[kind], **fields}
    write_group(path, {"deep2live": header}, patience_s)


def read_header(path: Path) -> dict[str, Any]:
    try:
        header: dict[str, Any] = read_json(path / "zarr.json")["attributes"]["deep2live"]
        is_newer = header["version"] > FORMAT_VERSIONS.get(header["kind"], 0)
    except (StorageError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a Zarr folder that deep2live wrote, or its zarr.json is damaged. "
            "Check the path."
        ) from error
    if is_newer:
        raise NewerFormatError(f"{path} is from a newer deep2live. Upgrade to open it.")
    return header


def array_metadata(
    axes: dict[str, int],
    chunk: Sequence[int],
    dtype: str,
    attributes: dict[str, Any] | None = None,
    chunks_per_file: Sequence[int] | None = None,
) -> Metadata:
    """`axes` gives each axis's name and size. The first is the one that grows."""
    blosc = {"name": "blosc", "configuration": _BLOSC | {"typesize": np.dtype(dtype).itemsize}}
    codecs: list[Any] = [_BYTES, blosc, _CHECKSUM]
    file_shape = np.multiply(chunk, chunks_per_file or 1).tolist()
    if file_shape != list(chunk):
        sharding = {
            "chunk_shape": list(chunk),
            "codecs": codecs,
            "index_codecs": [_BYTES, _CHECKSUM],
            "index_location": "start",  # so a file that is cut short keeps its first chunks
        }
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(axes.values()),
        "dimension_names": list(axes),
        "data_type": dtype,
        "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": file_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": codecs,
        "attributes": attributes or {},
    }


def file_shape(metadata: Metadata) -> list[int]:
    """How much of an array one file holds."""
    return list(metadata["chunk_grid"]["configuration"]["chunk_shape"])


def file_of(metadata: Metadata, index: Index) -> str:
    """The name of the file in which an indexed part of an array begins."""
    sizes = file_shape(metadata)
    starts = [(part.start or 0) if isinstance(part, slice) else part for part in index]
    starts += [0] * (len(sizes) - len(starts))
    return "c." + ".".join(str(start // size) for start, size in zip(starts, sizes, strict=True))


def _open_unbounded(path: Path, metadata: Metadata, **options: bool) -> ts.TensorStore:
    unbounded = metadata | {"shape": [_UNBOUNDED, *metadata["shape"][1:]]}
    spec = {"driver": "zarr3", "kvstore": _store(path), "metadata": unbounded, **options}
    return ts.open(spec, open=True, assume_metadata=True).result()


class GrowingArray:
    """`stage` values, `commit` them, and only then `publish` the length that shows them."""

    def __init__(self, path: Path, metadata: Metadata | None = None) -> None:
        self._path = path
        self.metadata = metadata or read_json(path / "zarr.json")
        self.data = _open_unbounded(path, self.metadata, store_data_equal_to_fill_value=True)
        self._staged: dict[str, list[tuple[Index, Array]]] = {}  # by file

    def __len__(self) -> int:
        return int(self.metadata["shape"][0])

    @property
    def staged_bytes(self) -> int:
        return sum(values.nbytes for parts in self._staged.values() for _, values in parts)

    def stage(self, index: Index, values: Array) -> None:
        """`index` lies within one file. `values` must not change until `commit` has been tried."""
        self._staged.setdefault(file_of(self.metadata, index), []).append((index, values))

    def stage_rows(self, first: int, rows: Array) -> None:
        rows_per_file = file_shape(self.metadata)[0]
        while len(rows):
            count = min(rows_per_file - first % rows_per_file, len(rows))
            self.stage((slice(first, first + count),), rows[:count])
            first, rows = first + count, rows[count:]

    def publish(self, length: int) -> None:
        """Tried once: the caller knows how long it can wait for a file that is held."""
        if length != len(self):
            grown = self.metadata | {"shape": [length, *self.metadata["shape"][1:]]}
            write_json(self._path / "zarr.json", grown, patience_s=0)
            self.metadata = grown

    def _begin_commits(self) -> Iterator[tuple[str, Any]]:
        for name, parts in list(self._staged.items()):
            whole_file = ts.Transaction()  # or the file would be written once for each part
            data = self.data.with_transaction(whole_file)
            for index, values in parts:
                data[index].write(values, can_reference_source_data_indefinitely=True).result()
            yield name, whole_file.commit_async()

    def _end_commit(self, name: str, error: BaseException | None) -> None:
        if error is not None and is_held(error):
            self._staged[name] = [
                (index, values if values.flags.owndata else values.copy())
                for index, values in self._staged[name]
            ]
            return
        del self._staged[name]
        # Linux would keep every burst in memory, and find new pages for each write.
        if sys.platform == "linux" and error is None and self.metadata["data_type"] == "uint16":
            with (self._path / name).open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def commit(arrays: Iterable[GrowingArray]) -> None:
    """Write and sync all that is staged. What belongs in a held file stays staged, as a copy."""
    commits = [(array, *begun) for array in arrays for begun in array._begin_commits()]
    # No write may still be reading its source when one of them raises.
    errors = [future.exception() for *_, future in commits]
    for (array, name, _), error in zip(commits, errors, strict=True):
        array._end_commit(name, error)
    if failures := [error for error in errors if error is not None]:
        raise min(failures, key=is_held)


def write_array(path: Path, axes: Sequence[str], values: Array) -> None:
    """Its zarr.json comes last, so a reader finds the array whole or not at all."""
    rows_per_chunk = max(min(len(values), 2**24 // values[0].nbytes), 1)
    chunk = (rows_per_chunk, *values.shape[1:])
    metadata = array_metadata(dict(zip(axes, values.shape, strict=True)), chunk, values.dtype.name)
    array = GrowingArray(path, metadata)
    array.stage_rows(0, values)
    patiently(lambda: commit([array]), path)
    write_json(path / "zarr.json", metadata)


class LazyArray:
    """Reads on indexing. A missing or damaged chunk raises, where plain Zarr would give zeros."""

    def __init__(
        self,
        path: Path,
        length: int | None = None,
        metadata: Metadata | None = None,
        dtype: str | None = None,
    ) -> None:
        """Each argument after `path` replaces what the array's zarr.json says."""
        self.path = path
        self.metadata = metadata or read_json(path / "zarr.json")
        try:
            self._store = _open_unbounded(path, self.metadata, fill_missing_data_reads=False)
        except (KeyError, TypeError, ValueError) as error:
            raise StorageError(f"{path / 'zarr.json'} is damaged. Restore a copy.") from error
        published, *sizes = self.metadata["shape"]
        self.shape: tuple[int, ...] = (published if length is None else length, *sizes)
        self.ndim = len(self.shape)
        self.dtype = np.dtype(dtype or self.metadata["data_type"])
        self.attributes: dict[str, Any] = self.metadata.get("attributes", {})

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        view = self._store[: len(self)].translate_to[0][_as_numpy_would(index, self.shape)]
        try:
            return np.asarray(patiently(lambda: view.read().result(), self.path), self.dtype)
        except ValueError as error:
            fault = "missing" if "NOT_FOUND" in str(error) else "damaged"
            raise StorageError(
                f"Part of {self.path} is {fault}. `deep2live inspect` names the bursts; "
                "restore them from a copy."
            ) from error

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


def _as_numpy_would(index: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """tensorstore neither counts from the end nor clips slices."""
    parts = list(index) if isinstance(index, tuple) else [index]
    for position, part in enumerate(parts):
        if part is Ellipsis:
            parts[position : position + 1] = [slice(None)] * (len(shape) - len(parts) + 1)
            break
    if len(parts) > len(shape):
        raise IndexError(f"{len(parts)} indices were given for {len(shape)} axes")
    for axis, part in enumerate(parts):
        if isinstance(part, slice):
            span = range(shape[axis])[part]
            parts[axis] = slice(span.start, span.stop, span.step) if span else slice(0, 0)
        else:
            parts[axis] = (
                np.arange(shape[axis])[part] if np.ndim(part) else range(shape[axis])[part]
            )
    return tuple(parts)
