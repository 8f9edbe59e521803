"""Writing a session so that it is valid on disk at every moment."""

import math
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from deep2live.arrays import Array, Counts
from deep2live.calibration.calibration import Calibration
from deep2live.errors import HeldError, InputError, StorageError
from deep2live.files import patiently, remove, require_new
from deep2live.reconstruction.reconstructor import Reconstruction
from deep2live.storage.calibration_file import save_calibration
from deep2live.storage.ome_zarr import describe_images
from deep2live.storage.parts import list_parts
from deep2live.storage.session_format import BurstRecord, SessionInfo, middle_s
from deep2live.storage.session_layout import arrays_of
from deep2live.storage.zarr_io import (
    FORMAT_VERSIONS,
    GrowingArray,
    commit,
    file_of,
    read_header,
    write_array,
    write_group,
    write_header,
    write_json,
    writing,
)

RESERVE_BYTES = 64 * 2**20  # left free, so that the session can be closed and the PC still works
CLOSING_PATIENCE_S = 600.0  # time enough for a person to close the program that holds a file
_APPEND_PATIENCE_S = 0.02
_MAX_STAGED_BYTES = 2**29
_PACE_BURSTS = 256
_LONGEST_NAME = "reconstruction/0/c.9999999.0.9999.0.0"


class SessionWriter:
    """One thread appends bursts, in order. Another may store their images, in any."""

    def __init__(self, path: Path, info: SessionInfo) -> None:
        """Open a session that `create` made, to go on writing it."""
        if read_header(path)["version"] < FORMAT_VERSIONS[info.kind]:
            raise InputError(f"An older deep2live began {path}. Remove it, and start again.")
        self.path, self.info = path, info
        arrays = {name: GrowingArray(path / name) for name in arrays_of(info)}
        self._raw = arrays.get("raw/0")
        self._images = arrays.get("reconstruction/0")
        self._uncertainty = arrays.get("uncertainty/0")
        self._frame_log = arrays["log/frames"]
        self._burst_log = arrays["log/bursts"]
        self._image_log = arrays["log/images"]
        self._support = arrays["log/support"]
        self.appended_count = self.burst_count  # ahead of it while another program holds a file
        self._described_count = 0  # the bursts from which the scales on disk were measured
        self._reconstructed_ahead: set[int] = set()
        self._storing = threading.Lock()
        self._takes_images = True

    @classmethod
    def create(
        cls, path: Path, info: SessionInfo, calibration: Calibration | None
    ) -> SessionWriter:
        require_new(path)
        try:
            path.mkdir()  # only one of two racing runs gets past this
        except FileExistsError as error:
            raise InputError(f"Another run is writing {path}. Choose another name.") from error
        with writing(path):
            write_group(path / "log")
            _require_short_enough(path)
            describe_images(path, info)
            for name, metadata in arrays_of(info).items():
                write_json(path / name / "zarr.json", metadata)
            if calibration is not None:
                save_calibration(calibration, path / "calibration")
            write_header(path, info.kind, info.model_dump(mode="json"))
        return cls(path, info)

    @property
    def burst_count(self) -> int:
        """Bursts that are safely on disk."""
        return len(self._burst_log)

    @property
    def reconstructed_count(self) -> int:
        """Bursts up to the first that has no reconstruction."""
        return len(self._support)

    def has_image(self, burst: int) -> bool:
        return burst < self.reconstructed_count or burst in self._reconstructed_ahead

    def ends_a_file(self, burst: int) -> bool:
        """An append that stops at any other burst leaves a file that has to be written again."""
        assert self._raw is not None
        this, following = (self.info.raw_index_of(index) for index in (burst, burst + 1))
        return file_of(self._raw.metadata, this) != file_of(self._raw.metadata, following)

    def append(self, records: Sequence[BurstRecord], bursts: Sequence[Counts] = ()) -> None:
        """Never waits long for a file that is held: what belongs in it is kept for `catch_up`."""
        first = self.appended_count
        self._require_room(first + len(records), sum(burst.nbytes for burst in bursts))
        frame_rows = [
            np.column_stack([r.order, r.camera_time_s, r.host_time_s, r.time_s]) for r in records
        ]
        burst_rows = [(r.verdict, r.saturated_share, *r.stage_um, r.laser_power) for r in records]
        self._frame_log.stage_rows(first, np.array(frame_rows, float))
        self._burst_log.stage_rows(first, np.array(burst_rows, float))
        for index, burst in enumerate(bursts, first):
            assert self._raw is not None
            self._raw.stage(self.info.raw_index_of(index), burst)
        self.appended_count += len(records)
        with suppress(HeldError):
            self.catch_up(_APPEND_PATIENCE_S)
        if self._raw is not None and self._raw.staged_bytes > _MAX_STAGED_BYTES:
            self.catch_up()

    def catch_up(self, patience_s: float | None = None) -> None:
        """Get every appended burst onto the disk, or raise."""
        try:
            with writing(self.path):
                patiently(self._publish_bursts, self.path, patience_s)
        except StorageError:
            self.appended_count = self.burst_count  # the rest was not written, and never will be
            raise

    def _publish_bursts(self) -> None:
        count = self.appended_count
        commit(_present(self._raw, self._frame_log, self._burst_log))
        # Data first and shape second, or a crash would leave a false all-zero burst.
        self._frame_log.publish(count)
        if self._raw is not None:
            self._raw.publish(count // self.info.bursts_per_time_point)
        self._burst_log.publish(count)
        # Early, so that a session which crashes has its scales too.
        if self._described_count < min(count, self.info.bursts_per_time_point + 1):
            self._describe()
            for folder in (self.path / "log", self.path):
                write_header(folder, self.info.kind, self.info.model_dump(mode="json"), 0)
            self._described_count = count

    def store(self, results: dict[int, Reconstruction]) -> None:
        """Store reconstructions of bursts that have been appended.

        Every burst of a step is given, each with the step's one image.
        """
        if max(results, default=-1) >= self.burst_count:
            self.catch_up()
        steps = {self.info.place_of(index): result for index, result in results.items()}
        for (time_point, plane), result in steps.items():
            if self._images is not None:
                self._images.stage((time_point, 0, plane), result.image)
            if self._uncertainty is not None:
                assert result.uncertainty is not None
                self._uncertainty.stage((time_point, 0, plane), result.uncertainty)
        for index, result in results.items():
            self._image_log.stage((index,), self._image_row(result))
            self._support.stage((index,), np.array(result.support, float))
        with self._storing, writing(self.path):
            if not self._takes_images:
                raise StorageError(f"{self.path} is being closed, and takes no more images.")
            patiently(lambda: self._publish_images(set(results)), self.path)

    def refuse_more_images(self) -> None:
        """So that the session can be closed while another thread is still making them."""
        with self._storing:
            self._takes_images = False

    def _publish_images(self, bursts: set[int]) -> None:
        images = _present(self._images, self._uncertainty)
        commit([*images, self._image_log, self._support])
        made, whole = self._reconstructed_ahead | bursts, self.reconstructed_count
        while whole in made:
            whole += 1
        for array in images:
            array.publish(whole // self.info.bursts_per_time_point)
        self._image_log.publish(whole)
        self._support.publish(whole)
        self._reconstructed_ahead = {burst for burst in made if burst >= whole}

    def _image_row(self, result: Reconstruction) -> Array:
        shifts_px = result.shifts_px
        if shifts_px is None:
            shifts_px = np.full((self.info.pattern_count, 2), np.nan)
        judged = float(result.trust), result.relative_error, *result.pattern_shift_px
        return np.concatenate([judged, shifts_px.ravel()])

    def keep_leftover(self, frames: Counts, patterns: Array) -> None:
        """Keep the frames of a burst that a stop cut short."""
        with writing(self.path):
            write_group(self.path / "leftover")
            write_array(self.path / "leftover/patterns", ("frame",), patterns.astype(np.int16))
            write_array(self.path / "leftover/frames", ("frame", "y", "x"), frames)

    def close(self, error: str | None = None, image_error: str | None = None) -> None:
        """List all that is in the folder by now, and mark the session as ended."""
        if self.appended_count > self.burst_count and error is None:
            self.catch_up(CLOSING_PATIENCE_S)
        ending = {"complete": error is None, "error": error, "image_error": image_error}
        self.info = self.info.model_copy(update=ending)
        counts = {"burst_count": self.burst_count, "image_count": self.reconstructed_count}

        def write_ending(folder: Path, lists_parts: bool) -> None:
            fields = self.info.model_dump(mode="json") | counts | {"lists_parts": lists_parts}
            write_header(folder, self.info.kind, fields, CLOSING_PATIENCE_S)

        is_listed = False
        with writing(self.path):
            try:
                patiently(self._describe, self.path, CLOSING_PATIENCE_S)
                write_ending(self.path / "log", lists_parts=True)
                patiently(lambda: list_parts(self.path), self.path, CLOSING_PATIENCE_S)
                is_listed = True
            finally:  # on a full disk, the header may still fit
                write_ending(self.path, is_listed)

    def _describe(self) -> None:
        """Give the images their measured time scale, and their place on the stage."""
        if self.burst_count:
            self.info = self.info.model_copy(update=self._measured_pace())
            origin_um = self._burst_log.data[0, 2:5].read().result()
            describe_images(self.path, self.info, origin_um, patience_s=0)

    def _measured_pace(self) -> dict[str, float | None]:
        """The nominal interval knows nothing of readouts and moves."""
        count, info = self.burst_count, self.info
        recent_s = self._frame_log.data[max(count - _PACE_BURSTS, 0) : count, :, 3].read().result()
        if not np.isfinite(recent_s).all():
            return {}
        steps_s = np.diff(recent_s if info.pattern_count > 1 else recent_s.ravel())
        period_s = float(steps_s.mean()) if steps_s.size else None
        interval_s = info.interval_s
        if later_points := (count - 1) // info.bursts_per_time_point:
            ends = [0, later_points * info.bursts_per_time_point]
            ends_s = self._frame_log.data[ends, :, 3].read().result()
            interval_s = float(np.diff(middle_s(ends_s))[0]) / later_points
        elif period_s and info.plane_count == 1:
            interval_s = period_s * info.pattern_count * info.bursts_per_step
        return {"frame_period_s": period_s, "interval_s": interval_s}

    def _require_room(self, burst_count: int, incoming_bytes: int) -> None:
        owed = burst_count - self.reconstructed_count - len(self._reconstructed_ahead)
        step_bytes = 4 * len(_present(self._images, self._uncertainty)) * math.prod(self.info.shape)
        needed = incoming_bytes + owed * step_bytes // self.info.bursts_per_step + RESERVE_BYTES
        if shutil.disk_usage(self.path).free < needed:
            raise StorageError(
                f"The disk under {self.path} is almost full, so recording stopped after "
                f"{self.burst_count} bursts. Free some space or choose another disk."
            )


def _present(*arrays: GrowingArray | None) -> list[GrowingArray]:
    return [array for array in arrays if array is not None]


def _require_short_enough(path: Path) -> None:
    """File names grow with the recording, and must not pass the system's limit halfway through."""
    trial = path / ("." + "x" * len(_LONGEST_NAME))
    try:
        write_json(trial, None)
    except ValueError as error:
        remove(path)
        raise InputError(
            f"The path {path} leaves no room for the names of a session's files. Choose a shorter "
            "one, or on Windows enable long paths."
        ) from error
    remove(trial)
