"""Floors on quality, on deep2live's own simulator.

`pytest -s tests/test_quality.py` prints each figure. The tables hold what the shipped models score.
A change may cost the margins below and no more. If one gains, raise the table.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import stacks
import tifffile
from scipy import ndimage, stats

from deep2live import Reconstructor, VolumeReconstructor
from deep2live.analysis.alignment import RawBurst
from deep2live.analysis.pooling import RunningPool, pool_bursts
from deep2live.calibration.patterns import PatternDesign
from deep2live.physics.life import Life
from deep2live.simulation.evaluation import fit_to, mean_score, score
from deep2live.simulation.experiment import Experiment
from deep2live.simulation.rig import FRAME_S

import cortex
from cortex import FIRING, SILENT, STEPPING, rms_px
from helpers import read_csv

MARGIN_DB = 0.3
SHORTFALL_GROWTH = 1.1  # of what an SSIM or a correlation lacks to 1
ERROR_GROWTH = 1.15
SHARE_MARGIN = 0.04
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


def heading(subject, depth_sl=None):
    print(f"\n{subject}" + (f", at {depth_sl} scattering lengths" if depth_sl else ""))


def assert_keeps(scores, psnr_db, ssim, label):
    found = mean_score(scores)
    print(f"  {label}: PSNR {found.psnr_db:.2f} dB, SSIM {found.ssim:.4f}")
    assert found.psnr_db > psnr_db - MARGIN_DB
    assert 1 - found.ssim < SHORTFALL_GROWTH * (1 - ssim)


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
    height, width = scene.shape
    heading(
        f"One burst of {scene.count} patterns, {scene.life}, {height} x {width}", scene.depth_sl
    )
    scores = [score(result.image, shot.truth) for shot, result in imaged(scene)]
    assert_keeps(scores, psnr_db, ssim, ", ".join(scene.kinds))


@pytest.mark.parametrize(("depth_sl", "error_px"), [(2, 0.61), (4, 0.60), (6, 1.34)])
def test_the_motion_within_a_burst(depth_sl, error_px):
    heading("Motion within a burst, awake", depth_sl)
    pairs = imaged(Scene("awake", depth_sl))
    found_px = np.mean([rms_px(result.shifts_px - shot.shifts_px) for shot, result in pairs])
    print(f"  each frame's shift is wrong by {found_px:.2f} px rms")
    assert found_px < ERROR_GROWTH * error_px


@pytest.mark.parametrize(("life", "miss_db"), [("still", 3.83), ("awake", 2.33)])
def test_the_uncertainty(life, miss_db):
    heading(f"Uncertainty, {life}, over {len(KINDS) * len(DEPTHS_SL)} bursts at all three depths")
    true_db, claimed_db, within_two_sigmas, in_doubtful_tenth = [], [], [], []
    for depth_sl in DEPTHS_SL:
        for shot, result in imaged(Scene(life, depth_sl)):
            truth = shot.truth / shot.truth.max()
            fitted = fit_to(result.image, truth)
            error, claimed = fitted - truth, result.uncertainty * fitted.sum() / result.image.sum()
            true_db.append(10 * np.log10(np.mean(error**2)))
            claimed_db.append(10 * np.log10(np.mean(claimed**2)))
            within_two_sigmas.append(np.mean(abs(error) < 2 * claimed))
            is_doubtful = claimed > np.percentile(claimed, 90)
            in_doubtful_tenth.append((error[is_doubtful] ** 2).sum() / (error**2).sum())
    found_db = np.sqrt(np.mean(np.subtract(claimed_db, true_db) ** 2))
    rank = stats.spearmanr(claimed_db, true_db)[0]
    print(f"  an image's stated error misses its true one by {found_db:.2f} dB rms")
    print(f"  images are ranked by it with a correlation of {rank:.3f}")
    print(f"  {np.mean(within_two_sigmas):.1%} of the pixels are within twice their uncertainty")
    print(f"  the most doubtful tenth holds {np.mean(in_doubtful_tenth):.0%} of the squared error")
    assert found_db < miss_db + MARGIN_DB
    assert rank > 0.95
    assert 0.95 < np.mean(within_two_sigmas) < 0.985
    assert np.mean(in_doubtful_tenth) > 0.77


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("depth_sl", "whole", "running"),
    [(4, (37.31, 0.9736), (35.58, 0.9694)), (6, (34.00, 0.9394), (31.59, 0.9221))],
)
def test_six_bursts_pooled(depth_sl, whole, running):
    heading("Six bursts pooled, awake", depth_sl)
    scene = Scene("awake", depth_sl)
    experiment = scene.experiment(Life.awake().model_copy(update={"firing": False}))
    engine, rng = reconstructor(scene.count, scene.shape), np.random.default_rng(2)
    whole_scores, running_scores = [], []
    for kind in ("dendrites", "somata"):
        tissue = experiment.bring_to_life(experiment.draw(kind, rng), 1)
        shots = cortex.shots_of(experiment, tissue, rng, 6)
        bursts = [RawBurst(shot.burst, np.arange(32)) for shot in shots]
        pool = RunningPool(engine, len(bursts))
        *_, latest = map(pool.add, bursts)
        pooled, _ = pool_bursts(engine, bursts.__getitem__, len(bursts))
        path_px = tissue.displacement_px(FRAME_S * np.arange(6 * 32))[:, 1:]
        # The running pool stays where its first burst was, and the other at the mean of them all.
        away_px = path_px.mean(axis=0) - path_px[:32].mean(axis=0)
        moved = ndimage.shift(shots[0].truth, away_px, mode="nearest")
        whole_scores.append(score(pooled.image, moved))
        running_scores.append(score(latest.image, shots[0].truth))
    assert_keeps(whole_scores, *whole, "pooled afterwards")
    assert_keeps(running_scores, *running, "pooled live")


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
    heading(f"A z-stack {depth_um} um deep, with {pixel_um} um pixels")
    truth = stacks.specimen(pixel_um=pixel_um)
    geometry = {"pixel_um": pixel_um, "depth_um": depth_um}
    result = VolumeReconstructor()(stacks.measure(truth, peak_photons, **geometry), **geometry)
    assert_keeps([score(result, truth)], psnr_db, ssim, f"{peak_photons} photons at the peak")


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """A film of 1,024 frames of an awake animal's cortex, analysed with its true cells."""

    @cache
    def at(depth_sl):
        film, folder = cortex.film(depth_sl, 32, seed=1), tmp_path_factory.mktemp("traced")
        return film, film.analysed(folder, rois=folder / "labels.tif")

    return at


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("depth_sl", "correlation", "error_px", "silent_share"),
    [(2, 0.983, 0.27, 0.07), (4, 0.903, 0.54, 0.15)],
)
def test_cells_traces(traced, depth_sl, correlation, error_px, silent_share):
    heading("Traces of known cells, awake", depth_sl)
    film, result = traced(depth_sl)
    relative = result.df_over_f
    found = np.median(cortex.correlations(relative[:, FIRING], film.traces[:, FIRING]))
    found_px = rms_px(result.shifts_px - film.path_px)
    found_share = relative[:, SILENT].std(axis=0).max() / np.median(relative.std(axis=0))
    steps = [
        trace[540:, STEPPING].mean() / trace[:490, STEPPING].mean() - 1
        for trace in (result.fluorescence, result.unsmoothed)
    ]
    print(f"  the median firing cell's dF/F correlates with the truth at {found:.3f}")
    print(f"  each frame's shift is wrong by {found_px:.2f} px rms")
    print(f"  the worst silent cell swings {found_share:.2f} times as much as the median cell")
    print(f"  a step of 50% reads {steps[0]:.1%}, and {steps[1]:.1%} unsmoothed")
    assert 1 - found < SHORTFALL_GROWTH * (1 - correlation)
    assert found_px < ERROR_GROWTH * error_px
    assert found_share < ERROR_GROWTH * silent_share
    assert steps == pytest.approx([0.5, 0.5], abs=0.07)
    # A silent cell's unsmoothed trace is all noise, and smoothing leaves less of it than it says.
    scatter = result.unsmoothed[:, SILENT].std(axis=0)
    assert scatter == pytest.approx(result.noise[SILENT], rel=0.25)
    assert (result.smoothing_frames[SILENT] > np.median(result.smoothing_frames[FIRING])).all()


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("depth_sl", "precision", "recall", "in_silent_cells"),
    [(2, 0.912, 0.877, 2), (4, 0.815, 0.331, 3)],
)
def test_spikes_are_timed_to_two_frames(traced, depth_sl, precision, recall, in_silent_cells):
    heading("Spikes of known cells, to within two frames", depth_sl)
    film, result = traced(depth_sl)
    found = np.zeros_like(film.spikes)
    for row in read_csv(result.path / "spikes.csv"):
        found[int(row["frame"]), int(row["cell"]) - 1] = True

    def share_near(spikes, others):
        return ndimage.binary_dilation(others, np.ones((5, 1)))[spikes].mean()

    found_precision, found_recall = share_near(found, film.spikes), share_near(film.spikes, found)
    print(f"  {found_precision:.1%} of the {found.sum()} spikes that are found are true")
    print(f"  {found_recall:.1%} of the {film.spikes.sum()} true spikes are found")
    print(f"  {found[:, SILENT].sum()} are found in the three silent cells")
    assert found_precision > precision - SHARE_MARGIN
    assert found_recall > recall - SHARE_MARGIN
    assert found[:, SILENT].sum() <= in_silent_cells


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("depth_sl", "f1"), [(2, 0.897), (4, 0.897)])
def test_cells_are_found_unaided(tmp_path, depth_sl, f1):
    heading("Finding cells, awake", depth_sl)
    film = cortex.film(depth_sl, 32, seed=1)
    labels = tifffile.imread(film.analysed(tmp_path).path / "cells.tif")
    found = cortex.detection_f1(labels, film.labels)
    print(f"  F1 {found:.3f}, with {labels.max()} cells found and {film.labels.max()} true ones")
    assert found > f1 - SHARE_MARGIN
