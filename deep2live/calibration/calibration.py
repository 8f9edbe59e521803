"""The calibration: each pattern as the camera sees it, and the camera's dark level."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from deep2live.arrays import Array, Floats, Shape, bin_mean, blur, resize
from deep2live.calibration.patterns import MAX_PATTERNS, MIN_PATTERNS, DmdPatterns
from deep2live.errors import CalibrationError, InputError

MIN_SIZE_PX = 16
_DIMMEST_USABLE = 0.1  # of the brightest part of the field


class Region(BaseModel, frozen=True, extra="forbid"):
    """The part of the sensor that is read out, in unbinned pixels."""

    x: int
    y: int
    width: int
    height: int
    binning: int = 1

    def __str__(self) -> str:
        return (
            f"{self.width} x {self.height} pixels at ({self.x}, {self.y}), binned by {self.binning}"
        )


class Provenance(BaseModel, frozen=True):
    """How a calibration was measured. One made from existing stacks may know none of it."""

    shown: DmdPatterns | None = None
    region: Region | None = None
    counts_per_photon: float | None = None
    read_noise_counts: float | None = None
    # Rows give the sensor's x and y as a * mirror_x + b * mirror_y + c.
    mirror_to_sensor: list[list[float]] | None = None
    simulated: bool = False
    exposure_ms: float | None = None
    em_gain: int | None = None
    temperature_c: float | None = None  # of the sensor
    dmd_wraps: bool = True  # from its last pattern to its first


@dataclass(frozen=True, eq=False)
class Calibration:
    """How each pattern looks to the camera on a thin, even layer, and the camera's dark level.

    Every reconstruction needs one. `deep2live calibrate` measures it, `load_calibration` reads
    it, and `Calibration.from_stacks` makes it from frames that you recorded yourself.

    Attributes:
        patterns: Counts above the dark level, with the axes (pattern, y, x).
        dark: The counts that each pixel gives without light, with the axes (y, x).
        provenance: How it was measured, such as the camera's region, exposure and EM gain.

    Raises:
        CalibrationError: There are under 8 or over 256 patterns, a side is under 16 pixels, or
            the patterns are all alike.
    """

    patterns: Floats
    dark: Floats
    provenance: Provenance = field(default_factory=Provenance)

    def __post_init__(self) -> None:
        if not MIN_PATTERNS <= self.count <= MAX_PATTERNS:
            raise CalibrationError(
                f"There are {self.count} patterns, but {MIN_PATTERNS} to {MAX_PATTERNS} are "
                "supported. Give one frame per pattern, with the axes (pattern, y, x)."
            )
        if min(self.shape) < MIN_SIZE_PX:
            raise CalibrationError(
                f"Frames of {_size(self.shape)} are too small. Use {MIN_SIZE_PX} pixels a side "
                "or more, with the axes (pattern, y, x)."
            )
        if not self.patterns.mean() > 0 or not np.ptp(self.patterns, axis=0).any():
            raise CalibrationError(
                "The patterns are all alike, or no brighter than the dark frames. Check that "
                "they are raw counts and that the two stacks are not swapped."
            )

    @classmethod
    def from_stacks(cls, patterns: ArrayLike, dark: ArrayLike) -> Self:
        """Make a calibration from raw camera frames.

        Args:
            patterns: One frame for each pattern on a thin, even layer, in the order in which the
                DMD shows them, with the axes (pattern, y, x). Do not subtract the dark level.
            dark: Frames without light, with the axes (frame, y, x), or their mean.
        """
        lit, unlit = as_frames(patterns, "The patterns"), as_frames(dark, "The dark frames")
        if lit.shape[1:] != unlit.shape[1:]:
            raise CalibrationError(
                f"The patterns are {_size(lit.shape[1:])} but the dark frames are "
                f"{_size(unlit.shape[1:])}. Record both with the same camera region."
            )
        dark_mean = unlit.mean(axis=0, dtype=np.float64).astype(np.float32)
        return cls(lit.astype(np.float32) - dark_mean, dark_mean)

    @property
    def count(self) -> int:
        """The number of patterns, which is also the number of frames in a burst."""
        return len(self.patterns)

    @property
    def shape(self) -> Shape:
        """The height and width of a frame, in pixels."""
        return self.dark.shape[0], self.dark.shape[1]

    def require_fit(self, burst_shape: tuple[int, ...]) -> None:
        """Raise a `CalibrationError` unless it is for bursts of this shape (frame, y, x)."""
        if burst_shape != self.patterns.shape:
            raise CalibrationError(
                f"The calibration is for bursts of {_size(self.patterns.shape)} (frame, y, x), not "
                f"{_size(burst_shape)}. Use the one made with these patterns and this camera "
                "region."
            )

    def first(self, count: int) -> Calibration:
        """The calibration of the first `count` patterns, for shorter bursts of the same set."""
        if count > self.count:
            raise CalibrationError(
                f"The calibration has {self.count} patterns, not {count}. Choose fewer."
            )
        return (
            self
            if count == self.count
            else Calibration(self.patterns[:count], self.dark, self.provenance)
        )

    def following(self, region: Region) -> Calibration:
        """The calibration cropped and binned to another camera region.

        This saves calibrating again, which would mean removing the animal.

        Args:
            region: The part of the sensor that is now read out. It must lie inside the
                calibrated part, with the same binning or a multiple of it.
        """
        own = self.provenance.region
        if own is None:  # from stacks: only the frame size can be checked
            shape = region.height // region.binning, region.width // region.binning
            self.require_fit((self.count, *shape))
        if own is None or own == region:
            return self
        left, top = region.x - own.x, region.y - own.y
        right, bottom = left + region.width, top + region.height
        inside = min(left, top) >= 0 and right <= own.width and bottom <= own.height
        if not inside or any(size % own.binning for size in (left, top, region.binning)):
            raise CalibrationError(
                f"The calibration covers {own}, but the camera is set to {region}. "
                "Choose a region inside it, or run `deep2live calibrate`."
            )
        rows = slice(top // own.binning, bottom // own.binning)
        columns = slice(left // own.binning, right // own.binning)
        factor = region.binning // own.binning
        # Binning sums the light on the chip, but the bias is added once.
        return Calibration(
            bin_mean(self.patterns[:, rows, columns], factor) * factor**2,
            bin_mean(self.dark[rows, columns], factor),
            self.provenance.model_copy(update={"region": region}),
        )

    @cached_property
    def on_level(self) -> Floats:
        """Counts under an on mirror at each pixel: the smooth vignetting of the field."""
        # The ratio of two moments reads the on level whatever the local fill is.
        square = np.einsum("nyx,nyx->yx", self.patterns, self.patterns)
        first, second = (blur(bin_mean(m, 4), 2.5) for m in (self.patterns.sum(axis=0), square))
        level = second / np.maximum(first, 0.02 * first.max())
        return resize(np.maximum(level, _DIMMEST_USABLE * level.max()), self.shape)


def as_frames(counts: ArrayLike, what: str) -> Array:
    """Check that `counts` is a stack (n, y, x) of finite numbers. One image is a stack of one."""
    frames = np.asarray(counts)
    if frames.ndim not in (2, 3) or frames.dtype.kind not in "buif" or frames.size == 0:
        raise InputError(
            f"{what} must be numbers with the axes (frame, y, x), not {frames.dtype} with the "
            f"shape {frames.shape}."
        )
    if frames.dtype.kind == "f" and not np.isfinite(frames).all():
        raise InputError(f"{what} must not hold NaN or infinite values. Use the camera's counts.")
    return frames[None] if frames.ndim == 2 else frames


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
