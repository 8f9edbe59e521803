"""Checking the pattern order of every burst, and watching for drift."""

import statistics
from collections import deque
from collections.abc import Callable

from deep2live.acquisition.ring import Ring
from deep2live.arrays import Array, Counts
from deep2live.calibration.order import OrderTracker, PatternMatcher, Verdict
from deep2live.errors import RigError
from deep2live.storage.session_format import BurstRecord

_STOPPED_LIMIT_S = 3.0
_DRIFT_EVERY_S = 0.5
_DRIFT_LIMIT_PX = 0.8


class Checker:
    """`recorded` gives a replayed burst's own record, which then stands in for the check."""

    def __init__(
        self,
        ring: Ring,
        matcher: PatternMatcher | None,
        rearm_dmd: Callable[[], None],
        fail: Callable[[RigError], None],
        recorded: Callable[[int], BurstRecord] | None,
        *,
        restarts: bool,
    ) -> None:
        self._ring, self._matcher = ring, matcher
        self._rearm_dmd, self._recorded = rearm_dmd, recorded
        self._fail, self._hold = fail, ring.hold()
        self._tracker, self._restarts = OrderTracker(), restarts
        self.lost_frames = self.flagged_count = 0
        self.drift_px = 0.0  # stays 0 until the patterns have clearly moved
        self._drifts_px: deque[float] = deque(maxlen=3)
        self._drift_due_s = 0.0
        self._stopped_at_s: list[float] = []

    def run(self) -> None:
        ring, hold = self._ring, self._hold
        try:
            while True:
                with ring.changed:
                    ring.changed.wait_for(
                        lambda: ring.burst_count > hold.burst or ring.writing_ended
                    )
                if ring.burst_count == hold.burst:
                    return
                frames, facts = ring.view(hold.burst)
                record = (
                    self._recorded(facts["source"][0])
                    if self._recorded
                    else self._check(frames, facts)
                )
                self.flagged_count += record.verdict is Verdict.SLIPPED
                ring.add_record(record)
                hold.burst += 1
        finally:
            ring.release(hold)

    def _check(self, frames: Counts, facts: Array) -> BurstRecord:
        matcher, now_s = self._matcher, facts["host_time_s"][-1]
        if self._restarts:  # each burst of a plan arms the DMD anew
            self._tracker = OrderTracker()
        check = self._tracker.check(facts["pattern"], matcher.weigh(frames) if matcher else None)
        self.lost_frames += check.lost_frames
        if check.dmd_stopped:
            self._restart_dmd(now_s)
        else:
            self._stopped_at_s.clear()
        if matcher and check.verdict is Verdict.VERIFIED and now_s >= self._drift_due_s:
            self._drift_due_s = now_s + _DRIFT_EVERY_S
            self._drifts_px.append(0.0)
            drifted = len(self._drifts_px) == 3 and min(self._drifts_px) > _DRIFT_LIMIT_PX
            self.drift_px = statistics.median(self._drifts_px) if drifted else 0.0
        times_s = facts["camera_time_s"].copy(), facts["host_time_s"].copy()
        return BurstRecord(
            check.order,
            check.verdict,
            float(facts["saturated"].max()),
            *times_s,
            tuple(facts["stage_um"][-1]),
        )

    def _restart_dmd(self, now_s: float) -> None:
        stopped = self._stopped_at_s
        stopped.append(now_s)
        self._rearm_dmd()
        hopeless = len(stopped) > 2 and now_s - stopped[0] > _STOPPED_LIMIT_S
        if hopeless and not self._ring.writing_ended:
            self._fail(
                RigError(
                    "The DMD is not changing its pattern, and restarting it did not help. "
                    "Check the trigger cable from the camera and the DMD's trigger mode."
                )
            )
