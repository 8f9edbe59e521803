"""Floors on image quality, on deep2live's own simulator. `pytest -s` prints each figure.

The tables hold what the shipped models score. A change may cost the margins below and no more. If
one gains, raise the table. The floors for cells are in analysis/test_analyse.py.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import stacks
from scipy import ndimage, stats

from deep2live import Reconstructor, VolumeReconstructor
from deep2live.analysis.alignment import RawBurst
from deep2live.analysis.pooling import RunningPool, pool_bursts
from deep2live.calibration.patterns import PatternDesign
from deep2live.physics.life import Life
from deep2live.simulation.evaluation import fit_to, mean_score, score
from deep2live.simulation.experiment import Experiment
from deep2live.simulation.rig import FRAME_S

MARGIN_DB = 0.3
SSIM_SHORTFALL_GROWTH = 1.1  # of 1 - SSIM
LIVES = {"still": Life(), "awake": Life.awake()}
KINDS = ("beads", "dendrites", "vessels", "somata", "cortex")
DEPTHS_SL = (2, 4, 6)


class Scene(NamedTuple):
    life: str
    depth_sl: float
    count: int = 32
    shape: tuple = (160, 192)
    kinds: tuple = KINDS

    def experiment(self, life=None):
        design = PatternDesign(count=self.count)
        life = life or LIVES[self.life]
        return Experiment(self.depth_sl, shape=self.shape, design=design, life=life)


@cache
def reconstructor(count, shape):
    return Reconstructor(Scene("still", 4, count, shape).experiment().calibration)


@cache
def imaged(scene):
    """A shot and its reconstruction, for each kind of specimen."""
    experiment, reconstruct = scene.experiment(), reconstructor(scene.count, scene.shape)
    shots = [next(experiment.fresh_specimens(kind, 3)) for kind in scene.kinds]
    return [(shot, reconstruct.detailed(shot.burst)) for shot in shots]


def assert_keeps(scores, psnr_db, ssim):
    found = mean_score(scores)
    print(f"{found.psnr_db:.2f} dB, SSIM {found.ssim:.4f}")
    assert found.psnr_db > psnr_db - MARGIN_DB
    assert 1 - found.ssim < SSIM_SHORTFALL_GROWTH * (1 - ssim)


def rms_px(errors_px):
    return np.sqrt(np.square(errors_px).sum(axis=-1).mean())


@pytest.mark.parametrize(
    ("scene", "psnr_db", "ssim"),
    [
        pytest.param(Scene("still", 2), 38.22, 0.9616, id="still-2"),
        pytest.param(Scene("still", 4), 37.06, 0.9345, id="still-4"),
        pytest.param(Scene("still", 6), 34.65, 0.9058, id="still-6"),
        pytest.param(Scene("awake", 2), 36.89, 0.9456, id="awake-2"),
        pytest.param(Scene("awake", 4), 35.67, 0.9183, id="awake-4"),
        pytest.param(Scene("awake", 6), 32.31, 0.8711, id="awake-6"),
        pytest.param(Scene("still", 4, count=8), 35.34, 0.9159, id="still-8-patterns"),
        pytest.param(Scene("awake", 4, count=8), 32.63, 0.8873, id="awake-8-patterns"),
        pytest.param(
            Scene("awake", 4, shape=(420, 500), kinds=KINDS[1:2]), 38.27, 0.9648, id="large"
        ),
    ],
)
def test_bursts(scene, psnr_db, ssim):
    assert_keeps([score(result.image, shot.truth) for shot, result in imaged(scene)], psnr_db, ssim)


@pytest.mark.parametrize(("depth_sl", "error_px"), [(2, 0.61), (4, 0.60), (6, 1.34)])
def test_the_motion_within_a_burst(depth_sl, error_px):
    pairs = imaged(Scene("awake", depth_sl))
    found_px = np.mean([rms_px(result.shifts_px - shot.shifts_px) for shot, result in pairs])
    print(f"{found_px:.3f} px")
    assert found_px < 1.15 * error_px


@pytest.mark.parametrize(("life", "miss_db"), [("still", 3.83), ("awake", 2.33)])
def test_the_uncertainty(life, miss_db):
    true_db, claimed_db, within_two_sigmas = [], [], []
    for depth_sl in DEPTHS_SL:
        for shot, result in imaged(Scene(life, depth_sl)):
            truth = shot.truth / shot.truth.max()
            fitted = fit_to(result.image, truth)
            error, claimed = fitted - truth, result.uncertainty * fitted.sum() / result.image.sum()
            true_db.append(10 * np.log10(np.mean(error**2)))
            claimed_db.append(10 * np.log10(np.mean(claimed**2)))
            within_two_sigmas.append(np.mean(abs(error) < 2 * claimed))
    found_db = np.sqrt(np.mean(np.subtract(claimed_db, true_db) ** 2))
    rank = stats.spearmanr(claimed_db, true_db)[0]
    print(f"misses by {found_db:.2f} dB, ranks at {rank:.3f}, covers {np.mean(within_two_sigmas)}")
    assert found_db < miss_db + MARGIN_DB
    assert rank > 0.94
    assert 0.95 < np.mean(within_two_sigmas) < 0.985


@pytest.mark.parametrize(
    ("depth_sl", "whole", "running"),
    [(4, (37.31, 0.9736), (35.58, 0.9694)), (6, (34.00, 0.9394), (31.59, 0.9221))],
)
def test_six_bursts_pooled(depth_sl, whole, running):
    scene = Scene("awake", depth_sl)
    experiment = scene.experiment(Life.awake().model_copy(update={"firing": False}))
    engine, rng = reconstructor(scene.count, scene.shape), np.random.default_rng(2)
    scores = []
    for kind in ("dendrites", "somata"):
        tissue, shots, power = experiment.bring_to_life(experiment.draw(kind, rng), 1), [], None
        for burst in range(6):
            shots.append(experiment.acquire(tissue, rng, power, burst * 32 * FRAME_S))
            power = shots[0].photons_per_unit
        bursts = [RawBurst(shot.burst, np.arange(32)) for shot in shots]
        pool = RunningPool(engine, len(bursts))
        *_, latest = map(pool.add, bursts)
        pooled, _ = pool_bursts(engine, bursts.__getitem__, len(bursts))
        path_px = tissue.displacement_px(FRAME_S * np.arange(6 * 32))[:, 1:]
        # The running pool stays where its first burst was, and the other at the mean of them all.
        away_px = path_px.mean(axis=0) - path_px[:32].mean(axis=0)
        moved = ndimage.shift(shots[0].truth, away_px, mode="nearest")
        scores.append([score(pooled.image, moved), score(latest.image, shots[0].truth)])
    for found, expected in zip(zip(*scores, strict=True), (whole, running), strict=True):
        assert_keeps(found, *expected)


@pytest.mark.parametrize(
    ("pixel_um", "depth_um", "peak_photons", "psnr_db", "ssim"),
    [
        (0.2, 40, 60, 46.77, 0.9625),
        (0.12, 14, 10, 46.12, 0.9950),
        (0.45, 100, 1000, 47.44, 0.9878),
        (0.2, 60, 4, 43.43, 0.9940),
    ],
)
def test_z_stacks(pixel_um, depth_um, peak_photons, psnr_db, ssim):
    truth, geometry = (
        stacks.specimen(pixel_um=pixel_um),
        {"pixel_um": pixel_um, "depth_um": depth_um},
    )
    result = VolumeReconstructor()(stacks.measure(truth, peak_photons, **geometry), **geometry)
    assert_keeps([score(result, truth)], psnr_db, ssim)
