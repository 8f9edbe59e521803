"""The path that the tissue took during one burst, from the patterned frames alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deep2live.arrays import Array, Floats
from deep2live.calibration.detail import Layout
from deep2live.reconstruction.frame_matching import FULL_BLUR, SLIGHT_BLUR, FrameMatcher
from deep2live.reconstruction.path_priors import expected_path, smooth_path

_COARSE_SITE_PX = 4
_SEARCH_SITES = 3  # coarse ones, either way
_LEAST_SIDE_SITES = 16  # a smaller frame would leave its own view
_COARSE_STEPS = 4
_FINE_ENOUGH_PX = 1.0  # with more shot noise, finer sites would add more noise than detail
_LEAST_SHARPNESS = 0.4  # of the slope's variance; noise can make a peak look flatter than any is
_SAFE_FROM_CHANCE_SITES = 300_000  # over all frames
_MOVING_LOG_ODDS = 6.0
_LEAST_MOVE_PX = 0.55  # rms; patterns or bleaching make a still specimen seem to move by this


@dataclass(frozen=True)
class Track:
    shifts_px: Array  # (frame, y and x): where the tissue was, from its mean position
    error_px: float  # the expected root mean square error of those

    @classmethod
    def still(cls, frame_count: int) -> Track:
        return cls(np.zeros((frame_count, 2)), 0.0)


def can_be_followed(layout: Layout) -> bool:
    return min(layout.height, layout.width) >= _LEAST_SIDE_SITES


def estimate_path(detail: Floats, patterns: Floats, layout: Layout) -> Track:
    """`detail` and the centred `patterns` are (frame, site), with the frames in order of time."""
    count = len(detail)
    if not can_be_followed(layout) or count < 4:
        return Track.still(count)
    coarse = FrameMatcher(layout.halve(detail), layout.halve(patterns), layout.halved)
    path, explained_if_still = _search(coarse)
    for _ in range(_COARSE_STEPS):
        step = refine(coarse, path)
        path = step.path
        if _COARSE_SITE_PX * step.shot_noise < _FINE_ENOUGH_PX:
            break
    # With few frames or few pixels, chance can line up wrong shifts. They predict no better.
    shifts = np.rint(path).astype(np.int64)
    is_small = detail.size < _SAFE_FROM_CHANCE_SITES
    if (
        is_small
        and shifts.any()
        and coarse.match(shifts, 0, SLIGHT_BLUR).explained < explained_if_still
    ):
        step = refine(coarse, np.zeros_like(path))
    site_px = _COARSE_SITE_PX
    if _COARSE_SITE_PX * step.shot_noise < _FINE_ENOUGH_PX:
        del coarse  # the fine templates need the memory
        step = refine(FrameMatcher(detail, patterns, layout), 2 * step.path)
        site_px //= 2
    return step.track(site_px)


class Step(NamedTuple):
    """A path (frame, 2) and its error in sites, with the log odds that it is not still."""

    path: Array
    log_odds: float
    error: float
    shot_noise: float  # the error that the photons alone would leave in one frame's shift

    def track(self, site_px: int) -> Track:
        """The path in pixels. One that chance would explain is held at its mean."""
        shifts_px = site_px * self.path
        spread_px = np.sqrt(shifts_px.var(axis=0).sum())
        if self.log_odds < _MOVING_LOG_ODDS or spread_px < _LEAST_MOVE_PX:
            mean_px = shifts_px.mean(axis=0)
            shifts_px[:] = mean_px if np.hypot(*mean_px) >= _LEAST_MOVE_PX else 0
        return Track(shifts_px, site_px * self.error)


def _furthest(layout: Layout) -> int:
    return min(layout.gap, layout.height // 3, layout.width // 3)


def _search(matcher: FrameMatcher) -> tuple[Array, float]:
    """The path to within a site or so, and how much of the frames is explained without one."""
    reach = min(_SEARCH_SITES, _furthest(matcher.layout))
    at_rest = np.zeros((len(matcher.detail), 2), np.int64)
    match = matcher.match(at_rest, reach, SLIGHT_BLUR)
    path = expected_path(match.log_likelihood, at_rest)
    shifts = np.rint(path).astype(np.int64)
    if abs(shifts).max() == reach:  # it may go further, and has smeared the template
        path = expected_path(matcher.match(shifts, reach, SLIGHT_BLUR).log_likelihood, shifts)
    return path - path.mean(axis=0), match.explained


def refine(matcher: FrameMatcher, path: Array) -> Step:
    """One Newton step for each frame, smoothed over time."""
    limit = matcher.reference.margin - 2 if matcher.reference else _furthest(matcher.layout)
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
    smoothed, log_odds, variance = smooth_path(measured, noise)
    if matcher.reference is not None:  # which says where the path lies, as well as its shape
        smoothed += measured.mean(axis=0)
    path = (smoothed @ axes.T).clip(-limit, limit)
    return Step(path, log_odds, float(np.sqrt(variance)), float(np.sqrt(noise.sum())))
