"""Sessions as OME-TIFF or NWB, written one burst at a time."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.files import replacing, require_new
from deep2live.methods.interface import OnProgress
from deep2live.offline.measure import traces
from deep2live.storage.annotations import read_annotations
from deep2live.storage.session import Session
from deep2live.storage.tiff_writer import SUFFIXES as TIFF_SUFFIXES
from deep2live.storage.tiff_writer import write_ome
from deep2live.storage.trace_table import write_csv


def export(
    session: Session,
    path: Path,
    *,
    raw: bool = False,
    on_progress: OnProgress = lambda *_: None,
    image_of: Callable[[Session, int], Array] = Session.image,
) -> None:
    """Write whole time points: the reconstructions, or with `raw` the camera's frames.

    `image_of` may be `Session.uncertainty`, to write that in the images' place.
    """
    writers = {**dict.fromkeys(TIFF_SUFFIXES, _write_tiff), ".nwb": _write_nwb}
    if path.suffix.lower() not in (*writers, ".csv"):
        raise InputError(f"{path} has no suffix that can be exported. Use .ome.tif, .nwb or .csv.")
    require_new(path)
    if path.suffix.lower() == ".csv":
        with replacing(path) as scratch:
            write_csv(session, traces(session), scratch)
        return
    planes = session.info.plane_count
    count = session.burst_count // planes * planes
    if count == 0:
        raise InputError(
            f"{session.path} holds no whole time point, so there is nothing to export."
        )
    if not raw and len(session.support) < count:
        raise InputError(
            f"Only {len(session.support)} of the {count} bursts in {session.path} are "
            "reconstructed. Run `deep2live reconstruct` on it and export the result, or add --raw."
        )

    def bursts() -> Iterator[Array]:
        for index in range(count):
            yield session.burst(index) if raw else image_of(session, index)[None]
            on_progress(index + 1, count)

    shape = (count // planes, planes, session.info.pattern_count if raw else 1, *session.info.shape)
    with replacing(path) as scratch:
        writers[path.suffix.lower()](session, bursts(), shape, raw, scratch)


def _description(session: Session) -> str:
    fields = session.info.model_dump(
        mode="json", include={"simulated", "software", "method", "model_sha256"}
    )
    log = session.image_log
    findings = {
        "flagged": session.flagged,
        "support": _rounded(session.support[:]),
        "trust": [verdict.label for verdict in log.trust],
        "relative_error": _rounded(log.relative_error),
        "pattern_shift_px": [_rounded(shift_px) for shift_px in log.pattern_shifts_px],
    }
    return json.dumps(fields | read_annotations(session).model_dump(mode="json") | findings)


def _rounded(values: Array) -> list[float | None]:
    return [None if np.isnan(value) else round(value, 3) for value in values.tolist()]


def _write_tiff(
    session: Session, bursts: Iterator[Array], shape: tuple[int, ...], raw: bool, path: Path
) -> None:
    info, times_s = session.info, session.burst_times_s
    metadata: dict[str, Any] = {"axes": "TZCYX", "Description": _description(session)}
    if np.isfinite(times_s).all():
        middles_s = times_s[: shape[0] * shape[1]]
        if shape[0] > 1:
            metadata["TimeIncrement"] = float(np.diff(middles_s[:: shape[1]]).mean())
        elif info.interval_s:
            metadata["TimeIncrement"] = info.interval_s
        if not raw:  # one entry per raw frame would make the header grow 32 times as fast
            metadata["Plane"] = {"DeltaT": middles_s.tolist()}
    frames, dtype = (frame for burst in bursts for frame in burst), "uint16" if raw else "float32"
    write_ome(path, frames, shape, dtype, (info.pixel_um, info.step_um), metadata)


def _write_nwb(
    session: Session, bursts: Iterator[Array], shape: tuple[int, ...], raw: bool, path: Path
) -> None:
    try:
        from deep2live.storage import nwb
    except ImportError as error:
        raise InputError("NWB needs pynwb. Install deep2live's `nwb` extra.") from error
    nwb.write(session, traces(session), bursts, shape, raw, _description(session), path)
