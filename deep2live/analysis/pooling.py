"""One image from many bursts: their aligned frames are pooled, and the pool is de-scattered."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from deep2live.analysis.alignment import (
    Aligner,
    PlacedBurst,
    Places,
    RawBurst,
    sample_size,
    surveyed,
)
from deep2live.analysis.tracking import Frames, Tracker
from deep2live.arrays import Array, Floats, Shape, blur, resize
from deep2live.reconstruction import aligned_sums as planes
from deep2live.reconstruction.frame_motion import Track, estimate_path
from deep2live.reconstruction.front_end import AlignedBurst, FrontEnd
from deep2live.reconstruction.reconstructor import Reconstruction, Reconstructor

_LEAST_RESPONSE = 0.2  # of the usual one: where the patterns barely reach, noise is not scaled up


@dataclass(frozen=True)
class Pool:
    sums: AlignedBurst
    brightest: Floats  # of the bursts' linear images, which shows cells that rarely fire

    @classmethod
    def of(cls, bursts: Iterable[PlacedBurst | None], cell_px: float) -> Self | None:
        """None if there is no burst."""
        all_sums = (burst.sums() for burst in bursts if burst is not None)
        return cls.merged(cls(sums, _linear_image(sums, cell_px)) for sums in all_sums)

    @classmethod
    def merged(cls, pools: Iterable[Self | None]) -> Self | None:
        total = None
        for pool in filter(None, pools):
            if total is not None:
                brightest = np.maximum(total.brightest, pool.brightest)
                pool = cls(total.sums.pooled_with(pool.sums), brightest)
            total = pool
        return total

    def activity(self, cell_px: float, shape: Shape) -> Floats:
        """How far each place of a frame rose above its mean, in its brightest burst."""
        rise = self.brightest - _linear_image(self.sums, cell_px)
        return resize(rise, (2 * len(rise), 2 * rise.shape[1]))[: shape[0], : shape[1]]

    def as_arrays(self) -> dict[str, Array]:
        sums, track = vars(self.sums), vars(self.sums.track)
        names = "frame_count", "full", "checker", "bands", "pattern_shift_px"
        arrays = {name: sums[name] for name in names} | track | {"brightest": self.brightest}
        return {name: np.asarray(value) for name, value in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        sums = AlignedBurst(
            int(arrays["frame_count"]),
            arrays["full"],
            arrays["checker"],
            arrays["bands"],
            Track(arrays["shifts_px"], float(arrays["error_px"])),
            tuple(arrays["pattern_shift_px"].tolist()),
        )
        return cls(sums, arrays["brightest"])


def linear_frame(front_end: FrontEnd, burst: PlacedBurst | None) -> Floats:
    """One burst's least-squares image, with all of its noise. A lost burst gives zeros."""
    if burst is None:
        return np.zeros(front_end.calibration.shape, np.float32)
    sums, shape = burst.sums(), front_end.padded_shape
    sharp = sums.full[planes.PRODUCT] - resize(sums.measured[planes.HALO], shape)
    response = sums.full[planes.ENERGY] - resize(sums.response[planes.HALO], shape)
    floor = np.float32(_LEAST_RESPONSE * front_end.typical_response * sums.frame_count)
    return front_end.crop(sharp / np.maximum(response, floor))


def _linear_image(sums: AlignedBurst, cell_px: float) -> Floats:
    """The least-squares image at half resolution, smoothed over a part of a cell."""
    sigma_sites = cell_px / 10
    response = blur(sums.sharp_response, sigma_sites)
    floor = _LEAST_RESPONSE * float(response.mean()) + 1e-20
    return np.asarray(blur(sums.sharp, sigma_sites) / np.maximum(response, np.float32(floor)))


def pool_bursts(
    engine: Reconstructor, read: Callable[[int], RawBurst], burst_count: int
) -> tuple[Reconstruction, Places]:
    """The image at the tissue's mean position, and where each frame was."""
    front_end = engine.front_end
    assert front_end is not None
    aligner = Aligner(front_end, read, burst_count)
    places = aligner.locate_all()
    placed = (places.of(burst, read(burst).frames, front_end) for burst in range(burst_count))
    sums = reduce(AlignedBurst.pooled_with, (burst.sums() for burst in filter(None, placed)))
    return engine.of_sums(sums, aligner.survey), places


class RunningPool:
    """The same for the latest bursts of a live run. Each is aligned with those before it."""

    def __init__(self, engine: Reconstructor, burst_count: int) -> None:
        assert engine.front_end is not None
        self.engine = engine
        self.burst_count = burst_count
        self._front_end = engine.front_end
        self._sums: deque[AlignedBurst] = deque(maxlen=burst_count)
        self._recent: deque[tuple[Frames, Array]] = deque(
            maxlen=min(burst_count, sample_size(engine.front_end))
        )

    def add(self, burst: RawBurst) -> Reconstruction:
        """Take in a burst that has lit frames, and give the pool's image."""
        survey, frames = surveyed(self._front_end, [burst.lit()])
        if self._recent:
            earlier, shifts_px = zip(*self._recent, strict=True)
            track = Tracker.at(Frames.joined(earlier), np.vstack(shifts_px)).track(frames)
        else:
            track = estimate_path(frames.detail, frames.patterns, frames.layout)
        self._recent.append((frames, track.shifts_px))
        inputs = survey.frames, survey.dark, survey.order, track, survey.fit.shift_px
        self._sums.append(self._front_end.sum(*inputs))
        return self.engine.of_sums(reduce(AlignedBurst.pooled_with, self._sums), survey)
