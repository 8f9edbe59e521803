"""A measured row, and how two pieces of work are timed against each other."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

_ROUNDS = 4


@dataclass
class Row:
    """A `value` of None was not measured, and `note` says why."""

    work: str
    value: float | None
    unit: str
    alternative: float | None = None
    note: str = ""
    ratio: float | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if self.value and self.alternative:
            is_rate = self.unit.endswith("/s")
            self.ratio = self.value / self.alternative if is_rate else self.alternative / self.value

    def __str__(self) -> str:
        ours, theirs = (
            f"{value:.{0 if value >= 100 else 2}f} {self.unit}" if value is not None else ""
            for value in (self.value, self.alternative)
        )
        ratio = f"{self.ratio:.1f}" if self.ratio else ""
        return _line(self.work, ours or "unmeasured", theirs, ratio, self.note)


def _line(work: str, ours: str, theirs: str, ratio: str, note: str) -> str:
    return f"{work:52} {ours:>14} {theirs:>14} {ratio:>6}  {note}".rstrip()


HEADER = _line("Work", "deep2live", "Alternative", "Ratio", "")


def median_ms(works: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """They take turns, so that a PC whose speed wanders is equally fair to each."""
    times_s: list[list[float]] = [[] for _ in works]
    for work in works:
        work()
    for _ in range(_ROUNDS):
        for work, own_s in zip(works, times_s, strict=True):
            time.sleep(0.05)  # the threads of the one before spin on for a while
            end_s = (start_s := time.perf_counter()) + seconds / _ROUNDS / len(works)
            while start_s < end_s:
                work()
                own_s.append(time.perf_counter() - start_s)
                start_s = time.perf_counter()
    return [1000 * statistics.median(own_s) for own_s in times_s]
