"""The path that the tissue took during one burst, from the patterned frames alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft

from deep2live.arrays import Array, Floats
from deep2live.calibration.detail import Layout
from deep2live.calibration.pyramid import jit
from deep2live.reconstruction.frame_matching import FULL_BLUR, SLIGHT_BLUR, FrameMatcher

_SEARCH_SITES = 3  # of 4 pixels, either way
_LEAST_SIDE_SITES = 16  # a smaller frame would leave its own view
_STEP_SITES = 0.7  # the usual move from one frame to the next, in the search
_COARSE_STEPS = 4
_FINE_ENOUGH_PX = 1.0  # with more shot noise, finer sites would add more noise than detail
_LEAST_SHARPNESS = 0.4  # of the slope's variance; noise can make a peak look flatter than any is
_MOVING_LOG_ODDS = 6.0
_LEAST_MOVE_PX = 0.7  # the patterns alone make a still specimen seem to move by up to this
# Paths that the tissue may take: their variance in squared sites, and the frequency past which
# they fade, as a share of the highest that the frame rate can show.
_PATH_VARIANCES = np.geomspace(0.03, 300, 10)
_PATH_CORNERS = np.array([0.05, 0.11, 0.22, 0.42])
# Where few cells light a sparse specimen, each pattern seems to move it. Unlike an animal's
# motion, that is unrelated from one frame to the next. These are its variances in squared sites.
_PATTERN_JITTERS = np.array([0, 0.004, 0.015, 0.05, 0.15, 0.5])


@dataclass(frozen=True)
class Track:
    shifts_px: Array  # (frame, y and x): where the tissue was, from its mean position
    error_px: float  # the expected root mean square error of those

    @classmethod
    def still(cls, frame_count: int) -> "Track":
        return cls(np.zeros((frame_count, 2)), 0.0)


def estimate_path(detail: Floats, patterns: Floats, layout: Layout) -> Track:
    """`detail` and the centred `patterns` are (frame, site), with the frames in order of time."""
    count, side = len(detail), min(layout.height, layout.width)
    if side < _LEAST_SIDE_SITES or count < 4:
        return Track.still(count)
    coarse = FrameMatcher(layout.halve(detail), layout.halve(patterns), layout.halved)
    path, explained_if_still = _search(coarse)
    for _ in range(_COARSE_STEPS):
        step = _refine(coarse, path)
        path = step.path
        if 4 * step.shot_noise < _FINE_ENOUGH_PX:
            break
    # With few frames or little tissue, chance can line up wrong shifts. They predict no better.
    shifts = np.rint(path).astype(np.int64)
    if shifts.any() and coarse.match(shifts, 0, SLIGHT_BLUR).explained < explained_if_still:
        step = _refine(coarse, np.zeros_like(path))
    site_px = 4
    if 4 * step.shot_noise < _FINE_ENOUGH_PX:
        step = _refine(FrameMatcher(detail, patterns, layout), 2 * step.path)
        site_px = 2
    shifts_px = site_px * step.path
    if step.log_odds < _MOVING_LOG_ODDS or abs(shifts_px).max() < _LEAST_MOVE_PX:
        shifts_px = np.zeros_like(shifts_px)
    return Track(shifts_px, site_px * step.error)


class _Step(NamedTuple):
    """A path (frame, 2) and its error in sites, with the log odds that it is not still."""

    path: Array
    log_odds: float
    error: float
    shot_noise: float  # the error that the photons alone would leave in one frame's shift


def _furthest(layout: Layout) -> int:
    return min(layout.gap, layout.height // 3, layout.width // 3)


def _search(matcher: FrameMatcher) -> tuple[Array, float]:
    """The path to within a site or so, and how much of the frames is explained without one."""
    reach = min(_SEARCH_SITES, _furthest(matcher.layout))
    at_rest = np.zeros((len(matcher.detail), 2), np.int64)
    match = matcher.match(at_rest, reach, SLIGHT_BLUR)
    path = _expected_path(match.log_likelihood, at_rest)
    shifts = np.rint(path).astype(np.int64)
    if abs(shifts).max() == reach:  # it may go further, and has smeared the template
        path = _expected_path(matcher.match(shifts, reach, SLIGHT_BLUR).log_likelihood, shifts)
    return path - path.mean(axis=0), match.explained


@jit
def _expected_path(log_likelihood: Array, shifts: Array) -> Array:
    """Each frame's mean position under a random walk, by the forward-backward algorithm."""
    count, size, _ = log_likelihood.shape
    reach = size // 2
    evidence = np.empty_like(log_likelihood)
    for frame in range(count):
        evidence[frame] = np.exp(log_likelihood[frame] - log_likelihood[frame].max()) + 1e-200
    belief = evidence.copy()
    for frame in range(1, count):
        belief[frame] *= _walk(belief[frame - 1], shifts[frame] - shifts[frame - 1])
    path = shifts.astype(np.float64)
    later = np.ones((size, size))
    for frame in range(count - 1, -1, -1):
        weights = belief[frame] * later
        total = weights.sum()
        for y in range(size):
            for x in range(size):
                path[frame, 0] += (y - reach) * weights[y, x] / total
                path[frame, 1] += (x - reach) * weights[y, x] / total
        later = _walk(later * evidence[frame], shifts[frame - 1] - shifts[frame])
    return path


@jit
def _walk(belief: Array, grid_move: Array) -> Array:
    """One frame's step, along each axis in turn. Now and then the animal jumps."""
    size = len(belief)
    belief = belief / belief.sum()
    for axis in range(2):
        stepped = np.zeros((size, size))
        chances = np.exp(-0.5 * ((np.arange(1 - size, size) + grid_move[axis]) / _STEP_SITES) ** 2)
        for target in range(size):
            for source in range(size):
                chance = chances[target - source + size - 1] + 1e-3
                for other in range(size):
                    stepped[other, target] += chance * belief[source, other]
        belief = stepped
    return belief


def _refine(matcher: FrameMatcher, path: Array) -> _Step:
    """One Newton step for each frame, smoothed over time."""
    limit = _furthest(matcher.layout)
    shifts = np.rint(path).astype(np.int64).clip(-limit, limit)
    match = matcher.match(shifts, 1, FULL_BLUR)
    surfaces = match.log_likelihood
    slopes = (surfaces[:, [2, 1], [1, 2]] - surfaces[:, [0, 1], [1, 0]]) / 2
    mean = surfaces.mean(axis=0)
    twist = (mean[0, 2] + mean[2, 0] - mean[0, 0] - mean[2, 2]) / 4
    peak = 2 * mean[1, 1]
    curvature = [[peak - mean[0, 1] - mean[2, 1], twist], [twist, peak - mean[1, 0] - mean[1, 2]]]
    # A straight vessel says much about one direction and little about the other.
    sharpness, axes = np.linalg.eigh(curvature)
    slope_variance = np.diag(axes.T @ match.slope_variance @ axes) + 1e-6
    believed = np.maximum(sharpness, _LEAST_SHARPNESS * slope_variance)
    measured = shifts @ axes + (slopes @ axes / believed).clip(-1, 1)
    noise = slope_variance / np.maximum(sharpness, 0.1 * slope_variance) ** 2
    spectrum = fft.dct(measured, norm="ortho", axis=0)
    log_odds, variance = _smooth(spectrum, noise[:, None] + _PATTERN_JITTERS)
    path = fft.idct(spectrum, norm="ortho", axis=0) @ axes.T
    return _Step(
        path.clip(-limit, limit), log_odds, float(np.sqrt(variance)), float(np.sqrt(noise.sum()))
    )


@jit
def _smooth(spectrum: Array, noises: Array) -> tuple[float, float]:
    """Wiener-filter each axis's spectrum in place, averaging over the paths and noises that fit it.

    `noises` (axis, choice) are the variances that a measurement may have. Returns the log odds of
    the best path against a still specimen, and the variance that is left.
    """
    count = len(spectrum)
    spectrum[0] = 0
    frequencies = np.arange(1, count) / count
    priors = np.zeros(
        (1 + len(_PATH_VARIANCES) * len(_PATH_CORNERS), count - 1)
    )  # the first is still
    for kind in range(1, len(priors)):
        size, corner = divmod(kind - 1, len(_PATH_CORNERS))
        priors[kind] = _PATH_VARIANCES[size] / (1 + (frequencies / _PATH_CORNERS[corner]) ** 3)
    log_odds = variance = 0.0
    for axis in range(2):
        power = spectrum[1:, axis] ** 2
        evidence = np.empty((noises.shape[1], len(priors)))
        for choice, noise in enumerate(noises[axis]):
            for kind, prior in enumerate(priors):
                evidence[choice, kind] = _log_evidence(power, prior, noise)
        best = evidence.max()
        log_odds += best - evidence[:, 0].max()
        weights = np.exp(evidence - best)
        weights /= weights.sum()
        gains = np.zeros(count - 1)
        for choice, kind in np.argwhere(weights > 1e-4):
            noise = noises[axis, choice]
            gain = weights[choice, kind] * priors[kind] / (priors[kind] + noise)
            gains += gain
            variance += noise * gain.sum() / count
        spectrum[1:, axis] *= gains
    return log_odds, variance


@jit
def _log_evidence(power: Array, prior: Array, noise: float) -> float:
    """Of independent normal terms. One logarithm serves eight of them, which is much quicker."""
    total = 0.0
    for first in range(0, len(power), 8):
        product = 1.0
        for term in range(first, min(first + 8, len(power))):
            product *= prior[term] + noise
            total += power[term] / (prior[term] + noise)
        total += np.log(product)
    return -total / 2
