"""The linear forward model: patterns and a 3D specimen in, expected photons out."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import fft

from deep2live.arrays import Array, Floats, Shape, for_each_frame
from deep2live.physics.optics import Optics, excitation_psf
from deep2live.physics.scattering import Scattering, Tissue

_COARSE_PX = 4
_NEAR_RADIUS_PX = 28


class ForwardModel:
    """Equations 1 and 2 of DEEP², for specimen planes at `defocus_um` below the focal plane.

    The halo is as wide as the frame but smooth beyond a few pixels, so that part is convolved
    on a coarse grid. Planes are summed in the Fourier domain and transformed back once.
    """

    def __init__(
        self,
        shape: Shape,
        optics: Optics,
        tissue: Tissue,
        depth_sl: float,
        defocus_um: Sequence[float] = (0.0,),
    ) -> None:
        self.shape = shape
        self._excitation_psfs = [excitation_psf(optics, z) for z in defocus_um]
        planes = [
            Scattering(optics, tissue, depth_sl + z / tissue.scattering_length_um)
            for z in defocus_um
        ]
        self._sharp_psfs = [plane.sharp_psf(z) for plane, z in zip(planes, defocus_um, strict=True)]
        self._focal_sharp_psf = Scattering(optics, tissue, depth_sl).sharp_psf(0)

        reach_px = _NEAR_RADIUS_PX + max(len(psf) for psf in self._sharp_psfs) // 2
        self._near_grid = _grid([max(size, reach_px + 1) + reach_px for size in shape])
        self._rows, self._columns = (_interpolation_matrix(size) for size in shape)
        self._far_grid = _grid([2 * self._rows.shape[1], 2 * self._columns.shape[1]])
        near_px = _distances(self._near_grid)
        far_px = _distances(self._far_grid) * _COARSE_PX
        nears, fars = [], []
        for plane, psf in zip(planes, self._sharp_psfs, strict=True):
            near = plane.halo_per_pixel(near_px) * _near_weight(near_px)
            near[0, 0] += plane.ballistic_share
            nears.append(_spectrum(near) * _spectrum(_wrapped(psf, self._near_grid)))
            fars.append(_spectrum(plane.halo_per_pixel(far_px) * (1 - _near_weight(far_px))))
        self._near, self._far = np.array(nears), np.array(fars)

    @property
    def focal_weight(self) -> float:
        """The excitation of all planes together, where the focal plane's is 1."""
        return float(sum(psf.sum() for psf in self._excitation_psfs))

    def excite(self, patterns: Array) -> Floats:
        """The excitation (plane, pattern, y, x) that patterns (pattern, y, x) produce."""
        excitation = np.empty((len(self._excitation_psfs), *patterns.shape), np.float32)
        for plane, psf in zip(excitation, self._excitation_psfs, strict=True):
            plane[:] = _convolve(patterns, psf)
        return excitation

    def project(self, excitation: Floats, volume: Floats) -> Floats:
        """Expected photons (pattern, y, x) from a volume (plane, y, x)."""
        frames = np.empty(excitation.shape[1:], np.float32)

        def project_one(pattern: int) -> None:  # one at a time keeps the work in the cache
            frames[pattern] = self.collect(excitation[:, pattern] * volume)

        for_each_frame(project_one, len(frames))
        return frames

    def collect(self, emitted: Floats) -> Floats:
        """Expected photons (y, x) from the light that each plane (plane, y, x) gives off."""
        near, far = self._transform(emitted)
        near *= self._near
        far *= self._far
        frame: Floats = self._restore(near.sum(0)[None], far.sum(0)[None])[0]
        return frame

    def collect_alone(self, emitted: Floats) -> Floats:
        """`collect`, for a caller that is not already inside `for_each_frame`."""
        frame: Floats = self.project(emitted[:, None], np.ones((1, 1, 1), np.float32))[0]
        return frame

    def adjoint(self, excitation: Floats, frames: Floats) -> Floats:
        """The transpose of `project`: frames in, a volume out."""
        near, far = self._transform(frames)
        return np.array(
            [
                (light * self._restore(near * self._near[index], far * self._far[index])).sum(0)
                for index, light in enumerate(excitation)
            ]
        )

    def truth(self, volume: Floats) -> Floats:
        """What a point-scanning microscope would see at the focal plane."""
        planes = zip(volume, self._excitation_psfs, strict=True)
        return np.asarray(sum(_convolve(plane[None], psf)[0] for plane, psf in planes))

    def thin_layer(self, patterns: Array) -> Floats:
        """The patterns as the camera sees them on a uniform thin layer, with no tissue."""
        focal_psf = max(self._excitation_psfs, key=np.sum)
        return _convolve(_convolve(patterns, focal_psf), self._focal_sharp_psf)

    def _transform(self, images: Floats) -> tuple[Array, Array]:
        coarse = self._rows.T @ images @ self._columns
        return fft.rfft2(images, self._near_grid), fft.rfft2(coarse, self._far_grid)

    def _restore(self, near: Array, far: Array) -> Floats:
        coarse = fft.irfft2(far, self._far_grid)[:, : self._rows.shape[1], : self._columns.shape[1]]
        images: Floats = self._rows @ coarse @ self._columns.T
        images += fft.irfft2(near, self._near_grid)[:, : self.shape[0], : self.shape[1]]
        return images


def _convolve(images: Array, psf: Floats) -> Floats:
    # Patterns and specimens go on past the frame, so the borders are mirrored.
    images = np.ascontiguousarray(images, np.float32)
    blurred = np.empty_like(images)

    def convolve_one(index: int) -> None:
        cv2.filter2D(images[index], -1, psf, blurred[index], borderType=cv2.BORDER_REFLECT)

    for_each_frame(convolve_one, len(images))
    return blurred


def _grid(sizes: list[int]) -> Shape:
    return fft.next_fast_len(sizes[0], real=True), fft.next_fast_len(sizes[1], real=True)


def _distances(grid: Shape) -> Array:
    return np.asarray(np.hypot(*np.ix_(*(fft.fftfreq(size, 1 / size) for size in grid))))


def _near_weight(distance_px: Array) -> Array:
    return np.asarray(np.cos(np.pi / 2 * np.minimum(distance_px / _NEAR_RADIUS_PX, 1) ** 2) ** 2)


def _wrapped(psf: Floats, grid: Shape) -> Floats:
    padded = np.pad(psf, [(0, size - len(psf)) for size in grid])
    return np.roll(padded, -(len(psf) // 2), axis=(0, 1))


def _spectrum(symmetric_kernel: Array) -> Floats:
    return np.asarray(fft.rfft2(symmetric_kernel).real, np.float32)


def _interpolation_matrix(size: int) -> Floats:
    """Linear interpolation from the coarse grid. Its transpose gathers light and loses none."""
    nodes = np.arange(0, size + _COARSE_PX - 1, _COARSE_PX)
    weights = np.maximum(1 - abs(np.arange(size)[:, None] - nodes) / _COARSE_PX, 0)
    return np.asarray(weights, np.float32)
