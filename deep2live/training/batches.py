"""Mix an endless supply of simulated examples into batches."""

import math
from collections import deque

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from deep2live.arrays import Array
from deep2live.training.lessons import Example, Lessons, Pair, Size
from deep2live.training.simulators import Simulators

_CPU_POOL_BYTES = 3 * 2**30
_GPU_POOL_SHARE = 0.25  # of its memory, so that three trainings fit side by side


class Batches:
    """Batches of about `batch_px` pixels, from a pool of recent examples that lies on `device`.

    An example is used `reuse` times on average, or less often if the simulators can keep up.
    """

    def __init__(
        self,
        lessons: Lessons,
        simulators: Simulators,
        batch_px: int,
        reuse: float,
        device: torch.device,
        rng: Generator,
    ) -> None:
        self._lessons, self._simulators, self._device, self._rng = lessons, simulators, device, rng
        self._reuse, self._shares = reuse, lessons.sizes
        self._counts = {size: max(round(batch_px / math.prod(size)), 1) for size in self._shares}
        self._pools: dict[Size, deque[Pair]] = {size: deque() for size in self._shares}
        self._demand = [share * self._counts[size] for size, share in self._shares.items()]
        self._owed = 0.0  # in batches
        self._pool_bytes: float = _CPU_POOL_BYTES
        if device.type == "cuda":
            memory_bytes = torch.cuda.get_device_properties(device).total_memory
            self._pool_bytes = _GPU_POOL_SHARE * memory_bytes

    def next(self) -> tuple[Pair, int]:
        """A batch, and how many examples were simulated since the last one."""
        size = self._draw_size(list(self._shares.values()))
        pool, count, fresh_count = self._pools[size], self._counts[size], 0
        # A young pool is topped up faster, or its first examples would be learnt by heart.
        self._owed += 1 / min(self._reuse, 1 + len(pool) / count / 8)
        while self._owed > 0 or not pool or self._simulators.has_finished():
            delivered, fresh = self._simulators.take(
                self._draw_size(self._demand) if pool else size
            )
            self._take_in(delivered, fresh)
            fresh_count += len(fresh)
        chosen = [pool[index] for index in self._rng.integers(len(pool), size=count)]
        return self._lessons.batch(chosen, self._rng), fresh_count

    def _draw_size(self, weights: list[float]) -> Size:
        return list(self._shares)[
            self._rng.choice(len(weights), p=np.divide(weights, sum(weights)))
        ]

    def _take_in(self, size: Size, examples: list[Example]) -> None:
        pool = self._pools[size]
        pool.extend((self._upload(inputs), self._upload(target)) for inputs, target in examples)
        self._owed -= len(examples) / self._counts[size]
        room = self._pool_bytes * self._shares[size] / sum(part.nbytes for part in pool[0])
        while len(pool) > max(self._counts[size], room):
            pool.popleft()

    def _upload(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        if self._device.type == "cpu":
            return tensor
        return tensor.pin_memory().to(self._device, non_blocking=True)
