"""How long a user waits after pressing Enter."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from deep2live.bench.rows import Row
from deep2live.errors import RigError

# The command, and the text that ends the wait; with none, the wait ends when the command does.
# The window says nothing until it has shown its bursts and closed, so its time is a little long.
_FIRST_START = ("live --bursts 2", b"2 bursts,")
_LATER_STARTS = {
    "--help": ("--help", None),
    "live --headless, to its first image": ("live --headless --bursts 2", b"burst 1"),
    "live, to its first image in the window": ("live --bursts 1", b"1 burst,"),
}


def startup(rounds: int) -> Iterator[Row]:
    """The caches are new and its own, so the user's are neither used nor changed."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        environment = os.environ | {"NUMBA_CACHE_DIR": caches, "DEEP2LIVE_CACHE": caches}
        yield Row(
            "First start, to two bursts in the window",
            _seconds(*_FIRST_START, environment),
            "s",
            note="With nothing cached but Python's bytecode, as after pip.",
        )
        for work, (command, awaited) in _LATER_STARTS.items():
            times_s = [_seconds(command, awaited, environment) for _ in range(rounds)]
            yield Row(work, statistics.median(times_s), "s")


def _seconds(command: str, awaited: bytes | None, environment: dict[str, str]) -> float:
    arguments, start_s = [sys.executable, "-m", "deep2live", *command.split()], time.perf_counter()
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
    ) as child:
        assert child.stdout is not None
        seen_s = [time.perf_counter() for line in child.stdout if awaited and awaited in line]
    if child.returncode or (awaited and not seen_s):
        raise RigError(f"`deep2live {command}` failed. Run it to see why.")
    return (seen_s[0] if awaited else time.perf_counter()) - start_s
