"""Simulating examples, here or in worker processes."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from queue import SimpleQueue

import numpy as np
from numpy.random import Generator

from deep2live.arrays import use_one_core
from deep2live.training.lessons import Example, Lessons, Size

type _Delivery = tuple[Size, list[Example]]
_ORDERS_PER_WORKER = 3  # so that none is idle while the trainer is busy
_workers_lessons: Lessons


class Simulators:
    """Close it when training ends."""

    def __init__(self, lessons: Lessons, workers: int, rng: Generator) -> None:
        self._lessons, self._workers, self._rng = lessons, workers, rng
        self._finished: SimpleQueue[Future[_Delivery]] = SimpleQueue()
        self._processes = None
        if workers:
            context = multiprocessing.get_context("spawn")
            self._processes = ProcessPoolExecutor(workers, context, _start_worker, (lessons,))
            sizes = list(lessons.sizes)
            for order in range(_ORDERS_PER_WORKER * workers):
                self._order(sizes[order % len(sizes)])

    def has_finished(self) -> bool:
        """Whether `take` would return at once."""
        return not self._finished.empty()

    def take(self, wanted: Size) -> _Delivery:
        """Ask for some examples. Workers deliver an earlier order, which may be of another size."""
        if not self._workers:
            return wanted, self._lessons.simulate(wanted, self._rng)
        self._order(wanted)
        return self._finished.get().result()

    def close(self) -> None:
        if self._processes:
            self._processes.shutdown(cancel_futures=True)

    def _order(self, size: Size) -> None:
        assert self._processes
        seed = self._rng.integers(2**63, size=2).tolist()
        self._processes.submit(_simulate, size, seed).add_done_callback(self._finished.put)


def _start_worker(lessons: Lessons) -> None:
    global _workers_lessons
    _workers_lessons = lessons
    use_one_core()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the trainer ends its workers
    threading.Thread(target=_end_with_trainer, daemon=True).start()


def _end_with_trainer() -> None:
    trainer = multiprocessing.parent_process()
    assert trainer
    trainer.join()
    os._exit(1)


def _simulate(size: Size, seed: list[int]) -> _Delivery:
    return size, _workers_lessons.simulate(size, np.random.default_rng(seed))
