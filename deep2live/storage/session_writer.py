"""Writing a session so that it is valid on disk at every moment."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deep2live.arrays import Array, Counts
from deep2live.calibration.calibration import Calibration
from deep2live.errors import InputError, StorageError
from deep2live.files import require_new
from deep2live.reconstruction.reconstructor import Reconstruction
from deep2live.storage.calibration_file import save_calibration
from deep2live.storage.session_format import BURST_COLUMNS, FRAME_COLUMNS, BurstRecord, SessionInfo
from deep2live.storage.zarr_io import GrowingArray, write_array, write_group, write_header, writing

RESERVE_BYTES = 64 * 2**20  # left free, so that the session can be closed and the PC still works
_LOG_CHUNK_BURSTS = 64


class SessionWriter:
    """Use from one thread. Bursts are appended in order; reconstructions may come in any."""

    def __init__(self, path: Path, info: SessionInfo) -> None:
        """Open a session that `create` made, to go on writing it."""
        self.path, self.info = path, info
        self._raw = GrowingArray(path / "raw/0") if info.kind == "session" else None
        self._images = GrowingArray(path / "reconstruction/0")
        self._frame_log, self._burst_log, self._support = (
            GrowingArray(path / "log" / name) for name in ("frames", "bursts", "support")
        )
        self._reconstructed_ahead: set[int] = set()

    @classmethod
    def create(
        cls, path: Path, info: SessionInfo, calibration: Calibration | None
    ) -> "SessionWriter":
        require_new(path)
        try:
            path.mkdir()  # only one of two racing runs gets past this
        except FileExistsError as error:
            raise InputError(f"Another run is writing {path}. Choose another name.") from error
        with writing(path):
            if info.kind == "session":
                _create_image(path / "raw", info, info.pattern_count, "uint16")
            _create_image(path / "reconstruction", info, 1, "float32")
            write_group(path / "log")
            for name, axes, columns in [
                (
                    "frames",
                    {"frame": info.pattern_count, "column": len(FRAME_COLUMNS)},
                    FRAME_COLUMNS,
                ),
                ("bursts", {"column": len(BURST_COLUMNS)}, BURST_COLUMNS),
                ("support", {}, ()),
            ]:
                chunk = (_LOG_CHUNK_BURSTS, *axes.values())
                GrowingArray.create(
                    path / "log" / name, {"burst": 0} | axes, chunk, "float64", {"columns": columns}
                )
            if calibration is not None:
                save_calibration(calibration, path / "calibration")
            _write_info(path, info)
        return cls(path, info)

    @property
    def burst_count(self) -> int:
        """Bursts that are safely on disk."""
        return len(self._burst_log)

    @property
    def reconstructed_count(self) -> int:
        """Bursts up to the first that has no reconstruction."""
        return len(self._support)

    def lacking_reconstruction(self) -> list[int]:
        pending = range(self.reconstructed_count, self.burst_count)
        return [index for index in pending if index not in self._reconstructed_ahead]

    def append(self, records: Sequence[BurstRecord], bursts: Sequence[Counts] = ()) -> None:
        first, planes = self.burst_count, self.info.plane_count
        last = first + len(records)
        self._require_room(last, sum(burst.nbytes for burst in bursts))
        frame_rows = [np.column_stack([r.order, r.camera_time_s, r.host_time_s]) for r in records]
        burst_rows = [(float(r.verdict), r.saturated_share, *r.stage_um) for r in records]
        with writing(self.path):
            commits = [
                self._frame_log.data[first:last].write(np.array(frame_rows, float)),
                self._burst_log.data[first:last].write(np.array(burst_rows)),
            ]
            for index, burst in enumerate(bursts, first):
                assert self._raw is not None
                place = self._raw.data[index // planes, :, index % planes]
                commits.append(place.write(burst, can_reference_source_data_indefinitely=True))
            _await_all(commits)
            # Data first and shape second, or a crash would leave a false all-zero burst.
            self._frame_log.publish(last)
            if self._raw is not None:
                self._raw.publish(last // planes)
            self._burst_log.publish(last)
            for index in range(first, first + len(bursts)):
                assert self._raw is not None
                self._raw.uncache(index // planes, 0, index % planes, 0, 0)

    def store(self, results: dict[int, Reconstruction]) -> None:
        """Store reconstructions of bursts that have been appended."""
        planes, commits = self.info.plane_count, []
        with writing(self.path):
            for index, result in results.items():
                commits.append(
                    self._images.data[index // planes, 0, index % planes].write(result.image)
                )
                commits.append(self._support.data[index].write(result.support))
            _await_all(commits)
            self._reconstructed_ahead.update(results)
            whole = self.reconstructed_count
            while whole in self._reconstructed_ahead:
                self._reconstructed_ahead.remove(whole)
                whole += 1
            self._images.publish(whole // planes)
            self._support.publish(whole)

    def keep_leftover(self, frames: Counts, patterns: Array) -> None:
        """Keep the frames of a burst that a stop cut short."""
        with writing(self.path):
            write_group(self.path / "leftover")
            write_array(self.path / "leftover/patterns", ("frame",), patterns.astype(np.int16))
            write_array(self.path / "leftover/frames", ("frame", "y", "x"), frames)

    def close(self, error: str | None = None) -> None:
        self.info = self.info.model_copy(update={"complete": error is None, "error": error})
        with writing(self.path):
            _write_info(self.path, self.info)

    def _require_room(self, burst_count: int, incoming_bytes: int) -> None:
        owed = burst_count - self.reconstructed_count - len(self._reconstructed_ahead)
        needed = incoming_bytes + owed * 4 * self.info.shape[0] * self.info.shape[1] + RESERVE_BYTES
        if shutil.disk_usage(self.path).free < needed:
            raise StorageError(
                f"The disk under {self.path} is almost full, so recording stopped after "
                f"{self.burst_count} bursts. Free some space or choose another disk."
            )


def _await_all(commits: list[Any]) -> None:
    for commit in commits:  # no write may still be reading its source when one of them raises
        commit.exception()
    for commit in commits:
        commit.result()


def _write_info(path: Path, info: SessionInfo) -> None:
    write_header(path, info.kind, info.model_dump(mode="json"))


def _create_image(path: Path, info: SessionInfo, channels: int, dtype: str) -> None:
    """An OME-Zarr 0.5 image with one chunk per burst."""
    axes = [
        ("t", "time", "second", info.interval_s),
        ("c", "channel", None, None),
        ("z", "space", "micrometer", info.step_um and abs(info.step_um)),
        ("y", "space", "micrometer", info.pixel_um),
        ("x", "space", "micrometer", info.pixel_um),
    ]
    scale = {"type": "scale", "scale": [size or 1.0 for *_, size in axes]}
    multiscale = {
        "name": path.name,
        "axes": [{"name": n, "type": t} | ({"unit": u} if size else {}) for n, t, u, size in axes],
        "datasets": [{"path": "0", "coordinateTransformations": [scale]}],
    }
    rendering = [
        {
            "label": f"frame {index}" if dtype == "uint16" else info.method,
            "active": index == 0,
            "color": "FFFFFF",
            "window": {"min": 0, "max": 65535, "start": 0, "end": 2000 if channels > 1 else 500},
        }
        for index in range(channels)
    ]
    ome = {"version": "0.5", "multiscales": [multiscale], "omero": {"channels": rendering}}
    write_group(path, {"ome": ome})
    sizes = dict(zip("tczyx", (0, channels, info.plane_count, *info.shape), strict=True))
    GrowingArray.create(path / "0", sizes, (1, channels, 1, *info.shape), dtype)
