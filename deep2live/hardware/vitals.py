"""The few numbers by which three processes watch each other and the light.

They lie in shared memory, so reading or setting one takes no lock and waits for nobody. Nothing
slow to load is imported here.
"""

import ctypes
import math
import sys
import time
from enum import IntEnum

import psutil

from deep2live.clock import now_s
from deep2live.errors import RigError
from deep2live.shared_memory import SharedBlock

BLOCK_THE_BEAM = "Block the beam now."
_CLOSING_GRACE_S = 0.4


class LightState(IntEnum):
    OFF = 0
    ON = 1
    CLOSING = 2
    FAILED = 3


class Takeover(IntEnum):
    """Why the guardian ended the rig process."""

    NONE = 0
    FROZEN = 1
    SHUTTER_STUCK = 2


class Vitals(ctypes.Structure):
    """Times are readings of the clock. A ticket numbers a piece of work that may use light."""

    _fields_ = (
        # Set by the main process.
        ("main_pid", ctypes.c_int64),
        ("main_beat_s", ctypes.c_double),
        ("window_beat_s", ctypes.c_double),  # infinite without a window
        ("stopped_ticket", ctypes.c_int64),  # this one and all before it
        ("recording", ctypes.c_int64),  # for the outputs that show it
        # Set by the rig process, and by the guardian once that has gone.
        ("rig_pid", ctypes.c_int64),
        ("rig_beat_s", ctypes.c_double),
        ("holds_devices", ctypes.c_int64),
        ("call_began_s", ctypes.c_double),  # infinite between calls to a driver
        ("patience_s", ctypes.c_double),  # how long a call may take under light
        ("light", ctypes.c_int64),
        ("lit_ticket", ctypes.c_int64),
        ("usual_closing_s", ctypes.c_double),
        # Set by the guardian.
        ("guardian_ready", ctypes.c_int64),
        ("takeover", ctypes.c_int64),
    )

    @classmethod
    def create(cls) -> tuple[Vitals, SharedBlock]:
        block = SharedBlock(ctypes.sizeof(cls))
        vitals = cls.from_buffer(block.memory)
        vitals.main_pid = psutil.Process().pid
        vitals.main_beat_s = vitals.rig_beat_s = now_s()
        vitals.window_beat_s = vitals.call_began_s = vitals.patience_s = math.inf
        vitals.usual_closing_s = 1  # until it has been measured
        return vitals, block

    @property
    def lit(self) -> bool:
        """Whether the light may be on."""
        return bool(self.light != LightState.OFF)

    @property
    def should_be_dark(self) -> bool:
        return self.lit and (self.light != LightState.ON or self.lit_ticket <= self.stopped_ticket)


class ShutterTimer:
    """Tells a watcher, which asks often, when the shutter has had long enough to close."""

    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals
        self._since_s = math.inf
        self._asked_s = now_s()

    def overdue(self) -> bool:
        previous_s, self._asked_s = self._asked_s, now_s()
        if not self._vitals.should_be_dark:
            self._since_s = math.inf
        elif self._since_s == math.inf or self._asked_s - previous_s > _CLOSING_GRACE_S:
            self._since_s = self._asked_s  # after a gap, it may be another closing
        return bool(
            self._asked_s - self._since_s > _CLOSING_GRACE_S + 2 * self._vitals.usual_closing_s
        )


class Halt:
    """Whether one ticket's work is to stop, because it was asked to or for the `reason` given."""

    def __init__(self, vitals: Vitals, ticket: int) -> None:
        self._vitals = vitals
        self.ticket = ticket
        self.reason: RigError | None = None

    def is_set(self) -> bool:
        return self.reason is not None or self.ticket <= self._vitals.stopped_ticket

    def wait(self, duration_s: float) -> bool:
        """Sleep that long, or until the halt. Returns whether it is set."""
        end_s = now_s() + duration_s
        while not self.is_set() and (left_s := end_s - now_s()) > 0:
            time.sleep(min(left_s, 0.01))
        return self.is_set()


def status_of(process: psutil.Process) -> str:
    try:
        return process.status() if process.is_running() else psutil.STATUS_DEAD
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD


def has_ended(process: psutil.Process) -> bool:
    if sys.platform == "win32":  # which has no zombies, and is slow to give a status
        return not process.is_running()
    return status_of(process) in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE)
