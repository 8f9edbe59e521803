"""The memory of deep2live's processes together: the main one, the rig's and the guardian."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from deep2live.errors import RigError


def memory_mb(pid: int | None = None) -> float:
    """What a process, by default this one, and all that it started hold now.

    Linux divides shared memory, such as the ring, among its users, so it counts once. Other
    systems count it in each process. A reading takes some milliseconds for each gigabyte.
    """
    return sum(_each_mb(_family(psutil.Process(pid))).values())


class PeakMemory:
    """Follows `memory_mb` on a thread for as long as its `with` block lasts.

    Attributes:
        total_mb: The most that the processes held at one time.
        own_mb: The most that the process itself held.
        children_mb: The most that the processes which it started held together.
    """

    def __init__(self, pid: int | None = None, *, every_s: float) -> None:
        self.total_mb = self.own_mb = self.children_mb = 0.0
        self._process = psutil.Process(pid)
        self._every_s = every_s
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="memory", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _follow(self) -> None:
        read_at_mb = 0.0
        while not self._done.is_set():
            with suppress(psutil.Error):  # one has just ended
                family = _family(self._process)
                # The exact figure is slow to read, and changes only when this quick one does.
                resident_mb = sum(process.memory_info().rss for process in family) / 1e6
                if abs(resident_mb - read_at_mb) > 0.01 * resident_mb:
                    self._note(_each_mb(family))
                    read_at_mb = resident_mb
            self._done.wait(self._every_s)

    def _note(self, each_mb: dict[int, float]) -> None:
        total_mb, own_mb = sum(each_mb.values()), each_mb.get(self._process.pid, 0)
        self.total_mb = max(self.total_mb, total_mb)
        self.own_mb = max(self.own_mb, own_mb)
        self.children_mb = max(self.children_mb, total_mb - own_mb)


@dataclass(frozen=True)
class Cost:
    """What one command took, from its start to its end."""

    seconds: float
    peak: PeakMemory


def cost_of(words: Sequence[str], folder: Path, memory_every_s: float = 0.05) -> Cost:
    """Run `deep2live` with these words in `folder`. If it fails, the error holds what it said."""
    command = [sys.executable, "-m", "deep2live", *words]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start_s = time.perf_counter()
        with (
            subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as child,
            PeakMemory(child.pid, every_s=memory_every_s) as peak,
        ):
            child.wait()
            seconds = time.perf_counter() - start_s
        if child.returncode:
            log.seek(0)
            raise RigError(f"`deep2live {' '.join(words)}` failed:\n{log.read()}")
    return Cost(seconds, peak)


def _family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _each_mb(processes: list[psutil.Process]) -> dict[int, float]:
    each_mb = {}
    for process in processes:
        with suppress(psutil.Error):  # it has just ended
            info = process.memory_full_info()
            each_mb[process.pid] = getattr(info, "pss", info.rss) / 1e6
    return each_mb
