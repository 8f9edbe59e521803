"""How long a user waits after pressing Enter."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from deep2live.bench.rows import Row
from deep2live.errors import RigError

# The command, and the text that ends the wait; with none, the wait ends when the command does.
# The window says nothing until it has shown its one burst and closed, so its time is a little long.
_COMMANDS = {
    "--help": ("--help", None),
    "live --headless, to its first image": ("live --headless --bursts 2", b"burst 1"),
    "live, to its first image in the window": ("live --bursts 1", b"1 bursts,"),
}


def startup(rounds: int) -> Iterator[Row]:
    for work, (command, awaited) in _COMMANDS.items():
        times_s = [_seconds(command, awaited) for _ in range(rounds + 1)]
        yield Row(work, statistics.median(times_s[1:]), "s")  # the first fills the caches


def _seconds(command: str, awaited: bytes | None) -> float:
    arguments, start_s = [sys.executable, "-m", "deep2live", *command.split()], time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert child.stdout is not None
        seen_s = [time.perf_counter() for line in child.stdout if awaited and awaited in line]
    if child.returncode or (awaited and not seen_s):
        raise RigError(f"`deep2live {command}` failed. Run it to see why.")
    return (seen_s[0] if awaited else time.perf_counter()) - start_s
