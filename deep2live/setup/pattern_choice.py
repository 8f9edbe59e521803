"""Which masks go on the mirrors, given the rig profile and the calibration."""

import hashlib

import numpy as np

from deep2live.arrays import Shape
from deep2live.calibration.patterns import (
    DEFAULT_CELL_PX,
    DmdPatterns,
    Masks,
    PackedMask,
    PatternDesign,
)
from deep2live.errors import CalibrationError, InputError
from deep2live.hardware.profile import PatternProfile


def from_profile(
    wanted: PatternProfile | None,
    pixels_per_mirror: float | None = None,
    pixel_um: float | None = None,
) -> DmdPatterns:
    """Cells are sized at the sample once the DMD's magnification has been measured."""
    wanted = wanted or PatternProfile()
    if wanted.file is not None:
        masks = _own_masks(wanted)
        digest = hashlib.sha256(np.packbits(masks).tobytes()).hexdigest()
        return DmdPatterns(design=PatternDesign(count=len(masks)), own_sha256=digest)
    cell_mirrors = wanted.cell_mirrors or DmdPatterns().cell_mirrors
    if pixels_per_mirror is not None and wanted.cell_mirrors is None:
        cell_px = wanted.cell_um / pixel_um if wanted.cell_um and pixel_um else DEFAULT_CELL_PX
        cell_mirrors = max(round(cell_px / pixels_per_mirror), 1)
    return DmdPatterns(design=wanted.design, cell_mirrors=cell_mirrors, cell_um=wanted.cell_um)


def from_calibration(shown: DmdPatterns, wanted: PatternProfile | None) -> DmdPatterns:
    """The calibrated set, unless the profile asks for another."""
    if wanted is None and shown.own_sha256 is None:
        return shown
    asked = from_profile(wanted)
    if wanted is not None and wanted.cell_mirrors is None and wanted.file is None:
        asked = asked.model_copy(update={"cell_mirrors": shown.cell_mirrors})
    if asked != shown:
        raise CalibrationError(
            "The calibration was made with other patterns than the rig profile's. "
            "Restore the profile's [patterns], or run `deep2live calibrate`."
        )
    return shown


def masks_of(
    shown: DmdPatterns, wanted: PatternProfile | None, dmd_shape: Shape | None
) -> list[PackedMask] | None:
    if dmd_shape is None:
        return None
    if wanted is None or wanted.file is None:
        return list(map(PackedMask, shown.design.each_mask(dmd_shape, shown.cell_mirrors)))
    masks = _own_masks(wanted)
    if masks.shape[1:] != dmd_shape:
        raise InputError(
            f"The masks in {wanted.file} have the size {masks.shape[1:]} but the DMD has "
            f"{dmd_shape} (height, width). Give one pixel per mirror."
        )
    return list(map(PackedMask, masks))


def _own_masks(wanted: PatternProfile) -> Masks:
    from deep2live.sources.files import open_source  # its readers are slow to load

    assert wanted.file is not None
    with open_source(wanted.file) as source:
        images = source.frames()
    if ((images != 0) & (images != images.max())).any():
        raise InputError(
            f"{wanted.file} has grey levels. Give masks with 0 for off and one value for on."
        )
    return np.asarray(images != 0)
