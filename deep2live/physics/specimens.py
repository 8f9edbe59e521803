"""Three-dimensional specimens that can be sectioned at any stage position."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numba
import numpy as np

from deep2live.arrays import Array, Floats, Shape, blur

type Point = tuple[float, float, float]


@dataclass(frozen=True)
class View:
    """A stack of slabs around a focal point (z, y, x), with z growing into the tissue."""

    shape: Shape
    pixel_um: float
    centre_um: Point = (0, 0, 0)
    defocus_um: Sequence[float] = (0.0,)
    slab_um: float = 2.0


@dataclass(frozen=True)
class Spheres:
    """A specimen of overlapping spheres; a chain of them is a tube.

    Columns of `table`: z, y, x and radius in micrometres, density, and the index of the cell
    that the sphere belongs to (-1 for none). A negative density carves a nucleus out of
    the spheres before it.
    """

    table: Array

    @property
    def cell_count(self) -> int:
        return int(self.table[:, 5].max(initial=-1)) + 1

    def with_activity(self, gain_per_cell: Array) -> Spheres:
        table = self.table.copy()
        lit = (table[:, 5] >= 0) & (table[:, 4] > 0)
        table[lit, 4] *= gain_per_cell[table[lit, 5].astype(int)]
        return Spheres(table)

    def thinner_than(self, radius_um: float) -> Spheres:
        """Nuclei are kept, since they carve whatever passes through them."""
        return Spheres(self.table[(self.table[:, 3] < radius_um) | (self.table[:, 4] < 0)])

    def render(self, view: View) -> Floats:
        return self._paint(view)[0]

    def cells(self, view: View) -> Array:
        """The number of the cell that each voxel of `render` shows, or -1."""
        return self._paint(view)[1]

    def _paint(self, view: View) -> tuple[Floats, Array]:
        volume = np.zeros((len(view.defocus_um), *view.shape), np.float32)
        cells = np.full(volume.shape, -1, np.int32)
        table_px = self.table.copy()
        table_px[:, :3] -= view.centre_um
        table_px[:, :4] /= view.pixel_um
        table_px[:, 1:3] += (np.array(view.shape) - 1) / 2
        for plane, owners, z_um in zip(volume, cells, view.defocus_um, strict=True):
            _paint(plane, owners, table_px, z_um / view.pixel_um, view.slab_um / view.pixel_um)
        return volume, cells


@numba.njit(cache=True, nogil=True, fastmath=True)
def _paint(plane: Floats, owners: Array, table_px: Array, plane_z: float, slab: float) -> None:
    height, width = plane.shape
    for index in range(len(table_px)):
        z, y, x, radius, density, cell = table_px[index]
        top, bottom = plane_z - slab / 2 - z, plane_z + slab / 2 - z
        if top > radius or bottom < -radius:
            continue
        reach = np.sqrt(radius**2 - max(top, -bottom, 0.0) ** 2)
        for row in range(max(int(y - reach), 0), min(int(y + reach + 2), height)):
            for column in range(max(int(x - reach), 0), min(int(x + reach + 2), width)):
                distance = np.sqrt((row - y) ** 2 + (column - x) ** 2)
                covered = min(reach - distance + 0.5, 1.0)
                if covered <= 0:
                    continue
                half_chord = np.sqrt(max(radius**2 - max(distance - 0.5, 0.0) ** 2, 0.0))
                inside = max(min(half_chord, bottom) - max(-half_chord, top), 0.0)
                value = density * covered * inside / min(slab, 2 * radius)
                if density < 0:
                    plane[row, column] *= 1 + value
                elif value > plane[row, column]:
                    plane[row, column] = value
                    owners[row, column] = int(cell)


@dataclass(frozen=True)
class Stack:
    """A point-scanned stack (z, y, x), centred on the origin and mirrored beyond its sides."""

    voxels: Floats
    pixel_um: float
    step_um: float = 1.0

    @property
    def extent_um(self) -> Array:
        return np.multiply(np.subtract(self.voxels.shape, 1), (self.step_um, *[self.pixel_um] * 2))

    def render(self, view: View) -> Floats:
        depth, height, width = self.voxels.shape
        zoom = view.pixel_um / self.pixel_um
        z_um, y_um, x_um = view.centre_um
        to_stack = np.array(
            [
                [zoom, 0, x_um / self.pixel_um + (width - 1 - zoom * (view.shape[1] - 1)) / 2],
                [0, zoom, y_um / self.pixel_um + (height - 1 - zoom * (view.shape[0] - 1)) / 2],
            ]
        )
        volume = np.zeros((len(view.defocus_um), *view.shape), np.float32)
        for plane, defocus_um in zip(volume, view.defocus_um, strict=True):
            position = (z_um + defocus_um) / self.step_um + (depth - 1) / 2
            weights = np.maximum(1 - abs(np.arange(depth) - position), 0)
            section = np.tensordot(weights[weights > 0], self.voxels[weights > 0], 1)
            plane[:] = cv2.warpAffine(
                blur(section, np.sqrt(max(zoom**2 - 1, 0)) / 2),  # against aliasing
                to_stack,
                view.shape[::-1],
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REFLECT,
            )
        return volume
