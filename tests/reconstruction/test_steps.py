"""The front end's compiled steps, against SciPy and NumPy. Trained models depend on them."""

import numpy as np
import pytest
from scipy import ndimage

from deep2live.arrays import bin_mean
from deep2live.calibration.correlation import correlate
from deep2live.calibration.detail import Layout, binned
from deep2live.calibration.pyramid import double, smooth
from deep2live.reconstruction.frame_matching import FULL_BLUR, FrameMatcher

SHAPES = [(3, 2, 2), (2, 9, 70), (5, 66, 131)]


def noise(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


@pytest.mark.parametrize("shape", SHAPES)
def test_smoothing_and_doubling_repeat_the_edges(shape):
    image, line = noise(*shape[1:]), np.empty(shape[2] + 2, np.float32)
    smoothed, doubled = np.empty_like(image), np.tile(image, (2, 2))
    smooth(image, smoothed, line)
    double(image, doubled, line)
    taps = np.outer([1, 2, 1], [1, 2, 1]) / 16
    assert np.allclose(smoothed, ndimage.convolve(image, taps, mode="nearest"))
    assert np.allclose(doubled, ndimage.zoom(image, 2, order=1, mode="nearest", grid_mode=True))


@pytest.mark.parametrize("shape", SHAPES)
def test_binning_keeps_fractions_of_a_count_and_drops_a_ragged_edge(shape):
    counts, dark = (65535 * noise(*shape)).astype(np.uint16), 100 * noise(*shape[1:])
    count, height, width = shape
    whole = (counts - dark.astype(float))[:, : height // 2 * 2, : width // 2 * 2]
    expected = whole.reshape(count, height // 2, 2, width // 2, 2).mean(axis=(2, 4))
    assert np.allclose(binned(counts, dark), expected, rtol=0, atol=0.02)
    assert np.allclose(bin_mean(counts, 2) - bin_mean(dark, 2), expected, rtol=0, atol=0.02)


@pytest.mark.parametrize(("pattern_count", "site_count"), [(8, 9), (11, 1003), (32, 9000)])
def test_every_site_is_correlated_with_every_pattern(pattern_count, site_count):
    frames, patterns = noise(31, site_count), noise(pattern_count, site_count)
    mean, starts = frames.mean(axis=0), np.tile(site_count * np.arange(pattern_count), (31, 1))
    sums = correlate(frames, mean, patterns, starts).sum(axis=2)
    assert np.allclose(sums, (frames - mean) @ patterns.T, atol=1e-3)


@pytest.mark.parametrize("shift", [(0, 0), (3, -3), (-2, 3), (1, 2)])
def test_a_frame_is_likeliest_where_its_tissue_lies(shift):
    layout, tissue = Layout(48, 56, border=4), ndimage.gaussian_filter(noise(48, 56) - 0.5, 1.5)
    frames = np.array([np.roll(tissue, shift, (0, 1)), *[tissue] * 15])
    matcher = FrameMatcher(layout.flatten(frames), layout.flatten(0 * frames), layout)
    surface = matcher.match(np.zeros((16, 2), np.int64), 3, FULL_BLUR).log_likelihood[0]
    assert surface.shape == (7, 7)
    assert np.array_equal(np.unravel_index(surface.argmax(), surface.shape), np.add(shift, 3))
