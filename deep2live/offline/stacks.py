"""The job behind `volume`: de-scattering saved plain z-stacks."""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deep2live.calibration.calibration import Calibration
from deep2live.calibration.order import Verdict
from deep2live.errors import InputError, StorageError
from deep2live.files import replacing
from deep2live.methods.interface import Burst, OnProgress, ReadBurst, bursts_of
from deep2live.methods.stacks import StackMethod
from deep2live.offline.job import Done, ImageOf
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.sources.files import open_source
from deep2live.storage import tiff_writer
from deep2live.storage.session import Session, open_session
from deep2live.storage.session_format import BurstRecord
from deep2live.storage.session_writer import RESERVE_BYTES

Stated = dict[str, float | None]  # fields of a StackGeometry; None where nothing is known
_UNTIMED = BurstRecord.untimed(np.zeros(1, int), Verdict.UNKNOWN)


@dataclass(frozen=True)
class StackJob:
    """The geometry that is given here replaces the file's."""

    input: Path
    model: Path | None = None
    backend: str = "auto"
    variable: str | None = None
    plane_axis: int | None = None
    pixel_um: float | None = None
    step_um: float | None = None
    depth_um: float | None = None
    scattering_length_um: float | None = None
    uncertainty: bool = False  # whether to keep it for every voxel

    @property
    def inputs(self) -> list[Path]:
        return [self.input]

    def open(self, output: Path) -> "StackWork":
        with ExitStack() as files:
            work = StackWork(self, files, output.resolve().parent)
            # The partial result, and beside it a stack's scratch file or the TIFF.
            voxels = (1 + self.uncertainty) * work.count * math.prod(work.fields["shape"])
            needed_bytes = 8 * voxels + RESERVE_BYTES
            if needed_bytes > shutil.disk_usage(output.resolve().parent).free:
                raise StorageError(
                    f"{output} needs {needed_bytes / 1e9:.1f} GB. Free some space or choose "
                    "another disk."
                )
            work.files = files.pop_all()
        return work


class StackWork:
    """Only a voxel size that was stated goes into the output, never an assumed one."""

    def __init__(self, job: StackJob, files: ExitStack, scratch_folder: Path) -> None:
        self.files = files
        self.threads = 1  # the network uses every core, and a stack much memory
        self.calibration: Calibration | None = None
        self.fields: dict[str, Any]
        engine = VolumeReconstructor(job.model, job.backend)
        self._session = open_session(job.input) if (job.input / "zarr.json").exists() else None
        stated = self._open_session(self._session) if self._session else self._open_file(job)
        given = {name: getattr(job, name) for name in StackGeometry.model_fields}
        stated |= {name: value for name, value in given.items() if value is not None}
        geometry, plane_count = StackGeometry.stated(**stated), self.fields["plane_count"]
        engine.prepare((plane_count, *self.fields["shape"]))
        self.method = StackMethod(engine, geometry, plane_count, job.uncertainty, scratch_folder)
        self.notes = geometry.cautions(plane_count)
        self.fields |= {
            "pattern_count": 1,
            "pixel_um": stated["pixel_um"],
            "step_um": stated["step_um"],
            "volume": geometry,
            "keeps_uncertainty": job.uncertainty,
        }

    def _open_file(self, job: StackJob) -> Stated:
        source = self.files.enter_context(open_source(job.input, job.variable))
        numbers = source.stack_frames(job.plane_axis)
        self.count = numbers.size
        self.fields = {"shape": source.shape[-2:], "plane_count": numbers.shape[1]}

        def read(index: int) -> Burst:
            frames = source.frames(numbers.ravel()[index : index + 1])
            return Burst(frames, _UNTIMED.order, _UNTIMED.time_s)

        self._read: ReadBurst = read
        return {"pixel_um": source.pixel_um, "step_um": source.step_um}

    def _open_session(self, session: Session) -> Stated:
        info, count = session.info, session.burst_count
        if info.pattern_count > 1:
            raise InputError(
                f"{session.path} holds patterned bursts. Use `deep2live reconstruct` for those."
            )
        if count == 0:
            raise InputError(f"{session.path} holds no plane, so there is nothing to de-scatter.")
        plane_count = min(info.plane_count, count)  # a lone unfinished stack is still worth having
        self.count = count // plane_count * plane_count
        self.fields = info.inherited() | {"plane_count": plane_count}
        self._read = bursts_of(session)
        stated = info.volume.model_dump() if info.volume else {}
        return {"step_um": info.step_um} | stated | {"pixel_um": info.pixel_um}

    def block(self, bursts: range, on_progress: OnProgress = lambda *_: None) -> Iterator[Done]:
        span = self.method.span
        for start in range(0, len(bursts), span):

            def report(done: int, total: int, start: int = start) -> None:
                on_progress(start * total + span * done, len(bursts) * total)

            for image in self.method.images(self._read, bursts[start : start + span], report):
                yield Done(image, self._session.record(image.burst) if self._session else _UNTIMED)

    def confirm(self, done: Done) -> Done:
        return done

    def resume(self, partial: Session) -> None:
        """Stacks do not depend on each other."""

    def annotate(self, result: Session) -> None:
        """Regions drawn on single raw planes mean nothing in a volume."""

    def write_tiff(self, result: Session, image_of: ImageOf, output: Path) -> None:
        info = result.info
        shape = (self.count // info.plane_count, info.plane_count, *info.shape)
        planes = (image_of(result, index) for index in range(self.count))
        with replacing(output) as scratch:
            tiff_writer.write_stacks(
                scratch, planes, shape, (info.pixel_um, info.step_um), "simulated" * info.simulated
            )

    def close(self) -> None:
        self.files.close()
