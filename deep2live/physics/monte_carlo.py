"""Photon transport from a buried point source to the objective."""

from functools import lru_cache
from pathlib import Path

import numba
import numpy as np

from deep2live.arrays import Array
from deep2live.files import cache_folder, replacing

# Lengths in this module are in scattering lengths, so one run serves every tissue.
DEPTH_STEP_SL = 0.25
MAX_DEPTH_SL = 12.0
DEPTHS_SL = np.arange(0, MAX_DEPTH_SL + DEPTH_STEP_SL / 2, DEPTH_STEP_SL)
RADII_SL = 0.005 * 2 ** (np.arange(27) / 2)
PHOTON_COUNT = 2_000_000
_CACHE_VERSION = 1
_SHIPPED_TABLES = Path(__file__).with_name("tables")
_FIRST_ROULETTE_HOP = 16
_LAST_HOP = 1024


@lru_cache(16)
def encircled_shares(anisotropy: float, aperture_sine: float) -> Array:
    """Share of launched photons that scatter and seem to come from within each radius.

    Rows follow DEPTHS_SL and columns RADII_SL. Tracing takes seconds, so the table for the
    default tissue and optics is shipped, and any other is cached on disk.
    """
    name = f"v{_CACHE_VERSION}-g{anisotropy:.4f}-sine{aperture_sine:.4f}.npy"
    path = _SHIPPED_TABLES / name
    if not path.exists():
        path = cache_folder("scattering") / name
    if not path.exists():
        with replacing(path) as scratch:
            np.save(scratch, trace_photons(anisotropy, aperture_sine, PHOTON_COUNT)[1])
    shares: Array = np.load(path)
    return shares


def trace_photons(
    anisotropy: float, aperture_sine: float, photon_count: int, seed: int = 0
) -> tuple[Array, Array]:
    """The ballistic share at each depth, and the table that `encircled_shares` describes."""
    ballistic = np.zeros(len(DEPTHS_SL))
    rings = np.zeros((len(DEPTHS_SL), len(RADII_SL) + 1))
    min_cosine = np.sqrt(1 - aperture_sine**2)
    _trace(np.random.default_rng(seed), photon_count, anisotropy, min_cosine, ballistic, rings)
    return ballistic / photon_count, rings.cumsum(axis=1)[:, :-1] / photon_count


@numba.njit(cache=True, nogil=True, fastmath=True)
def _trace(
    rng: np.random.Generator,
    photon_count: int,
    anisotropy: float,
    min_cosine: float,
    ballistic: Array,
    rings: Array,
) -> None:
    # The first crossing of a plane is where the photon would leave a tissue that ended there,
    # so one walk scores every depth.
    for _ in range(photon_count):
        x = y = z = 0.0
        ux, uy, uz = _deflect(0.0, 0.0, 1.0, 2 * rng.random() - 1, rng)
        weight, plane, roulette_hop = 1.0, 0, _FIRST_ROULETTE_HOP
        for hop in range(_LAST_HOP):
            length = rng.standard_exponential()
            x, y, z = x + length * ux, y + length * uy, z + length * uz
            first_plane = plane
            while plane < len(ballistic) and z > plane * DEPTH_STEP_SL:
                plane += 1
            if plane > first_plane and uz >= min_cosine:
                if hop == 0:
                    ballistic[first_plane:plane] += weight
                else:
                    apparent_radius = np.hypot(x - z * ux / uz, y - z * uy / uz)
                    rings[first_plane:plane, np.searchsorted(RADII_SL, apparent_radius)] += weight
            if plane == len(ballistic):
                break
            if hop == roulette_hop:  # long walks cost most and matter least
                if rng.random() < 0.5:
                    break
                weight, roulette_hop = 2 * weight, 2 * roulette_hop
            ux, uy, uz = _deflect(ux, uy, uz, _henyey_greenstein(anisotropy, rng.random()), rng)


@numba.njit(cache=True, fastmath=True, inline="always")
def _henyey_greenstein(g: float, uniform: float) -> float:
    if g == 0:
        return 2 * uniform - 1
    return (1 + g * g - ((1 - g * g) / (1 - g + 2 * g * uniform)) ** 2) / (2 * g)


@numba.njit(cache=True, fastmath=True, inline="always")
def _deflect(
    ux: float, uy: float, uz: float, cosine: float, rng: np.random.Generator
) -> tuple[float, float, float]:
    """Turn a unit vector by the given polar cosine, about a uniform azimuth."""
    sine = np.sqrt(max(0.0, 1 - cosine * cosine))
    azimuth = 2 * np.pi * rng.random()
    a, b = sine * np.cos(azimuth), sine * np.sin(azimuth)
    lateral = np.sqrt(ux * ux + uy * uy)
    if lateral < 1e-6:
        return a, b, cosine * uz
    return (
        cosine * ux + (a * ux * uz - b * uy) / lateral,
        cosine * uy + (a * uy * uz + b * ux) / lateral,
        cosine * uz - a * lateral,
    )
