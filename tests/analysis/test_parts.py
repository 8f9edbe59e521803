"""The laws that the parts of the analysis keep."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

from deep2live import Reconstructor, Roi, df_over_f
from deep2live.analysis import spikes
from deep2live.analysis.alignment import RawBurst
from deep2live.analysis.pooling import RunningPool, pool_bursts
from deep2live.analysis.regions import Regions
from deep2live.analysis.spread import BLUR_COUNT, spread
from deep2live.analysis.traces import RegionMeans, pixels_of
from deep2live.physics.life import Life
from deep2live.simulation.evaluation import score
from deep2live.simulation.experiment import Experiment
from deep2live.simulation.rig import FRAME_S

from cortex import shots_of

seeds = st.integers(0, 2**32 - 1)


@given(seeds)
def test_spreading_keeps_the_light_and_is_its_own_transpose(seed):
    rng = np.random.default_rng(seed)
    one, other = rng.random((2, 32, 96), np.float32) ** 8
    mix = rng.random(BLUR_COUNT, np.float32)
    assert spread(one, mix).sum() == pytest.approx(mix.sum() * one.sum(), rel=1e-4)
    assert (spread(one, mix) * other).sum() == pytest.approx((one * spread(other, mix)).sum(), 1e-4)


@given(seeds, st.sampled_from([-0.5, 0.5, 3.0]))
def test_smoothing_keeps_a_lasting_step_at_its_size(seed, step):
    rng = np.random.default_rng(seed)
    firing = signal.lfilter([0.5], [1, -0.93], rng.random(2000) < 0.01)
    true = firing + step * (np.arange(2000) >= 1000)
    smoothed = spikes.smooth(true + rng.normal(0, 0.2, 2000), 0.2, 0.93, np.zeros(2000, bool))
    error = smoothed.trace - true
    assert abs(error[1100:].mean() - error[:900].mean()) < 0.1 * abs(step)
    assert error.std() < 0.15


def test_nothing_carries_over_a_pause():
    trace = np.tile(np.append(np.zeros(95), 8 * 0.97 ** np.arange(5)), 6)
    noisy = trace + np.random.default_rng(0).normal(0, 1, 600)
    after_pause = np.arange(600) % 100 == 0
    assert abs(spikes.smooth(noisy, 1, 0.97, after_pause).trace - trace)[after_pause].max() < 1.5


@given(seeds)
def test_a_found_cell_is_the_same_pixels_as_an_outline(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 50)), 4)
    labels, _ = ndimage.label(ndimage.binary_fill_holes(field > np.percentile(field, 80)))
    regions = Regions.from_labels(labels)
    stored = [Roi.model_validate_json(roi.model_dump_json()) for roi in regions.as_rois()]
    assert np.array_equal(Regions.from_rois(stored, labels.shape).labels(), labels)


def test_a_thousand_regions_are_laid_out_once(monkeypatch):
    calls = []
    monkeypatch.setattr(
        "deep2live.analysis.traces.pixels_of", lambda *a: calls.append(1) or pixels_of(*a)
    )
    rois = [Roi(name=str(i), y=i // 40, x=i % 40, height=1, width=1) for i in range(1000)]
    means, image = RegionMeans(rois), np.arange(800, dtype="f4").reshape(20, 40)
    for _ in range(3):
        assert np.array_equal(means(image), [*range(800), *[np.nan] * 200], equal_nan=True)
    assert len(calls) == 1000


def test_a_trace_that_rests_near_zero_has_no_df_over_f():
    rng = np.random.default_rng(0)
    assert np.isnan(df_over_f(rng.exponential(0.01, 100))).all()
    assert np.isnan(df_over_f(np.full(100, 0.5), dark=1)).all()
    assert np.median(df_over_f(rng.normal(10, 2, 100), dark=1)) == pytest.approx(0.2, abs=0.1)


@pytest.fixture(scope="module")
def deep():
    """Twelve bursts of an awake animal's dendrites, too deep for any one of them."""
    life = Life.awake().model_copy(update={"firing": False})
    experiment = Experiment(5.5, shape=(160, 160), life=life)
    rng = np.random.default_rng(3)
    tissue = experiment.bring_to_life(experiment.draw("dendrites", rng))
    shots = shots_of(experiment, tissue, rng, 12)
    times_s = FRAME_S * np.arange(12 * 32)
    truth = experiment.rig.model.truth(tissue.mean(times_s, tissue.displacement_px(times_s)))
    bursts = [RawBurst(shot.burst, np.arange(32)) for shot in shots]
    return Reconstructor(experiment.calibration), bursts, truth


def best_psnr_db(image, truth):
    """The image may lie anywhere along the path."""
    steps = range(-4, 5)
    moved = (np.roll(image, (y, x), (0, 1)) for y in steps for x in steps)
    inner = np.s_[8:-8, 8:-8]
    closest = max(moved, key=lambda one: (one[inner] * truth[inner]).sum())
    return score(closest[inner], truth[inner]).psnr_db


def test_pooled_frames_beat_averaged_images_offline_and_live(deep):
    engine, bursts, truth = deep
    averaged_db = best_psnr_db(np.mean([engine(b.frames) for b in bursts], axis=0), truth)
    pooled, _ = pool_bursts(engine, bursts.__getitem__, len(bursts))
    running = RunningPool(engine, len(bursts))
    live = [running.add(burst) for burst in bursts][-1]
    print(averaged_db, best_psnr_db(pooled.image, truth), best_psnr_db(live.image, truth))
    assert best_psnr_db(pooled.image, truth) > averaged_db + 2
    assert best_psnr_db(live.image, truth) > averaged_db + 1.5


@pytest.mark.slow
def test_a_slow_drift_of_a_fifth_of_the_frame_is_followed():
    life = Life.awake().model_copy(update={"firing": False, "strain": 0})
    experiment = Experiment(3, shape=(160, 160), life=life)
    rng = np.random.default_rng(0)
    drawn = experiment.draw("cortex", rng)
    bursts, true_px = [], []
    for burst, drift_px in enumerate(np.linspace(0, 36, 10)):
        table = drawn.table + np.array([0, 0, drift_px * experiment.optics.pixel_um, 0, 0, 0])
        tissue = experiment.bring_to_life(replace(drawn, table=table))
        start_s = 32 * burst * FRAME_S
        bursts.append(RawBurst(experiment.acquire(tissue, rng, None, start_s).burst, np.arange(32)))
        breathing_px = tissue.displacement_px(start_s + FRAME_S * np.arange(32))[:, 1:]
        true_px.append(breathing_px + np.array([0, drift_px]))
    _, places = pool_bursts(Reconstructor(experiment.calibration), bursts.__getitem__, 10)
    assert np.sqrt((places.shifts_px - true_px).var(axis=(0, 1)).sum()) < 1.2
