"""How well each patterned frame fits the rest of its burst, at each shift.

A frame's detail is modelled as its centred pattern times one image, plus a second image that no
pattern modulates: the mean light, near scatter and other planes. Both move with the tissue.
"""

from dataclasses import dataclass

import numpy as np

from deep2live.arrays import Array, Floats
from deep2live.calibration.detail import Layout
from deep2live.calibration.pyramid import at, jit
from deep2live.two_cores import together

# Blurs for the templates, in sites: less keeps more detail, and more removes more noise.
SLIGHT_BLUR = np.array([0, 1 / 8, 6 / 8, 1 / 8, 0], np.float32)
FULL_BLUR = np.array([1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16], np.float32)

# A frame is matched with the frames of the other groups only, or its own noise would hold it still.
_GROUPS = 4
_SEEN, _PATTERN, _PATTERN_SQUARED, _LIGHT, _PRODUCT = range(5)
_CHUNK_SITES = 1024  # stays in the fastest cache while every shift is tried
_SHIFTS_AT_ONCE = 3  # along x, sharing each reading of a frame
_BRIGHTNESS_SPREAD = 0.1  # of a frame against its burst; clear evidence outweighs it
_NOISE_MARGIN = 1.5  # a template is kept where its energy is this many times its noise's


@dataclass(frozen=True)
class Match:
    log_likelihood: Array  # (frame, y, x), for shifts around each frame's present one
    slope_variance: Array  # (2, 2): what noise alone gives the slope of one frame's surface
    explained: (
        float  # how much of the frames' energy the other frames predict, at the present shifts
    )


@dataclass(frozen=True)
class Templates:
    """What a frame is expected to show: for each group, two images made from the other groups."""

    images: Floats  # (group, modulated or steady, site), with `margin` empty lines on both sides
    margin: int
    variance: float  # of the noise in one site of one frame
    slope_variance: Array  # as in `Match`


@dataclass(frozen=True)
class FrameMatcher:
    """`detail` and the centred `patterns` are (frame, site) in `layout`.

    With a `reference`, the frames are matched with that, and not with each other.
    """

    detail: Floats
    patterns: Floats
    layout: Layout
    reference: Templates | None = None

    def match(self, shifts: Array, reach: int, blur: Floats) -> Match:
        """Try every shift within `reach` of each frame's whole-site `shifts` (frame, 2)."""
        templates = self.reference or self.templates(shifts, int(abs(shifts).max()) + reach, blur)
        if abs(shifts).max() + reach >= templates.margin:  # the compiled loop checks no bounds
            raise ValueError("The shifts reach beyond the templates.")
        frames, stride = (self.detail, self.patterns, self.layout.window), self.layout.stride
        starts = (templates.margin - shifts[:, 0]) * stride - shifts[:, 1]
        size = 2 * reach + 1
        scores = np.zeros((2, len(self.detail), size, size + -size % _SHIFTS_AT_ONCE))

        def score(parity: int) -> None:
            _score(*frames, templates.images, parity, starts + reach * (stride + 1), stride, scores)

        together(lambda: score(0), lambda: score(1), self.detail.size * size**2 // 8)
        # Each frame may be brighter or dimmer than the rest, as when cells fire.
        shared, energy = scores[..., :size] / templates.variance + 1 / _BRIGHTNESS_SPREAD**2
        log_likelihood = np.maximum(shared, 0) ** 2 / (2 * energy) - 0.5 / _BRIGHTNESS_SPREAD**2
        return Match(
            log_likelihood,
            templates.slope_variance,
            float(log_likelihood[:, reach, reach].sum()) * templates.variance,
        )

    def templates(self, shifts: Array, furthest: int, blur: Floats) -> Templates:
        """Of these frames at `shifts`, for matching at up to `furthest` sites."""
        layout, count, margin = self.layout, len(self.detail), furthest + 1
        frames = self.detail, self.patterns, layout.window
        starts = (margin - shifts[:, 0]) * layout.stride - shifts[:, 1]
        sums = np.zeros((_GROUPS, 5, (layout.height + 2 * margin) * layout.stride), np.float32)
        energies = np.empty(count)
        together(
            lambda: _sum_groups(*frames, starts, 0, sums, energies),
            lambda: _sum_groups(*frames, starts, 1, sums, energies),
            self.detail.size,
        )
        total = sums.sum(axis=0)
        contrast, variance = _variances(total, energies.sum(), count)
        # Two templates, each blurred, from the frames of the other groups.
        noise = 2 * variance * float(blur @ blur) ** 2 / (count * (1 - 1 / _GROUPS))
        images = np.empty((_GROUPS, 2, total.shape[1]), np.float32)

        def draw(groups: slice) -> None:
            _regress(total, sums[groups], np.float32(2 * contrast + 1e-9), images[groups])
            _denoise(images[groups], contrast, noise, blur, layout.stride)

        middle = _GROUPS // 2
        together(lambda: draw(slice(middle)), lambda: draw(slice(middle, None)), self.detail.size)
        slopes = np.zeros((2, 2))
        _add_slope_energy(images, contrast, layout.stride, slopes)
        return Templates(images, margin, variance, slopes / (_GROUPS * variance))


@jit
def _sum_groups(
    detail: Floats,
    patterns: Floats,
    window: Floats,
    starts: Array,
    parity: int,
    sums: Floats,
    energies: Array,
) -> None:
    """Add the even or the odd frames to their groups, each where the tissue was."""
    for group in range(parity, _GROUPS, 2):
        for frame in range(group, len(detail), _GROUPS):
            start, energy = starts[frame], np.float32(0)
            for site in range(len(window)):
                inside, pattern = window[site], patterns[frame, site]
                light, place = detail[frame, site] * inside, at(start + site)
                sums[group, _SEEN, place] += inside
                sums[group, _PATTERN, place] += pattern
                sums[group, _PATTERN_SQUARED, place] += pattern * pattern
                sums[group, _LIGHT, place] += light
                sums[group, _PRODUCT, place] += light * pattern
                energy += light * light
            energies[frame] = energy


def _variances(total: Floats, energy: float, frame_count: int) -> tuple[float, float]:
    """Of the patterns, and of the noise in one site of one frame."""
    seen, lit, squared, light, product = total
    share = 1 / (seen + 1e-3)
    mean, mean_lit = light * share, lit * share
    covariance = product - lit * mean
    explained = light * mean + covariance * covariance / (squared - lit * mean_lit + 0.01)
    samples = float(seen.sum())
    freedom = samples * (1 - 2 / frame_count)
    left = max(energy - float(explained.sum()), 1e-4 * energy)
    return float(squared.sum()) / samples, max(float(left) / freedom, 1e-30)


@jit
def _regress(total: Floats, sums: Floats, damping: np.float32, images: Floats) -> None:
    """For each group, the modulated and the steady image that fit the other groups."""
    for group in range(len(sums)):
        for site in range(total.shape[1]):
            count = total[_SEEN, site] - sums[group, _SEEN, site] + np.float32(1)
            lit = total[_PATTERN, site] - sums[group, _PATTERN, site]
            squared = total[_PATTERN_SQUARED, site] - sums[group, _PATTERN_SQUARED, site]
            light = total[_LIGHT, site] - sums[group, _LIGHT, site]
            product = total[_PRODUCT, site] - sums[group, _PRODUCT, site]
            slope = (product * count - lit * light) / ((squared + damping) * count - lit * lit)
            images[group, 0, site] = slope
            images[group, 1, site] = (light - slope * lit) / count


def _denoise(images: Floats, contrast: float, noise: float, blur: Floats, stride: int) -> None:
    """Blur templates in place, and draw them to zero where they are no more than noise."""
    _blur(images.reshape(-1, images.shape[2]), blur, 1, stride)
    # A local Wiener filter, since most of a sparse specimen's template is noise alone.
    energy = np.float32(contrast) * np.square(images[:, 0]) + np.square(images[:, 1])
    _blur(energy, FULL_BLUR, 2, stride)
    floor = np.float32(_NOISE_MARGIN * noise)
    images *= (1 - floor / np.maximum(energy, floor))[:, None]


def _blur(images: Floats, taps: Floats, spacing: int, stride: int) -> None:
    """Blur (image, site) in place, by five taps `spacing` sites apart along each axis."""
    halfway = np.zeros_like(images)
    _filter(images, halfway, taps, spacing)
    step = spacing * stride
    images[:, : 2 * step] = images[:, -2 * step :] = 0
    _filter(halfway, images, taps, step)


@jit
def _filter(source: Floats, target: Floats, taps: Floats, step: int) -> None:
    outer, inner, middle = taps[0], taps[1], taps[2]
    for image in range(len(source)):
        for site in range(2 * step, source.shape[1] - 2 * step):
            target[image, at(site)] = (
                outer * (source[image, at(site - 2 * step)] + source[image, at(site + 2 * step)])
                + inner * (source[image, at(site - step)] + source[image, at(site + step)])
                + middle * source[image, at(site)]
            )


@jit
def _add_slope_energy(images: Floats, contrast: float, stride: int, energy: Array) -> None:
    """Add the products of all the templates' slopes along y and x to `energy` (2, 2)."""
    for image in range(2 * _GROUPS):
        group, kind = image >> 1, image & 1
        yy = yx = xx = np.float32(0)
        for site in range(stride, images.shape[2] - stride):
            down = images[group, kind, at(site + stride)] - images[group, kind, at(site - stride)]
            across = images[group, kind, at(site + 1)] - images[group, kind, at(site - 1)]
            yy += down * down
            yx += down * across
            xx += across * across
        weight = (1.0 if kind else contrast) / 4
        energy[0, 0] += weight * yy
        energy[0, 1] += weight * yx
        energy[1, 1] += weight * xx
    energy[1, 0] = energy[0, 1]


@jit
def _score(
    detail: Floats,
    patterns: Floats,
    window: Floats,
    images: Floats,
    parity: int,
    starts: Array,
    stride: int,
    scores: Array,
) -> None:
    """For the even or the odd frames at each shift, add two products of the expected frame.

    The first is with the real frame, and the second with itself.
    """
    for first in range(0, len(window), _CHUNK_SITES):
        end = first + _CHUNK_SITES if first + _CHUNK_SITES < len(window) else len(window)
        for group in range(parity, _GROUPS, 2):
            for frame in range(group, len(detail), _GROUPS):
                for y in range(scores.shape[2]):
                    for x in range(0, scores.shape[3], _SHIFTS_AT_ONCE):
                        start = starts[frame] - y * stride - x
                        shared_a = shared_b = shared_c = own_a = own_b = own_c = np.float32(0)
                        for site in range(first, end):
                            light, lit = detail[frame, at(site)], patterns[frame, at(site)]
                            inside, place = window[at(site)], start + site
                            a = lit * images[group, 0, at(place)]
                            b = lit * images[group, 0, at(place - 1)]
                            c = lit * images[group, 0, at(place - 2)]
                            a += inside * images[group, 1, at(place)]
                            b += inside * images[group, 1, at(place - 1)]
                            c += inside * images[group, 1, at(place - 2)]
                            shared_a += a * light
                            shared_b += b * light
                            shared_c += c * light
                            own_a += a * a
                            own_b += b * b
                            own_c += c * c
                        pairs = (shared_a, own_a), (shared_b, own_b), (shared_c, own_c)
                        for index, (shared, own) in enumerate(pairs):
                            scores[0, frame, y, x + index] += shared
                            scores[1, frame, y, x + index] += own
