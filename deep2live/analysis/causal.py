"""The fit of `analyse`, made to run on each frame as it arrives."""

from collections.abc import Sequence

import numpy as np

from deep2live.analysis.alignment import Aligner, RawBurst
from deep2live.analysis.cell_finder import find_cells
from deep2live.analysis.field import Field
from deep2live.analysis.frame_fit import FrameFit
from deep2live.analysis.pooling import Pool
from deep2live.analysis.regions import Regions
from deep2live.analysis.traces import dark_level, resting_level
from deep2live.analysis.tracking import Frames
from deep2live.analysis.unmixing import CausalFilter, Unmixer
from deep2live.arrays import Array
from deep2live.calibration.detail import detail
from deep2live.reconstruction.reconstructor import Reconstructor

_CHECKED_FRAMES = 16  # that are placed together now and then, in case the tissue has been lost
_LOST_PX = 10


class LearntField:
    """What some seconds of bursts show of one field of view."""

    def __init__(self, engine: Reconstructor, bursts: Sequence[RawBurst], cell_px: float) -> None:
        assert engine.front_end is not None
        self.front_end = front_end = engine.front_end
        self.aligner = aligner = Aligner(front_end, bursts.__getitem__, len(bursts))
        places = aligner.locate_all()
        placed = [places.of(index, burst.frames, front_end) for index, burst in enumerate(bursts)]
        self.bursts = list(filter(None, placed))
        pool = Pool.of(self.bursts, cell_px)
        assert pool is not None
        self.result = engine.of_sums(pool.sums, aligner.survey)
        self._cell_px = cell_px
        self._activity = pool.activity(cell_px, self.result.image.shape)
        shifts_px = places.shifts_px.reshape(-1, 2)
        image = self.result.image
        self.field = Field.measure(image, pool.sums, self.bursts, front_end.fill, shifts_px)
        # A single frame is not searched for hot pixels, so they join the dark frame.
        raw, mended = next((r, p) for r, p in zip(bursts, placed, strict=True) if p is not None)
        excess = raw.lit().frames.mean(axis=0, dtype=np.float32)
        self.dark = mended.dark + excess - mended.frames.mean(axis=0, dtype=np.float32)

    def cells(self) -> Regions:
        image, uncertainty = self.result.image, self.result.uncertainty
        assert uncertainty is not None
        return find_cells(image, uncertainty, self._activity, self._cell_px)


class CausalFit:
    """Call `step` with the frames in turn, from one thread."""

    def __init__(self, learnt: LearntField, regions: Regions) -> None:
        self._learnt = learnt
        self._fit = fit = FrameFit(learnt.field, regions)
        evidence = np.vstack(
            [fit.evidence(burst.moved_back(), burst.track.shifts_px) for burst in learnt.bursts]
        )
        unmixer = Unmixer.learn(fit.overlaps(), fit.kinds, evidence.astype(np.float64))
        self._filter = CausalFilter(unmixer)
        self._units = np.where([len(own) for own in regions.pixels], fit.units, np.nan)
        traces = self._fluorescence(evidence)
        dark = dark_level(learnt.result.image)
        self.resting = np.array([resting_level(trace, dark) for trace in traces.T])
        self._shift_px = np.zeros(2)
        self._recent: list[Frames] = []
        last = learnt.bursts[-1]
        self.step(last.frames[-1:], last.order[-1:])  # so that nothing is left to compile

    def step(self, frames: Array, order: Array, skipped_frames: int = 0) -> tuple[Array, Array]:
        """Fit consecutive frames, lit by the patterns `order`. Several at once cost less each.

        Returns the fluorescence (frame, region), and where the tissue is (frame, y and x).
        """
        learnt = self._learnt
        locator, patterns = learnt.front_end.locator, learnt.aligner.survey.fit
        sites = detail(frames, learnt.dark, locator.layout)
        shifts_px = self._follow(Frames(sites, locator.in_tissue(order, patterns), locator.layout))
        whole_px = np.rint(shifts_px)
        moved = learnt.front_end.moved_back(frames, learnt.dark, order, whole_px, patterns.shift_px)
        return self._fluorescence(self._fit.evidence(moved, whole_px), skipped_frames), shifts_px

    def _follow(self, frames: Frames) -> Array:
        tracker = self._learnt.aligner.tracker
        shifts_px = tracker.next_px(frames, self._shift_px)
        self._recent.append(frames)
        if sum(len(part.detail) for part in self._recent) >= _CHECKED_FRAMES:
            place_px = tracker.place_px(Frames.joined(self._recent))
            if abs(place_px - shifts_px[-1]).max() > _LOST_PX:
                shifts_px = tracker.next_px(frames, place_px)
            self._recent.clear()
        self._shift_px = shifts_px[-1]
        return shifts_px

    def _fluorescence(self, evidence: Array, skipped_frames: int = 0) -> Array:
        terms = self._filter.step(evidence, skipped_frames)
        return np.asarray(self._fit.resting + self._units * terms)
