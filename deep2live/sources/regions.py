"""Regions from other tools and days: a label image, ImageJ's, a session's or an analysis's."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deep2live.analysis.motion import MotionEstimator, likeness, undo
from deep2live.analysis.regions import MAX_REGIONS, Regions
from deep2live.analysis.traces import Roi, pixels_of
from deep2live.arrays import Array, Floats, Shape
from deep2live.errors import InputError
from deep2live.sources.files import read_stack
from deep2live.storage.analysis_folder import is_analysis, open_analysis
from deep2live.storage.annotations import read_annotations, read_reference
from deep2live.storage.session import open_session

if TYPE_CHECKING:
    from roifile import ImagejRoi

_IMAGES_AVERAGED = 16
_LEAST_LIKENESS = 0.35  # the best of many shifts gives two fields of cells about 0.2


@dataclass(frozen=True)
class GivenRegions:
    path: Path
    regions: Regions
    image: Floats | None = None  # that they were drawn on, if it is known

    def aligned_to(self, image: Floats) -> Regions:
        """Moved onto `image`, by up to a quarter of it. With no image of their own, they stay."""
        if self.image is None:
            return self.regions
        shift_px = MotionEstimator(self.image, min(image.shape) // 4).shift(image)
        if np.isnan(shift_px[0]) or likeness(self.image, undo(image, shift_px)) < _LEAST_LIKENESS:
            raise InputError(
                f"The regions in {self.path} were drawn on an image that does not match this one. "
                "Check the field and the focus. A label image, such as cells.tif, is used unmoved."
            )
        return self.regions.moved(shift_px)


def read_regions(path: Path, shape: Shape) -> GivenRegions:
    """For frames of `shape`."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if is_analysis(path):
        analysis = open_analysis(path)
        given = GivenRegions(path, analysis.regions, analysis.mean)
    elif (path / "log").is_dir():
        given = _of_session(path)
    elif path.suffix.lower() in (".zip", ".roi"):
        given = GivenRegions(path, _of_imagej(path, shape))
    else:
        given = GivenRegions(path, _of_labels(path))
    regions = given.regions
    if regions.shape != shape:
        raise InputError(
            f"The regions in {path} are for frames of {regions.shape[0]} x {regions.shape[1]}, not "
            f"{shape[0]} x {shape[1]}. Give regions for this camera region and binning."
        )
    if not 0 < len(regions) <= MAX_REGIONS:
        raise InputError(
            f"{path} holds {len(regions)} regions, but 1 to {MAX_REGIONS} can be traced. In a "
            "label image, 0 is background and each cell has one number."
        )
    if not len(regions.all_pixels):
        raise InputError(f"Every region in {path} lies outside the frame. Check that it is theirs.")
    return given


def _of_session(path: Path) -> GivenRegions:
    session = open_session(path)
    image = read_reference(session)
    if image is None and session.image_count and session.info.plane_count == 1:
        bursts = np.unique(np.linspace(0, session.image_count - 1, _IMAGES_AVERAGED).astype(int))
        image = np.mean([session.image(burst) for burst in bursts], axis=0)
    regions = Regions.from_rois(read_annotations(session).rois, session.info.shape)
    return GivenRegions(path, regions, image)


def _of_labels(path: Path) -> Regions:
    stack = read_stack(path, None, "a file that holds one image")
    if len(stack) != 1 or (stack < 0).any() or (stack != np.rint(stack)).any():
        raise InputError(
            f"{path} is not a label image. Give one image of whole numbers, where 0 is background "
            "and cells count from 1."
        )
    labels = stack[0].astype(np.int64)
    if len(np.unique(labels)) == 2:  # a plain mask, as thresholding leaves it
        from scipy import ndimage

        parts, count = ndimage.label(labels, np.ones((3, 3)))
        if count > 1 or labels.max() == 255:
            labels = parts
    return Regions.from_labels(labels)


def _of_imagej(path: Path, shape: Shape) -> Regions:
    import roifile

    try:
        found = roifile.roiread(path)
    except Exception as error:  # its parser has errors of many kinds
        raise InputError(
            f"{path} holds no ImageJ regions that can be read ({error}). Save them again from the "
            "ROI Manager."
        ) from error
    rois = found if isinstance(found, list) else [found]
    names = [roi.name or str(number) for number, roi in enumerate(rois, 1)]
    return Regions.named(shape, names, [_imagej_pixels(path, roi, shape) for roi in rois])


def _imagej_pixels(path: Path, roi: ImagejRoi, shape: Shape) -> Array:
    """ImageJ counts from a pixel's corner, and takes the pixels whose centres are inside."""
    from matplotlib.path import Path as Polygon
    from roifile import ROI_TYPE

    if roi.roitype == ROI_TYPE.OVAL:
        y, x = (roi.top + roi.bottom - 1) / 2, (roi.left + roi.right - 1) / 2
        height, width = max(roi.bottom - roi.top, 1), max(roi.right - roi.left, 1)
        return pixels_of(Roi(name="", y=y, x=x, height=height, width=width), shape)
    if roi.roitype not in (ROI_TYPE.RECT, ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        raise InputError(
            f"The region {roi.name!r} in {path} is a line or a point, and has no area. Remove it, "
            "or use Edit > Selection > Line to Area."
        )
    outlines = list(roi.coordinates(multi=True))
    corners = np.vstack(outlines)
    left, top = np.floor(corners.min(axis=0)).clip(0, shape[::-1]).astype(int)
    right, bottom = np.ceil(corners.max(axis=0)).clip(0, shape[::-1]).astype(int)
    rows, columns = np.mgrid[top:bottom, left:right].reshape(2, -1)
    centres = np.column_stack([columns, rows]) + 0.5
    # An outline inside another is a hole.
    inside = np.logical_xor.reduce([Polygon(one).contains_points(centres) for one in outlines])
    return np.asarray((rows * shape[1] + columns)[inside])
