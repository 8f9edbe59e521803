"""The maps that the live network takes, made from a burst's aligned sums.

Trained models depend on everything here. A model takes the first maps, as many as it was trained
with, so new ones go at the end and the old ones keep their meaning.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np

from deep2live.arrays import Floats, bin_mean, blur, frame_mean, resize
from deep2live.reconstruction import aligned_sums as planes
from deep2live.reconstruction.front_end import AlignedBurst, FrontEnd

FEATURE_COUNT = 24
PHASED_FEATURES = (slice(0, 4), slice(4, 8))  # full-resolution maps, as four phases each
_FEATURE_LIMIT = np.float32(64)  # keeps fp16 back ends far from overflow
_MOST_FRAMES_TAUGHT = 256  # a larger pool differs only in its noise, which has a map of its own
_TINY = 1e-20
_MISFIT_NOISE_SHARE = (
    0.053  # of one pixel's deviation, after the blurs that the misfit goes through
)


@dataclass(frozen=True)
class Features:
    maps: Floats  # (FEATURE_COUNT, y / 2, x / 2), divided by `scale`
    scale: float


def features(front_end: FrontEnd, burst: AlignedBurst) -> Features:
    count = burst.frame_count
    typical = front_end.typical_response * count
    coverage = burst.sharp_response / np.float32(typical)
    base = blur(burst.sharp, 1) / (np.float32(typical) * np.maximum(blur(coverage, 1), 0.2))
    noise = np.sqrt(
        burst.pixel_variance * np.float32(front_end.pattern_variance * count / typical**2)
    )
    # The noise floor stops darkness from being stretched into structure.
    sample = np.sort(base[::2, ::2], axis=None)
    scale = float(
        max(sample[int(0.995 * len(sample))], 0.3 * base.max(), 0.5 * noise.mean(), _TINY)
    )

    maps = np.empty((FEATURE_COUNT, *base.shape), np.float32)
    # Map 8 is the base image, and 0 to 3, 9 and 10 are what it leaves unexplained in the pattern
    # sums. Maps 4 to 7, 11 and 12 are bands of the mean frame.
    base = np.divide(base, np.float32(scale), out=maps[8])
    mean = _split_phases(front_end, burst, scale, maps)
    fine, medium, coarse = _blurs(mean)
    maps[4:8] -= fine
    np.subtract(fine, medium, out=maps[11])
    np.subtract(medium, coarse, out=maps[12])
    relative_noise = noise / np.float32(scale) + 0.02
    maps[13] = np.log(np.maximum(medium, 0) + 1) / 2 - 0.5
    maps[14] = np.log(relative_noise) / 2 + 0.5
    np.subtract(coverage, 1, out=maps[15])
    maps[17] = burst.response[planes.NEAR] * np.float32(2 / typical) - 1
    maps[18] = np.log(32 / min(count, _MOST_FRAMES_TAUGHT)) / 2
    maps[19] = 4 * front_end.fill - 1.5

    # Other planes show in the mean frame and not in the base image. So how far one predicts the
    # other tells the network how far to trust the mean frame, which has much less noise.
    maps[20] = _unexplained(base, mean, coverage)
    misfit = blur(bin_mean(maps[20], 2), 2.5) / bin_mean(relative_noise, 2)
    maps[21] = np.log(misfit.std() / _MISFIT_NOISE_SHARE + 0.3)
    # The more that light which scattered a short way adds, the deeper the plane.
    weight = np.maximum(maps[20] + base, 0)
    maps[22] = min(max(4 * (maps[9] * weight).sum() / ((weight * weight).sum() + 1), -2), 2)
    # A specimen that moves is smeared within each exposure too.
    track = burst.track
    maps[23] = (0.3 + np.log1p(track.error_px)) * (1 if track.shifts_px.any() else -1)
    for part in (maps[:13], maps[20]):
        part.clip(-_FEATURE_LIMIT, _FEATURE_LIMIT, out=part)
    return Features(maps, scale)


def _split_phases(front_end: FrontEnd, burst: AlignedBurst, scale: float, maps: Floats) -> Floats:
    """From the base image in map 8, fill 0 to 3, 9, 10 and 16, and put the mean frame in 4 to 7.

    That mean frame is as if every pixel had been lit equally often. It is returned binned.
    """
    count, base = burst.frame_count, maps[8]
    per_scale, per_typical = 1 / scale, 1 / (count * front_end.typical_response)
    measured, response = burst.measured, burst.response
    # What the base image leaves unexplained in each sum.
    halo = per_scale * measured[planes.HALO] - base * response[planes.HALO]
    for index, plane in ((9, planes.NEAR), (10, planes.WIDE)):
        misfit = per_scale * measured[plane] - base * response[plane]
        np.multiply(misfit, 2 * per_typical, out=maps[index])
    by_column = cv2.split(burst.full.reshape(-1, base.shape[1], 2))  # the even ones, and the odd
    for phase, (y, x) in enumerate(np.ndindex(2, 2)):
        full = by_column[x].reshape(len(burst.full), -1, base.shape[1])[:, y::2]
        misfit = per_scale * full[planes.PRODUCT] - base * full[planes.ENERGY]
        np.multiply(misfit - halo, per_typical, out=maps[phase])
        evened = per_scale / count * full[planes.TOTAL] - base * full[planes.LIGHTING]
        np.divide(evened, front_end.fill, out=maps[4 + phase])
    np.divide(bin_mean(burst.full[planes.LIGHTING], 2), front_end.fill, out=maps[16])
    return frame_mean(maps[4:8])


def _blurs(image: Floats) -> list[Floats]:
    """A half-resolution image blurred by about 2, 5 and 13 camera pixels."""
    fine = blur(image, 1)
    medium = blur(fine, 2.5)
    return [fine, medium, resize(blur(bin_mean(medium, 2), 3), (len(image), image.shape[1]))]


def _unexplained(base: Floats, mean: Floats, weight: Floats) -> Floats:
    """The mean frame, de-scattered by the filter that fits the base image best, less that image.

    Trends are left out of both, because the halo's slope would ring at the borders.
    """
    rows, columns = (_polynomials(size) for size in base.shape)
    target, image = (_less_trend(part, rows, columns) for part in (base, mean))
    blurs = [image, *_blurs(image)]
    bands = np.array([*(finer - coarser for finer, coarser in pairwise(blurs)), blurs[-1], target])
    # Here and below, BLAS would wake its threads. Rows are summed apart to keep their precision.
    by_row = np.einsum("ayx,byx->aby", bands * weight.clip(0, 1), bands)
    products = by_row.sum(axis=2, dtype=np.float64)
    normal = products[:-1, :-1]
    mix = np.linalg.solve(normal + np.diag(1e-4 * np.diag(normal) + 1e-9), products[:-1, -1])
    return np.asarray(np.einsum("a,ayx->yx", np.array([*mix, -1], np.float32), bands))


def _less_trend(image: Floats, rows: Floats, columns: Floats) -> Floats:
    """The image less its best fit by products of two orthonormal bases (degree, position)."""
    amounts = np.einsum("ax,bx->ab", np.einsum("ay,yx->ax", rows, image), columns)
    return np.asarray(
        image - np.einsum("ay,ax->yx", rows, np.einsum("ab,bx->ax", amounts, columns))
    )


@lru_cache(16)
def _polynomials(size: int) -> Floats:
    """An orthonormal basis (degree, position), with about one turn in 50 camera pixels."""
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, size), 2 + size // 24)
    return np.ascontiguousarray(np.linalg.qr(basis)[0].T, np.float32)
