"""The one owner of the shutter."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pymmcore_plus import CMMCorePlus

from deep2live.clock import now_s
from deep2live.errors import ShutterError
from deep2live.hardware.vitals import BLOCK_THE_BEAM, Halt, LightState, Vitals

_CLOSING_TRIES = 3


class Light:
    """The shutter called `label`, if the rig has one. Any thread may turn it off."""

    def __init__(
        self,
        core: CMMCorePlus,
        label: str | None,
        vitals: Vitals,
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.label = label
        self._core = core
        self._vitals = vitals
        self._note = note
        self._lock = threading.Lock()

    @contextmanager
    def on(self, halt: Halt, opening_s: float) -> Iterator[None]:
        """Light for the length of the block, unless the work has been halted."""
        try:
            self._open(halt)
            if self.label is not None:
                halt.wait(opening_s)
            yield
        finally:
            self.off()

    @contextmanager
    def interrupted(self, halt: Halt) -> Iterator[None]:
        """Darkness for the length of the block."""
        was_lit = self._vitals.lit
        self.off()
        try:
            yield
        finally:
            if was_lit:
                self._open(halt)

    def off(self) -> None:
        if self._vitals.lit:
            self.force_off()

    def force_off(self) -> None:
        """Close the shutter, whatever state it is believed to be in."""
        vitals = self._vitals
        if self.label is None:
            return
        if vitals.light == LightState.ON:  # before the lock, so that waiting for it is timed too
            vitals.light = LightState.CLOSING
        with self._lock:
            if vitals.light != LightState.FAILED:
                vitals.light = LightState.CLOSING
            for tries_left in reversed(range(_CLOSING_TRIES)):
                try:
                    self._core.setShutterOpen(self.label, False)
                    break
                except Exception as error:  # a Python device can raise anything
                    if not tries_left:
                        vitals.light = LightState.FAILED
                        reason = " ".join(str(error).split())
                        raise ShutterError(
                            f"The shutter did not close ({reason}). {BLOCK_THE_BEAM}"
                        ) from error
                    time.sleep(0.02)
            vitals.light = LightState.OFF
        self._note("The light is off.")

    def _open(self, halt: Halt) -> None:
        vitals = self._vitals
        if self.label is None:
            return
        with self._lock:
            if vitals.light == LightState.FAILED:
                raise ShutterError(f"The shutter has not closed. {BLOCK_THE_BEAM}")
            # Said before the halt is read, so whoever halts and then sees darkness can trust it.
            vitals.lit_ticket = halt.ticket
            vitals.light = LightState.ON
            if halt.is_set():
                vitals.light = LightState.OFF
                return
            began_s = vitals.call_began_s = now_s()
            try:
                self._core.setShutterOpen(self.label, True)
            except Exception as error:
                raise ShutterError(
                    f"The shutter failed while opening ({error}), so its state is not known. "
                    f"{BLOCK_THE_BEAM}"
                ) from error
            finally:
                vitals.call_began_s = float("inf")
            # A driver may skip a closing that changes nothing, as the first one does.
            vitals.usual_closing_s = max(vitals.usual_closing_s, min(now_s() - began_s, 1))
        self._note("The light is on.")
