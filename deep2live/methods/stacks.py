"""A de-scattered plane for each frame of a plain z-stack, in bounded memory."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deep2live.arrays import Array
from deep2live.methods.interface import OnProgress, ReadBurst, TimedImage
from deep2live.reconstruction.reconstructor import Reconstruction
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor


class _Planes:
    """Bursts of one frame, as a stack that is read a plane at a time."""

    def __init__(self, read: ReadBurst, bursts: range) -> None:
        self._read = read
        self._bursts = bursts
        self.times_s = [math.nan] * len(bursts)
        self.shape: tuple[int, ...] = (len(bursts), *self[0].shape)

    def __getitem__(self, index: int) -> Array:
        burst = self._read(self._bursts[index])
        self.times_s[index] = burst.time_s
        return np.asarray(burst.frames[0])


@dataclass(frozen=True)
class StackMethod:
    engine: VolumeReconstructor
    geometry: StackGeometry
    span: int
    with_uncertainty: bool
    scratch_folder: Path | None = None  # the system's, by default

    def images(
        self, read: ReadBurst, bursts: range, on_progress: OnProgress = lambda *_: None
    ) -> Iterator[TimedImage]:
        planes = _Planes(read, bursts)
        output_count = 1 + self.with_uncertainty
        shape = len(bursts), output_count, *planes.shape[1:]
        plane_bytes = 4 * math.prod(shape[1:])
        # The network gives blocks, and a whole stack of them may not fit in memory.
        with tempfile.TemporaryFile(dir=self.scratch_folder) as scratch:
            scratch.truncate(plane_bytes * len(bursts))
            for box, block in self.engine.blocks(planes, self.geometry, on_progress, output_count):
                # Mapping the file anew each time lets go of the pages that were written before.
                np.memmap(scratch, np.float32, "r+", shape=shape).swapaxes(0, 1)[:, *box] = block
                del block
            scratch.seek(0)
            for index, time_s in zip(bursts, planes.times_s, strict=True):
                outputs = np.frombuffer(scratch.read(plane_bytes), np.float32).reshape(shape[1:])
                uncertainty = outputs[1] if self.with_uncertainty else None
                result = Reconstruction(outputs[0], outputs[0], math.nan, uncertainty)
                yield TimedImage(index, time_s, result)
