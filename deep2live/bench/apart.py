"""Timing a live run in a process of its own, which starts as `deep2live live` does."""

import gc
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from deep2live.errors import RigError
from deep2live.imaging.preparation import load_libraries


def apart[**Arguments, Result](
    measure: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """What other parts leave behind, such as torch, would add to a run's memory and its pauses."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start) as process:
        try:
            return process.submit(measure, *args, **kwargs).result()
        except BrokenProcessPool as error:
            raise RigError("Its process ended early. Check that memory is free.") from error


def _start() -> None:
    load_libraries()
    gc.freeze()
