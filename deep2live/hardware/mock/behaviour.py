"""The mock's behaviour rig: the pulses that it sends, and the stimulus that it shows."""

import math
import random
from collections import deque

from deep2live.clock import now_s

_PULSE_S = 0.1
_JITTER = 0.2  # of the period, so that the intervals tell one pulse from another


class BehaviourRig:
    """It starts a trial about every `period_s`, whether or not the microscope is ready."""

    def __init__(self) -> None:
        self.period_s = 3.0
        self.stimulus_counts = 0.0  # that its stimulus, a light, adds to a whole exposure
        self._origin_s = now_s()
        self._stimuli_s: deque[list[float]] = deque(maxlen=1000)  # from and until, on the clock

    def pulse_s(self, number: int) -> float:
        """When that trial's pulse rises, on the clock."""
        return self._origin_s + self.period_s * (number + _JITTER * random.Random(number).random())

    def last_pulse(self, clock_s: float) -> int:
        number = math.floor((clock_s - self._origin_s) / self.period_s)
        return number if self.pulse_s(number) <= clock_s else number - 1

    def is_pulsing(self, clock_s: float) -> bool:
        return clock_s - self.pulse_s(self.last_pulse(clock_s)) < _PULSE_S

    @property
    def stimulates(self) -> bool:
        return bool(self._stimuli_s) and self._stimuli_s[-1][1] == math.inf

    def stimulate(self, on: bool) -> None:
        if on and not self.stimulates:
            self._stimuli_s.append([now_s(), math.inf])
        elif self.stimulates and not on:
            self._stimuli_s[-1][1] = now_s()

    def stimulus_ages_s(self, clock_s: float) -> list[float]:
        """How long before this time each stimulus began."""
        return [clock_s - on_s for on_s, _ in list(self._stimuli_s) if on_s <= clock_s]

    def counts_between(self, start_s: float, end_s: float) -> int:
        lit_s = sum(
            max(min(off_s, end_s) - max(on_s, start_s), 0) for on_s, off_s in list(self._stimuli_s)
        )
        return round(self.stimulus_counts * lit_s / (end_s - start_s))
