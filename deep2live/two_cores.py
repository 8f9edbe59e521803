"""Sharing a few milliseconds of compiled work with a second thread."""

import threading
from collections.abc import Callable

from deep2live.arrays import Array
from deep2live.workers import Workers

_WORTH_A_THREAD = 2**18  # elements; with fewer, waking one would cost more than it saves
_helpers = Workers(thread_name_prefix="second-core")


class _ThisThread(threading.local):
    works_alone = False


_this_thread = _ThisThread()


def work_alone() -> None:
    """From now on, the calling thread takes no help. That is quicker when every core is busy."""
    _this_thread.works_alone = True


def together(first: Callable[[], object], second: Callable[[], object], size: int) -> None:
    """Do two jobs that release the GIL. `size` is about how many elements they work through."""
    if size < _WORTH_A_THREAD or _this_thread.works_alone:
        first()
        second()
        return
    other = _helpers.submit(second)
    try:
        first()
    finally:
        # On a busy PC the helper may not have started yet, and waiting for it gains nothing.
        if other.cancel():
            second()
        else:
            other.result()


def in_halves(work: Callable[[slice], object], items: Array) -> None:
    """Call `work` with the slices for the first and the second half of `items`."""
    middle = len(items) // 2
    together(lambda: work(slice(middle)), lambda: work(slice(middle, None)), items.size)
