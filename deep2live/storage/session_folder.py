"""A session's folder: its header, its arrays, and which of its files are faulty."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from deep2live.arrays import Array
from deep2live.errors import InputError, StorageError
from deep2live.storage import expected_parts, parts
from deep2live.storage.parts import Faults
from deep2live.storage.session_format import (
    SessionInfo,
)
from deep2live.storage.session_layout import arrays_of
from deep2live.storage.zarr_io import LazyArray, NewerFormatError, file_of, file_shape, read_header


class SessionFolder:
    """The files under a `Session`, which gives them their meaning."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._header = header = _read_either_header(path)
        if header["kind"] == "calibration":
            raise InputError(f"{path} is a calibration. Give a recorded session.")
        try:
            self.info = SessionInfo.model_validate(header)
        except ValidationError as error:
            raise InputError.from_validation(f"The header of {path} is damaged", error) from error
        self.version: int = header["version"]
        self._layout = arrays_of(self.info, self.version)
        # Lengths are read in the reverse of the order that a writer publishes them in.
        image_count = self._count("image_count", "log/support", "log/images")
        burst_count = self._count("burst_count", "log/bursts", "log/frames")
        if burst_count is None:
            raise StorageError(f"The logs of {path} are missing or damaged. Restore a copy.")
        self.burst_count = burst_count
        self.image_count = min(image_count or 0, burst_count)

    @property
    def lists_parts(self) -> bool:
        """False before version 3, and for a run that crashed or is still going."""
        return bool(self._header.get("lists_parts"))

    def has(self, part: str) -> bool:
        """Whether there is such a file or folder. Raises if there should be, but it is faulty."""
        for name, fault in self.faulty_files(part).items():
            raise StorageError(f"{self.path / name} is {fault}. Restore it from a copy.")
        return (self.path / part).exists()

    def faulty_files(self, part: str = "") -> Faults:
        """The files that are missing, cut short or stale, in one part or in all."""
        if self._listed_parts is None:
            faults = dict(self._faults_without_a_list)
            if self.lists_parts:
                is_there = (self.path / parts.PARTS_LIST).exists()
                faults[parts.PARTS_LIST] = parts.DAMAGED if is_there else parts.MISSING
        else:
            faults = parts.compare(self.path, self._listed_parts, part)
        if not part and (fault := self._header_fault(copy_is_sound="log/zarr.json" not in faults)):
            faults["zarr.json"] = fault
        return {name: fault for name, fault in faults.items() if parts.within(name, part)}

    def _gaps_in(self, log: str) -> list[int]:
        count = self.burst_count if log in ("log/frames", "log/bursts") else self.image_count
        return np.flatnonzero(self._readable_rows(log, count)[1]).tolist()

    def _readable_rows(self, name: str, count: int) -> tuple[Array, Array]:
        """A log with NaN in the rows that are lost, and which those are."""
        log = self._array(name, count)
        rows, is_lost = np.full(log.shape, np.nan), np.ones(count, bool)
        stale = self.faulty_files(name)
        rows_per_file = file_shape(log.metadata)[0]
        for first in range(0, count, rows_per_file):
            own = slice(first, first + rows_per_file)
            if f"{name}/{file_of(log.metadata, (first,))}" not in stale:
                with suppress(StorageError):
                    rows[own], is_lost[own] = log[own], False
        if name == "log/frames":  # an early copy of a file has zeros where later rows belong
            is_lost |= ~rows.any(axis=(1, 2)) & (np.arange(count) > 0)
            rows[is_lost] = np.nan
        return rows, is_lost

    def _header_fault(self, copy_is_sound: bool) -> str | None:
        try:
            header = read_header(self.path)
        except InputError:
            return parts.DAMAGED if (self.path / "zarr.json").exists() else parts.MISSING
        if self._listed_parts is None or not copy_is_sound:
            return None
        return None if header == read_header(self.path / "log") else parts.STALE

    @cached_property
    def _listed_parts(self) -> parts.Parts | None:
        with suppress(StorageError):
            return parts.read_parts(self.path) if self.lists_parts else None
        return None

    @cached_property
    def _faults_without_a_list(self) -> Faults:
        return expected_parts.find_faults(self.path, self.info, self.version)

    def _count(self, field: str, *logs: str) -> int | None:
        """A finished session's header has it. Otherwise, either of two logs is that long."""
        if field in self._header:
            return int(self._header[field])
        for name in logs:
            with suppress(StorageError):
                return len(LazyArray(self.path / name))
        return None

    def _array(self, name: str, length: int, dtype: str | None = None) -> LazyArray:
        if name not in self._layout:
            raise InputError(f"{self.path} holds images but no raw frames. Give the original data.")
        try:
            return LazyArray(self.path / name, length, dtype=dtype)
        except StorageError:
            return LazyArray(self.path / name, length, self._layout[name], dtype)


def _read_either_header(path: Path) -> dict[str, Any]:
    """From version 3 on, the `log` group carries a copy."""
    try:
        return read_header(path)
    except NewerFormatError:
        raise
    except InputError as error:
        try:
            return read_header(path / "log")
        except InputError:
            raise error from None
