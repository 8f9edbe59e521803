import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from stacks import VOXEL, measure, specimen

from deep2live import Reconstructor, VolumeReconstructor
from deep2live.errors import InputError
from deep2live.physics import two_gaussian
from deep2live.reconstruction.model_file import SHIPPED_MODEL, SHIPPED_VOLUME_MODEL
from deep2live.reconstruction.volume import reconstructor as module
from deep2live.reconstruction.volume.floor import Floor, Outline
from deep2live.reconstruction.volume.tiles import Tiling, cut
from deep2live.simulation.evaluation import fit_to

from helpers import REFERENCE, ROOT, needs_reference


@pytest.fixture(scope="module")
def reconstruct():
    return VolumeReconstructor()


def error_db(result, truth):
    return 10 * np.log10(np.mean((fit_to(result, truth) - truth) ** 2))


def test_the_uncertainty_follows_the_error_across_voxels_and_light_levels(reconstruct):
    truth, claimed_db = specimen(), []
    for peak_photons in (8, 60, 600):
        result = reconstruct.detailed(measure(truth, peak_photons), **VOXEL, depth_um=40)
        fitted = fit_to(result.image, truth)
        claimed = result.uncertainty * fitted.sum() / result.image.sum()
        claimed_db.append(10 * np.log10(np.mean(claimed**2)))
        errors = (fitted - truth - np.median(fitted - truth)) ** 2  # less the even floor's error
        print(peak_photons, claimed_db[-1] - error_db(result.image, truth))
        assert claimed_db[-1] == pytest.approx(error_db(result.image, truth), abs=3)
        assert errors[claimed > np.percentile(claimed, 90)].sum() > 0.5 * errors.sum()
    dim_db, usual_db, bright_db = claimed_db
    assert dim_db > usual_db + 2
    assert usual_db > bright_db


def test_the_forward_model_has_the_papers_weights_and_widths():
    point = np.zeros((2, 401, 401), np.float32)
    point[:, 200, 200] = 1
    planes = two_gaussian.scatter(point, two_gaussian.PAPER_OPTICS, np.array([0.2, 1.0]))
    radius_um = 0.17 * np.hypot(*np.ogrid[-200:201, -200:201])
    for plane, depth_sl in zip(planes, (0.2, 1.0), strict=True):
        weight, fwhm_um = 0.92 * np.exp(-0.94 * depth_sl), 1.22 * 0.606 / 0.95
        parts = [2 ** -((2 * radius_um / w) ** 2) for w in (fwhm_um, fwhm_um + 12.5 * depth_sl)]
        expected = weight * parts[0] / parts[0].sum() + (1 - weight) * parts[1] / parts[1].sum()
        assert np.allclose(plane, expected, rtol=0.01, atol=1e-7)


@pytest.mark.parametrize(
    ("pixel_um", "depth_um", "peak_photons"),
    [(0.2, 40, 60), (0.12, 14, 10), (0.45, 100, 1000), (0.2, 60, 4)],
)
def test_without_the_depth_it_beats_the_best_blur(reconstruct, pixel_um, depth_um, peak_photons):
    truth = specimen(pixel_um=pixel_um)
    raw = measure(truth, peak_photons, pixel_um=pixel_um, depth_um=depth_um)
    blurred = min(
        error_db(ndimage.gaussian_filter(raw - 100.0, (s / 2, s, s)), truth) for s in (0.5, 1, 2, 3)
    )
    assert error_db(reconstruct(raw, pixel_um=pixel_um), truth) < blurred - 3


def test_offset_and_gain_need_not_be_told(reconstruct):
    photons = measure(specimen(), offset=0)
    expected = reconstruct(photons, **VOXEL)
    result = reconstruct(7 * photons + 3000, **VOXEL)
    assert abs(result / 7 - expected).max() < 0.002 * expected.max()


def test_the_background_is_told_from_the_offset_under_read_noise():
    rng = np.random.default_rng(0)
    light = np.broadcast_to(4 + 30 * np.linspace(-2, 1, 300).clip(0) ** 2, (12, 300, 300))
    counts = 100 + 2 * rng.poisson(light) + rng.normal(0, 3, light.shape)
    floor = Floor.estimate(counts, np.ones(light.shape, bool))
    assert floor.counts == pytest.approx(108, abs=0.1)
    assert floor.light_counts == pytest.approx(8, rel=0.2)


def test_a_stack_taken_upwards_is_the_same_stack(reconstruct):
    raw = measure(specimen())
    down = reconstruct(raw, **VOXEL, depth_um=40)
    up = reconstruct(raw[::-1], pixel_um=0.2, step_um=-1, depth_um=59)[::-1]
    assert np.allclose(up.mean(axis=(1, 2)), down.mean(axis=(1, 2)), rtol=0.08)


@pytest.mark.slow
def test_tiles_and_blocks_leave_no_seams(reconstruct, monkeypatch):
    raw = measure(specimen((37, 301, 251)))
    whole = reconstruct(raw, **VOXEL)
    monkeypatch.setattr(module, "_BLOCK_PX", 200)
    small = module._TILINGS["volume"]._replace(largest=(24, 136, 136))
    monkeypatch.setitem(module._TILINGS, "volume", small)
    assert 0 < abs(VolumeReconstructor()(raw, **VOXEL) - whole).max() < 0.005 * whole.max()


@given(st.integers(1, 3000), st.sampled_from([(64, 6, 2), (320, 32, 8), (64, 8, 16)]))
def test_cores_cover_a_stack_once_and_keep_their_margins(length, rule):
    largest, margin, multiple = rule
    tiles = cut((length,), Tiling(*zip(rule)))
    assert [i for tile in tiles for i in range(length)[tile.core[0]]] == list(range(length))
    assert len({tile.shape for tile in tiles}) == 1
    for (window,), (core,) in tiles:
        assert window.stop - window.start <= largest
        assert window.start % multiple == window.stop % multiple == 0
        assert core.start == 0 or core.start - window.start >= margin
        assert core.stop == length or window.stop - core.stop >= margin


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 100])
def test_an_outline_leaves_no_edge(reconstruct, offset):
    truth = specimen((20, 300, 250))
    raw = measure(truth, offset=offset)
    inside = np.hypot(*np.ogrid[-150:150, -125:125]) < 90
    whole, outlined = reconstruct(raw, **VOXEL), reconstruct(raw * inside, **VOXEL)
    assert not outlined[:, ~inside].any()
    rim = inside & ~ndimage.binary_erosion(inside, iterations=3)
    assert truth[:, rim].max() > 0.3  # the outline cuts through dendrites
    empty = rim & (ndimage.maximum_filter(truth, (3, 7, 7)) < 0.02)
    assert np.percentile(outlined[empty], 99) < 0.015 * whole.max()
    assert np.corrcoef(outlined[:, rim].ravel(), whole[:, rim].ravel())[0, 1] > 0.95


def test_pixels_without_a_photon_are_no_outline():
    photons = measure(specimen(), peak_photons=2, offset=0)
    assert (photons == 0).mean() > 0.7
    assert np.mean(list(map(Outline(photons).measured, photons))) > 0.999


def test_noise_alone_gives_no_structure(reconstruct):
    result = reconstruct(np.random.default_rng(0).normal(100, 3, (16, 128, 128)))
    assert result.std() < 0.15
    assert result.max() < 3


@pytest.mark.parametrize("shape", [(1, 40, 40), (3, 17, 33), (2, 1, 1), (71, 9, 8), (50, 61)])
@pytest.mark.parametrize("fill", ["noise", "zero", "constant"])
def test_any_size_works(reconstruct, shape, fill):
    stacks = {"noise": np.random.default_rng(0).poisson(20, shape), "zero": 0, "constant": 100}
    result = reconstruct(np.broadcast_to(stacks[fill], shape))
    assert result.shape == (1, *shape)[-3:]
    assert np.isfinite(result).all()
    assert fill == "noise" or not result.any()


def test_bad_input_is_named(reconstruct, experiment):
    with pytest.raises(InputError, match="NaN"):
        reconstruct(np.full((4, 32, 32), np.nan))
    with pytest.raises(InputError, match="step_um"):
        reconstruct(np.ones((4, 32, 32)), step_um=0)
    with pytest.raises(InputError, match="patterned bursts"):
        VolumeReconstructor(SHIPPED_MODEL)
    with pytest.raises(InputError, match="deep2live volume"):
        Reconstructor(experiment.calibration, SHIPPED_VOLUME_MODEL)


@needs_reference
def test_real_stacks_lose_their_haze_and_noise(reconstruct):
    paths = sorted(REFERENCE.glob("tfm/*-tfm.tif"))
    assert paths
    for path in paths:
        raw = tifffile.imread(path)
        result = reconstruct(raw)
        inside, above_floor = result[raw > 0], raw[raw > 0] - 100.0
        assert np.median(inside) / inside.max() < 0.25 * np.median(above_floor) / above_floor.max()
        assert np.corrcoef(inside, above_floor)[0, 1] > 0.7


def test_a_first_release_model_still_runs(reconstruct):
    truth = specimen((8, 64, 80))
    first_release = VolumeReconstructor(ROOT / "tests/fixtures/v1/volume.onnx")
    old, new = (each.detailed(measure(truth), **VOXEL) for each in (first_release, reconstruct))
    assert old.uncertainty is None
    assert error_db(old.image, truth) == pytest.approx(error_db(new.image, truth), abs=1)
