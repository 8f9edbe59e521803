"""The passes over one plane's frames that `analyse` makes. Each stretch's result is kept on disk.

That bounds the memory, and lets an interrupted analysis go on where it stopped.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from deep2live.analysis.alignment import Aligner, PlacedBurst, Places, RawBurst, stretches_of
from deep2live.analysis.frame_fit import FrameFit
from deep2live.analysis.pooling import Pool
from deep2live.arrays import Array
from deep2live.calibration.order import NO_PATTERN, OrderTracker, PatternMatcher
from deep2live.errors import StorageError
from deep2live.files import replacing
from deep2live.offline.saved_bursts import Series
from deep2live.reconstruction.front_end import FrontEnd
from deep2live.workers import in_order

type Arrays = dict[str, Array]


@dataclass
class Passes:
    series: Series
    front_end: FrontEnd
    folder: Path  # for what is kept between attempts
    workers: Executor
    thread_count: int
    on_stretch: Callable[[range], None] = lambda _: None  # as each pass finishes some bursts
    lost_bursts: set[int] = field(default_factory=set)  # that are damaged in a session

    @cached_property
    def aligner(self) -> Aligner:
        order = OrderTracker()
        return Aligner(self.front_end, lambda i: self._ordered(i, order), self.series.burst_count)

    @cached_property
    def places(self) -> Places:
        """The first pass: the pattern order and the motion."""
        aligner, order = self.aligner, OrderTracker()

        def read(stretch: range) -> list[RawBurst]:
            if stretch.start and self.series.session is None and order.is_new:
                before = self._stretches[self._stretches.index(stretch) - 1]
                order.follow(self._load("places", before)["order"][-1])
            return [self._ordered(burst, order) for burst in stretch]

        found = self._each("places", read, lambda bursts: vars(aligner.locate(bursts)))
        places = Places.joined([Places(**arrays) for arrays in found])
        self.lost_bursts |= set(np.flatnonzero((places.order < 0).all(axis=1)).tolist())
        return places

    def placed(self, burst: int) -> PlacedBurst | None:
        """None for a burst that is lost."""
        if (self.places.order[burst] < 0).all():
            return None
        return self.places.of(burst, self.series.frames(burst), self.front_end)

    def pool(self, cell_px: float) -> Pool:
        """The second pass: the sums of all frames."""
        assert self.places is not None  # before any worker asks for it

        def work(stretch: range) -> Arrays:
            pool = Pool.of(map(self.placed, stretch), cell_px)
            return pool.as_arrays() if pool else {}

        found = self._each("pool", lambda stretch: stretch, work)
        pool = Pool.merged(Pool.from_arrays(arrays) for arrays in found if arrays)
        assert pool is not None  # or there would be no aligner
        return pool

    def evidence(self, fit: FrameFit) -> Callable[[range], Array]:
        """The third pass. Returns a reader of `fit`'s evidence for any frames."""
        length = self.front_end.calibration.count

        def work(stretch: range) -> Arrays:
            rows = np.full((len(stretch), length, len(fit.kinds)), np.nan, np.float32)
            for own, burst in zip(rows, stretch, strict=True):
                if (placed := self.placed(burst)) is not None:
                    is_lit = self.places.order[burst] >= 0
                    own[is_lit] = fit.evidence(placed.moved_back(), placed.track.shifts_px)
            return {"rows": rows.reshape(-1, len(fit.kinds))}

        def read(frames: range) -> Array:
            first, end = frames.start // length, -(-frames.stop // length)
            needed = [s for s in self._stretches if s.start < end and s.stop > first]
            rows = np.concatenate([self._load("evidence", stretch)["rows"] for stretch in needed])
            return rows[frames.start - needed[0].start * length :][: len(frames)]

        for _ in self._each("evidence", lambda stretch: stretch, work):
            pass
        return read

    @cached_property
    def _stretches(self) -> list[range]:
        return stretches_of(self.front_end, self.series.burst_count)

    @cached_property
    def _matcher(self) -> PatternMatcher:
        return PatternMatcher(self.front_end.calibration)

    def _ordered(self, burst: int, tracker: OrderTracker) -> RawBurst:
        """A session has its recorded order. A file's is read from the images."""
        calibration = self.front_end.calibration
        counted = np.arange(calibration.count)
        try:
            frames, order = self.series.frames(burst), self.series.order(burst)
        except StorageError:
            blank = np.zeros(calibration.patterns.shape, np.uint16)
            return RawBurst(blank, np.full(calibration.count, NO_PATTERN))
        if order is None:
            evidence = self._matcher.weigh(frames, tracker.expected(counted))
            order = tracker.check(counted, evidence).order
        return RawBurst(frames, order)

    def _each[Item](
        self, name: str, prepare: Callable[[range], Item], work: Callable[[Item], Arrays]
    ) -> Iterator[Arrays]:
        """`prepare` is called in order on this thread, and `work` on any."""

        def tasks() -> Iterable[tuple[range, Item | None]]:
            for stretch in self._stretches:
                yield stretch, None if self._path(name, stretch).exists() else prepare(stretch)

        def carry_out(task: tuple[range, Item | None]) -> Arrays:
            stretch, item = task
            if item is None:
                return self._load(name, stretch)
            arrays = work(item)
            with replacing(self._path(name, stretch)) as scratch:
                np.savez(scratch, allow_pickle=False, **arrays)
            return arrays

        results = in_order(self.workers, carry_out, tasks(), self.thread_count)
        for stretch, arrays in zip(self._stretches, results, strict=True):
            self.on_stretch(stretch)
            yield arrays

    def _path(self, name: str, stretch: range) -> Path:
        return self.folder / f"{name}-{stretch.start}.npz"

    def _load(self, name: str, stretch: range) -> Arrays:
        with np.load(self._path(name, stretch)) as file:
            return dict(file)
