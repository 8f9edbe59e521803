"""Whether a calibration is fit for use."""

from dataclasses import dataclass

import numpy as np

from deep2live.arrays import Floats, blur
from deep2live.calibration.calibration import Calibration
from deep2live.errors import CalibrationError

_MAX_SATURATED_SHARE = 0.001
_JUDGED_PIXELS = 2**18  # of each pattern, for its on and off levels
_LEAST_MODULATION = 0.1  # the deviation over the patterns, as a share of their mean


@dataclass(frozen=True)
class Quality:
    contrast: float  # (on - off) / (on + off)
    uniformity: float  # the dim end of the lit field over the bright end
    saturated_share: float
    on_counts: float

    @property
    def advice(self) -> list[str]:
        checks = [
            (self.contrast < 0.5, "Contrast is low: refocus, or use larger cells."),
            (self.uniformity < 0.4, "The field is uneven: centre the beam, or crop the camera."),
            (self.saturated_share > 0, "A few pixels saturate: use a little less light."),
        ]
        return [advice for failed, advice in checks if failed]

    def __str__(self) -> str:
        return (
            f"{'Usable' if self.advice else 'Good'}: contrast {self.contrast:.0%}, uniformity "
            f"{self.uniformity:.0%}, saturated {self.saturated_share:.2%}. " + " ".join(self.advice)
        ).strip()


def require_unsaturated(saturated_share: float) -> None:
    if saturated_share > _MAX_SATURATED_SHARE:
        raise CalibrationError(
            f"{saturated_share:.1%} of the pixels are saturated. Lower the laser power, "
            "exposure or EM gain, and calibrate again."
        )


def require_light(on_counts: float, read_noise_counts: float) -> None:
    if on_counts < 5 * max(read_noise_counts, 1):
        raise CalibrationError(
            f"The patterns are only {on_counts:.1f} counts above dark. Check the laser, the "
            "shutter and the focus on the thin layer, and calibrate again."
        )


def shows_an_even_layer(calibration: Calibration) -> bool:
    """False for a specimen's burst: it follows the patterns weakly, or only here and there."""
    sample = calibration.patterns[:16, ::2]
    mean = sample.mean(axis=0)
    centred = sample - mean
    # Noise differs from pixel to pixel, whereas a pattern's cells span several.
    shared = np.einsum("nyx,nyx->yx", centred[..., 1:], centred[..., :-1]) / len(sample)
    level = blur(mean[:, 1:], 3)
    lit = level > 0.15 * level.max()
    if not lit.any():
        return False
    swing = np.sqrt(blur(shared, 3).clip(0))
    typical, strongest = np.percentile(swing[lit] / level[lit], [50, 98])
    # A laser can leave a layer blotchy, and a dim layer is noisy, but a specimen is both.
    is_blotchy = (swing - blur(swing, 10))[lit].std() > 0.24 * swing[lit].mean()
    is_noisy = shared.sum() < 0.72 * (centred**2).sum() / len(sample)
    return bool(typical > max(_LEAST_MODULATION, 0.4 * strongest) and not (is_blotchy and is_noisy))


def _coherence(patterns: Floats) -> float:
    """How alike neighbours vary. Noise differs from pixel to pixel, whereas cells span several."""
    mean, shared, total = patterns.mean(axis=0), 0.0, 1e-30
    for pattern in patterns:
        centred = pattern - mean
        shared += float((centred[:, 1:] * centred[:, :-1]).sum())
        total += float(np.square(centred).sum())
    return shared / total


def judge(calibration: Calibration, saturated_share: float) -> Quality:
    """Raises for a dark, saturated or unmodulated calibration."""
    mean = blur(calibration.patterns.mean(axis=0), 2)
    lit = mean > 0.15 * mean.max()
    on_level = calibration.on_level[lit]
    on_counts = float(np.median(on_level))
    require_unsaturated(saturated_share)
    require_light(on_counts, calibration.provenance.read_noise_counts or 0)

    sample = calibration.patterns[:32]
    step = -(-len(on_level) // _JUDGED_PIXELS)
    levels = [blur(pattern, 0.7)[lit][::step] / on_level[::step] for pattern in sample]
    off, on = np.percentile(levels, [3, 97], overwrite_input=True)
    contrast = float((on - off) / (on + max(off, 0)))
    if contrast < 0.15 or _coherence(sample) < 0.2:
        raise CalibrationError(
            "The patterns do not modulate the light. Check the trigger cable from the camera to "
            "the DMD and the focus on the thin layer, and calibrate again."
        )
    if not shows_an_even_layer(calibration):
        raise CalibrationError(
            "The patterns look like a specimen, not like a thin, even layer. Record them on "
            "such a layer, in focus."
        )
    dim, bright = np.percentile(on_level, [5, 95])
    return Quality(min(contrast, 1), float(dim / bright), saturated_share, on_counts)
