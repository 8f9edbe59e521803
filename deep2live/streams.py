"""Text output that cannot fail."""

import os
import sys
from contextlib import suppress


def say(message: str, end: str = "\n") -> None:
    """Print to standard error, which leaves standard output for results.

    A reader that has gone away is no reason to end a recording.
    """
    try:
        print(message, end=end, file=sys.stderr, flush=True)
    except OSError, ValueError:
        with suppress(OSError, ValueError):  # or Python fails on the same text as it exits
            silence(sys.stderr.fileno())


def silence(descriptor: int) -> None:
    """Connect a file descriptor to nothing."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, descriptor)
    os.close(nothing)
