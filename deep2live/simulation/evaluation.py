"""Scoring methods on simulated bursts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deep2live.arrays import Array
from deep2live.extras import needs_extra
from deep2live.physics.specimens import Stack
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.simulation.experiment import Experiment

with needs_extra("evaluate", "Scoring"):
    from skimage.metrics import structural_similarity


class Score(NamedTuple):
    psnr_db: float
    ssim: float
    mse: float


@dataclass(frozen=True)
class Case:
    """Mean scores by method, and the first burst's images on the scale of its truth."""

    specimen: str
    depth_sl: float
    scores: dict[str, Score]
    truth: Array
    images: dict[str, Array]


def fit_to(image: Array, truth: Array) -> Array:
    """The image times the one gain that fits it best to the truth."""
    image = image.astype(np.float64)
    return np.asarray(image * (image * truth).sum() / max((image * image).sum(), 1e-300))


def score(image: Array, truth: Array) -> Score:
    """Scale the truth to a peak of 1, fit the image's gain to it, and compare."""
    truth = truth.astype(np.float64) / truth.max()
    fitted = fit_to(image, truth)
    mse = float(np.mean((fitted - truth) ** 2))
    ssim = structural_similarity(fitted, truth, data_range=1)
    return Score(float(-10 * np.log10(max(mse, 1e-20))), float(ssim), mse)


def mean_score(scores: Sequence[Score]) -> Score:
    return Score(*np.mean(scores, axis=0).tolist())


def evaluate(
    experiment: Experiment,
    methods: Sequence[str | Path],
    specimens: dict[str, str | Stack],
    bursts: int,
    seed: int = 0,
) -> Iterator[Case]:
    """One case per specimen. Every method sees the same bursts."""
    inverses = {str(method): Reconstructor(experiment.calibration, method) for method in methods}
    for name, specimen in specimens.items():
        shots = list(islice(experiment.fresh_specimens(specimen, seed), bursts))
        truth = shots[0].truth / shots[0].truth.max()
        scores, images = {}, {}
        for method, invert in inverses.items():
            results = [invert(shot.burst) for shot in shots]
            truths = [shot.truth for shot in shots]
            scores[method] = mean_score([*map(score, results, truths, strict=True)])
            images[method] = fit_to(results[0], truth)
        yield Case(name, experiment.depth_sl, scores, truth, images)
