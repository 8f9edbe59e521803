"""What every reader gives: frames on labelled axes, with their voxel size and their times."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np

from deep2live.arrays import Array
from deep2live.calibration.calibration import as_frames
from deep2live.errors import Deep2LiveError, InputError
from deep2live.extras import missing_extra
from deep2live.words import ranges

# In the place of a frame's number:
ABSENT = -1  # it should be there
PADDING = -2  # its file is merely shorter than the others

_MAX_FRAMES = 20_000_000  # four days at 56 frames/s
_MAX_FRAME_PIXELS = 2**28
_MAX_LISTED = 40


class Kind(StrEnum):
    TIME = "time point"
    CHANNEL = "channel"
    PLANE = "plane"
    POSITION = "position"
    PIECE = "file"  # numbered files, each of which may go on where the one before it ended
    UNKNOWN = "frame"

    @property
    def plural(self) -> str:
        return f"{self}s"


@dataclass(frozen=True)
class Axis:
    kind: Kind
    names: Sequence[int | str]  # what the file calls each place along it


@dataclass(frozen=True, eq=False)
class Source:
    """Frames that are read on demand, by the numbers that `numbers` lays out along `axes`."""

    path: Path
    axes: tuple[Axis, ...]
    numbers: Array
    frame_shape: tuple[int, int]
    read: Callable[[Array], Array]
    files: tuple[Path, ...]  # all that it depends on
    pixel_um: float | None = None
    step_um: float | None = None
    read_times_s: Callable[[Array], Array] | None = None  # if each frame has a stamp
    interval_s: float | None = None  # along the time axis, or else the only one
    is_one_stream: bool = False  # its numbered files are known to go on from each other
    notes: tuple[str, ...] = ()  # for the user
    losses: tuple[str, ...] = ()  # likewise, of frames that were planned or begun but are not here
    # An array may keep its frames along any stored axis. This reads it again that way.
    along_stored_axis: Callable[[int], Source | None] = lambda _: None
    close: Callable[[], None] = lambda: None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def kinds(self) -> list[Kind]:
        return [axis.kind for axis in self.axes]

    @property
    def frame_axes(self) -> list[int]:
        """The size of each axis. A lone frame is a row of one."""
        return list(self.numbers.shape) or [1]

    @property
    def layout(self) -> str:
        """Such as "0: 10 time points, 1: 2 channels", numbered as the options count axes."""
        sizes = (f"{i}: {len(axis.names)} {axis.kind.plural}" for i, axis in enumerate(self.axes))
        return ", ".join(sizes) or "0: 1 frame"

    def frames(self, numbers: Array | None = None) -> Array:
        """Counts (frame, y, x). By default all of them, which must then have no gap."""
        if numbers is None:
            if gaps := self.gaps():
                raise InputError(f"{gaps[0]} Restore what is missing.")
            numbers = self.numbers[self.numbers >= 0]
        with self._lock, reading(self.path):
            frames = self.read(numbers)
        native = np.ascontiguousarray(frames, frames.dtype.newbyteorder("="))
        return as_frames(native, f"The frames in {self.path}")

    def times_s(self, numbers: Array) -> Array:
        """On the file's own clock; NaN where it does not say."""
        if self.read_times_s is None:
            return np.full(len(numbers), np.nan)
        with self._lock, reading(self.path):
            return np.asarray(self.read_times_s(numbers), float)

    def gaps(self) -> list[str]:
        """Sentences that name the absent frames, in the file's own numbering."""
        absent = self.numbers == ABSENT
        unnamed, sentences = absent.copy(), []
        for index, axis in enumerate(self.axes):
            others = tuple(set(range(absent.ndim)) - {index})
            places = np.flatnonzero(absent.any(others) & (self.numbers < 0).all(others))
            if places.size:
                np.moveaxis(unnamed, index, 0)[places] = False
                names = listed([axis.names[place] for place in places.tolist()])
                what = axis.kind.plural if len(places) > 1 else axis.kind
                sentences.append(f"{self.path} lacks {what} {names}.")
        if unnamed.any():
            first = zip(self.axes, np.unravel_index(unnamed.argmax(), unnamed.shape), strict=True)
            where = ", ".join(f"{axis.kind} {axis.names[int(place)]}" for axis, place in first)
            sentences.append(f"{self.path} lacks {unnamed.sum()} frame(s), the first at {where}.")
        return sentences

    def squeezed(self) -> Self:
        """Without axes of length one."""
        axes = tuple(axis for axis in self.axes if len(axis.names) != 1)
        return replace(self, axes=axes, numbers=self.numbers.squeeze())

    def joined(self) -> Self:
        """With each file going on along its first axis where the one before it ended."""
        if Kind.PIECE not in self.kinds:
            return self
        at = self.kinds.index(Kind.PIECE)
        sizes = self.numbers.shape
        numbers = self.numbers.reshape(*sizes[:at], -1, *sizes[at + 2 :])
        others = tuple(set(range(numbers.ndim)) - {at})
        numbers = numbers.compress((numbers != PADDING).any(others), at)
        whole = Axis(self.axes[at + 1].kind, range(numbers.shape[at]))
        return replace(self, axes=(*self.axes[:at], whole, *self.axes[at + 2 :]), numbers=numbers)

    def transposed(self) -> Self:
        def read(numbers: Array) -> Array:
            return self.read(numbers).swapaxes(1, 2)

        return replace(self, frame_shape=self.frame_shape[::-1], read=read)

    def timed(self) -> Self:
        """With a time for each frame, if an interval is all that the file states."""
        kinds = self.kinds
        running = [i for i, kind in enumerate(kinds) if kind in (Kind.TIME, Kind.PIECE)]
        if not running and kinds == [Kind.UNKNOWN]:
            running = [0]
        if self.read_times_s or not self.interval_s or len(running) != 1 or Kind.PIECE in kinds:
            return self
        present = self.numbers >= 0
        times_s = np.zeros(self.numbers.max() + 1)
        times_s[self.numbers[present]] = np.nonzero(present)[running[0]] * self.interval_s
        return replace(self, read_times_s=times_s.take)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a library's errors into ours, and mute its log: each reader names its own findings."""
    thread = threading.get_ident()

    def is_from_elsewhere(_: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    logger = logging.getLogger("tifffile")
    logger.addFilter(is_from_elsewhere)
    try:
        yield
    except Deep2LiveError:
        raise
    except Exception as error:  # each format's library has errors of its own
        # tifffile names the package, or fails to import its own stand-in for it.
        if "'imagecodecs' package" in str(error) or isinstance(error, ImportError):
            raise missing_extra("codecs", path, error) from error
        raise InputError(
            f"{path} cannot be read ({error}). It may be damaged or cut short; copy it again."
        ) from error
    finally:
        logger.removeFilter(is_from_elsewhere)


def require_plausible(path: Path, sizes: Sequence[int], frame_shape: Sequence[int] = (1,)) -> None:
    """Refuse a header's claim before any memory is spent on it."""
    count = math.prod(sizes)
    if count == 0 or 0 in frame_shape:
        raise InputError(f"{path} holds no frames. Check that it was saved whole.")
    if count > _MAX_FRAMES or math.prod(frame_shape) > _MAX_FRAME_PIXELS:
        raise InputError(
            f"{path} claims {count:,} frames, but the limit is {_MAX_FRAMES:,} of up to "
            f"{_MAX_FRAME_PIXELS:,} pixels. Check that it is not damaged, or save a part of it."
        )


def in_order(
    path: Path, kinds: Sequence[Kind], sizes: Sequence[int]
) -> tuple[tuple[Axis, ...], Array]:
    """The axes and the numbers of frames that are stored one after another."""
    require_plausible(path, sizes)
    axes = tuple(Axis(kind, range(size)) for kind, size in zip(kinds, sizes, strict=True))
    return axes, np.arange(math.prod(sizes)).reshape(sizes)


def by_coordinates(
    path: Path, columns: Sequence[tuple[Kind, Sequence[float] | Sequence[str] | Array]]
) -> tuple[tuple[Axis, ...], Array]:
    """The axes and the numbers of frames that each say where they belong.

    A column has one value for each frame. Of two frames in one place, the later counts.
    """
    axes, places = [], []
    for kind, values in columns:
        names, place = _places(np.asarray(values))
        axes.append(Axis(kind, names))
        places.append(place)
    sizes = [len(axis.names) for axis in axes]
    require_plausible(path, sizes)
    numbers = np.full(sizes, ABSENT)
    numbers[tuple(places)] = np.arange(len(places[0]))
    return tuple(axes), numbers


def _places(values: Array) -> tuple[Sequence[int | str], Array]:
    """Words keep their order of appearance. Numbers are sorted, and a counter keeps its gaps."""
    if values.dtype.kind == "U":
        order = {name: place for place, name in enumerate(dict.fromkeys(values.tolist()))}
        return list(order), np.array([order[name] for name in values.tolist()])
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) and (distinct % 1 == 0).all() and distinct[-1] < 2**53:
        whole = distinct.astype(int)
        steps = np.diff(whole)
        step = int(np.gcd.reduce(steps)) if len(whole) > 3 else 1  # of a few, it may be chance
        counter = range(whole[0], whole[-1] + 1, step)
        is_counter = len(counter) <= 2 * len(whole) or np.median(steps) == step
        if is_counter and len(counter) <= _MAX_FRAMES:
            return counter, (values.astype(int) - whole[0]) // step
    return [f"{value:.15g}" for value in distinct], places


def kind_named(name: str) -> Kind:
    """What an axis is, by the name that a file gives it."""
    return _KIND_NAMES.get(name.lower(), Kind.UNKNOWN)


_KIND_NAMES = {
    **dict.fromkeys(("t", "tp", "time", "times", "timepoint", "cycle"), Kind.TIME),
    **dict.fromkeys(("c", "ch", "chan", "channel", "channels", "color", "colour"), Kind.CHANNEL),
    **dict.fromkeys(("z", "depth", "plane", "planes", "slice", "slices"), Kind.PLANE),
    **dict.fromkeys(("pos", "position", "positions", "xy", "tile", "row", "column"), Kind.POSITION),
}


def positive(value: object, factor: float | None = 1.0) -> float | None:
    """A stated size times its unit's factor. Writers put 0, or nothing, where they do not know."""
    if isinstance(value, str | int | float | np.number) and factor:
        try:
            size = abs(float(value)) * factor
        except ValueError:
            return None
        return float(f"{size:.12g}") if 0 < size < math.inf else None
    return None


def stopped_early(path: Path, present: int, planned: int) -> tuple[str, ...]:
    if present >= planned:
        return ()
    return (
        f"{path} holds {present} of the {planned} frames that were planned. It was stopped "
        "early, or a file is missing or cut short.",
    )


def listed(names: Sequence[int | str]) -> str:
    """Such as "5 and 6", "0-3, 7" or "GFP, RFP, Cy5"."""
    numbers = [name for name in names if isinstance(name, int)]
    if len(names) == 2:
        return f"{names[0]} and {names[1]}"
    texts = ranges(numbers).split(", ") if numbers else list(map(str, names))
    return ", ".join(texts[:_MAX_LISTED]) + " and more" * (len(texts) > _MAX_LISTED)


def pick[Item](
    path: Path, items: dict[str, Item], likely: list[str], name: str | None, option: str
) -> Item:
    """The named item, or the only likely one."""
    if name is None and len(likely) == 1:
        return items[likely[0]]
    if name is not None and name in items:
        return items[name]
    if name is None and not likely:
        raise InputError(f"{path} holds no array that is large enough to be camera frames.")
    problem = "holds several data sets" if name is None else f"has no data set called {name!r}"
    names = ", ".join((likely or list(items))[:_MAX_LISTED])
    raise InputError(f"{path} {problem}. Choose with {option} from: {names}.")
