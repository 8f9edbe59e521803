"""A thread pool that still works while Python exits."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor


class Workers(ThreadPoolExecutor):
    """Python closes its pools before a script's last run has closed its session.

    From then on, the work is done on the thread that asks for it.
    """

    def submit[**Arguments, Result](
        self,
        work: Callable[Arguments, Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        try:
            return super().submit(work, *args, **kwargs)
        except RuntimeError:
            done: Future[Result] = Future()
            done.set_result(work(*args, **kwargs))
            return done


def in_order[Item, Result](
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Like `map`, but with only `ahead` items taken and not yet given back, to bound memory."""
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(pool.submit(work, item))
        if len(waiting) >= ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
