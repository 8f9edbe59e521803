"""Telling cells, neuropil and other planes apart, from the evidence that frames give for each.

The terms overlap, so a plain fit of one frame would be very noisy. But each term changes only so
much and so fast, and both are learnt from the data. In the right mixtures of terms, called modes,
the problem falls apart into one small filter for each mode.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft

from deep2live.analysis.frame_fit import CELL
from deep2live.analysis.spikes import decay_spectrum, drift_spectrum, likeliest_decay
from deep2live.arrays import Array

# A term's deviation over time, for cells, neuropil and other planes.
_FIRST_GUESS = np.array([0.25, 0.1, 0.2])
_LEAST = np.array([0.05, 0.02, 0.02])
_MOST = 5.0
_FIRST_DECAY = 0.95
_ROUNDS = 3
_DRIFT = 1e-4  # a term's slow change, as a variance per frame over that of its activity
_LEAST_FRAMES = 16  # to learn anything from
_SETTLING_FRAMES = 2000


@dataclass(frozen=True)
class Unmixer:
    to_modes: Array  # (term, mode): takes evidence to each mode's own
    strengths: Array  # (mode): what one frame tells of it, against what is known beforehand
    cell_modes: Array  # (cell, mode): each cell's share in the modes, as orthonormal rows
    deviations: Array  # (cell): how much it is expected to change
    decay: float  # what one frame leaves of a transient

    @classmethod
    def learn(cls, overlaps: Array, kinds: Array, evidence: Array) -> Self:
        """From `FrameFit`'s overlaps and kinds, and the evidence (frame, term) of some frames."""
        weighing = _against_misfit(overlaps, evidence)
        overlaps = overlaps @ weighing
        terms = fft.dct(evidence @ weighing, axis=0, norm="ortho")
        deviations, decay, is_cell = _FIRST_GUESS[kinds], _FIRST_DECAY, kinds == CELL
        for done in range(_ROUNDS + 1):
            strengths, modes = np.linalg.eigh(deviations[:, None] * overlaps * deviations)
            strengths, scaled = strengths.clip(0), deviations[:, None] * modes
            unmixer = cls(weighing @ scaled, strengths, modes[is_cell], deviations[is_cell], decay)
            if done == _ROUNDS or len(evidence) < _LEAST_FRAMES:
                break
            # MacKay's rule: what was found of each term, over the share of it that can be seen.
            spectrum, gains = unmixer._gains(len(evidence))
            found = (((terms @ scaled * gains) @ modes.T) ** 2 / spectrum).mean(axis=0)
            seen = modes**2 @ (gains * strengths).mean(axis=0)
            deviations = (deviations * np.sqrt(found / (seen + 1e-9))).clip(_LEAST[kinds], _MOST)
            if done == 1 and is_cell.any():
                decay = likeliest_decay(*unmixer.unsmoothed(evidence)[:2])
        return unmixer

    def unsmoothed(self, evidence: Array) -> tuple[Array, Array, Array]:
        """Each cell's term (frame, cell), once all other terms are taken out as well as can be.

        Nothing of the cell itself is smoothed or shrunk. Also gives two deviations of each cell's
        noise: as it bears on a transient, and from one frame to the next.
        """
        spectrum, gains = self._gains(len(evidence))
        terms = fft.dct(evidence @ self.to_modes, axis=0, norm="ortho")
        own_gains = ((gains * self.strengths) @ (self.cell_modes**2).T).clip(1e-12, 1 - 1e-6)
        cells = (terms * gains) @ self.cell_modes.T * self.deviations / own_gains
        noises = self.deviations**2 * spectrum * (1 / own_gains - 1)
        # The frequencies at which the noise and the signal are alike decide what can be seen.
        weights = own_gains * (1 - own_gains)
        felt = (noises * weights).sum(axis=0) / weights.sum(axis=0)
        return fft.idct(cells, axis=0, norm="ortho"), np.sqrt(felt), np.sqrt(noises.mean(axis=0))

    def _gains(self, frame_count: int) -> tuple[Array, Array]:
        """Any term's expected spectrum (frequency, 1), and each mode's Wiener filter."""
        spectrum = decay_spectrum(frame_count, self.decay) + _DRIFT * drift_spectrum(frame_count)
        return spectrum[:, None], spectrum[:, None] / (1 + spectrum[:, None] * self.strengths)


class CausalFilter:
    """The same model with no look ahead: a Kalman filter of each mode's activity and drift."""

    def __init__(self, unmixer: Unmixer) -> None:
        self._from_evidence = np.ascontiguousarray(unmixer.to_modes.T, np.float32)
        self._to_cells = (unmixer.deviations[:, None] * unmixer.cell_modes).astype(np.float32)
        self._strengths = strengths = unmixer.strengths
        self._decay = decay = unmixer.decay
        self._activity, self._drift = np.zeros((2, len(strengths)))
        # The covariance settles whatever the frames hold, and so do the gains.
        fast, both, slow = np.ones_like(strengths), *np.zeros((2, len(strengths)))
        for _ in range(_SETTLING_FRAMES):
            fast, both, slow = decay**2 * fast + 1 - decay**2, decay * both, slow + _DRIFT
            with_fast, with_slow = fast + both, both + slow
            share = 1 / (1 + strengths * (with_fast + with_slow))
            fast = fast - strengths * share * with_fast**2
            both = both - strengths * share * with_fast * with_slow
            slow = slow - strengths * share * with_slow**2
        self._activity_gains, self._drift_gains = share * with_fast, share * with_slow

    def step(self, evidence: Array, skipped_frames: int = 0) -> Array:
        """Each cell's term (frame, cell), given the evidence (frame, term) of the next frames."""
        self._activity *= self._decay**skipped_frames
        # Not by BLAS, whose threads would spin on after every frame.
        modes = np.einsum("mt,ft->fm", self._from_evidence, evidence)
        for row in modes:
            self._activity *= self._decay
            surprise = row - self._strengths * (self._activity + self._drift)
            self._activity += self._activity_gains * surprise
            self._drift += self._drift_gains * surprise
            row[:] = self._activity + self._drift
        return np.asarray(np.einsum("cm,fm->fc", self._to_cells, modes))


def _against_misfit(overlaps: Array, evidence: Array) -> Array:
    """(term, term): weighs the evidence down in directions that are noisier than photons explain.

    Laser flicker, light from outside the field and errors of the scattering all show there.
    """
    if len(evidence) < _LEAST_FRAMES:
        return np.eye(len(overlaps))
    sizes, directions = np.linalg.eigh(overlaps)
    is_seen = sizes > 1e-9 * max(sizes.max(), 1e-30)
    roots, directions = np.sqrt(sizes[is_seen]), directions[:, is_seen]
    # Second differences hold the noise, and little of what cells do.
    jitter = np.diff(evidence, 2, axis=0) @ (directions / roots) / np.sqrt(6)
    variances, axes = np.linalg.eigh(jitter.T @ jitter / len(jitter))
    usual = float(np.median(jitter.var(axis=0))) + 1e-12 if is_seen.any() else 1.0
    by_chance = usual * (1 + np.sqrt(2 * len(roots) / len(jitter))) ** 2
    variances = np.where(variances > by_chance, variances, usual)
    return np.asarray((directions / roots) @ (axes / variances) @ axes.T @ (directions * roots).T)
