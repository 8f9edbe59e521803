"""The volume paper's scattering law: a ballistic Gaussian, and a halo that widens with depth."""

import math

import numpy as np
from scipy import fft

from deep2live.arrays import Array, Floats, Shape
from deep2live.physics.optics import Optics

PAPER_OPTICS = Optics(pixel_um=0.17, numerical_aperture=0.95, emission_nm=606)
PAPER_SCATTERING_LENGTH_UM = 64.5
_FWHM_PER_SIGMA = 2.3548
_HALO_FWHM_UM_PER_SL = 12.5


def ballistic_share(depth_sl: float) -> float:
    return 0.92 * math.exp(-0.94 * depth_sl)


def sharp_sigma_um(optics: Optics) -> float:
    """The ballistic Gaussian, with any aberration."""
    return math.hypot(halo_sigma_um(optics, 0), optics.emission_blur_um)


def halo_sigma_um(optics: Optics, depth_sl: float) -> float:
    airy_um = 1.22e-3 * optics.emission_nm / optics.numerical_aperture
    return (airy_um + _HALO_FWHM_UM_PER_SL * depth_sl) / _FWHM_PER_SIGMA


def gaussian_transfer(shape: Shape, sigma_px: float) -> Floats:
    """A Gaussian blur with mirrored borders, as a factor on an image's cosine transform."""
    # The floor keeps denormal numbers, which are slow, out of the transforms.
    rows, columns = (
        np.exp(-np.minimum((np.pi * sigma_px * np.arange(size) / size) ** 2 / 2, 20))
        for size in shape
    )
    return np.outer(rows.astype(np.float32), columns.astype(np.float32))


def plane_transfer(shape: Shape, optics: Optics, depth_sl: float) -> Floats:
    share = ballistic_share(depth_sl)
    sharp = gaussian_transfer(shape, sharp_sigma_um(optics) / optics.pixel_um)
    halo = gaussian_transfer(shape, halo_sigma_um(optics, depth_sl) / optics.pixel_um)
    return share * sharp + (1 - share) * halo


def apply_transfer(planes: Array, transfer: Floats) -> Floats:
    filtered: Floats = fft.idctn(fft.dctn(planes, axes=(-2, -1)) * transfer, axes=(-2, -1))
    return filtered


def scatter(stack: Floats, optics: Optics, depths_sl: Array) -> Floats:
    """The light that a camera sees from each plane (z, y, x), before shot noise."""
    planes = [
        apply_transfer(plane, plane_transfer(plane.shape, optics, float(depth_sl)))
        for plane, depth_sl in zip(stack, depths_sl, strict=True)
    ]
    return np.maximum(planes, 0)
