"""Many traces on one axis, gathered and thinned for plotting. It holds no Qt."""

import threading
from collections import deque
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deep2live.analysis.traces import df_over_f
from deep2live.arrays import Array
from deep2live.imaging.follower import LiveImage
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.plan import Plan

TIME, DEPTH, PLANE = "time (s)", "z (µm)", "plane"
_GAP_STEPS = 2.5  # a pause of more usual steps than this breaks the line
_KEPT_STEPS = 2000


@dataclass(frozen=True, eq=False)
class TraceRows:
    names: tuple[str, ...]
    places: Array  # along the axis, in rising order
    values: Array  # (row, place)
    axis: str = TIME
    title: str = ""
    resting: Array | None = None  # of each row, where an analysis has measured it

    def relative(self, dark: float) -> Self:
        """As dF/F. A row that rests near zero is all NaN."""
        if self.resting is not None:
            return replace(self, values=self.values / self.resting[:, None] - 1)
        rows = [df_over_f(row, dark) for row in self.values]
        return replace(self, values=np.reshape(rows, self.values.shape))

    def between(self, first: float, last: float, rows: slice) -> tuple[Array, Array]:
        """Places and values, with one more at each end."""
        start, stop = np.searchsorted(self.places, (first, last))
        part = slice(max(start - 1, 0), stop + 1)
        return self.places[part], self.values[rows, part]


NO_TRACES = TraceRows((), np.empty(0), np.empty((0, 0)))


def as_lines(places: Array, values: Array, most_points: int) -> tuple[Array, Array]:
    """Thinned so that every peak stays, and with NaN across each pause."""
    if len(places) > 2 * most_points:
        starts = np.linspace(0, len(places), most_points, endpoint=False).astype(int)
        extremes = [how.reduceat(values, starts, axis=1) for how in (np.fmin, np.fmax)]
        pauses = 2 * _after_pauses(places[starts])
        places, values = places[starts].repeat(2), np.dstack(extremes).reshape(len(values), -1)
    else:
        pauses = _after_pauses(places)
    return np.insert(places, pauses, places[pauses]), np.insert(values, pauses, np.nan, axis=1)


def as_raster(places: Array, values: Array, most_columns: int) -> Array:
    """Evenly spaced columns from the first place to the last, each its greatest. Pauses are NaN."""
    usual_step = float(np.median(np.diff(places)))
    count = int(min(most_columns, np.ptp(places) / max(usual_step, 1e-9) + 1.5))
    edges = np.linspace(places[0], places[-1], count)
    starts = np.searchsorted(places, edges - usual_step / 2).clip(max=len(places) - 1)
    columns = np.fmax.reduceat(values, starts, axis=1)
    reach = max(_GAP_STEPS * usual_step, np.ptp(places) / count)
    return np.where(places[starts] - edges > reach, np.nan, columns)


def _after_pauses(places: Array) -> Array:
    steps = np.diff(places)
    return (
        np.flatnonzero(steps > _GAP_STEPS * np.median(steps)) + 1
        if steps.size
        else steps.astype(int)
    )


def live_rows(analysis: LiveAnalysis) -> TraceRows:
    rois, times_s, values = analysis.traces()
    return TraceRows(tuple(roi.name for roi in rois), times_s, values)


class PlanTraces:
    """Those of the position and colour that a plan is at. A z-stack's run along z."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._samples: dict[int, deque[tuple[float, dict[str, float]]]] = {}
        self._session_index = 0
        self._lock = threading.Lock()

    def take(self, image: LiveImage) -> None:
        plan = self._plan
        step = plan.steps[min(image.burst // plan.bursts_per_step, len(plan.steps) - 1)]
        place = step.target.get("z", 0) if plan.plane_count > 1 else image.time_s
        with self._lock:
            self._session_index = step.session_index
            samples = self._samples.setdefault(step.session_index, deque(maxlen=_KEPT_STEPS))
            samples.append((place, image.fluorescence))

    def rows(self, names: tuple[str, ...]) -> TraceRows:
        with self._lock:
            index = self._session_index
            latest = sorted(dict(self._samples.get(index, ())).items())
        values = [[sample.get(name, np.nan) for _, sample in latest] for name in names]
        return TraceRows(
            names,
            np.array([place for place, _ in latest]),
            np.reshape(values, (len(names), len(latest))),
            DEPTH if self._plan.plane_count > 1 else TIME,
            session_title(self._plan, index),
        )


def session_title(plan: Plan, session_index: int) -> str:
    """Such as "position 2 of 3 (vessel), Red"; empty if the plan has only one session."""
    position, colour = divmod(session_index, max(len(plan.channels), 1))
    count, name = len(plan.position_names), plan.position_names[position]
    named = f" ({name})" if name not in ("", f"position {position + 1}") else ""
    words = [f"position {position + 1} of {count}{named}"] * (count > 1)
    return ", ".join(words + [channel.preset for channel in plan.channels[colour:][:1]])
