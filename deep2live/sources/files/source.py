"""Frames that are read on demand, and how to cut them into bursts."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from deep2live.arrays import Array
from deep2live.calibration.calibration import as_frames
from deep2live.errors import Deep2LiveError, InputError

Item = TypeVar("Item")


@dataclass
class Source:
    """An array (..., y, x). `read` takes frame numbers that count through the leading axes."""

    path: Path
    shape: tuple[int, ...]
    read: Callable[[Array], Array]
    close: Callable[[], None] = lambda: None
    pixel_um: float | None = None
    step_um: float | None = None
    z_axis: int | None = None  # among `frame_axes`, if the file says
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    @contextmanager
    def reading(path: Path) -> Iterator[None]:
        try:
            yield
        except Deep2LiveError:
            raise
        except Exception as error:  # each format's library has errors of its own
            raise InputError(
                f"{path} cannot be read ({error}). It may be damaged or cut short; copy it again."
            ) from error

    @property
    def frame_count(self) -> int:
        return math.prod(self.shape[:-2])

    @property
    def frame_axes(self) -> list[int]:
        """Sizes of the leading axes that are longer than one."""
        return [size for size in self.shape[:-2] if size != 1] or [1]

    def frames(self, numbers: Array | None = None) -> Array:
        with self._lock, self.reading(self.path):
            frames = self.read(np.arange(self.frame_count) if numbers is None else numbers)
        native = frames.astype(frames.dtype.newbyteorder("="), copy=False)
        return as_frames(native, f"The frames in {self.path}")

    def burst_frames(self, pattern_count: int, axis: int | None, drop_incomplete: bool) -> Array:
        """Frame numbers (burst, frame). The patterns run along `frame_axes[axis]`."""
        sizes = self.frame_axes
        if axis is None:
            fitting = [index for index, size in enumerate(sizes) if size == pattern_count]
            if len(sizes) > 1 and len(fitting) != 1:
                raise InputError(
                    f"{self.path} has frame axes of sizes {sizes}, and it is not clear which holds "
                    f"bursts of {pattern_count} patterns. Say which with --pattern-axis, from 0."
                )
            axis = fitting[0] if fitting else 0
        numbers = self._along(axis)
        length = numbers.shape[-1]
        if length < pattern_count:
            raise InputError(
                f"{self.path} has {length} frames along that axis, fewer than one burst of "
                f"{pattern_count} patterns. Give a whole burst, or the patterns that belong to it."
            )
        if length % pattern_count and not drop_incomplete:
            raise InputError(
                f"{self.path} has {length} frames, which is no multiple of the {pattern_count} "
                f"patterns. To leave out the last {length % pattern_count}, add --drop-incomplete."
            )
        return numbers[..., : length - length % pattern_count].reshape(-1, pattern_count)

    def stack_frames(self, axis: int | None) -> Array:
        """Frame numbers (stack, plane). The planes run along `frame_axes[axis]`."""
        axis = self.z_axis if axis is None else axis
        if axis is None and len(self.frame_axes) > 1:
            raise InputError(
                f"{self.path} has frame axes of sizes {self.frame_axes}, and it is not clear "
                "which is z. Say which with --plane-axis, from 0."
            )
        return self._along(axis or 0)

    def _along(self, axis: int) -> Array:
        sizes = self.frame_axes
        if not 0 <= axis < len(sizes):
            raise InputError(f"{self.path} has frame axes of sizes {sizes}, and no axis {axis}.")
        numbers = np.moveaxis(np.arange(self.frame_count).reshape(sizes), axis, -1)
        return numbers.reshape(-1, sizes[axis])


def pick(
    path: Path, items: dict[str, Item], likely: list[str], name: str | None, option: str
) -> Item:
    """The named item, or the only likely one."""
    if name is None and len(likely) == 1:
        return items[likely[0]]
    if name is not None and name in items:
        return items[name]
    if name is None and not likely:
        raise InputError(f"{path} holds no array that is large enough to be camera frames.")
    problem = "holds several stacks" if name is None else f"has no array called {name!r}"
    raise InputError(f"{path} {problem}. Choose with {option} from: {', '.join(likely or items)}.")
