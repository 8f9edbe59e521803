"""Reconstruction in a living animal: motion, other planes, bent patterns and a stale sensor."""

from functools import cache
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deep2live import Calibration, Reconstructor
from deep2live.arrays import blur
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import InputError
from deep2live.physics.life import Life
from deep2live.physics.optics import Optics
from deep2live.reconstruction import front_end
from deep2live.reconstruction.features import features
from deep2live.reconstruction.frame_motion import Track, estimate_path
from deep2live.simulation.evaluation import score
from deep2live.simulation.experiment import Experiment

from helpers import ROOT

STILL, AWAKE = Life(), Life.awake()
PIXEL_UM = Optics().pixel_um


@cache
def rig(life=STILL, depth_sl=4, count=32):
    return Experiment(depth_sl, shape=(160, 192), design=PatternDesign(count=count), life=life)


@cache
def reconstructor(count=32):
    return Reconstructor(rig(count=count).calibration)


@cache
def shot_of(kind, life=STILL, depth_sl=4, count=32, seed=3):
    return next(rig(life, depth_sl, count).fresh_specimens(kind, seed))


def psnr_db(shot, burst=None):
    burst = shot.burst if burst is None else burst
    return score(reconstructor(len(burst))(burst), shot.truth).psnr_db


def psnr_db_if_not_followed(shot, monkeypatch):
    def unmoved(*arguments):
        track = estimate_path(*arguments)
        return Track(0 * track.shifts_px, track.error_px)

    with monkeypatch.context() as patch:
        patch.setattr(front_end, "estimate_path", unmoved)
        return psnr_db(shot)


def test_organelles_are_enough_to_find_each_frames_shift():
    shot = shot_of("organelles", AWAKE)  # test_quality.py has the other kinds
    result = reconstructor().detailed(shot.burst)
    assert np.sqrt((shot.shifts_px**2).sum(axis=1).mean()) > 2
    assert np.sqrt(((result.shifts_px - shot.shifts_px) ** 2).sum(axis=1).mean()) < 0.7


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("count", "gain_db"), [(8, 2), (16, 3), (32, 3)])
def test_undoing_the_motion_restores_the_image(count, gain_db, monkeypatch):
    shots = [shot_of(kind, Life(motion_um=1.5), count=count) for kind in ("twigs", "beads")]
    still = [shot_of(kind, count=count) for kind in ("twigs", "beads")]
    moving_db = np.mean([psnr_db(shot) for shot in shots])
    assert moving_db > np.mean([psnr_db(shot) for shot in still]) - 2
    assert (
        moving_db
        > np.mean([psnr_db_if_not_followed(shot, monkeypatch) for shot in shots]) + gain_db
    )


@given(st.integers(0, 2**16), st.sampled_from([(75, 141), (96, 96), (130, 70)]))
def test_frames_and_patterns_move_back_together(seed, shape):
    """Whatever the path, the sums give the specimen: exactly, if it never left the view."""
    rng = np.random.default_rng(seed)
    patterns = 100 * PatternDesign(count=8, seed=1).masks(shape, 4).astype(np.float32)
    front = front_end.FrontEnd(Calibration(patterns, np.zeros(shape, np.float32)))
    specimen = 1 + blur(rng.random(np.add(shape, 40)), 2)
    shifts = rng.integers(-9, 10, (8, 2))
    frames = [
        pattern * specimen[20 - y :, 20 - x :][: shape[0], : shape[1]]
        for pattern, (y, x) in zip(patterns, shifts, strict=True)
    ]
    burst = front.sum(np.array(frames), front.calibration.dark, np.arange(8), Track(shifts, 0))
    _, product, energy, _ = front.crop(burst.full)
    felt = [np.roll(p / 100, -shift, (0, 1)) for p, shift in zip(patterns, shifts, strict=True)]
    assert np.allclose(energy[9:-9, 9:-9], 8 * np.var(felt, axis=0)[9:-9, 9:-9], atol=0.01)
    expected = energy * specimen[20:-20, 20:-20] * front.calibration.on_level
    assert np.allclose(product[9:-9, 9:-9], expected[9:-9, 9:-9], rtol=0.02, atol=0.3)
    assert (product - expected)[:3].sum() == pytest.approx(0, abs=0.1 * float(expected[:3].sum()))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("depth_sl", [2, 4, 6])
@pytest.mark.parametrize(
    ("kind", "life"),
    [
        ("dendrites", STILL),
        ("cortex", Life(other_planes_um=18)),
        ("vessels", Life(flow_um_per_s=30)),
        ("vessels", Life(flow_um_per_s=500)),
        ("somata", Life(bleaching_s=0.5)),
    ],
)
def test_what_does_not_move_is_not_made_worse(kind, life, depth_sl, monkeypatch):
    shot = shot_of(kind, life, depth_sl)
    assert psnr_db(shot) > psnr_db_if_not_followed(shot, monkeypatch) - 0.1


def test_a_flashing_cell_is_not_taken_for_motion():
    experiment, rng = rig(depth_sl=2), np.random.default_rng(1)
    drawn = experiment.draw("somata", rng)
    flash = drawn.with_activity(1 + 9 * (np.arange(drawn.cell_count) % 3 == 0))
    power = experiment.acquire(experiment.bring_to_life(drawn), rng).photons_per_unit
    rest, lit = (
        experiment.acquire(experiment.bring_to_life(state), rng, power) for state in (drawn, flash)
    )
    assert lit.truth.max() > 5 * rest.truth.max()
    result = reconstructor().detailed(np.concatenate([rest.burst[:20], lit.burst[20:]]))
    assert abs(result.shifts_px).max() < 0.5


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("shift_px", [1, 3, 6.5, 11])
def test_shifted_patterns_are_measured_and_followed(shift_px):
    life = Life(pattern_shift_um=shift_px * PIXEL_UM)
    shot, usual = shot_of("somata", life), shot_of("somata")
    result = reconstructor().detailed(shot.burst)
    assert result.pattern_shift_px == pytest.approx(rig(life).rig.pattern_shift_px, abs=0.3)
    brightness = result.image.sum() / shot.photons_per_unit
    assert brightness == pytest.approx(
        reconstructor()(usual.burst).sum() / usual.photons_per_unit, rel=0.1
    )
    assert psnr_db(shot) > psnr_db(usual) - 1.5
    assert result.supported


def test_other_planes_are_not_drawn():
    life = Life(other_planes_um=18)
    first_release = Reconstructor(rig().calibration, ROOT / "tests/fixtures/v1/model.onnx")
    ghosts = []
    for kind in ("dendrites", "vessels", "somata"):
        shot = shot_of(kind, life, depth_sl=3)
        empty = blur(shot.truth, 3) < 1e-3 * shot.truth.max()
        images = [invert(shot.burst) for invert in (reconstructor(), first_release)]
        ghosts.append([np.sqrt(np.mean(image[empty] ** 2)) / image.max() for image in images])
    ours, untaught = np.mean(ghosts, axis=0)
    assert ours < min(0.02, untaught / 2)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("flaws", "depth_sl"),
    [
        ({"hot_pixel_share": 20 / (160 * 192)}, 2),
        ({"hot_pixel_share": 20 / (160 * 192)}, 6),
        ({"column_offset_counts": 30}, 4),
        ({"column_offset_counts": 30}, 6),
        ({"hot_pixel_share": 2e-3, "column_offset_counts": 30}, 4),
    ],
)
@pytest.mark.parametrize("motion_um", [0, 1.2])
def test_a_stale_dark_frame_costs_little(flaws, depth_sl, motion_um):
    losses_db = [
        psnr_db(shot_of(kind, Life(motion_um=motion_um), depth_sl))
        - psnr_db(shot_of(kind, Life(motion_um=motion_um, **flaws), depth_sl))
        for kind in ("dendrites", "somata")
    ]
    print(flaws, depth_sl, "loses", np.round(losses_db, 2))
    assert np.mean(losses_db) < 1


def test_points_of_tissue_in_coarse_pixels_are_not_taken_for_hot_pixels():
    experiment = Experiment(1, shape=(96, 96), optics=Optics(pixel_um=1.5))
    shot = next(experiment.fresh_specimens("beads", 1))
    survey = front_end.FrontEnd(experiment.calibration).survey(shot.burst, np.arange(32))
    assert np.array_equal(survey.frames, shot.burst)


@pytest.mark.parametrize(
    "rescale",
    [
        lambda burst: burst / burst.max(),
        lambda burst: (burst - burst.min()) / np.ptp(burst),
        lambda burst: burst / 65535,
        lambda burst: burst - 300.0,
        lambda burst: burst * 16.0,
        lambda burst: burst * (2e-4 / burst.max()),
        lambda burst: burst * (9e9 / burst.max()),
    ],
)
def test_scale_does_not_matter(rescale):
    for shot in (shot_of("dendrites"), shot_of("somata", AWAKE)):
        assert psnr_db(shot, rescale(shot.burst)) > psnr_db(shot) - 0.5


@pytest.mark.parametrize("factor", [1e-12, 1e20])
def test_a_scale_past_the_limits_is_refused_by_name(factor):
    with pytest.raises(InputError, match="its scale must lie between"):
        reconstructor()(shot_of("dendrites").burst * factor)


@given(st.integers(16, 90), st.integers(16, 90), st.integers(8, 20), st.integers(0, 2**16))
def test_any_frames_in_any_order_give_finite_sums_and_maps(height, width, count, seed):
    rng = np.random.default_rng(seed)
    patterns = 100 * PatternDesign(count=count).masks((height, width), 3).astype(np.float32)
    front = front_end.FrontEnd(Calibration(patterns, np.zeros((height, width), np.float32)))
    order = rng.integers(count, size=rng.integers(1, count + 1))
    specimen, bent = rng.random((height, width)) ** 30, rng.integers(-14, 15, 2)
    frames = [
        np.roll(patterns[pattern], bent, (0, 1))
        * np.roll(specimen, rng.integers(-30, 31, 2), (0, 1))
        for pattern in order
    ]
    burst = front.follow(front.survey(rng.poisson(np.multiply(frames, rng.random())), order))
    assert np.isfinite(features(front, burst).maps).all()
    assert abs(burst.track.shifts_px).max() <= 24


def test_an_image_holds_its_own_bursts_light_only():
    first, second = islice(rig(AWAKE).time_series("somata", 1), 2)
    alone = Reconstructor(rig().calibration)(second.burst)
    reconstructor()(first.burst)
    assert np.array_equal(reconstructor()(second.burst), alone)


def test_a_burst_that_begins_dark_has_no_shift_for_that_frame():
    shot = shot_of("somata", AWAKE)
    burst, order = shot.burst.copy(), np.arange(32)
    burst[0], order[0] = 300, -1
    result = reconstructor().detailed(burst, order)
    assert np.isnan(result.shifts_px[0]).all()
    assert np.isfinite(result.shifts_px[1:]).all()
    assert score(result.image, shot.truth).psnr_db > psnr_db(shot) - 1


def test_a_first_release_model_follows_the_motion_too():
    first_release = Reconstructor(rig().calibration, ROOT / "tests/fixtures/v1/model.onnx")
    shot = shot_of("twigs", Life(motion_um=1.5))
    result = first_release.detailed(shot.burst)
    assert result.uncertainty is None
    assert result.supported
    assert score(result.image, shot.truth).psnr_db > psnr_db(shot) - 2
