"""The rig process: it loads the devices, answers the main process, and watches it."""

import gc
import os
import pkgutil
import queue
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

import psutil

from deep2live.clock import now_s
from deep2live.errors import Deep2LiveError, RigError
from deep2live.hardware.child import CLOSING, LOADING, parent_channel
from deep2live.hardware.claim import claimed
from deep2live.hardware.core import connect
from deep2live.hardware.devices import Devices
from deep2live.hardware.probe import missing_adapters
from deep2live.hardware.profile import Profile
from deep2live.hardware.vitals import LightState, Vitals, has_ended, status_of

_TICK_S = 0.01
_RETRY_S = 0.25
_LATE_BEAT_S = 0.3  # only then is it worth asking the system about the main process
_FROZEN_S = 5.0


class _Server:
    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._leaving: str | None = None  # why
        self._channel = parent_channel(self._receive)
        if (greeting := self._calls.get()) is None:
            sys.exit()
        block, self._profile = greeting
        self._vitals = Vitals.from_buffer(block.memory)
        self._vitals.rig_pid = os.getpid()
        self._main = psutil.Process(self._vitals.main_pid)

    def _receive(self, message: Any) -> None:
        if message is None:
            self._leave("deep2live has ended")
        else:
            self._calls.put(message)

    def _leave(self, reason: str) -> None:
        self._leaving = self._leaving or reason
        self._calls.put(None)

    def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._leave("The rig's process was told to end"))
        threading.Thread(target=self._beat, daemon=True).start()
        stage = LOADING
        try:
            with claimed(self._profile):
                self._vitals.holds_devices = True
                try:
                    self._devices = self._load(self._profile)
                    stage = CLOSING
                    self._serve()
                finally:
                    self._vitals.holds_devices = False
            self._channel.send(("reply", CLOSING, None))
        except Exception as error:
            self._send_error(stage, error)
            if has_ended(self._main):
                print(error)
        self._channel.close()

    def _load(self, profile: Profile) -> Devices:
        try:
            core = connect(profile)
        except RigError as error:
            raise RigError(" ".join([*missing_adapters(profile), str(error)])) from error
        return Devices(core, profile, self._vitals, self._tell, self._serve_waiting)

    def _serve(self) -> None:
        try:
            # Looking through all that has been loaded would stop capture and pulses for 0.1 s.
            gc.freeze()
            threading.Thread(target=self._watch, daemon=True).start()
            self._channel.send(("reply", LOADING, self._devices.state()))
            while self._leaving is None:
                self._answer(self._calls.get())
        finally:
            self._devices.close()

    def _serve_waiting(self) -> None:
        while not self._calls.empty() and self._leaving is None:
            self._answer(self._calls.get())

    def _answer(self, call: Any) -> None:
        if call is None:
            return
        number, name, arguments = call
        try:
            result = pkgutil.resolve_name(name)(self._devices, *arguments)
            self._channel.send(("reply", number, result))
        except Exception as error:
            self._send_error(number, error)

    def _send_error(self, number: int, error: Exception) -> None:
        if not isinstance(error, Deep2LiveError):  # a fault of deep2live's, and not of a device
            trace = "".join(traceback.format_exception(error))
            error = RuntimeError(f"The rig's process failed:\n{trace}")
        self._channel.send(("error", number, error))

    def _tell(self, topic: str, content: object) -> None:
        self._channel.send(("news", topic, content))

    def _beat(self) -> None:
        """This stops only if a driver keeps the GIL, or the process is frozen."""
        while True:
            self._vitals.rig_beat_s = now_s()
            time.sleep(0.05)

    def _watch(self) -> None:
        devices, vitals = self._devices, self._vitals
        while True:
            time.sleep(_RETRY_S if vitals.light == LightState.FAILED else _TICK_S)
            danger, halt = self._danger(), devices.halt
            if danger and halt is not None and not halt.is_set():
                halt.reason = RigError(danger)
                self._tell("halted", (halt.ticket, halt.reason))
            if (danger or vitals.should_be_dark) and vitals.light != LightState.CLOSING:
                with suppress(RigError):  # the vitals or the log show it
                    devices.light.off()

    def _danger(self) -> str | None:
        """Why no light may be used now."""
        vitals, time_s = self._vitals, now_s()
        silent_s = time_s - vitals.main_beat_s
        status = status_of(self._main) if silent_s > _LATE_BEAT_S else psutil.STATUS_RUNNING
        if status in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE) and self._leaving is None:
            self._leave("deep2live has ended")  # a process that it forked may keep the pipe open
        if self._leaving is not None:
            return f"{self._leaving}, so the light was turned off."
        if not vitals.lit:
            return None
        if status == psutil.STATUS_STOPPED:
            return "deep2live was suspended, so the light was turned off. Start the run again."
        for beat_s, who in [(vitals.main_beat_s, "Python"), (vitals.window_beat_s, "The window")]:
            if time_s - beat_s > _FROZEN_S:
                return (
                    f"{who} was frozen for {_FROZEN_S:g} s, so the light was turned off. "
                    "Start the run again."
                )
        if time_s - vitals.call_began_s > vitals.patience_s:
            return (
                "A device driver does not respond, so the light was turned off. Check the "
                "devices' cables, and restart deep2live."
            )
        return None


def main() -> None:
    sys.setswitchinterval(0.001)  # a Python camera must not keep the watcher waiting
    _Server().run()
    os._exit(0)  # a driver's thread may never end
