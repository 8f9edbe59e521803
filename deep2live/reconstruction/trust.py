"""The verdict on one image: whether to believe it and, if not, what to change."""

from enum import IntEnum

import cv2
import numpy as np

from deep2live.arrays import Floats, bin_mean, blur
from deep2live.calibration.detail import Layout
from deep2live.reconstruction.front_end import AlignedBurst, Survey

MIN_SUPPORT = 0.3  # for methods that give no uncertainty
MAX_RELATIVE_ERROR = 0.4
_DIM_PHOTONS = 4.0  # per frame, in the brightest part of the mean frame
_VISIBLE_SHARE = 0.15  # of the brightest pixel
_DOUBTFUL_SHARES = (0.15, 0.35)  # of a pixel: where doubt begins, and where it is complete
_MAX_UNFOLLOWED_SHIFT_PX = 1.0


class Trust(IntEnum):
    """The verdict on one image: whether to believe it and, if not, what is wrong.

    Sessions store these numbers, so each keeps its meaning in every release.

    Attributes:
        UNKNOWN: The image was not judged, as when there is no calibration.
        GOOD: The patterns were found, and the expected error is small beside the contrast.
        DIM: There was too little light.
        DOUBTFUL: There was light, but so much of it was scattered that the image is partly a guess.
        SATURATED: Some pixels reached the camera's highest count.
        NO_PATTERNS: Light arrived, but no pattern shows in it.
        WRONG_PATTERNS: The frames follow other patterns than the calibration's.
        SHIFTED_PATTERNS: The patterns have moved, and the method cannot follow them.
        BAD_CALIBRATION: The calibration was not recorded on a thin, even layer.
    """

    UNKNOWN = 0
    GOOD = 1
    DIM = 2
    DOUBTFUL = 3
    SATURATED = 4
    NO_PATTERNS = 5
    WRONG_PATTERNS = 6
    SHIFTED_PATTERNS = 7
    BAD_CALIBRATION = 8

    @property
    def label(self) -> str:
        """The verdict in words, such as "no patterns"."""
        return self.name.lower().replace("_", " ")

    @property
    def advice(self) -> str:
        """The fault and its remedy; empty where there is none."""
        return _ADVICE.get(self, "")


_ADVICE = {
    Trust.DIM: "Too little light: do not trust this image. Use more light or a longer exposure.",
    Trust.DOUBTFUL: (
        "Much of this image is a guess, because scattered light drowns the plane. "
        "Focus less deep, or average several bursts."
    ),
    Trust.SATURATED: "Pixels saturate, so bright parts read too low. Use less light or gain.",
    Trust.NO_PATTERNS: (
        "Light arrives, but the calibrated patterns do not show in it. Nothing is in focus, the "
        "plane is too deep, or the calibration is not this rig's."
    ),
    Trust.WRONG_PATTERNS: (
        "The frames follow other patterns than the calibration's. Check that it is for this "
        "pattern set and is not flipped or transposed; otherwise calibrate again."
    ),
    Trust.SHIFTED_PATTERNS: (
        "The patterns have moved from their calibration, and this method cannot follow them. "
        "Use the deep2live method, or calibrate again."
    ),
    Trust.BAD_CALIBRATION: (
        "The calibration's patterns look like a specimen, not like a thin, even layer. "
        "Give the patterns that were recorded on that layer."
    ),
}


def relative_error(image: Floats, uncertainty: Floats) -> float:
    """The expected error over the image's own contrast, both as root mean squares."""
    contrast = float(cv2.meanStdDev(image)[1].item())
    return float(cv2.norm(uncertainty) / np.sqrt(uncertainty.size) / max(contrast, 1e-30))


def doubt(image: Floats, uncertainty: Floats, peak: float) -> Floats:
    """For each pixel, from 0 where it can be believed to 1 where it may well be invented.

    An error counts against the pixel's own brightness, but not if it is faint beside the `peak`.
    """
    visible = _VISIBLE_SHARE * peak + 1e-30
    least, most = _DOUBTFUL_SHARES
    share = uncertainty / (image + np.float32(visible))
    return np.asarray(((share - least) / (most - least)).clip(0, 1), np.float32)


def judge(survey: Survey, burst: AlignedBurst, layout: Layout, is_clear: bool) -> Trust:
    """`is_clear` says whether the image's own measure of its error is small enough."""
    if survey.saturated_share > 0:
        return Trust.SATURATED
    # A bead or two light too few cells to prove the fit, yet both halves of the burst agree.
    fits = survey.fit.found or (is_clear and burst.support >= 2 * MIN_SUPPORT)
    missed_px = np.hypot(*np.subtract(survey.fit.shift_px, burst.pattern_shift_px))
    is_followed = missed_px <= _MAX_UNFOLLOWED_SHIFT_PX
    if fits and is_clear:
        return Trust.GOOD if is_followed else Trust.SHIFTED_PATTERNS
    # If patterns show in single frames, the right ones would give a well supported image.
    if (not fits or (is_followed and burst.support < MIN_SUPPORT)) and _is_modulated(
        survey, layout
    ):
        return Trust.WRONG_PATTERNS
    if _is_dim(burst):
        return Trust.DIM
    if not fits:
        return Trust.NO_PATTERNS
    return Trust.DOUBTFUL if is_followed else Trust.SHIFTED_PATTERNS


def _is_dim(burst: AlignedBurst) -> bool:
    """Shot noise tells the photons without the camera's gain. An EM register doubles it."""
    light = blur(bin_mean(burst.mean_frame, 2), 1.5).clip(0).astype(np.float64)
    variance = blur(burst.pixel_variance, 1.5)
    return bool(np.percentile(2 * light**2 / (variance + 1e-30), 99.5) < _DIM_PHOTONS)


def _is_modulated(survey: Survey, layout: Layout) -> bool:
    """Whether neighbouring sites flicker together from frame to frame, as no noise does."""
    if len(survey.detail) < 4:
        return False
    # Differences in time leave out what changes slowly, such as moving haze.
    changes = np.diff(survey.detail.reshape(-1, layout.height, layout.stride), axis=0)
    together = np.einsum("tyx,tyx->yx", changes[:, :, 1:], changes[:, :, :-1], dtype=np.float64)
    is_large = together.sum() > 0.02 * np.einsum("tyx,tyx->", changes, changes, dtype=np.float64)
    return bool(is_large and together.sum() > 5 * np.sqrt((together**2).sum()))
