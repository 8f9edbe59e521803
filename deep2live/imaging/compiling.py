"""Having the numba kernels of a run ready, and compiling them on several cores at a first start.

numba compiles one function at a time in a process, but processes share its cache on disk. So this
process and its helpers all go down the list in kernels.txt, and each takes the kernels that no
other has locked. The list only saves time: a kernel that it lacks is compiled at its first call.
"""

import gc
import os
import pkgutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock
from numba.core import errors, event, sigutils

from deep2live.files import cache_folder
from deep2live.hardware.child import spawn
from deep2live.streams import silence

KERNEL_LIST = Path(__file__).with_name("kernels.txt")
_MAX_HELPERS = 5  # each takes 200 MB, and more would only wait for the slowest kernel
_PATIENCE_S = 30

type OnProgress = Callable[[int, int], None]


def listed_kernels() -> list[str]:
    """Each is `module:function (argument types)`. The slowest to compile come first."""
    return [line for line in KERNEL_LIST.read_text().splitlines() if not line.startswith("#")]


def load_kernel(listed: str) -> None:
    """Take it from numba's cache, or else compile it and put it there."""
    name, types = listed.split(" ", 1)
    pkgutil.resolve_name(name).compile(sigutils.normalize_signature(types)[0])


def load_kernels(on_progress: OnProgress = lambda *_: None) -> None:
    """Load all that are listed. While any has to be compiled, report how many of them are ready."""
    kernels, ready = listed_kernels(), set[str]()
    with ExitStack() as stack:
        helpers = _Helpers(stack, lambda: on_progress(len(ready), len(kernels)))
        stack.enter_context(event.install_listener("numba:compile", helpers))
        for timeout_s in (0, _PATIENCE_S):  # the second round waits for the helpers' last ones
            for listed in kernels:
                if listed not in ready and _load_in_turn(listed, timeout_s):
                    ready.add(listed)
                    if helpers.are_started:
                        on_progress(len(ready), len(kernels))


def _load_in_turn(listed: str, timeout_s: float) -> bool:
    """False if its lock could not be had within `timeout_s`."""
    name = listed.split()[0].replace(":", ".")
    try:
        # A line is out of date from the moment that a developer changes its kernel.
        with (
            filelock.FileLock(cache_folder("compiling") / f"{name}.lock", timeout_s),
            suppress(ImportError, AttributeError, TypeError, errors.NumbaError),
        ):
            load_kernel(listed)
    except OSError:
        return False
    return True


class _Helpers(event.Listener):
    """Processes that start when numba first misses its cache, and end when `stack` closes."""

    def __init__(self, stack: ExitStack, on_starting: Callable[[], None]) -> None:
        self.are_started = False
        self._stack = stack
        self._on_starting = on_starting

    def on_start(self, _: event.Event) -> None:
        if self.are_started:
            return
        self.are_started = True
        for _helper in range(min((os.cpu_count() or 1) - 1, _MAX_HELPERS)):
            process, channel = spawn(__name__, lambda _: None)
            self._stack.callback(channel.join)
            self._stack.callback(channel.close)
            self._stack.callback(_end, process)
        self._on_starting()

    def on_end(self, _: event.Event) -> None:
        pass


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def main() -> None:
    """A helper's whole life."""
    silence(1)  # it is the channel, on which nothing is said
    gc.disable()  # looking for garbage is a good part of compiling
    for listed in listed_kernels():
        _load_in_turn(listed, timeout_s=0)
