"""De-scatter a plain z-stack of any size, block by block."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deep2live.arrays import Array, Floats
from deep2live.calibration.calibration import as_frames
from deep2live.errors import InputError
from deep2live.reconstruction import backends
from deep2live.reconstruction.model_file import SHIPPED_VOLUME_MODEL, Model
from deep2live.reconstruction.volume import front_end
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.open_stack import OpenStack, Planes
from deep2live.reconstruction.volume.tiles import Box, Tile, Tiling, cut

# A block's maps are in memory at once, and the network takes it a tile at a time.
_BLOCK_PX = 832
_TILINGS = {
    "volume": Tiling((64, 320, 320), (6, 32, 32), (2, 8, 8)),
    "volume-paper": Tiling((64, 128, 128), (8, 16, 16), (16, 16, 16)),
}


@dataclass(frozen=True)
class DescatteredStack:
    """A de-scattered z-stack with its uncertainty.

    Attributes:
        image: Counts of light (z, y, x).
        uncertainty: Each voxel's expected error, as a standard deviation in the image's units. It
            is None for a model that gives none.
    """

    image: Floats
    uncertainty: Floats | None


class VolumeReconstructor:
    """De-scatters plain z-stacks, which were taken without patterns.

    Call it with a stack to get what a point scan would have shown, or use `detailed` to get the
    uncertainty too. It may be shared between threads.

    Args:
        model: The path of a model that was trained for z-stacks, or None for the shipped one.
        backend: Where the network runs: "tensorrt", "torch-cuda", "onnxruntime" (the CPU), or
            "auto" for the first of these that works. It is opened at the first stack.

    Raises:
        InputError: The file is not a model for z-stacks.
    """

    def __init__(self, model: str | Path | None = None, backend: str = "auto") -> None:
        self.model = Model.load(Path(model or SHIPPED_VOLUME_MODEL))
        if not self.model.info.takes_stacks:
            raise InputError(
                f"{model} is a model for patterned bursts. Give one that was trained with "
                "`--architecture volume`."
            )
        self._tiling = _TILINGS[self.model.info.architecture]
        self._is_small = self.model.info.architecture == "volume"
        self.method, self._requested, self._lock = str(model or "volume"), backend, threading.Lock()
        self._opened: tuple[tuple[int, ...], backends.Network] | None = None
        self.backend, self.backend_note = backend, ""

    def __call__(
        self,
        stack: Array,
        *,
        pixel_um: float | None = None,
        step_um: float | None = None,
        depth_um: float | None = None,
        scattering_length_um: float | None = None,
    ) -> Floats:
        """The de-scattered stack. State as much of its geometry as you know.

        Args:
            stack: Camera counts (z, y, x).
            pixel_um: The width of a pixel in the specimen.
            step_um: The distance from one plane to the next. A negative step leads upwards.
            depth_um: How far the first plane lies below the tissue's surface.
            scattering_length_um: The tissue's scattering length for the emitted light.

        Returns:
            Counts of light (z, y, x), as float32.
        """
        geometry = StackGeometry.stated(
            pixel_um=pixel_um,
            step_um=step_um,
            depth_um=depth_um,
            scattering_length_um=scattering_length_um,
        )
        return self._whole(stack, geometry, 1)[0]

    def detailed(self, stack: Array, **geometry: float | None) -> DescatteredStack:
        """The de-scattered stack, with the expected error of each voxel.

        Args:
            stack: Camera counts (z, y, x), with the shallowest plane first.
            geometry: Any of the keywords of a plain call, such as `pixel_um=0.17`.
        """
        has_two = self.model.info.gives_uncertainty
        outputs = self._whole(stack, StackGeometry.stated(**geometry), 1 + has_two)
        return DescatteredStack(outputs[0], outputs[1] if has_two else None)

    def _whole(self, stack: Array, geometry: StackGeometry, output_count: int) -> list[Floats]:
        planes = as_frames(np.asarray(stack), "The stack's planes")
        volumes = [np.empty(planes.shape, np.float32) for _ in range(output_count)]
        for box, block in self.blocks(planes, geometry, output_count=output_count):
            for volume, part in zip(volumes, block, strict=True):
                volume[box] = part
        return volumes

    def blocks(
        self,
        planes: Planes,
        geometry: StackGeometry,
        on_progress: Callable[[int, int], None] = lambda *_: None,
        output_count: int = 1,
    ) -> Iterator[tuple[Box, Floats]]:
        """The result in parts (output, z, y, x), each with its place, and plane by plane in order.

        The first output is the image, and the second its uncertainty.
        """
        stack = OpenStack(planes, geometry)
        blocks, tiles = self._cut(planes.shape)
        is_small = self._is_small
        for number, block in enumerate(blocks):
            inputs = stack.features(block) if is_small else stack.scaled(block)
            result = np.empty((output_count, *block.shape), np.float32)
            for done, tile in enumerate(tiles, number * len(tiles) + 1):
                z, y, x = _halved(tile.window) if is_small else tile.window
                part = inputs[z, :, y, x] if is_small else inputs[None, z, y, x]
                with self._lock:
                    restored = self._network(tile)(np.ascontiguousarray(part))
                    result[:, *tile.core] = restored[:output_count, *tile.core_in_window]
                on_progress(done, len(blocks) * len(tiles))
            del inputs
            yield (
                block.core,
                stack.in_counts(result[:, *block.core_in_window], block.core, is_small),
            )
            del result  # or two blocks would be in memory

    def prepare(self, shape: tuple[int, ...]) -> None:
        """Open the back end for stacks of this shape now, rather than at the first one."""
        with self._lock:
            self._network(self._cut(shape)[1][0])

    def _cut(self, shape: tuple[int, ...]) -> tuple[list[Tile], list[Tile]]:
        """The stack's blocks, and the tiles of any one of them."""
        largest = (self._tiling.largest[0], _BLOCK_PX, _BLOCK_PX)
        blocks = cut(shape, self._tiling._replace(largest=largest))
        return blocks, cut(blocks[0].shape, self._tiling)

    def _network(self, tile: Tile) -> backends.Network:
        if self._opened is None or self._opened[0] != tile.shape:
            depth, height, width = tile.shape
            halves = depth // 2, front_end.FEATURE_COUNT, height // 2, width // 2
            shape = halves if self._is_small else (1, *tile.shape)
            network, self.backend, self.backend_note = backends.choose(
                self.model, shape, self._requested, warm_up=False
            )
            self._opened = tile.shape, network
        return self._opened[1]


def _halved(box: Box) -> Box:
    return tuple(slice(part.start // 2, part.stop // 2) for part in box)
