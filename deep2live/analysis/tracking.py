"""Where the tissue is in every frame, against one reference for a whole recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from deep2live.analysis.rhythm import PlaceEvidence, follow_rhythm
from deep2live.arrays import Array, Floats
from deep2live.calibration.detail import Layout
from deep2live.reconstruction.frame_matching import FULL_BLUR, SLIGHT_BLUR, FrameMatcher, Templates
from deep2live.reconstruction.frame_motion import Track, can_be_followed, estimate_path, refine
from deep2live.reconstruction.path_priors import expected_path

_FINE_SITE_PX = 2
_COARSE_SITE_PX = 4
_REACH_SITES = 3  # around the place where a frame is expected
_PLACED_TOGETHER = 32  # frames
_MATCHED_TOGETHER = 8  # frames
_FAR_LOG_ODDS = 25.0  # that a place far from the reference needs over the best near one
_ROUNDS = 2  # of placing the sample and making a better reference of it
_CLEAR_PX = 0.7  # with less shot noise than this, each frame's own peak can be believed
_LEAST_RHYTHM_FRAMES = 64


@dataclass(frozen=True)
class Frames:
    """Consecutive frames as they are matched: `detail` and centred `patterns` (frame, site)."""

    detail: Floats
    patterns: Floats
    layout: Layout

    @cached_property
    def halved(self) -> Frames:
        layout = self.layout
        return Frames(layout.halve(self.detail), layout.halve(self.patterns), layout.halved)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        details, patterns = [part.detail for part in parts], [part.patterns for part in parts]
        return cls(np.concatenate(details), np.concatenate(patterns), parts[0].layout)

    def part(self, frames: slice) -> Frames:
        return Frames(self.detail[frames], self.patterns[frames], self.layout)

    def matcher(self, reference: Templates | None = None) -> FrameMatcher:
        return FrameMatcher(self.detail, self.patterns, self.layout, reference)


@dataclass(frozen=True)
class Tracker:
    """Follows shifts of up to a quarter of the frame. Any thread may use it."""

    fine: Templates
    coarse: Templates
    furthest_px: int
    step_px: float  # the usual move from one frame to the next

    @classmethod
    def of_sample(cls, sample: Frames, stretches: Sequence[slice]) -> Self:
        """The `stretches` of the sample may come from anywhere in the recording.

        The middle one is the first reference. One made of all would hold each where it lay.
        """
        seed = sample.part(stretches[len(stretches) // 2])
        tracker = cls.at(seed, estimate_path(seed.detail, seed.patterns, seed.layout).shifts_px)
        for _ in range(_ROUNDS):
            shifts_px = np.vstack([tracker.track(sample.part(s)).shifts_px for s in stretches])
            tracker = cls.at(sample, shifts_px - shifts_px.mean(axis=0))
        return tracker

    @classmethod
    def at(cls, sample: Frames, shifts_px: Array) -> Self:
        """From frames whose shifts are known."""
        furthest = min(sample.layout.height, sample.layout.width) // 8  # in coarse sites
        furthest_px = furthest * _COARSE_SITE_PX
        shifts_px = shifts_px.clip(-furthest_px, furthest_px)

        def templates(frames: Frames, site_px: int, blur: Floats) -> Templates:
            shifts = np.rint(shifts_px / site_px).astype(np.int64)
            return frames.matcher().templates(shifts, furthest_px // site_px + _REACH_SITES, blur)

        return cls(
            templates(sample, _FINE_SITE_PX, FULL_BLUR),
            templates(sample.halved, _COARSE_SITE_PX, SLIGHT_BLUR),
            furthest_px,
            max(float(np.diff(shifts_px, axis=0).std()), 0.3),
        )

    def track(self, frames: Frames) -> Track:
        """The path of consecutive frames. Each one's place also draws on its neighbours'."""
        if len(frames.detail) < 4 or not can_be_followed(frames.layout):
            return Track.still(len(frames.detail))
        coarse = frames.halved.matcher(self.coarse)
        starts = range(0, len(frames.detail), _PLACED_TOGETHER)
        places = [self._place(frames.halved.part(slice(s, s + _PLACED_TOGETHER))) for s in starts]
        centres = np.repeat(places, _PLACED_TOGETHER, axis=0)[: len(frames.detail)]
        path = expected_path(
            coarse.match(centres, _REACH_SITES, SLIGHT_BLUR).log_likelihood, centres
        )
        if abs(path - centres).max() > _REACH_SITES - 0.5:  # it may go further
            furthest = self.furthest_px // _COARSE_SITE_PX
            centres = np.rint(path).astype(np.int64).clip(-furthest, furthest)
            match = coarse.match(centres, _REACH_SITES, SLIGHT_BLUR)
            path = expected_path(match.log_likelihood, centres)
        step = refine(coarse, path)
        rough = step.track(_COARSE_SITE_PX)
        fine = frames.matcher(self.fine)
        if _COARSE_SITE_PX * step.shot_noise < _CLEAR_PX:
            return refine(fine, 2 * step.path).track(_FINE_SITE_PX)
        if len(path) < _LEAST_RHYTHM_FRAMES or not rough.shifts_px.std(axis=0).any():
            return rough
        return follow_rhythm(self._evidence(frames, rough.shifts_px), rough)

    def place_px(self, frames: Frames) -> Array:
        """Roughly where a few frames lie together, wherever that is."""
        return self._place(frames.halved) * float(_COARSE_SITE_PX)

    def next_px(self, frames: Frames, last_px: Array) -> Array:
        """Where each frame lies (frame, y and x), from itself and the place of the one before."""
        count = len(frames.detail)
        if not can_be_followed(frames.layout):
            return np.tile(last_px, (count, 1))
        places_px: list[Array] = []
        variance_px2 = np.full(2, (2 * self.step_px) ** 2)
        while len(places_px) < count:
            # Frames are matched together, which is quicker, for as long as the tissue stays near.
            near_px = last_px
            part = frames.part(slice(len(places_px), len(places_px) + _MATCHED_TOGETHER))
            evidence = self._evidence(part, np.tile(near_px, (len(part.detail), 1)))
            for likelihood, grid_px in zip(evidence.likelihood, evidence.places_px, strict=True):
                own = PlaceEvidence(likelihood[None], grid_px[None])
                last_px = own.posterior(last_px[None], variance_px2)[0][0]
                places_px.append(last_px)
                if abs(last_px - near_px).max() > _FINE_SITE_PX:
                    break
        return np.array(places_px)

    def _evidence(self, frames: Frames, near_px: Array) -> PlaceEvidence:
        near = near_px.clip(-self.furthest_px, self.furthest_px) / _FINE_SITE_PX
        centres = np.rint(near).astype(np.int64)
        match = frames.matcher(self.fine).match(centres, _REACH_SITES, FULL_BLUR)
        return PlaceEvidence.between_sites(match.log_likelihood, centres, _FINE_SITE_PX)

    def _place(self, coarse: Frames) -> Array:
        """In coarse sites. The frames' sums are correlated with the reference at every shift."""
        layout, margin = coarse.layout, self.coarse.margin
        furthest = self.furthest_px // _COARSE_SITE_PX
        sums = np.einsum("ts,ts->s", coarse.detail, coarse.patterns), coarse.detail.sum(axis=0)
        surface = np.zeros((2 * furthest + 1,) * 2, np.float32)
        for total, template in zip(sums, self.coarse.images.mean(axis=0), strict=True):
            seen = (total * layout.window).reshape(-1, layout.stride)[:, : layout.width]
            whole = template.reshape(-1, layout.stride)[margin:-margin, : layout.width]
            surface += cv2.matchTemplate(np.pad(whole, furthest), seen, cv2.TM_CCORR)
        places = furthest - np.indices(surface.shape).reshape(2, -1).T
        is_far = abs(places).max(axis=1) > 1
        best = (surface.ravel() / self.coarse.variance - _FAR_LOG_ODDS * is_far).argmax()
        return np.asarray(places[best] * is_far[best], np.int64)
