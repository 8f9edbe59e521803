"""A burst's fine detail at half resolution, laid out for quick correlation.

A site is a block of 2 x 2 pixels. Each image is one flat row of sites, with empty ones after each
line, so that moving it in y and x is one offset into that row.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deep2live.arrays import Array, Floats, Shape
from deep2live.calibration.pyramid import QUARTER, find_halo, halve, halved, jit
from deep2live.two_cores import in_halves

GAP_SITES = 12  # which is also the furthest that an image may be moved
# Where the halo slopes at the edge it leaves false detail, which would hold a specimen still.
_BORDER_SITES = 4
_SIZE_MULTIPLE_PX = 8


@dataclass(frozen=True)
class Layout:
    height: int
    width: int
    gap: int = GAP_SITES
    border: int = 0

    @classmethod
    def of_frame(cls, shape: Shape) -> "Layout":
        """A ragged edge of under 8 pixels is left out."""
        height, width = ((size - size % _SIZE_MULTIPLE_PX) // 2 for size in shape)
        return cls(height, width, border=_BORDER_SITES if min(height, width) >= 48 else 0)

    @property
    def stride(self) -> int:
        return self.width + self.gap

    @cached_property
    def window(self) -> Floats:
        """1 on the sites that may be matched, and 0 on the border and in the gaps."""
        inside = np.ones((self.height - 2 * self.border, self.width - 2 * self.border))
        window: Floats = self.flatten(np.pad(inside, self.border)[None])[0]
        return window

    @cached_property
    def halved(self) -> "Layout":
        return Layout(self.height // 2, self.width // 2, self.gap // 2, self.border // 2)

    def flatten(self, images: Array) -> Floats:
        flat = np.zeros((len(images), self.height, self.stride), np.float32)
        flat[:, :, : self.width] = images[:, : self.height, : self.width]
        return flat.reshape(len(images), -1)

    def halve(self, flat: Floats) -> Floats:
        """Images of this layout, averaged into the `halved` one."""
        return halved(flat.reshape(-1, self.stride)).reshape(len(flat), -1)


def native(frames: Array) -> Array:
    """Frames in one of the two types that the compiled steps take."""
    return np.ascontiguousarray(frames, np.uint16 if frames.dtype == np.uint16 else np.float32)


def detail(frames: Array, dark: Floats, layout: Layout) -> Floats:
    """Each frame (n, y, x) above dark, less its halo, as (n, site)."""
    sites = np.empty((len(frames), layout.height, layout.stride), np.float32)
    in_halves(lambda part: _detail(frames[part], dark, layout.width, sites[part]), frames)
    return sites.reshape(len(frames), -1)


@jit
def _detail(frames: Array, dark: Floats, width: int, sites: Floats) -> None:
    height = sites.shape[1]
    binned = np.empty((height, width), np.float32)
    halo = np.empty((height, width), np.float32)
    medium = np.empty((2, height // 2, width // 2), np.float32)
    coarse = np.empty((2, height // 4, width // 4), np.float32)
    line = np.empty(2 * width, np.float32)
    for index in range(len(frames)):
        for y in range(height):
            upper, lower = frames[index, 2 * y], frames[index, 2 * y + 1]
            upper_dark, lower_dark = dark[2 * y], dark[2 * y + 1]
            for x in range(2 * width):
                line[x] = (
                    np.float32(upper[x]) + np.float32(lower[x]) - upper_dark[x] - lower_dark[x]
                )
            out = binned[y]
            for x in range(width):
                out[x] = QUARTER * (line[2 * x] + line[2 * x + 1])
        halve(binned, medium[0])
        find_halo(medium[0], halo, medium[1], coarse, line)
        for y in range(height):
            out, light, low = sites[index, y], binned[y], halo[y]
            for x in range(width):
                out[x] = light[x] - low[x]
            out[width:] = 0
