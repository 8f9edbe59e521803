"""A burst's fine detail at half resolution, laid out for quick correlation.

A site is a block of 2 x 2 pixels. Each image is one flat row of sites, with empty ones after each
line, so that moving it in y and x is one offset into that row.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from deep2live.arrays import Array, Floats, Shape, aligned, bin_mean
from deep2live.calibration.pyramid import QUARTER, find_halo, halve, jit, scratch_for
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


def binned(frames: Array, dark: Floats, shift_px: tuple[int, int] = (0, 0)) -> Floats:
    """Frames (n, y, x) above dark, moved back by `shift_px`, as the means of their 2 x 2 blocks.

    What was out of view repeats the edge, since a blank there would show as detail.
    """
    sites = aligned((len(frames), dark.shape[0] // 2, dark.shape[1] // 2))
    level = bin_mean(_moved_back(dark, shift_px), 2)

    def fill(part: slice) -> None:
        if not any(shift_px):
            _bin(frames[part], level, sites[part])
            return
        for frame, target in zip(frames[part], sites[part], strict=True):
            _bin(_moved_back(frame, shift_px)[None], level, target[None])

    in_halves(fill, frames)
    return sites


def _moved_back(image: Array, shift_px: tuple[int, int]) -> Array:
    (height, width), (down, right) = image.shape, shift_px
    seen = image[max(down, 0) : height + down, max(right, 0) : width + right]
    edges = max(-down, 0), max(down, 0), max(-right, 0), max(right, 0)
    return cv2.copyMakeBorder(seen, *edges, cv2.BORDER_REPLICATE)


def detail(frames: Array, dark: Floats, layout: Layout) -> Floats:
    """Each frame (n, y, x) above dark, less its halo, as (n, site)."""
    level = bin_mean(dark[: 2 * layout.height, : 2 * layout.width], 2)
    sites = aligned((len(frames), layout.height, layout.stride))

    def fill(part: slice) -> None:
        _detail(frames[part], level, sites[part], *scratch_for(*level.shape))

    in_halves(fill, frames)
    return sites.reshape(len(frames), -1)


@jit
def _detail(
    frames: Array,
    level: Floats,
    sites: Floats,
    fine: Floats,
    medium: Floats,
    coarse: Floats,
    line: Floats,
) -> None:
    height, width = level.shape
    for frame in range(len(frames)):
        _bin(frames[frame : frame + 1], level, fine[:1])
        halve(fine[0], medium[0])
        find_halo(medium, fine[1], coarse, line)
        for y in range(height):
            for x in range(width):
                sites[frame, y, x] = fine[0, y, x] - fine[1, y, x]
            for x in range(width, sites.shape[2]):
                sites[frame, y, x] = 0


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
