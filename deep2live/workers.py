"""A thread pool that still works while Python exits."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Workers(ThreadPoolExecutor):
    """Python closes its pools before a script's last run has closed its session.

    From then on, the work is done on the thread that asks for it.
    """

    def submit(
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
