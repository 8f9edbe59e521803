"""The traces and shifts that follow from a session's images and its annotations."""

from contextlib import suppress

import numpy as np

from deep2live.analysis import motion
from deep2live.analysis.regions import Regions
from deep2live.analysis.traces import RegionMeans, dark_level, df_over_f
from deep2live.arrays import Array
from deep2live.errors import StorageError
from deep2live.storage import annotations
from deep2live.storage.annotations import Measurements, Traces, read_annotations, read_reference
from deep2live.storage.session import Session


def measurements(session: Session) -> Measurements:
    """Read the brightness of a session's regions, and the tissue's motion, in each burst's image.

    A session that crashed before these were stored has them measured from its images. For traces
    with a value for every camera frame, use `analyse`.

    Args:
        session: A recording, from `open_session`.

    Returns:
        One row for each burst that has an image.
    """
    count, table = len(session.support), annotations.read_measurement_table(session)
    if table is None or len(table) != count or count == 0:
        table = _measure(session)
    return Measurements(session.burst_times_s[:count], table[:, 2:], table[:, :2])


def traces(session: Session) -> Traces:
    """The measurements, with all that an export derives from them."""
    info, measured, rois = session.info, measurements(session), read_annotations(session).rois
    count, values = len(measured.times_s), measured.fluorescence
    dark = _dark_level(session) if rois else 0
    if info.plane_count > 1:
        planes = range(info.plane_count)
        is_own = np.equal.outer([info.place_of(burst)[1] for burst in range(count)], planes)
        values = np.where(is_own[:, None], values[..., None], np.nan)
        rois = tuple(r.model_copy(update={"name": f"{r.name} z{z}"}) for r in rois for z in planes)
        values = values.reshape(count, len(rois))
    relative = np.reshape([df_over_f(trace, dark) for trace in values.T], values.T.shape).T
    return Traces(measured, Regions.from_rois(rois, info.shape), values, relative)


def _dark_level(session: Session) -> float:
    """By the middle image. Without that one, the traces are still worth having."""
    with suppress(StorageError):
        if len(images := session.reconstruction):
            return float(np.nan_to_num(dark_level(images[len(images) // 2, 0])))
    return 0


def store_measurements(session: Session) -> None:
    wanted = read_annotations(session).rois or read_reference(session) is not None
    if wanted and len(session.support):
        annotations.write_measurement_table(session.path, _measure(session))


def carry_over(source: Session, target: Session) -> None:
    """Give new images of a session its annotations, and measure them anew."""
    if source.has("analysis/zarr.json"):
        annotations.write_annotations(target.path, read_annotations(source))
        if (reference := read_reference(source)) is not None:
            annotations.write_reference(target.path, reference)
        store_measurements(target)


def _measure(session: Session) -> Array:
    rois, reference = read_annotations(session).rois, read_reference(session)
    estimator = None if reference is None else motion.MotionEstimator(reference)
    means = RegionMeans(rois)
    table = np.full((len(session.support), 2 + len(rois)), np.nan)
    for index in range(len(table) if rois or estimator else 0):
        image = session.image(index)
        if not np.isfinite(image).all():  # it keeps the place of a burst that was lost
            continue
        shift = estimator.shift(image) if estimator else (np.nan, np.nan)
        table[index] = *shift, *means(motion.undo(image, shift))
    return table
