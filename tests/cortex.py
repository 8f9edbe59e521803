"""Simulated recordings of an awake animal's cortex, whose cells' true activity is known."""

from dataclasses import dataclass
from functools import cache
from unittest import mock

import numpy as np
import tifffile
from scipy import optimize, signal

import deep2live
from deep2live.physics import living
from deep2live.physics.life import Life
from deep2live.physics.optics import Optics
from deep2live.simulation.experiment import Experiment
from deep2live.simulation.rig import FRAME_S

PIXEL_UM = 0.65
SILENT, STEPPING = slice(0, 3), 3  # which cells, in the order of their brightness
FIRING = slice(STEPPING + 1, None)


@dataclass
class Cortex:
    frames: np.ndarray
    calibration: deep2live.Calibration
    labels: np.ndarray
    traces: np.ndarray  # (frame, cell), over the resting level
    spikes: np.ndarray
    path_px: np.ndarray

    def save(self, folder, frames=None):
        """Returns the options that `analyse` needs for movie.tif."""
        tifffile.imwrite(folder / "movie.tif", self.frames if frames is None else frames)
        tifffile.imwrite(folder / "labels.tif", self.labels)
        deep2live.save_calibration(self.calibration, folder / "calibration.zarr")
        return {
            "calibration": folder / "calibration.zarr",
            "pixel_um": PIXEL_UM,
            "frames_per_s": 56,
        }

    def analysed(self, folder, frames=None, **options):
        options = self.save(folder, frames) | options
        return deep2live.analyse(folder / "movie.tif", folder / "out", **options)[0]


@cache
def film(depth_sl, bursts, side_px=128, seed=0):
    """Spikes add 50% and fade in 0.3 s. Three cells are silent, and one steps up by half."""
    rng = np.random.default_rng(seed)
    experiment = Experiment(
        depth_sl, shape=(side_px, side_px), optics=Optics(pixel_um=PIXEL_UM), life=Life.awake()
    )
    specimen = experiment.draw("cortex", rng)
    table = specimen.table
    somata = table[(table[:, 3] > 3.9) & (table[:, 3] < 7) & (table[:, 4] > 0) & (table[:, 5] >= 0)]
    centres_px = somata[:, 1:3] / PIXEL_UM + (side_px - 1) / 2
    is_inner = (abs(centres_px - side_px / 2) < side_px / 2 - 12).all(axis=1)
    ranked = np.lexsort([-somata[:, 4], ~is_inner])
    labels = np.zeros((side_px, side_px), np.uint16)
    for number, index in enumerate(ranked, 1):
        distance_px = np.hypot(*(np.indices(labels.shape).T - centres_px[index]).T)
        labels[distance_px < somata[index, 3] / PIXEL_UM] = number

    count = 32 * bursts
    spikes = rng.random((count, len(ranked))) < 0.8 * FRAME_S
    spikes[:, : STEPPING + 1] = False
    traces = 1 + signal.lfilter([0.5], [1, -np.exp(-FRAME_S / 0.3)], spikes, axis=0)
    traces[count // 2 :, STEPPING] = 1.5
    gains = np.ones((count, specimen.cell_count))
    gains[:, somata[ranked, 5].astype(int)] = traces

    tissue = experiment.bring_to_life(specimen, seed)
    with mock.patch.object(living, "calcium_gain", lambda _, t, __: gains[round(t / FRAME_S)]):
        frames = np.concatenate([shot.burst for shot in shots_of(experiment, tissue, rng, bursts)])
    path_px = tissue.displacement_px(FRAME_S * np.arange(count))[:, 1:]
    path_px -= path_px.mean(axis=0)
    return Cortex(frames, experiment.calibration, labels, traces, spikes, path_px)


def shots_of(experiment, tissue, rng, count):
    """Bursts one after another, all at the laser power that suits the first."""
    shots = [experiment.acquire(tissue, rng)]
    for burst in range(1, count):
        start_s = 32 * burst * FRAME_S
        shots.append(experiment.acquire(tissue, rng, shots[0].photons_per_unit, start_s))
    return shots


def rms_px(errors_px):
    """The last axis holds y and x."""
    return np.sqrt(np.square(errors_px).sum(axis=-1).mean())


def correlations(measured, true):
    return np.array([np.corrcoef(a, b)[0, 1] for a, b in zip(measured.T, true.T, strict=True)])


def detection_f1(found, true):
    """A cell is found if one region shares 40% of their union with it."""
    shared = np.zeros((found.max() + 1, true.max() + 1))
    np.add.at(shared, (found, true), 1)
    union = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
    overlap = (shared / np.maximum(union, 1))[1:, 1:]
    hits = (overlap[optimize.linear_sum_assignment(overlap, maximize=True)] >= 0.4).sum()
    return 2 * hits / sum(overlap.shape)
