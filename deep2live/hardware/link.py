"""The main process's side of the rig process: calls to it, and watching it and the light."""

import itertools
import logging
import math
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import psutil

from deep2live.clock import now_s
from deep2live.errors import RigError, ShutterError
from deep2live.hardware.child import CLOSING, LOADING, spawn
from deep2live.hardware.vitals import BLOCK_THE_BEAM, LightState, ShutterTimer, Takeover, Vitals

if TYPE_CHECKING:
    from deep2live.hardware.profile import Profile

_GUARDIAN = "deep2live.hardware.guardian"
_TICK_S = 0.05
_DARK_PATIENCE_S = 120  # loading and uploading are slow, and harm nothing
_STOPPING_GRACE_S = 2
_RESCUE_S = 30
_CAUSES = {
    Takeover.FROZEN: "A device driver froze, so the devices were unloaded.",
    Takeover.SHUTTER_STUCK: "The shutter did not close in time, so the devices were unloaded.",
}


class _GoneError(Exception):
    pass


class Link:
    """Making one starts the rig process and its guardian, and waits for neither.

    Nothing slow to load is imported here, so that they can start early.
    `log` takes a level and a text.
    """

    def __init__(self) -> None:
        self.vitals, self._block = Vitals.create()
        self.log: Callable[[int, str], None] = logging.getLogger("deep2live").log
        self.alarm = ""  # while the light should be off and may not be
        self.loading: Future[Any] = Future()
        self._closing: Future[Any] = Future()
        self._numbers = itertools.count(LOADING + 1)
        self._replies = {LOADING: self.loading, CLOSING: self._closing}
        self._lock = threading.Lock()
        self._gone = False
        self._hung = False
        self._shutters: list[str] | None = None  # None if the guardian has nothing to turn off
        self._halted: tuple[int, RigError] | None = None
        self._closed = threading.Event()
        self._process, self._channel = spawn("deep2live.hardware.server", self._receive)
        self._guardian, self._to_guardian = spawn(_GUARDIAN, lambda _: None)
        self._orders: list[object] = []  # all that a guardian has to know
        self._on_news: Callable[[str, Any], None] = lambda *_: None
        self._watcher = threading.Thread(target=self._watch, name="rig-watch", daemon=True)
        self._watcher.start()

    def connect(self, profile: Profile, on_news: Callable[[str, Any], None]) -> None:
        """Start to load the devices. `on_news` is called on a thread of the link's."""
        self._on_news = on_news
        # Attached, the shutter's lock is in Micro-Manager, which a new connection does not free.
        reloading_helps = profile.connection.kind == "pymmcore"
        self._order((self._block, pickle.dumps(profile), reloading_helps))
        self._channel.send((self._block, profile))

    def _order(self, message: object) -> None:
        self._orders.append(message)
        self._to_guardian.send(message)

    def _replace_guardian(self) -> None:
        self._to_guardian.close()
        self.vitals.guardian_ready = False
        self._guardian, self._to_guardian = spawn(_GUARDIAN, lambda _: None)
        for message in self._orders:
            self._to_guardian.send(message)

    def await_guardian(self) -> None:
        """No light is used until the guardian could close the shutter at once."""
        deadline_s = now_s() + _RESCUE_S
        while self._shutters is not None and not (self.vitals.guardian_ready or self._gone):
            if now_s() > deadline_s:
                raise RigError(
                    "The process that guards the shutter did not start, so no light was used. "
                    "Check that no security program blocks Python, and restart deep2live."
                )
            time.sleep(0.005)

    def submit(self, function: str, *arguments: object) -> Future[Any]:
        """Have "module:name" called with the devices and these arguments."""
        reply: Future[Any] = Future()
        with self._lock:
            if self._gone:
                reply.set_exception(_GoneError())
            else:
                number = next(self._numbers)
                self._channel.send((number, function, arguments))
                self._replies[number] = reply
        return reply

    def result(self, reply: Future[Any], ticket: int | None = None) -> Any:
        """Wait for a reply. A driver that never returns is ended, sooner if `ticket` is halted."""
        vitals, asked_s = self.vitals, now_s()
        while not wait([reply], _TICK_S).done:
            halted = ticket is not None and (
                ticket <= vitals.stopped_ticket or self._halt_reason(ticket) is not None
            )
            limit_s = vitals.patience_s + _STOPPING_GRACE_S if halted else _DARK_PATIENCE_S
            stuck_since_s = min(vitals.call_began_s, vitals.rig_beat_s)
            if reply in (self.loading, self._closing):
                stuck_since_s = min(stuck_since_s, asked_s)
            if now_s() - stuck_since_s > limit_s:
                self._hung = True
                self._kill()
        try:
            return reply.result()
        except _GoneError:
            raise self._loss() from None

    def await_darkness(self, ticket: int) -> None:
        """Return once that ticket's light is off, or the alarm has been raised."""
        vitals = self.vitals
        while vitals.lit and vitals.lit_ticket <= ticket and not self.alarm:
            if self._closed.is_set():
                return
            time.sleep(0.001)

    def close(self) -> None:
        """Have the devices put away, and wait for both processes."""
        if self._closed.is_set():
            return
        self.vitals.stopped_ticket = sys.maxsize
        was_gone = self._gone or (self.loading.done() and self.loading.exception() is not None)
        self._channel.close()
        try:
            if self._orders and not was_gone:
                self.result(self._closing)
        except RigError:
            if self.loading.exception() is None:
                raise
        finally:
            self._to_guardian.close()
            for process in (self._process, self._guardian):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_RESCUE_S)
                process.kill()
                process.wait()
            self._closed.set()
            self._watcher.join()
            self._channel.join()
            self._to_guardian.join()
        if self.vitals.lit:
            raise ShutterError(f"The shutter could not be closed. {BLOCK_THE_BEAM}")

    def _halt_reason(self, ticket: int) -> RigError | None:
        halted = self._halted
        return halted[1] if halted is not None and halted[0] == ticket else None

    def _kill(self) -> None:
        with suppress(psutil.Error):  # on Windows, `_process` may be only a launcher
            psutil.Process(self.vitals.rig_pid or self._process.pid).kill()

    def _loss(self) -> RigError:
        """What became of the rig process, once the guardian has done what it can."""
        deadline_s = now_s() + _RESCUE_S
        while self.vitals.lit and self._guardian.poll() is None and now_s() < deadline_s:
            time.sleep(0.01)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        if self._hung:
            fact = "A device driver does not respond, so the devices were unloaded."
        elif self.vitals.takeover:
            fact = _CAUSES[Takeover(self.vitals.takeover)]
        elif self._process.returncode == 0:
            fact = "The rig has been closed."
        else:
            fact = f"A driver crashed (exit status {self._process.returncode})."
        if self.vitals.lit:
            return ShutterError(f"{fact} The shutter could not be closed. {BLOCK_THE_BEAM}")
        if isinstance(self.loading.exception(), _GoneError):
            return RigError(
                f"The rig did not load. {fact} Remove devices from the .cfg until it loads. If it "
                'works in Micro-Manager itself, set connection.kind = "pycromanager".'
            )
        closed = " The shutter is closed." if self._shutters else ""
        return RigError(f"{fact}{closed} Check the devices' cables, and restart deep2live.")

    def _receive(self, message: tuple[str, Any, Any] | None) -> None:
        if message is None:
            with self._lock:
                self._gone = True
                for reply in self._replies.values():
                    reply.set_exception(_GoneError())
                self._replies.clear()
            return
        kind, key, content = message
        if kind == "news":
            self._take_news(key, content)
            return
        with self._lock:
            reply = self._replies.pop(key)
        if kind == "error":
            reply.set_exception(content)
        else:
            reply.set_result(content)

    def _take_news(self, topic: str, content: Any) -> None:
        if topic == "shutters":
            self._shutters = content
            self._order(content)
        elif topic == "halted":
            self._halted = content
            self.log(logging.INFO, str(content[1]))
        elif topic == "note":
            self.log(logging.INFO, content)
        elif topic == "warning":
            self.log(logging.WARNING, content)
        else:
            self._on_news(topic, content)

    def _watch(self) -> None:
        vitals, timer = self.vitals, ShutterTimer(self.vitals)
        guardian_due_s = -math.inf
        while not self._closed.wait(_TICK_S):
            vitals.main_beat_s = now_s()
            helpless = vitals.light == LightState.FAILED or (vitals.lit and self._gone)
            if (timer.overdue() or helpless) and not self.alarm:
                self.alarm = f"The shutter has not closed. {BLOCK_THE_BEAM}"
                self.log(logging.CRITICAL, self.alarm)
            elif self.alarm and not vitals.lit:
                self.alarm = ""
                self.log(logging.WARNING, "The shutter has closed now.")
            needed = not self._gone and vitals.stopped_ticket != sys.maxsize
            if needed and self._guardian.poll() and now_s() > guardian_due_s:
                guardian_due_s = now_s() + 1
                self._replace_guardian()
