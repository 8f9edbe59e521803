"""A burst's fine detail at half resolution, laid out for quick correlation.

A site is a block of 2 x 2 pixels. Each image is one flat row of sites, with empty ones after each
line, so that moving it in y and x is one offset into that row.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deep2live.arrays import Array, Floats, Shape, aligned, bin_mean
from deep2live.calibration.pyramid import QUARTER, halo_of, jit
from deep2live.two_cores import batches, in_halves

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
    def of_frame(cls, shape: Shape) -> Layout:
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
    def halved(self) -> Layout:
        return Layout(self.height // 2, self.width // 2, self.gap // 2, self.border // 2)

    def flatten(self, images: Array) -> Floats:
        flat = np.zeros((len(images), self.height, self.stride), np.float32)
        flat[:, :, : self.width] = images[:, : self.height, : self.width]
        return flat.reshape(len(images), -1)

    def halve(self, flat: Floats) -> Floats:
        """Images of this layout, averaged into the `halved` one."""
        return bin_mean(flat.reshape(-1, self.stride), 2).reshape(len(flat), -1)


def binned(frames: Array, dark: Floats) -> Floats:
    """Frames (n, y, x) above dark, as the means of their 2 x 2 blocks."""
    level = bin_mean(dark, 2)
    sites = aligned((len(frames), *level.shape))
    in_halves(lambda part: _bin(frames[part], level, sites[part]), frames)
    return sites


def detail(frames: Array, dark: Floats, layout: Layout) -> Floats:
    """Each frame (n, y, x) above dark, less its halo, as (n, site)."""
    level = bin_mean(dark[: 2 * layout.height, : 2 * layout.width], 2)
    sites = aligned((len(frames), layout.height, layout.stride))

    def fill(frames: Array, sites: Floats) -> None:
        sites[:, :, layout.width :] = 0
        for batch in batches(sites):
            light = aligned((len(sites[batch]), *level.shape))
            _bin(frames[batch], level, light)
            np.subtract(light, halo_of(bin_mean(light, 2)), out=sites[batch, :, : layout.width])

    in_halves(lambda part: fill(frames[part], sites[part]), frames)
    return sites.reshape(len(frames), -1)


@jit
def _bin(frames: Array, level: Floats, sites: Floats) -> None:
    count, height, width = sites.shape
    for frame in range(count):
        for y in range(height):
            for x in range(width):
                upper = np.float32(frames[frame, 2 * y, 2 * x])
                upper += np.float32(frames[frame, 2 * y, 2 * x + 1])
                lower = np.float32(frames[frame, 2 * y + 1, 2 * x])
                lower += np.float32(frames[frame, 2 * y + 1, 2 * x + 1])
                sites[frame, y, x] = QUARTER * (upper + lower) - level[y, x]
