"""How tissue divides emitted light between a sharp image and a halo."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat
from scipy import special

from deep2live.arrays import Array, Floats
from deep2live.errors import InputError
from deep2live.physics import monte_carlo, two_gaussian
from deep2live.physics.optics import Optics, emission_psf


class Tissue(BaseModel, frozen=True, extra="forbid"):
    scattering_length_um: PositiveFloat = 50
    anisotropy: float = Field(0.9, ge=0, lt=1)
    law: Literal["monte-carlo", "two-gaussian"] = "monte-carlo"


class Scattering:
    """The scattering PSF of one plane: a ballistic share and a radial halo."""

    def __init__(self, optics: Optics, tissue: Tissue, depth_sl: float) -> None:
        if depth_sl > monte_carlo.MAX_DEPTH_SL:
            raise InputError(
                f"A depth of {depth_sl:g} scattering lengths is past the simulator's limit of "
                f"{monte_carlo.MAX_DEPTH_SL:g}. Choose a shallower plane."
            )
        self._optics, self._tissue, self._depth_sl = optics, tissue, max(depth_sl, 0)

    @property
    def ballistic_share(self) -> float:
        depth = self._depth_sl
        if self._tissue.law == "two-gaussian":
            return two_gaussian.ballistic_share(depth)
        # Half the integral of exp(-depth / mu) over the accepted direction cosines mu.
        cosine = np.sqrt(1 - self._optics.aperture_sine**2)
        return float(special.expn(2, depth) - cosine * special.expn(2, depth / cosine)) / 2

    def encircled_share(self, radius_um: Array) -> Array:
        """Share of the emitted light that is scattered and lands within each radius."""
        if self._tissue.law == "two-gaussian":
            sigma_um = two_gaussian.halo_sigma_um(self._optics, self._depth_sl)
            return np.asarray(
                (self.ballistic_share - 1) * np.expm1(-((radius_um / sigma_um) ** 2) / 2)
            )
        table = monte_carlo.encircled_shares(self._tissue.anisotropy, self._optics.aperture_sine)
        # Shares fall about exponentially with depth and rise as a power of the radius.
        logs = np.log(np.maximum(table, 1e-12))
        at_depth = [np.interp(self._depth_sl, monte_carlo.DEPTHS_SL, ring) for ring in logs.T]
        radius_sl = np.maximum(radius_um / self._tissue.scattering_length_um, 1e-12)
        shares = np.exp(np.interp(np.log(radius_sl), np.log(monte_carlo.RADII_SL), at_depth))
        return np.asarray(shares * np.minimum(radius_sl / monte_carlo.RADII_SL[0], 1))

    def halo_per_pixel(self, distance_px: Array) -> Floats:
        """Share of the emitted light scattered into a pixel at each distance from the source."""
        # The innermost disc has the area of one pixel; rings then widen with the radius.
        edges_px = np.concatenate([[0], np.pi**-0.5 + 3 * np.expm1(np.arange(36) / 4)])
        shares = np.diff(self.encircled_share(edges_px * self._optics.pixel_um))
        middles_px = np.concatenate([[0], (edges_px[1:-1] + edges_px[2:]) / 2])
        density = shares / np.diff(np.pi * edges_px**2)
        return np.asarray(np.interp(distance_px, middles_px, density), np.float32)

    def sharp_psf(self, defocus_um: float) -> Floats:
        """The blur that even ballistic light has."""
        optics = self._optics
        if self._tissue.law == "two-gaussian":
            # This law's ballistic Gaussian stands in for diffraction, which a short
            # wavelength therefore removes from the emission PSF.
            sigma_um = two_gaussian.sharp_sigma_um(optics)
            optics = optics.model_copy(update={"emission_blur_um": sigma_um, "emission_nm": 100})
        return emission_psf(optics, defocus_um)
