"""The mock camera's own clock, which goes on while the PC that simulates it is held up."""

import statistics
from collections import deque

from deep2live.clock import now_s

_LONGEST_HOLD_UP_S = 0.5
_BUSIEST_SHARE = 0.8  # of the time; a simulation that needs more would hardly catch up again
_RECENT_FRAMES = 32


class SensorClock:
    """Says when each frame of one sequence has been read out.

    A real sensor keeps its pace, and a busy PC only gets the frames late. So does this one, through
    a brief hold-up. If frames take too long to simulate, the clock tells that truth instead.
    """

    def __init__(self, start_s: float, period_s: float) -> None:
        self._due_s = start_s
        self._period_s = period_s
        self._simulating_s: deque[float] = deque(maxlen=_RECENT_FRAMES)
        self._is_on_time = True

    def next_s(self, simulating_s: float) -> float:
        """The time of the next frame, which took that long to simulate."""
        self._simulating_s.append(simulating_s)
        self._due_s += self._period_s
        late_s = max(now_s() - self._due_s, 0)
        self._is_on_time = late_s == 0 or (self._is_on_time and self._can_make_up(late_s))
        return self._due_s if self._is_on_time else self._due_s + late_s

    def postpone_from(self, ready_s: float) -> None:
        """Have the next frame follow this one at the usual pace, and not in a rush."""
        self._due_s = ready_s

    def _can_make_up(self, late_s: float) -> bool:
        usual_s = statistics.median(self._simulating_s)
        return late_s < _LONGEST_HOLD_UP_S and usual_s < _BUSIEST_SHARE * self._period_s
