"""What the examples for every kind of network have in common."""

from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from deep2live.arrays import Array

type Example = tuple[Array, Array]  # an input and its target, as a simulator hands them over
type Pair = tuple[Tensor, Tensor]  # the same where the network is, alone or as a batch
type Size = tuple[int, ...]


class Lessons(Protocol):
    """What one kind of network is taught with."""

    @property
    def sizes(self) -> dict[Size, float]:
        """The sizes of the targets in a batch, with how often each is drawn. Commonest first."""

    def simulate(self, size: Size, rng: Generator) -> list[Example]: ...

    def batch(self, examples: list[Pair], rng: Generator) -> Pair:
        """This must not read a tensor's values, which would stall a GPU."""


def as_example(inputs: Array, target: Array) -> Example:
    """Half precision doubles what the pool holds."""
    limit = np.finfo(np.float16).max
    inputs, target = (part.clip(-limit, limit).astype(np.float16) for part in (inputs, target))
    return inputs, target[None]


def stacked(examples: list[Pair]) -> Pair:
    inputs, targets = (torch.stack(parts) for parts in zip(*examples, strict=True))
    return inputs, targets
