"""The job behind `volume`: de-scattering saved plain z-stacks."""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from deep2live.errors import InputError, StorageError
from deep2live.files import replacing
from deep2live.methods.interface import Burst, OnProgress
from deep2live.methods.stacks import StackMethod
from deep2live.offline.fingerprint import WholePaths, fingerprint_of
from deep2live.offline.hyperstack import write_hyperstacks
from deep2live.offline.job import Done, ImageOf, Work
from deep2live.offline.recording import Recording, of_files, of_session
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.sources.files import open_source
from deep2live.sources.files.cutting import into_stacks
from deep2live.storage import tiff_writer
from deep2live.storage.rescue import RescuedSession, blank_result
from deep2live.storage.session import Session, is_session
from deep2live.storage.session_writer import RESERVE_BYTES


@dataclass(frozen=True)
class StackJob(WholePaths):
    """The geometry that is given here replaces the file's."""

    input: Path
    model: Path | None = None
    backend: str = "auto"
    variable: str | None = None
    plane_axis: int | None = None
    stack_planes: int | None = None
    pixel_um: float | None = None
    step_um: float | None = None
    depth_um: float | None = None
    scattering_length_um: float | None = None
    uncertainty: bool = False  # whether to keep it for every voxel

    def open(self, output: Path) -> Work:
        with ExitStack() as files:
            saved = (
                _from_session(self.input) if is_session(self.input) else _from_files(self, files)
            )
            given = {name: getattr(self, name) for name in StackGeometry.model_fields}
            stated = saved.geometry | {k: value for k, value in given.items() if value is not None}
            try:
                geometry = StackGeometry.stated(**stated)
            except InputError as error:
                raise InputError(
                    f"{error} The options overrule what {self.input} states."
                ) from error
            plane_count, shape = saved.recordings[0].plane_count, saved.fields["shape"]
            frame_count = sum(recording.burst_count for recording in saved.recordings)
            _require_room(output, (1 + self.uncertainty) * frame_count * math.prod(shape))
            engine = VolumeReconstructor(self.model, self.backend)
            engine.prepare((plane_count, *shape))
            scratch_folder = output.resolve().parent
            method = StackMethod(engine, geometry, plane_count, self.uncertainty, scratch_folder)
            fields = {
                "pattern_count": 1,
                "plane_count": plane_count,
                # Only a voxel size that was stated goes into the output, never an assumed one.
                "pixel_um": stated["pixel_um"],
                "step_um": stated["step_um"],
                "volume": geometry,
                "keeps_uncertainty": self.uncertainty,
            }
            return Work(
                parts=[_Stacks(recording, method) for recording in saved.recordings],
                method=method,
                threads=1,  # the network uses every core, and a stack much memory
                fields=saved.fields | fields,
                calibration=None,
                notes=saved.notes + geometry.cautions(plane_count),
                fingerprint=fingerprint_of(self, saved.files),
                write_tiff=_write_tiff,
                close=files.pop_all().close,
            )


@dataclass(frozen=True)
class _SavedStacks:
    recordings: list[Recording]
    fields: dict[str, Any]  # for the header of each result
    geometry: dict[str, float | None]  # fields of a StackGeometry; None where nothing is known
    notes: list[str]
    files: tuple[Path, ...]


def _from_files(job: StackJob, files: ExitStack) -> _SavedStacks:
    source = files.enter_context(open_source(job.input, job.variable))
    cut = into_stacks(source, job.plane_axis, job.stack_planes)
    return _SavedStacks(
        recordings=of_files(cut),
        fields={"shape": cut.source.frame_shape},
        geometry={"pixel_um": source.pixel_um, "step_um": source.step_um},
        notes=cut.notes,
        files=source.files,
    )


def _from_session(path: Path) -> _SavedStacks:
    session = RescuedSession(path)
    info, count = session.info, session.burst_count
    if info.pattern_count > 1:
        raise InputError(f"{path} holds patterned bursts. Use `deep2live reconstruct` for those.")
    if count == 0:
        raise InputError(f"{path} holds no plane, so there is nothing to de-scatter.")
    plane_count = min(info.plane_count, count)  # a lone unfinished stack is still worth having
    whole = count // plane_count * plane_count
    unfinished = f"The last {count - whole} planes of {path} make no whole stack, and are left out."
    stated = info.volume.model_dump() if info.volume else {}
    return _SavedStacks(
        recordings=[replace(of_session(session), burst_count=whole, plane_count=plane_count)],
        fields=info.inherited(),
        geometry={"step_um": info.step_um} | stated | {"pixel_um": info.pixel_um},
        notes=session.notes() + [unfinished] * (whole < count),
        files=(path,),
    )


def _require_room(output: Path, voxel_count: int) -> None:
    """For the partial result, and beside it a stack's scratch file or the TIFF."""
    needed_bytes = 8 * voxel_count + RESERVE_BYTES
    if needed_bytes > shutil.disk_usage(output.resolve().parent).free:
        raise StorageError(
            f"{output} needs {needed_bytes / 1e9:.1f} GB. Free some space or choose another disk."
        )


@dataclass
class _Stacks:
    """A plane that a session has lost goes in as not measured, and comes out blank."""

    recording: Recording
    method: StackMethod

    def block(self, bursts: range, on_progress: OnProgress = lambda *_: None) -> Iterator[Done]:
        span, session = self.method.span, self.recording.session
        for start in range(0, len(bursts), span):
            records = {
                index: self.recording.record(index) for index in bursts[start : start + span]
            }

            def read(index: int, records: dict[int, Any] = records) -> Burst:
                frames = session.burst(index) if session else self.recording.frames(index)
                return Burst(frames, records[index].order, records[index].time_s)

            def report(done: int, total: int, start: int = start) -> None:
                on_progress(start * total + span * done, len(bursts) * total)

            for image in self.method.images(read, bursts[start : start + span], report):
                if session and image.burst in session.lost_bursts:
                    image = replace(image, result=blank_result(session.info.shape))
                yield Done(image, records[image.burst])

    def confirm(self, done: Done) -> Done:
        return done

    def resume(self, partial: Session) -> None:
        """Stacks do not depend on each other."""

    def annotate(self, result: Session) -> None:
        """Regions drawn on single raw planes mean nothing in a volume."""


def _write_tiff(results: list[tuple[Recording, Session]], image_of: ImageOf, path: Path) -> None:
    if len(results) > 1:
        write_hyperstacks(results, image_of, path, prefers_imagej=True)
        return
    ((_, result),) = results
    info, count = result.info, result.burst_count
    shape = (count // info.plane_count, info.plane_count, *info.shape)
    planes = (image_of(result, index) for index in range(count))
    with replacing(path) as scratch:
        voxel_um = info.pixel_um, info.step_um
        tiff_writer.write_stacks(scratch, planes, shape, voxel_um, "simulated" * info.simulated)
