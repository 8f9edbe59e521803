"""The regions, notes, motion reference and traces that the window, a terminal and Python share."""

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np

from deep2live.analysis import motion
from deep2live.analysis.traces import Roi, fluorescence
from deep2live.arrays import Array, Floats
from deep2live.errors import InputError
from deep2live.imaging.follower import LiveImage
from deep2live.reconstruction.trust import Trust
from deep2live.storage.annotations import read_annotations, read_reference
from deep2live.storage.session import Session

_TRACE_POINTS = 2000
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
    ) -> None:
        self.notes = notes
        self.average_bursts = average_bursts  # for the display alone
        self.correct_motion = correct_motion
        self.rois: tuple[Roi, ...] = ()
        self.estimator: motion.MotionEstimator | None = None
        self._traces: dict[Roi, deque[tuple[float, float]]] = {}
        self._average: Floats | None = None
        self._unsettled_bursts = 0
        self._lock = threading.Lock()
        self.set_rois(rois)

    @classmethod
    def of_session(cls, session: Session) -> Self:
        annotations, reference = read_annotations(session), read_reference(session)
        analysis = cls(annotations.rois, annotations.notes, correct_motion=reference is not None)
        analysis.estimator = None if reference is None else motion.MotionEstimator(reference)
        return analysis

    def set_rois(self, rois: Iterable[Roi]) -> None:
        """A region that was moved starts a new live trace."""
        rois = tuple(rois)
        if len({roi.name for roi in rois}) < len(rois):
            raise InputError("Two regions have the same name. Give each its own.")
        with self._lock:
            self.rois = rois
            self._traces = {roi: self._traces.get(roi, deque(maxlen=_TRACE_POINTS)) for roi in rois}

    def trace(self, roi: Roi) -> Array:
        """Recent rows of (time in seconds, F), one per burst."""
        with self._lock:
            return np.array(self._traces.get(roi, ())).reshape(-1, 2)

    def restart(self) -> None:
        with self._lock:
            self._average = None
            for trace in self._traces.values():
                trace.clear()

    def forget_reference(self, *, moving: bool = False) -> None:
        """The next supported burst becomes the reference, once a moving stage has settled."""
        self._unsettled_bursts = 2 if moving else 0
        self.estimator = self._average = None

    def process(self, live: LiveImage, *, one_plane: bool) -> LiveImage:
        image, shift = live.result.image, (np.nan, np.nan)
        if self.correct_motion and one_plane:
            estimator = self.estimator
            if estimator is None or estimator.reference.shape != image.shape:
                settled = self._unsettled_bursts <= 0
                self._unsettled_bursts -= live.whole_burst
                usable = settled and live.whole_burst and live.result.trust in _USABLE
                self.estimator = estimator = motion.MotionEstimator(image) if usable else None
            if estimator is not None:
                shift = estimator.shift(image)
                image = motion.undo(image, shift)
        with self._lock:
            values = dict(
                zip((roi.name for roi in self.rois), fluorescence(image, self.rois), strict=True)
            )
            if live.whole_burst:
                for roi, trace in self._traces.items():
                    while trace and trace[-1][0] >= live.time_s:  # a replay has gone back
                        trace.pop()
                    trace.append((live.time_s, values[roi.name]))
            average = self._average
            if (
                self.average_bursts > 1
                and one_plane
                and average is not None
                and average.shape == image.shape
            ):
                weight = min(live.new_frames / len(live.record.order) / self.average_bursts, 1)
                image = average + np.float32(weight) * (image - average)
            self._average = image
        return replace(live, displayed=image, shift_px=shift, fluorescence=values)
