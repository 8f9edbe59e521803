"""Mix an endless supply of simulated examples into batches."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from deep2live.arrays import Array

Pair = tuple[Tensor, Tensor]  # inputs and their targets
Size = tuple[int, ...]
_POOL_BYTES = 3 * 2**30


class Lessons(Protocol):
    """What one kind of network is taught with."""

    @property
    def sizes(self) -> dict[Size, float]:
        """The sizes of the targets in a batch, with how often each is drawn. Commonest first."""

    def simulate(self, size: Size, rng: Generator) -> list[Pair]: ...

    def batch(self, examples: list[Pair], rng: Generator) -> Pair: ...


def as_pair(inputs: Array, target: Array) -> Pair:
    """Half precision doubles what the pool holds."""
    return torch.tensor(inputs, dtype=torch.half), torch.tensor(target[None], dtype=torch.half)


def stacked(examples: list[Pair]) -> Pair:
    inputs, targets = (torch.stack(parts) for parts in zip(*examples, strict=True))
    return inputs, targets


class Batches(IterableDataset[Pair]):
    """Batches of about `batch_px` pixels. Each example is used `reuse` times on average."""

    def __init__(self, lessons: Lessons, batch_px: int, reuse: float, seed: list[int]) -> None:
        self._lessons, self._batch_px, self._reuse, self._seed = lessons, batch_px, reuse, seed

    def __iter__(self) -> Iterator[Pair]:
        worker = get_worker_info()
        # With a stream of its own, the simulator gives every architecture the same examples.
        simulator, rng = np.random.default_rng([*self._seed, worker.id if worker else 0]).spawn(2)
        shares = self._lessons.sizes
        sizes = list(shares)
        pools: dict[Size, deque[Pair]] = {size: deque() for size in sizes}
        owed = dict.fromkeys(sizes, 0.0)
        while True:
            size = sizes[rng.choice(len(sizes), p=list(shares.values()))]
            pool, count = pools[size], max(round(self._batch_px / math.prod(size)), 1)
            # A young pool is topped up faster, or its first examples would be learnt by heart.
            owed[size] += count / min(self._reuse, 1 + len(pool) / count / 8)
            while owed[size] > 0:
                fresh = self._lessons.simulate(size, simulator)
                pool.extend(fresh)
                owed[size] -= len(fresh)
            room = _POOL_BYTES * shares[size] / (worker.num_workers if worker else 1)
            while len(pool) > max(count, room / sum(part.nbytes for part in pool[0])):
                pool.popleft()
            chosen = [pool[index] for index in rng.integers(len(pool), size=count)]
            yield self._lessons.batch(chosen, rng)
