"""Digital inputs and outputs, each served by a thread of its own during a run.

Both are timed by software, so every edge is reported with the span in which it must have come.
They wait with `time.sleep`, since Windows rounds the other waits up to 15.6 ms.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pymmcore_plus import CMMCorePlus

from deep2live.clock import now_s
from deep2live.errors import RigError
from deep2live.hardware.adapters import require_property
from deep2live.hardware.core import on_own_line, one_line
from deep2live.hardware.profile import InputProfile, OutputProfile
from deep2live.hardware.state import Happening, Order, Pulse
from deep2live.hardware.vitals import Halt, Vitals

type Tell = Callable[[str, object], None]
_TICK_S = 0.0005
_RETRY_S = 0.5
_JOIN_S = 2


@contextmanager
def _repeating(work: Callable[[], None], pause_s: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            work()
            time.sleep(pause_s)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(_JOIN_S)


class Inputs:
    """A failing input is reported and tried again, since the frames are still worth having."""

    def __init__(self, core: CMMCorePlus, profiles: dict[str, InputProfile], tell: Tell) -> None:
        self._core = on_own_line(core) if profiles else core
        self._profiles = profiles
        self._tell = tell
        self._ports: dict[tuple[str, str], list[str]] = {}  # one read serves all of a port's lines
        for name, line in profiles.items():
            require_property(core, line.device, line.property)
            self._ports.setdefault((line.device, line.property), []).append(name)
        self._seen: dict[str, tuple[bool, float]] = {}  # the level, and when its read began
        self.rises: dict[str, Happening] = {}  # the latest
        self.failures: dict[str, str] = {}

    def levels(self) -> dict[str, bool]:
        """Outside a run. An input that cannot be read is left out, and is in `failures`."""
        self._seen.clear()
        self._poll()
        return {name: level for name, (level, _) in self._seen.items()}

    @contextmanager
    def watched(self) -> Iterator[None]:
        if not self._profiles:
            yield
            return
        self.failures.clear()
        self.levels()
        with _repeating(self._poll, min(line.poll_ms for line in self._profiles.values()) / 1000):
            yield

    def _poll(self) -> None:
        for port, names in self._ports.items():
            began_s = now_s()
            try:
                value = float(self._core.getProperty(*port))
            except Exception as error:  # a Python device can raise anything
                self._note_failure(names, one_line(error))
                continue
            ended_s = now_s()
            for name in names:
                self._compare(name, value, began_s, ended_s)

    def _compare(self, name: str, value: float, began_s: float, ended_s: float) -> None:
        line = self._profiles[name]
        high = value > line.threshold if line.bit is None else bool(int(value) >> line.bit & 1)
        was_high, last_began_s = self._seen.get(name, (high, began_s))
        self._seen[name] = high, began_s
        if self.failures.pop(name, None):
            self._tell("event", Happening(ended_s, f"{name} readable again"))
        if high != was_high:
            edge = Happening.between(last_began_s, ended_s, f"{name} {'high' if high else 'low'}")
            self._tell("event", edge)
            if high:
                self.rises[name] = edge

    def _note_failure(self, names: list[str], reason: str) -> None:
        for name in names:
            if name not in self.failures:
                self.failures[name] = f"The input {name} cannot be read ({reason})."
                self._tell("event", Happening(now_s(), f"{name} unreadable"))
                self._tell("warning", self.failures[name])


class Outputs:
    """They are on only during a run, and never once it has been halted."""

    def __init__(
        self, core: CMMCorePlus, profiles: dict[str, OutputProfile], vitals: Vitals, tell: Tell
    ) -> None:
        self._core = on_own_line(core) if profiles else core
        self._profiles = profiles
        self._vitals = vitals
        self._tell = tell
        for line in profiles.values():
            require_property(core, line.device, line.property)
        self._lock = threading.Lock()
        self._orders: list[Order] = []
        self._trial_until_s = 0.0
        self._on_until_s: dict[str, float] = {}
        self._is_on: dict[str, bool] = {}
        self._retry_s: dict[str, float] = {}
        self._masks: dict[tuple[str, str], int] = {}
        self.is_ready = False  # for a trigger, or taking frames

    def add(self, order: Order) -> None:
        with self._lock:
            self._orders.append(order)

    def begin_trial(self, ticket: int, start_s: float, pulses: tuple[Pulse, ...]) -> None:
        for pulse in pulses:
            due_s = start_s + pulse.at_s
            self.add(
                Order(ticket, pulse.output, due_s, True, pulse.duration_s, pulse.every_s, True)
            )

    def end_repeats(self) -> None:
        with self._lock:
            self._orders = [order for order in self._orders if order.every_s is None]

    @property
    def is_in_trial(self) -> bool:
        """Whether one of the trial's pulses has yet to end."""
        with self._lock:
            return now_s() < self._trial_until_s or any(order.of_trial for order in self._orders)

    @contextmanager
    def driven(self, halt: Halt) -> Iterator[None]:
        if not self._profiles:
            yield
            return
        self.is_ready = False
        self._trial_until_s = 0
        with self._lock:
            self._orders = [order for order in self._orders if not order.of_trial]
        self._on_until_s.clear()
        self._masks.clear()  # another program may have changed the port's other lines
        try:
            with _repeating(lambda: self._serve(halt), _TICK_S):
                yield
        finally:
            self.all_off()

    def all_off(self) -> None:
        failures = []
        for name in self._profiles:
            try:
                self._write(name, on=False)
            except Exception as error:  # a Python device can raise anything
                failures.append(f"{name} ({one_line(error)})")
        if failures:
            raise RigError(
                f"The output {', '.join(failures)} may still be on. Turn it off by hand."
            )

    def _serve(self, halt: Halt) -> None:
        time_s = now_s()
        for order in self._take_due(halt.ticket, time_s):
            # From now, so that a pulse that is late is not also short.
            until_s = time_s + (order.duration_s or float("inf"))
            latest_s = max(until_s, self._on_until_s.get(order.output, 0))
            self._on_until_s[order.output] = latest_s if order.on else 0
        recording = self.is_ready and self._vitals.recording
        for name, line in self._profiles.items():
            wanted = time_s < self._on_until_s.get(name, 0) or (line.while_recording and recording)
            on = bool(wanted) and not halt.is_set()
            if on != self._is_on.get(name) and time_s >= self._retry_s.get(name, 0):
                self._switch(name, on=on)

    def _take_due(self, ticket: int, time_s: float) -> list[Order]:
        with self._lock:
            current = [order for order in self._orders if order.ticket >= ticket]
            due = [order for order in current if order.ticket == ticket and order.due_s <= time_s]
            self._orders = [order for order in current if order not in due]
            self._orders += [replace(o, due_s=o.due_s + o.every_s) for o in due if o.every_s]
            ends_s = [time_s + (order.duration_s or 0) for order in due if order.of_trial]
            self._trial_until_s = max([self._trial_until_s, *ends_s])
        return sorted(due, key=lambda order: order.due_s)

    def _switch(self, name: str, *, on: bool) -> None:
        try:
            self._write(name, on=on)
            self._retry_s.pop(name, None)
        except Exception as error:  # a Python device can raise anything
            is_new = name not in self._retry_s
            if is_new or self._on_until_s.get(name):
                self._tell("event", Happening(now_s(), f"{name} failed"))
            if is_new:
                self._tell("warning", f"The output {name} was not switched ({one_line(error)}).")
            self._retry_s[name] = now_s() + _RETRY_S
            self._is_on.pop(name, None)  # its state is no longer known
            self._on_until_s[name] = 0  # a stimulus must not come at some later moment

    def _write(self, name: str, *, on: bool) -> None:
        line = self._profiles[name]
        port = line.device, line.property
        value, mask = line.on_value if on else line.off_value, None
        if line.bit is not None:
            if port not in self._masks:
                self._masks[port] = int(float(self._core.getProperty(*port)))
            value = mask = self._masks[port] & ~(1 << line.bit) | on << line.bit
        began_s = now_s()
        self._core.setProperty(*port, str(value))
        edge = Happening.between(began_s, now_s(), f"{name} {'on' if on else 'off'}")
        if mask is not None:
            self._masks[port] = mask
        if on != self._is_on.get(name, False):
            self._tell("event", edge)
        self._is_on[name] = on
