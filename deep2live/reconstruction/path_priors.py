"""What is known of how tissue moves, as two filters over a burst's noisy shifts."""

from functools import lru_cache

import numpy as np
from scipy import fft

from deep2live.arrays import Array

_STEP_SITES = 0.7  # the usual move from one frame to the next, in a search
_JUMP_CHANCE = 1e-3  # of any other move, against staying put
# Paths that the tissue may take: their variance in squared sites, and the frequency past which
# they fade, as a share of the highest that the frame rate can show.
_PATH_VARIANCES = np.geomspace(0.03, 300, 10)
_PATH_CORNERS = np.array([0.05, 0.11, 0.22, 0.42])
# Where few cells light a sparse specimen, each pattern seems to move it. Unlike an animal's
# motion, that is unrelated from one frame to the next. These are its variances in squared sites.
_PATTERN_JITTERS = np.array([0, 0.004, 0.015, 0.05, 0.15, 0.5])


def expected_path(log_likelihood: Array, shifts: Array) -> Array:
    """Each frame's mean position under a random walk, by the forward-backward algorithm.

    `log_likelihood` (frame, y, x) is for a square of whole sites around each frame's `shifts`.
    """
    steps = np.arange(log_likelihood.shape[1]) - log_likelihood.shape[1] // 2
    evidence = np.exp(log_likelihood - log_likelihood.max(axis=(1, 2), keepdims=True)) + 1e-200
    # (frame, axis, to, from), for the step from each frame to the next.
    moves = np.diff(shifts, axis=0)[:, :, None, None] + (steps[:, None] - steps)
    chances = np.exp(-0.5 * (moves / _STEP_SITES) ** 2) + _JUMP_CHANCE
    both_ways = np.stack([chances, chances[::-1].swapaxes(2, 3)], axis=2)
    expected = _carry(np.stack([evidence, evidence[::-1]], axis=1), both_ways)
    belief = expected[:, 0] * evidence * expected[::-1, 1]
    belief /= belief.sum(axis=(1, 2), keepdims=True)
    return np.asarray(
        shifts + np.stack([belief.sum(axis=2) @ steps, belief.sum(axis=1) @ steps], 1)
    )


def _carry(evidence: Array, chances: Array) -> Array:
    """Where the frames before each one expect it to be, as (frame, direction of time, y, x)."""
    expected = np.ones_like(evidence)
    down, across = chances[:, 0], chances[:, 1].swapaxes(2, 3)
    for frame in range(len(chances)):
        carried = expected[frame + 1]
        np.matmul(down[frame] @ (expected[frame] * evidence[frame]), across[frame], out=carried)
        if frame % 8 == 0:  # often enough, since a step shrinks it a millionfold at most
            carried /= carried.sum(axis=(1, 2), keepdims=True)
    return expected


def smooth_path(measured: Array, shot_variance: Array) -> tuple[Array, float, float]:
    """Wiener-filter a path (frame, axis), averaging over the motions and jitters that fit it.

    Returns the path about its mean, the log odds of the likeliest motion against none, and the
    variance that is left.
    """
    spectrum = fft.dct(measured, norm="ortho", axis=0)
    spectrum[0] = 0
    priors = _path_spectra(len(measured))
    log_odds = variance = 0.0
    for terms, least_noise in zip(spectrum[1:].T, shot_variance, strict=True):
        noises = least_noise + _PATTERN_JITTERS
        spreads = priors + noises[:, None, None]  # (noise, kind, frequency)
        evidence = -(np.log(spreads) + terms**2 / spreads).sum(axis=2) / 2
        log_odds += evidence.max() - evidence[:, 0].max()
        weights = np.exp(evidence - evidence.max())
        choices, kinds = np.nonzero(weights > 1e-4)
        shares = weights[choices, kinds] / weights.sum()
        gains = priors[kinds] / spreads[choices, kinds]
        terms *= shares @ gains
        variance += float(shares * noises[choices] @ gains.sum(axis=1)) / len(measured)
    return fft.idct(spectrum, norm="ortho", axis=0), log_odds, variance


@lru_cache(8)
def _path_spectra(count: int) -> Array:
    """(kind, frequency). The first kind is a still specimen."""
    falling = 1 / (1 + (np.arange(1, count) / count / _PATH_CORNERS[:, None]) ** 3)
    return np.vstack([np.zeros(count - 1), *(_PATH_VARIANCES[:, None, None] * falling)])
