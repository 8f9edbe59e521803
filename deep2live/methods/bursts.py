"""One image from each patterned burst."""

from collections.abc import Iterator
from dataclasses import dataclass

from deep2live.methods.interface import OnProgress, ReadBurst, TimedImage
from deep2live.reconstruction.reconstructor import Reconstructor


@dataclass(frozen=True)
class BurstMethod:
    engine: Reconstructor
    span: int = 1

    def images(
        self, read: ReadBurst, bursts: range, on_progress: OnProgress = lambda *_: None
    ) -> Iterator[TimedImage]:
        for index in bursts:
            burst = read(index)
            yield TimedImage(
                index, burst.time_s, self.engine.detailed(burst.frames, burst.patterns)
            )
