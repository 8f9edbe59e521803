"""Excitation and emission point spread functions from the scalar Debye integral."""

from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, model_validator
from scipy import special

from deep2live.arrays import Floats, bin_mean, blur


class Optics(BaseModel, frozen=True, extra="forbid"):
    """The microscope. Defaults are those of the DEEP² paper."""

    pixel_um: PositiveFloat = 0.33
    numerical_aperture: PositiveFloat = 1.0
    refractive_index: PositiveFloat = 1.33
    excitation_nm: PositiveFloat = 800
    emission_nm: PositiveFloat = 590
    photons_per_excitation: int = Field(2, ge=1, le=3)
    # Aberration, as the standard deviation of an added Gaussian blur.
    excitation_blur_um: float = Field(0, ge=0)
    emission_blur_um: float = Field(0, ge=0)

    @model_validator(mode="after")
    def _aperture_fits_medium(self) -> Self:
        if self.numerical_aperture >= self.refractive_index:
            raise ValueError("numerical_aperture must be below refractive_index")
        return self

    @property
    def aperture_sine(self) -> float:
        return self.numerical_aperture / self.refractive_index


@lru_cache(256)
def excitation_psf(optics: Optics, defocus_um: float) -> Floats:
    """One plane of the excitation PSF. It sums to 1 in focus, and to less away from focus."""
    order = optics.photons_per_excitation
    plane, focus = (_intensity(optics, optics.excitation_nm, z, order) for z in (defocus_um, 0))
    return _aberrate(plane / focus.sum(), optics.excitation_blur_um / optics.pixel_um)


@lru_cache(256)
def emission_psf(optics: Optics, defocus_um: float) -> Floats:
    """One plane of the emission PSF. Defocus spreads light but loses none, so it sums to 1."""
    plane = _intensity(optics, optics.emission_nm, defocus_um, 1)
    return _aberrate(plane / plane.sum(), optics.emission_blur_um / optics.pixel_um)


def _aberrate(psf: Floats, sigma_px: float) -> Floats:
    return blur(np.pad(psf, int(np.ceil(3 * sigma_px))), sigma_px)


def _intensity(optics: Optics, wavelength_nm: float, defocus_um: float, order: int) -> Floats:
    """Focal intensity raised to `order`, averaged over each pixel."""
    wavelength_um = wavelength_nm / 1000
    half_angle = np.arcsin(optics.aperture_sine)
    rings_um = 3 * wavelength_um / optics.numerical_aperture / order
    radius_px = int(np.ceil((rings_um + abs(defocus_um) * np.tan(half_angle)) / optics.pixel_um))
    oversample = int(np.ceil(8 * optics.pixel_um / wavelength_um)) | 1
    count = (2 * radius_px + 1) * oversample
    axis_um = (np.arange(count) - count // 2) * optics.pixel_um / oversample

    wavenumber = 2 * np.pi * optics.refractive_index / wavelength_um
    radii_um = np.arange(0, 1.5 * axis_um[-1], wavelength_um / 24)
    angle_count = 32 + int(wavenumber * radii_um[-1])
    angles = (np.arange(angle_count) + 0.5) * half_angle / angle_count
    pupil = np.sqrt(np.cos(angles)) * np.sin(angles) / angle_count
    phase = np.exp(1j * wavenumber * defocus_um * np.cos(angles))
    amplitude = special.j0(wavenumber * np.outer(radii_um, np.sin(angles))) @ (pupil * phase)
    fine = np.interp(np.hypot(*np.ix_(axis_um, axis_um)), radii_um, abs(amplitude) ** (2 * order))
    return bin_mean(fine, oversample)
