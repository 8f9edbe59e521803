"""What a frame of one field of view should look like, under any pattern, while nothing fires."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Self

import numpy as np
from scipy import optimize

from deep2live.analysis.alignment import PlacedBurst
from deep2live.analysis.spread import BLUR_COUNT, blurs, padded
from deep2live.arrays import Array, Floats, bin_mean, blur, pad_to_multiple
from deep2live.reconstruction.aligned_sums import LIGHTING
from deep2live.reconstruction.front_end import SIZE_MULTIPLE_PX, AlignedBurst

_FITTED_PIXELS = 2**25  # over all frames: enough to know the scattering to a few percent
_USUAL_FRAMES = 32
_BROAD_SITES = 8.0
_FIRST_HAZY_BLUR = 3  # other planes show nothing of the patterns that is sharper than this one
_LEAKS = np.linspace(0, 0.4, 21)  # shares of the image's broad level that may be other planes'
_PATTERN_REACH_SITES = 3  # beyond which two sites are lit independently


@dataclass(frozen=True)
class Field:
    """Images here are of sites, where the tissue lies at rest, and padded as `spread` wants."""

    plane: Floats  # the de-scattered image, less any light that other planes left in it
    broad: Floats  # the same without its detail, which stands in for the other planes
    mean_frame: Floats
    mean_pattern: Floats  # less `fill`, as the patterns themselves are
    fill: float
    weights: Floats  # one over a site's noise; 0 where the tissue is often out of view
    scattering: Floats  # the mix of blurs that takes the plane's light to the camera
    hazing: Floats  # the same for the other planes
    pattern_covariance: Array  # between two sites, by their distance in y and x

    @classmethod
    def measure(
        cls,
        image: Floats,
        sums: AlignedBurst,
        sample: Iterable[PlacedBurst],
        fill: float,
        shifts_px: Array,
    ) -> Self:
        """`image` was made from `sums`. `shifts_px` (frame, 2) is the tissue's whole path."""
        plane = bin_mean(pad_to_multiple(image, SIZE_MULTIPLE_PX), 2)
        broad = padded(blur(plane, _BROAD_SITES))
        variance = blur(sums.pixel_variance / 4, 2)
        weights = np.zeros_like(variance)
        height, width = (size // 2 for size in image.shape)
        usual_px = np.nanpercentile(abs(shifts_px), 95)
        edge = min(int(usual_px / 2) + 1, min(height, width) // 8)
        inside = np.s_[edge : height - edge, edge : width - edge]
        weights[inside] = 1 / (variance[inside] + 0.02 * variance.mean() + 1e-12)
        plane, weights = padded(plane), padded(weights)
        mean_pattern = padded(bin_mean(sums.full[LIGHTING], 2))

        normal, covariances = np.zeros((2 * BLUR_COUNT + 1,) * 2), []
        for burst in islice(sample, max(_FITTED_PIXELS // (image.size * _USUAL_FRAMES), 2)):
            frames, patterns = padded(burst.moved_back())
            normal += _normal_matrix(frames, patterns, plane, broad, weights)
            covariances.append(_covariance((patterns[0] - mean_pattern)[inside]))
        _, leak, mixes = min((_fit(normal, leak) for leak in _LEAKS), key=lambda fit: fit[0])
        return cls(
            np.maximum(plane - np.float32(leak) * broad, 0),
            broad,
            padded(bin_mean(sums.mean_frame, 2)),
            mean_pattern,
            fill,
            weights,
            mixes[:BLUR_COUNT],
            np.pad(mixes[BLUR_COUNT:], (_FIRST_HAZY_BLUR, 0)),
            np.mean(covariances, axis=0),
        )


def _normal_matrix(
    frames: Floats, patterns: Floats, plane: Floats, broad: Floats, weights: Floats
) -> Array:
    """For fitting each frame's change by the blurs of what its pattern's change has lit.

    Changes from one frame to the next hold all of the patterns' effect, and little of the cells'.
    """
    normal = np.zeros((2 * BLUR_COUNT + 1,) * 2)
    for (frame, pattern), (next_frame, next_pattern) in pairwise(
        zip(frames, patterns, strict=True)
    ):
        change = next_pattern - pattern
        images = np.array([*blurs(change * plane), *blurs(change * broad), next_frame - frame])
        images = images.reshape(len(images), -1)
        normal += (images * weights.ravel()) @ images.T
    return normal


def _fit(normal: Array, leak: float) -> tuple[float, float, Floats]:
    """The misfit, the leak, and both mixes of blurs, if the plane is less `leak` times `broad`.

    Leaked light does not follow the patterns' finest detail. Left in, it would shrink every dF/F.
    """
    each = np.eye(BLUR_COUNT)
    hazy = each[:, _FIRST_HAZY_BLUR:]
    unknowns = np.block([[each, 0 * hazy], [-leak * each, hazy]])
    products = unknowns.T @ normal[:-1, :-1] @ unknowns
    root = np.linalg.cholesky(products + np.diag(1e-6 * np.diag(products) + 1e-12))
    target = np.linalg.solve(root, unknowns.T @ normal[:-1, -1])
    mixes, miss = optimize.nnls(root.T, target)
    return miss**2 - target @ target, leak, mixes.astype(np.float32)


def _covariance(centred: Floats) -> Array:
    steps = range(-_PATTERN_REACH_SITES, _PATTERN_REACH_SITES + 1)
    return np.array(
        [[(centred * np.roll(centred, (y, x), (0, 1))).mean() for x in steps] for y in steps]
    )
