"""Sessions as OME-TIFF, NWB or CSV, written one burst at a time."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.extras import needs_extra
from deep2live.files import replacing, require_new
from deep2live.methods.interface import OnProgress
from deep2live.offline.measure import traces
from deep2live.storage.about import FILE_NAME, about_for
from deep2live.storage.analysis_folder import Analysis, analysis_in, open_analysis
from deep2live.storage.annotations import read_annotations
from deep2live.storage.session import Session
from deep2live.storage.tiff_writer import SUFFIXES as TIFF_SUFFIXES
from deep2live.storage.tiff_writer import write_ome
from deep2live.storage.trace_table import write_csv

_MOST_DESCRIBED_FRAMES = 100_000  # with more, a TIFF's header would take too long to read


@dataclass(frozen=True)
class _Pictures:
    """Whole time points of a session."""

    name: str
    bursts: Iterator[Array]  # each (frame, y, x)
    shape: tuple[int, ...]  # time points, planes, frames in each, y and x
    dtype: str
    times_s: Array  # (time point, plane, frame)
    stage_um: Array  # (time point, plane, z and y and x)


def export(
    session: Session,
    path: Path,
    *,
    raw: bool = False,
    linear: bool = False,
    about: Path | None = None,
    analysis: Path | None = None,
    on_progress: OnProgress = lambda *_: None,
    image_of: Callable[[Session, int], Array] = Session.image,
) -> list[str]:
    """Write whole time points of the de-scattered images, and return any notes for the user.

    With `raw` it writes the camera's frames, and with `linear` each burst's least-squares image,
    held still. `image_of` may be `Session.uncertainty`. An NWB file also takes the facts in the
    file `about`, and the cells in the folder `analysis`.
    """
    suffix = path.suffix.lower()
    if suffix not in (*TIFF_SUFFIXES, ".nwb", ".csv"):
        raise InputError(f"{path} has no suffix that can be exported. Use .ome.tif, .nwb or .csv.")
    if raw and linear:
        raise InputError("Give either --raw or --linear.")
    if suffix != ".nwb" and (about or analysis):
        raise InputError(
            "Only NWB takes --about and --analysis. Export to .nwb, or leave them out."
        )
    require_new(path)
    with replacing(path) as scratch:
        if suffix == ".csv":
            write_csv(session, traces(session), scratch)
            cells = analysis_in(session)
            return [f"The traces of every frame are in {cells.path}."] if cells else []
        pictures = _raw(session) if raw else _linear(session) if linear else None
        pictures = _reported(pictures or _images(session, image_of), on_progress)
        if suffix == ".nwb":
            return _write_nwb(session, pictures, about, analysis, scratch)
        _write_tiff(session, pictures, scratch)
    return []


def _whole_bursts(session: Session) -> Array:
    """Their numbers, as (time point, plane, burst of the step)."""
    info = session.info
    count = session.burst_count - session.burst_count % info.bursts_per_time_point
    if count == 0:
        raise InputError(
            f"{session.path} holds no whole time point, so there is nothing to export."
        )
    return np.arange(count).reshape(-1, info.plane_count, info.bursts_per_step)


def _raw(session: Session) -> _Pictures:
    numbers = _whole_bursts(session)
    times_s = session.frame_times_s[numbers].reshape(*numbers.shape[:2], -1)
    bursts = map(session.burst, numbers.ravel().tolist())
    shape = *times_s.shape, *session.info.shape
    return _Pictures("Raw", bursts, shape, "uint16", times_s, session.stage_um[numbers[..., 0]])


def _images(session: Session, image_of: Callable[[Session, int], Array]) -> _Pictures:
    numbers = _whole_bursts(session)
    if session.image_count < numbers.size:
        raise InputError(
            f"Only {session.image_count} of the {numbers.size} bursts in {session.path} are "
            "reconstructed. Run `deep2live reconstruct` on it and export the result, or add --raw."
        )
    images = (image_of(session, burst) for burst in numbers[..., 0].ravel().tolist())
    return _one_for_each_step(session, "Reconstruction", images, numbers)


def _linear(session: Session) -> _Pictures:
    from deep2live.offline.movie import linear_movie  # slow to load

    if session.info.plane_count > 1:
        raise InputError(
            f"{session.path} has several planes. `deep2live analyse --movie` makes a movie of each."
        )
    numbers = np.arange(_whole_bursts(session).size).reshape(-1, 1, 1)
    return _one_for_each_step(
        session, "LinearInverse", linear_movie(session, len(numbers)), numbers
    )


def _one_for_each_step(
    session: Session, name: str, images: Iterator[Array], numbers: Array
) -> _Pictures:
    times_s = session.burst_times_s[numbers].mean(axis=2, keepdims=True)
    shape = *times_s.shape, *session.info.shape
    bursts = (image[None] for image in images)
    return _Pictures(name, bursts, shape, "float32", times_s, session.stage_um[numbers[..., 0]])


def _reported(pictures: _Pictures, on_progress: OnProgress) -> _Pictures:
    def bursts() -> Iterator[Array]:
        done = 0
        for burst in pictures.bursts:
            done += len(burst)
            on_progress(done, pictures.times_s.size)
            yield burst

    return replace(pictures, bursts=bursts())


def _description(session: Session) -> str:
    fields = session.info.model_dump(
        mode="json",
        include={"simulated", "software", "method", "model_sha256", "step_um", "channel"},
    )
    log = session.image_log
    findings = {
        "stage_zyx_um": _rounded(session.stage_um[0]),
        "flagged": session.flagged,
        "support": _rounded(session.support[:]),
        "trust": [verdict.label for verdict in log.trust],
        "relative_error": _rounded(log.relative_error),
        "pattern_shift_px": [_rounded(shift_px) for shift_px in log.pattern_shifts_px],
    }
    return json.dumps(fields | read_annotations(session).model_dump(mode="json") | findings)


def _rounded(values: Array) -> list[float | None]:
    return [None if np.isnan(value) else round(value, 3) for value in values.tolist()]


def _write_tiff(session: Session, pictures: _Pictures, path: Path) -> None:
    info, times_s = session.info, pictures.times_s
    metadata: dict[str, Any] = {"axes": "TZCYX", "Description": _description(session)}
    if np.isfinite(times_s).all():
        if len(times_s) > 1:
            metadata["TimeIncrement"] = float(np.diff(times_s[:, 0].mean(axis=1)).mean())
        elif info.interval_s:
            metadata["TimeIncrement"] = info.interval_s
    if times_s.size <= _MOST_DESCRIBED_FRAMES:
        # OME's z step has no sign, so the planes' own positions tell which way a stack goes.
        z_um, y_um, x_um = np.moveaxis(pictures.stage_um, 2, 0)[..., None] + np.zeros(times_s.shape)
        if info.step_um and not np.isfinite(z_um).all():
            z_um = info.step_um * np.indices(times_s.shape)[1]
        places = {"PositionX": x_um, "PositionY": y_um, "PositionZ": z_um}
        planes: dict[str, Any] = {
            name: values.ravel().tolist()
            for name, values in (places | {"DeltaT": times_s}).items()
            if np.isfinite(values).all()
        }
        planes |= {f"{name}Unit": ["µm"] * times_s.size for name in places if name in planes}
        metadata |= {"Plane": planes} if planes else {}
    frames = (frame for burst in pictures.bursts for frame in burst)
    write_ome(path, frames, pictures.shape, pictures.dtype, (info.pixel_um, info.step_um), metadata)


def _write_nwb(
    session: Session, pictures: _Pictures, about: Path | None, analysis: Path | None, path: Path
) -> list[str]:
    with needs_extra("nwb", "NWB"):
        from deep2live.storage import nwb
    facts = about_for(session, about)
    times_s = pictures.times_s[:, 0].ravel()
    movie = nwb.Movie(
        pictures.name, _description(session), pictures.bursts, pictures.shape, times_s
    )
    nwb.write(session, movie, traces(session), _cells(session, analysis), facts, path)
    lack = (
        "The file names no animal, indicator or wavelength, which DANDI requires. Put them in "
        f"{session.path.parent / FILE_NAME}, as docs/exporting.md shows."
    )
    return [] if facts else [lack]


def _cells(session: Session, folder: Path | None) -> Analysis | None:
    if folder is None:
        return analysis_in(session)
    analysis = open_analysis(folder)
    times_s = session.frame_times_s.ravel()
    is_alike = analysis.mean.shape == session.info.shape and len(analysis.times_s) == len(times_s)
    if not is_alike or abs(analysis.times_s - times_s).max() > session.exposure_s + 1e-3:
        raise InputError(
            f"{folder} is not an analysis of all of the frames of {session.path}, at their own "
            "times. Give the folder that `deep2live analyse` made of that session."
        )
    return analysis
