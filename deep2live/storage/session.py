"""Reading a session, whether it is finished, crashed or still being written."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from deep2live.arrays import Array, Counts, Floats
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.order import Verdict
from deep2live.errors import InputError, StorageError
from deep2live.reconstruction.trust import MIN_SUPPORT, Trust
from deep2live.storage.calibration_file import load_calibration
from deep2live.storage.session_folder import SessionFolder
from deep2live.storage.session_format import (
    BurstRecord,
    ImageLog,
    image_columns,
    middle_s,
)
from deep2live.storage.zarr_io import LazyArray
from deep2live.workers import Workers

_BURSTS_PER_CHECK = 32


class Session(SessionFolder):
    """A recording on disk, as `open_session` gives it: frames, images, times and verdicts.

    Bursts are numbered from 0 in the order in which they were taken, and a negative index counts
    from the end. Each part is read only when it is asked for, so a damaged part raises
    `StorageError` and the others can still be read. This is a snapshot: to see the bursts that
    have been recorded since, open the session again.

    Attributes:
        path: The session's folder.
        info: Its header, with fields such as `shape`, `pixel_um`, `settings` and `complete`.
            `info.place_of(burst)` gives a burst's time point and plane.
        version: The version of its format.
        burst_count: How many bursts were recorded.
        image_count: How many of them have an image. After a crash the last ones may have none.
    """

    @cached_property
    def raw(self) -> LazyArray:
        """The camera's frames as (t, frame, z, y, x), for whole time points.

        Index it like a numpy array. Only the part that you ask for is read.
        """
        return self._array("raw/0", self.burst_count // self.info.bursts_per_time_point)

    @cached_property
    def reconstruction(self) -> LazyArray:
        """The de-scattered images as (t, 1, z, y, x). Like `raw`, it is read as you index it."""
        return self._images(self.image_count // self.info.bursts_per_time_point)

    @cached_property
    def support(self) -> LazyArray | Array:
        """For each image, how well its even and its odd frames agree, from 0 to 1."""
        return self._log("log/support", self.image_count)

    @cached_property
    def calibration(self) -> Calibration | None:
        """The calibration that the images were made with, if there was one."""
        return load_calibration(self.path / "calibration") if self.has("calibration") else None

    @property
    def flagged(self) -> list[int]:
        """The bursts in which the patterns were out of step with the frames."""
        return [index for index, verdict in enumerate(self.verdicts) if verdict is Verdict.SLIPPED]

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """For each burst, the result of the pattern-order check: VERIFIED, SLIPPED or UNKNOWN."""
        return [_verdict(code) for code in self._burst_log[:, 0]]

    @cached_property
    def stage_um(self) -> Array:
        """Where the stage was, as (burst, z and y and x)."""
        return self._burst_log[:, 2:5]

    @cached_property
    def laser_powers(self) -> Array:
        """The laser's power in each burst, in the unit of the rig's profile; NaN if unknown."""
        return self._burst_log[:, 5] if self.version > 2 else np.full(self.burst_count, np.nan)

    @property
    def leftover(self) -> tuple[Counts, Array] | None:
        """The frames of a burst that a stop cut short, and the patterns that were due in them."""
        folder = self.path / "leftover"
        if not (self.has("leftover") and (folder / "frames/zarr.json").exists()):
            return None
        frames = LazyArray(folder / "frames")[:]
        return (frames, LazyArray(folder / "patterns")[: len(frames)]) if len(frames) else None

    def burst(self, index: int) -> Counts:
        """Read one burst's camera frames as (frame, y, x), in the order in which they came.

        Args:
            index: The burst's number. It may belong to a z-stack that was not finished.
        """
        return self._all_raw[self.info.raw_index_of(range(self.burst_count)[index])]

    def image(self, index: int) -> Floats:
        """Read one burst's de-scattered image (y, x).

        Args:
            index: The burst's number. Bursts that a plan pooled into one step share an image.
        """
        return self._image_in(self._all_images, index)

    def uncertainty(self, index: int) -> Floats:
        """Read the expected error of each pixel of an image, as a standard deviation.

        Only plain z-stacks that were taken live keep this, and outputs made with `--uncertainty`.

        Args:
            index: The burst's number.
        """
        if not self.info.keeps_uncertainty:
            raise InputError(
                f"{self.path} keeps no uncertainty for each pixel. Make one with `deep2live "
                "reconstruct --uncertainty`, or with `deep2live volume --uncertainty`."
            )
        return self._image_in(self._all_uncertainties, index)

    @cached_property
    def image_log(self) -> ImageLog:
        """The verdict on each image, and the motion and pattern shift that were found for it."""
        count, frame_count = self.image_count, self.info.pattern_count
        if self.version > 1:
            rows = self._log("log/images", count)[:]
            rows[np.isnan(rows[:, 0]), 0] = Trust.UNKNOWN
        else:  # it kept only the support, which can condemn an image but not clear one
            rows = np.full((count, len(image_columns(frame_count))), np.nan)
            rows[:, 0] = np.where(self.support[:] < MIN_SUPPORT, Trust.DOUBTFUL, Trust.UNKNOWN)
        # Without a calibration nothing judges an image, but the camera still reports its limit.
        rows[(rows[:, 0] == Trust.UNKNOWN) & (self._burst_log[:count, 1] > 0), 0] = Trust.SATURATED
        return ImageLog(
            trust=[Trust(int(code)) for code in rows[:, 0]],
            relative_error=rows[:, 1],
            pattern_shifts_px=rows[:, 2:4],
            frame_shifts_px=rows[:, 4:].reshape(count, frame_count, 2),
        )

    def record(self, index: int) -> BurstRecord:
        """Read what is known of one burst's frames: their patterns, their times and the stage.

        Args:
            index: The burst's number.
        """
        index = range(self.burst_count)[index]
        row = self._burst_log[index].tolist()
        order, camera_time_s, host_time_s, time_s = self._frame_columns(self._frame_log[index]).T
        is_logged = not np.isnan(order).any()
        return BurstRecord(
            order=order.astype(int) if is_logged else np.arange(len(order)),
            verdict=_verdict(row[0]) if is_logged else Verdict.UNKNOWN,
            saturated_share=row[1],
            camera_time_s=camera_time_s,
            host_time_s=host_time_s,
            time_s=time_s,
            stage_um=tuple(row[2:5]),
            laser_power=row[5] if self.version > 2 else np.nan,
        )

    @cached_property
    def frame_times_s(self) -> Array:
        """The middle of every exposure as (burst, frame), from the start of the run."""
        return self._frame_columns(self._frame_log[:])[..., 3]

    @property
    def burst_times_s(self) -> Array:
        """The time of each burst's image: the middle of its exposures."""
        return middle_s(self.frame_times_s)

    def frame_at(self, time_s: float) -> tuple[int, int]:
        """Find the frame that was being taken at a given moment.

        Args:
            time_s: A time from the start of the run, such as an event's.

        Returns:
            The burst, and the frame within it, whose exposure had last begun. A time before the
            recording gives its first frame.
        """
        starts_s = self.frame_times_s.ravel() - self.exposure_s / 2
        number = max(int(np.searchsorted(starts_s, time_s, "right")) - 1, 0)
        return divmod(number, self.info.pattern_count)

    @property
    def exposure_s(self) -> float:
        """The camera's exposure time."""
        return float(self.info.settings.get("exposure_ms", 0)) / 1000

    def damage(self) -> dict[str, list[int]]:
        """Read everything, and list each faulty part with the bursts that cannot be read in it."""
        unreadable = {
            "raw": _failing(self.burst, self.burst_count if "raw/0" in self._layout else 0),
            "reconstruction": _failing(self._read_image, self.image_count),
            "log": sorted(
                {index for name in self._layout if "log/" in name for index in self._gaps_in(name)}
            ),
        }
        faulty: dict[str, list[int]] = {name.split("/")[0]: [] for name in self.faulty_files()}
        return faulty | {part: bursts for part, bursts in unreadable.items() if bursts}

    def _read_image(self, index: int) -> None:
        if "reconstruction/0" in self._layout:
            self.image(index)
        if self.info.keeps_uncertainty:
            self.uncertainty(index)

    def _log(self, name: str, length: int) -> LazyArray | Array:
        return self._array(name, length)

    def _images(self, length: int) -> LazyArray:
        name = "reconstruction/0" if "reconstruction/0" in self._layout else "raw/0"
        return self._array(name, length, "float32")

    def _frame_columns(self, rows: Array) -> Array:
        """Version 1 has no `time_s`, and tells only when each exposure had ended."""
        if self.version > 1:
            return rows[..., :4]
        return np.concatenate([rows, rows[..., 2:3] - self.exposure_s / 2], axis=-1)

    def _image_in(self, array: LazyArray, index: int) -> Floats:
        return array[self._place_of_image(index)]

    def _place_of_image(self, index: int) -> tuple[int, int, int]:
        time_point, plane = self.info.place_of(range(self.image_count)[index])
        return time_point, 0, plane

    @property
    def _begun_time_points(self) -> int:
        return self.burst_count // self.info.bursts_per_time_point + 1

    @cached_property
    def _all_raw(self) -> LazyArray:
        return self._array("raw/0", self._begun_time_points)

    @cached_property
    def _all_images(self) -> LazyArray:
        return self._images(self._begun_time_points)

    @cached_property
    def _all_uncertainties(self) -> LazyArray:
        return self._array("uncertainty/0", self._begun_time_points)

    @cached_property
    def _burst_log(self) -> LazyArray | Array:
        return self._log("log/bursts", self.burst_count)

    @cached_property
    def _frame_log(self) -> LazyArray | Array:
        return self._log("log/frames", self.burst_count)


def _failing(read: Callable[[int], object], count: int) -> list[int]:
    def check(first: int) -> list[int]:
        return [index for index in range(count)[first:][:_BURSTS_PER_CHECK] if fails(index)]

    def fails(index: int) -> bool:
        with suppress(StorageError):
            read(index)
            return False
        return True

    with Workers(4) as pool:
        blocks = pool.map(check, range(0, count, _BURSTS_PER_CHECK))
        return [index for block in blocks for index in block]


def _verdict(code: float) -> Verdict:
    return Verdict.UNKNOWN if np.isnan(code) else Verdict(int(code))


def is_session(path: Path) -> bool:
    """Also true of one that has lost its header."""
    return (path / "log/bursts").is_dir() or (path / "log/frames").is_dir()


def open_session(path: str | Path) -> Session:
    """Open a recording for reading, whether it is finished, crashed or still being written.

    Args:
        path: The .zarr folder that `live` recorded, or that `reconstruct` or `volume` wrote.

    Returns:
        The session. No frame is read until you ask for it.
    """
    return Session(Path(path))
