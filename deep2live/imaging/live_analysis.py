"""The regions, notes, motion reference and traces that the window, a terminal and Python share."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np

from deep2live.analysis import motion
from deep2live.analysis.alignment import RawBurst
from deep2live.analysis.pooling import RunningPool
from deep2live.analysis.traces import RegionMeans, Roi
from deep2live.arrays import Array, Floats
from deep2live.errors import InputError
from deep2live.imaging.follower import LiveImage
from deep2live.imaging.stored_cells import StoredCells
from deep2live.imaging.trace_history import TraceHistory
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.reconstruction.trust import Trust
from deep2live.storage.annotations import Annotations, Event, read_annotations, read_reference
from deep2live.storage.session import Session

_BURST_POINTS = 2000
_FRAME_POINTS = 4000
_USABLE = (Trust.GOOD, Trust.SATURATED, Trust.SHIFTED_PATTERNS, Trust.UNKNOWN)  # as a reference


class LiveAnalysis:
    """It outlasts runs, and any thread may change it."""

    def __init__(
        self,
        rois: Iterable[Roi] = (),
        notes: str = "",
        average_bursts: int = 1,
        *,
        correct_motion: bool = False,
        trace_frames: bool = False,
    ) -> None:
        self.notes = notes
        self.average_bursts = average_bursts  # for the display alone
        self.correct_motion = correct_motion
        self.trace_frames = trace_frames  # whether the regions are also fitted to every frame
        self.rois: tuple[Roi, ...] = ()
        self.estimator: motion.MotionEstimator | None = None
        self.field_number = 0  # goes up whenever the view may have changed
        self.fit_status = ""  # what the fit of every frame is doing, for the user
        self.stored_cells = StoredCells()
        self._by_burst = TraceHistory(_BURST_POINTS)
        self._by_frame = TraceHistory(_FRAME_POINTS)
        self._engine: Reconstructor | None = None
        self._pool: RunningPool | None = None
        self._average: Floats | None = None
        self._unsettled_bursts = 0
        self._lock = threading.Lock()
        self.set_rois(rois)

    @classmethod
    def of_session(cls, session: Session) -> Self:
        annotations, reference = read_annotations(session), read_reference(session)
        analysis = cls(
            annotations.rois,
            annotations.notes,
            correct_motion=reference is not None,
            trace_frames=annotations.trace_frames,
        )
        analysis.estimator = None if reference is None else motion.MotionEstimator(reference)
        return analysis

    @property
    def cell_status(self) -> str:
        """A short text on the cells' traces, or none."""
        return " ".join(filter(None, [self.fit_status, self.stored_cells.status]))

    def annotations(self, events: Iterable[Event]) -> Annotations:
        """What a session keeps of this."""
        return Annotations(
            notes=self.notes, events=tuple(events), rois=self.rois, trace_frames=self.trace_frames
        )

    def set_rois(self, rois: Iterable[Roi]) -> None:
        """A region that was moved starts a new live trace."""
        rois = tuple(rois)
        if len({roi.name for roi in rois}) < len(rois):
            raise InputError("Two regions have the same name. Give each its own.")
        with self._lock:
            if not self.rois or rois != self.rois:
                self.rois = rois
                self._means = RegionMeans(rois)
                self._by_burst.follow(rois)
                self._by_frame.follow(rois)

    def traces(self) -> tuple[tuple[Roi, ...], Array, Array]:
        """The regions, recent times in seconds, and F (region, time), which is NaN if unknown.

        There is a time for each fitted frame, or else for each burst.
        """
        with self._lock:
            times_s, values = self._by_frame.samples()
            if not (self.trace_frames and len(times_s)):
                times_s, values = self._by_burst.samples()
            return self.rois, times_s, values

    def add_frame(self, rois: tuple[Roi, ...], time_s: float, fluorescence: Array) -> None:
        """One frame's fit. It is dropped if `rois` have been replaced since."""
        with self._lock:
            if rois is self.rois:
                self._by_frame.append(time_s, fluorescence)

    def restart(self, engine: Reconstructor | None = None) -> None:
        """For a new run, whose images `engine` makes."""
        with self._lock:
            self._engine = engine
            self._average = self._pool = None
            self._by_burst.clear()
            self._by_frame.clear()

    def forget_reference(self, *, moving: bool = False) -> None:
        """The next supported burst becomes the reference, once a moving stage has settled."""
        self._unsettled_bursts = 2 if moving else 0
        self.estimator = self._average = self._pool = None
        self.field_number += 1

    def hold_to(self, image: Floats) -> motion.Shift:
        """Correct motion, to this image unless there is a reference. Returns where it lies."""
        estimator = self.estimator
        if self.correct_motion and estimator and estimator.reference.shape == image.shape:
            shift_y, shift_x = np.nan_to_num(estimator.shift(image))
            return shift_y, shift_x
        self.estimator, self.correct_motion = motion.MotionEstimator(image), True
        return 0.0, 0.0

    def process(self, live: LiveImage, *, one_plane: bool) -> LiveImage:
        is_settled = self._unsettled_bursts <= 0
        self._unsettled_bursts -= live.whole_burst
        estimator = self._estimator_for(live, is_settled) if one_plane else None
        shift = estimator.shift(live.result.image) if estimator else (np.nan, np.nan)
        image = motion.undo(live.result.image, shift)
        with self._lock:
            values = self._means(image)
            by_name = dict(zip((roi.name for roi in self.rois), values.tolist(), strict=True))
            if live.whole_burst and one_plane:  # planes and positions are not one trace
                self._by_burst.append(live.time_s, values)
        if self.average_bursts > 1 and one_plane and is_settled:
            image = self._averaged(live, image, estimator)
        else:
            self._average = self._pool = None
        return replace(live, displayed=image, shift_px=shift, fluorescence=by_name)

    def _estimator_for(self, live: LiveImage, is_settled: bool) -> motion.MotionEstimator | None:
        if not self.correct_motion:
            return None
        estimator, image = self.estimator, live.result.image
        if estimator is None or estimator.reference.shape != image.shape:
            usable = is_settled and live.whole_burst and live.result.trust in _USABLE
            self.estimator = estimator = motion.MotionEstimator(image) if usable else None
        return estimator

    def _averaged(
        self, live: LiveImage, image: Floats, estimator: motion.MotionEstimator | None
    ) -> Floats:
        """Of the frames where the method can pool them, and otherwise of its images."""
        engine, pool, average = self._engine, self._pool, self._average
        if engine is None or not engine.pools_frames:
            if average is not None and average.shape == image.shape:
                weight = min(live.new_frames / len(live.record.order) / self.average_bursts, 1)
                image = average + np.float32(weight) * (image - average)
        elif live.frames is not None and (live.record.order >= 0).any():
            if pool is None or pool.burst_count != self.average_bursts:
                self._pool = pool = RunningPool(engine, self.average_bursts)
            image = pool.add(RawBurst(live.frames, live.record.order)).image
            image = motion.undo(image, estimator.shift(image)) if estimator else image
        elif average is not None:
            image = average
        self._average = image
        return image
