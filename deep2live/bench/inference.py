"""Bursts and z-stacks through our networks, against the papers' networks in torch."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from deep2live.arrays import Array, Floats
from deep2live.bench.rows import Row, median_ms
from deep2live.calibration.order import OrderTracker, PatternMatcher
from deep2live.errors import BackendError
from deep2live.physics.life import Life
from deep2live.reconstruction import backends
from deep2live.reconstruction.inputs import scale_frames
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.simulation.experiment import Experiment

_NO_TORCH = "The paper's network needs the `train` extra, and CUDA for a GPU."


def bursts(sides_px: Sequence[int], seconds: float) -> Iterator[Row]:
    """Live imaging checks a burst's order and then makes its image, so a second row times both.

    Neither begins before the last frame, so that row is all the work and also the least delay.
    """
    for side in sides_px:
        experiment = Experiment(shape=(side, side), life=Life.awake())
        burst = next(experiment.fresh_specimens("dendrites", 0)).burst
        frames = scale_frames(burst, experiment.calibration.dark)[0]
        matcher = PatternMatcher(experiment.calibration)
        for backend in (backends.CPU, "tensorrt", "torch-cuda"):
            case = f"32 x {side} x {side}, {backend}"
            try:
                engine = Reconstructor(experiment.calibration, backend=backend)
            except BackendError as error:
                yield Row(
                    f"Burst to image, {case}", None, "ms", note=str(error).split(". ")[0] + "."
                )
                continue
            rivals = _papers("paper", frames, "cpu" if backend == backends.CPU else "cuda")
            ours = partial(engine.detailed, burst), partial(_as_live, matcher, engine, burst)
            image_ms, all_ms, *theirs_ms = median_ms([*ours, *rivals], seconds)
            best_ms, note = min(theirs_ms, default=None), "" if rivals else _NO_TORCH
            yield Row(f"Burst to image, {case}", image_ms, "ms", best_ms, note)
            yield Row(f"With its order check, {case}", all_ms, "ms", best_ms, note)


def _as_live(matcher: PatternMatcher, engine: Reconstructor, burst: Array) -> None:
    check = OrderTracker().check(np.arange(len(burst)), matcher.weigh(burst))
    engine.detailed(burst, check.order)


def volume(shape: tuple[int, int, int], cube: tuple[int, int, int]) -> Iterator[Row]:
    """The paper's network gets one cube, and its time is scaled up with no overlap."""
    stack = np.random.default_rng(0).integers(100, 120, shape, np.uint16)
    rivals = _papers("volume-paper", np.zeros((1, *cube), np.float32) + 0.5, "cpu")
    ours = partial(VolumeReconstructor(backend=backends.CPU), stack)
    ours_ms, *cube_ms = median_ms([ours, *rivals], 0.01)
    theirs_s = min(cube_ms) / 1000 * math.prod(shape) / math.prod(cube) if rivals else None
    work = f"Z-stack, {' x '.join(map(str, shape))}, {backends.CPU}"
    yield Row(work, ours_ms / 1000, "s", theirs_s, "" if rivals else _NO_TORCH)


def _papers(architecture: str, inputs: Floats, device: str) -> list[Callable[[], object]]:
    try:
        from deep2live.bench.rival_networks import in_both_layouts
    except ImportError:
        return []
    return in_both_layouts(architecture, inputs, device)
