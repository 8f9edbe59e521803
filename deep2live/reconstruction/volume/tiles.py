"""Cutting a stack into equal, overlapping windows whose cores meet without a gap."""

from itertools import pairwise, product
from typing import NamedTuple

type Box = tuple[slice, ...]


class Tiling(NamedTuple):
    """Per axis. Windows start and end on multiples, so strided layers see one grid in all."""

    largest: tuple[int, ...]
    margin: tuple[int, ...]
    multiple: tuple[int, ...]


class Tile(NamedTuple):
    window: Box  # it may reach a little past the stack's end
    core: Box

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.window)

    @property
    def core_in_window(self) -> Box:
        return tuple(
            slice(core.start - window.start, core.stop - window.start)
            for window, core in zip(self.window, self.core, strict=True)
        )


def cut(shape: tuple[int, ...], tiling: Tiling) -> list[Tile]:
    axes = map(_spans, shape, *tiling, strict=True)
    return [Tile(*zip(*spans, strict=True)) for spans in product(*axes)]


def _spans(length: int, largest: int, margin: int, multiple: int) -> list[tuple[slice, slice]]:
    padded = length + -length % multiple
    count = 1 if padded <= largest else -((2 * margin - padded) // (largest - 2 * margin))
    size = -(-(padded + 2 * margin * (count - 1)) // count)
    size += -size % multiple
    starts = [min(index * (size - 2 * margin), padded - size) for index in range(count)]
    edges = [0, *((before + size + after) // 2 for before, after in pairwise(starts)), length]
    return [
        (slice(start, start + size), slice(*core))
        for start, core in zip(starts, pairwise(edges), strict=True)
    ]
