"""From a stack's counts to a network's input, and from its output back to counts."""

from typing import Protocol

import numpy as np

from deep2live.arrays import Array, Floats, for_each_frame
from deep2live.physics import two_gaussian
from deep2live.reconstruction.volume import front_end
from deep2live.reconstruction.volume.floor import Floor, Outline
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.tiles import Box, Tile

_MAX_HALO_MARGIN_PX = 512
_SAMPLED_PLANES, _SAMPLED_PX = 12, 4_000_000


class Planes(Protocol):
    """A stack (z, y, x) that is read one plane at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: int, /) -> Array: ...


class OpenStack:
    """One stack, with what all of its blocks must agree on if they are to meet without seams."""

    def __init__(self, planes: Planes, geometry: StackGeometry) -> None:
        self._planes, self._geometry = planes, geometry
        depth, height, width = planes.shape
        self._depths_sl = geometry.depths_sl(depth)
        count = int(np.clip(_SAMPLED_PX // (height * width), 2, _SAMPLED_PLANES))
        chosen = np.unique((np.arange(count) + 0.5) * depth // count).astype(int)
        sample = np.array([planes[index] for index in chosen.tolist()])
        self._outline = Outline(sample)
        self._floor = Floor.estimate(sample, np.array(list(map(self._outline.measured, sample))))
        self._measured: dict[int, Array] = {}

    def features(self, block: Tile) -> Floats:
        depth, height, width = (side // 2 for side in block.shape)
        maps = np.zeros((depth, front_end.FEATURE_COUNT, height, width), np.float32)
        # The halo reaches much further than the network does.
        halo_um = two_gaussian.halo_sigma_um(two_gaussian.PAPER_OPTICS, self._depths_sl.max())
        reach_px = min(
            2 * round(2 * max(halo_um, 5) / self._geometry.pixel_um), _MAX_HALO_MARGIN_PX
        )
        region = tuple(
            slice(max(part.start - reach_px, 0), min(part.stop + reach_px, side + side % 2))
            for part, side in zip(block.window[1:], self._planes.shape[1:], strict=True)
        )
        top, left = (
            (w.start - r.start) // 2 for w, r in zip(block.window[1:], region, strict=True)
        )

        def fill(index: int) -> None:
            first = block.window[0].start + 2 * index
            pair, measured = self._read((slice(first, first + 2), *region))
            found = front_end.features(
                pair,
                measured,
                self._depths_sl.take([first, first + 1], mode="clip"),
                self._geometry,
            )[:, top : top + height, left : left + width]
            maps[index, :, : found.shape[1], : found.shape[2]] = found

        for_each_frame(fill, depth)
        return maps

    def scaled(self, block: Tile) -> Floats:
        return self._read(block.window)[0]

    def in_counts(self, result: Floats, box: Box, only_ballistic: bool) -> Floats:
        """Convert the network's outputs (output, z, y, x) in place."""

        def finish(index: int) -> None:
            z, outputs = box[0].start + index, result[:, index]
            share = two_gaussian.ballistic_share(self._depths_sl[z]) if only_ballistic else 1
            outputs *= self._floor.span_counts / share
            outputs[0] += self._floor.light_counts
            np.maximum(outputs, 0, out=outputs)
            measured = np.unpackbits(self._measured[z], axis=1, count=self._planes.shape[2])
            outputs *= measured[box[1:]]

        for_each_frame(finish, result.shape[1])
        self._measured.clear()
        return result

    def _read(self, box: Box) -> tuple[Floats, Array]:
        """Counts above the floor, scaled to suit fp16, and which of them were measured."""
        shape = tuple(part.stop - part.start for part in box)
        values, measured = np.zeros(shape, np.float32), np.zeros(shape, bool)
        for index, z in enumerate(range(self._planes.shape[0])[box[0]]):
            plane = self._planes[z]
            inside = self._outline.measured(plane)
            self._measured[z] = np.packbits(inside, axis=1)
            plane, inside = plane[box[1:]], inside[box[1:]]
            filled = index, slice(plane.shape[0]), slice(plane.shape[1])
            np.subtract(plane, self._floor.counts, values[filled], where=inside, dtype=np.float32)
            measured[filled] = inside
        values /= self._floor.span_counts
        return values, measured
