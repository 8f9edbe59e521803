"""What a living animal adds to a still, flat specimen, and how it moves."""

from typing import Self

import numpy as np
from pydantic import BaseModel, NonNegativeFloat, PositiveFloat

from deep2live.arrays import Array

_TWITCH_WINDOW_S = 4.0
_TYPICAL_TIMES_S = np.arange(0, 20, 0.037)  # where the size of the motion is measured


class Life(BaseModel, frozen=True, extra="forbid"):
    """The defaults are a still, flat specimen under the calibrated patterns."""

    motion_um: NonNegativeFloat = 0  # in the plane, as a root mean square
    axial_motion_um: NonNegativeFloat = 0
    strain: NonNegativeFloat = 0  # the share by which the motion varies over the field
    breaths_per_s: PositiveFloat = 2.2
    beats_per_s: PositiveFloat = 8.5
    twitches_per_s: NonNegativeFloat = 0.4
    # How far the labelled tissue goes on above and below the plane, and the thickness at half
    # maximum of the sheet that temporal focusing excites.
    other_planes_um: NonNegativeFloat = 0
    axial_fwhm_um: PositiveFloat = 3
    pattern_shift_um: NonNegativeFloat = 0  # in the tissue, from where they were calibrated
    pattern_blur_um: NonNegativeFloat = 0
    flicker: NonNegativeFloat = 0  # of the laser, as a share, from frame to frame
    bleaching_s: NonNegativeFloat = 0  # in which the dye fades by a factor of e; 0 for never
    firing: bool = False  # whether cells fire within a burst
    flow_um_per_s: NonNegativeFloat = 0  # of shadows through the specimen, as of blood cells
    # What the camera has gained since its dark frames were taken.
    hot_pixel_share: NonNegativeFloat = 0
    column_offset_counts: NonNegativeFloat = 0

    @classmethod
    def awake(cls) -> Self:
        """A head-fixed mouse, with thickly labelled tissue."""
        return cls(
            motion_um=1.2,
            axial_motion_um=0.2,
            strain=0.06,
            other_planes_um=18,
            pattern_shift_um=0.45,
            pattern_blur_um=0.25,
            flicker=0.02,
            firing=True,
            hot_pixel_share=1e-4,
            column_offset_counts=3,
        )


class Motion:
    """Where breathing, the heartbeat and twitches put the tissue at any moment."""

    def __init__(self, life: Life, seed: int) -> None:
        self._life = life
        self._seed = seed
        rng = np.random.default_rng([seed, 11])
        # Each rhythm runs round an ellipse in (z, y, x), and a breath is briefer than a sine.
        self._phases = rng.uniform(0, 2 * np.pi, (2, 1)) + rng.normal(0, 0.8, (2, 3))
        self._swings = rng.uniform(0.3, 1, (2, 3)) * rng.choice([-1, 1], (2, 3))
        self._swings[1] *= rng.uniform(0.15, 0.4)
        self._breath_sharpness = rng.uniform(0.1, 2)
        typical = self._unscaled(_TYPICAL_TIMES_S)
        self._rest = typical.mean(axis=0)
        z_variance, y_variance, x_variance = typical.var(axis=0)
        in_plane = life.motion_um / np.sqrt(y_variance + x_variance)
        self._scales_um = np.array([life.axial_motion_um / np.sqrt(z_variance), in_plane, in_plane])

    def displacement_um(self, times_s: Array) -> Array:
        """(time, z y x) from the tissue's mean position."""
        return np.asarray((self._unscaled(times_s) - self._rest) * self._scales_um)

    def _unscaled(self, times_s: Array) -> Array:
        life = self._life
        turns = 2 * np.pi * times_s[:, None]
        # No animal keeps exact time.
        breath_phase = turns * life.breaths_per_s + 0.8 * np.sin(0.21 * turns) + self._phases[0]
        breath = np.expm1(self._breath_sharpness * np.sin(breath_phase))
        breath /= np.sinh(self._breath_sharpness)
        beat = np.sin(turns * life.beats_per_s + self._phases[1])
        return np.asarray(
            breath * self._swings[0] + beat * self._swings[1] + self._twitches(times_s)
        )

    def _twitches(self, times_s: Array) -> Array:
        """Drawn for each window of time, so that any moment can be computed without its past."""
        total = np.zeros((len(times_s), 3))
        first, last = (int(end // _TWITCH_WINDOW_S) for end in (times_s.min(), times_s.max()))
        for window in range(first - 1, last + 1):
            rng = np.random.default_rng([self._seed, 12, abs(window + 1)])
            count = rng.poisson(self._life.twitches_per_s * _TWITCH_WINDOW_S)
            starts_s = _TWITCH_WINDOW_S * (window + rng.random(count))
            age_s = np.maximum(times_s[:, None] - starts_s, 0)
            total += -np.expm1(-age_s / 0.03) * np.exp(-age_s / 0.3) @ rng.normal(0, 2, (count, 3))
        return total
