"""Simulate training examples without end, and mix them into batches."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import IterableDataset, get_worker_info

from deep2live.arrays import Array, Shape, blur, pad_to_multiple
from deep2live.reconstruction import running_sums
from deep2live.reconstruction.front_end import PHASED_FEATURES, SIZE_MULTIPLE_PX, FrontEnd
from deep2live.reconstruction.inputs import scale_frames
from deep2live.simulation import variety
from deep2live.simulation.variety import Conditions

Batch = tuple[Tensor, Tensor]
# Whole frames, never crops: borders and the scSE pooling then look as they do in use.
_FRAME_SIDES_PX = {96: 0.2, 128: 0.5, 192: 0.18, 256: 0.12}
_SPECIMENS_PER_RIG = 3
_POOL_BYTES = 3 * 2**30


def simulate_examples(
    conditions: Conditions, shape: Shape, raw_frames: bool, rng: np.random.Generator
) -> Iterator[Batch]:
    """A few (input, target) pairs from one random rig."""
    rig, view = variety.random_rig(conditions, shape, rng)
    calibration = conditions.calibration or rig.calibrate(rng, variety.log_uniform(rng, 300, 2e4))
    if conditions.calibration is not None:  # the simulated camera has a dark level of its own
        calibration = replace(calibration, dark=np.full(shape, rig.camera.bias_counts, np.float32))
    front_end = FrontEnd(calibration)
    lit = blur(calibration.patterns.mean(axis=0), 1) > 0.02 * calibration.on_level
    # Targets are in units where a uniform specimen reads the same as in the base image.
    uniform = np.ones((len(view.defocus_um), *shape), np.float32)
    flat_sums = front_end.sum_burst(rig.model.project(rig.excitation, uniform)).sum(axis=0)
    flat_truth = rig.model.truth(uniform) * front_end.illumination
    response = front_end.uniform_gain(flat_sums[running_sums.SHARP]) / flat_truth.mean()

    for _ in range(_SPECIMENS_PER_RIG):
        volume = variety.random_volume(conditions, view, rng)
        peak_photons = variety.random_peak_photons(conditions, rng)
        # A small frame is often a crop, into which the rest of the specimen scatters.
        stray = rng.choice([0, rng.uniform(0, 250 / max(shape))]) * np.exp(
            0.2 * variety.smooth_field(shape, 300, rng)
        )
        chance = rng.random()
        if chance < 0.008:  # darkness
            peak_photons = 0
        elif chance < 0.02:  # light, but none from the focal plane
            stray = 1e4 * np.exp(0.5 * variety.smooth_field(shape, 100, rng))
        shot = rig.acquire(volume, peak_photons, rng, flicker=rng.uniform(0, 0.03), stray=stray)
        if raw_frames:
            inputs, target = (
                scale_frames(shot.burst, calibration.dark)[0],
                shot.truth / shot.truth.max(),
            )
            target = target * (chance >= 0.02)
        else:
            features = front_end.features(front_end.sum_burst(shot.burst))
            counts_per_unit = shot.photons_per_unit * rig.camera.counts_per_photon * response
            target = shot.truth * front_end.illumination * (counts_per_unit / features.scale)
            inputs = features.maps
        # Light from outside the focal plane can leave a target that dwarfs its inputs.
        target = np.clip(np.nan_to_num(target), 0, 100)
        yield _half(inputs), _half(pad_to_multiple(target * lit, SIZE_MULTIPLE_PX)[None])


def _half(array: Array) -> Tensor:
    return torch.from_numpy(array.astype(np.float32)).half()


class Batches(IterableDataset[Batch]):
    """Batches of about `batch_px` pixels. Each example is used `reuse` times on average."""

    def __init__(
        self, conditions: Conditions, raw_frames: bool, batch_px: int, reuse: float, seed: list[int]
    ) -> None:
        self._conditions, self._raw_frames = conditions, raw_frames
        self._batch_px, self._reuse, self._seed = batch_px, reuse, seed

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        # With a stream of its own, the simulator gives every architecture the same examples.
        simulator, rng = np.random.default_rng([*self._seed, worker.id if worker else 0]).spawn(2)
        shares = {(side, side): share for side, share in _FRAME_SIDES_PX.items()}
        if self._conditions.calibration is not None:
            shares = {self._conditions.calibration.shape: 1.0}
        shapes = list(shares)
        pools: dict[Shape, deque[Batch]] = {shape: deque() for shape in shapes}
        owed = dict.fromkeys(shapes, 0.0)
        while True:
            shape = shapes[rng.choice(len(shapes), p=list(shares.values()))]
            pool, size = pools[shape], max(round(self._batch_px / (shape[0] * shape[1])), 1)
            # A young pool is topped up faster, or its first examples would be learnt by heart.
            owed[shape] += size / min(self._reuse, 1 + len(pool) / size / 8)
            while owed[shape] > 0:
                pool.extend(simulate_examples(self._conditions, shape, self._raw_frames, simulator))
                owed[shape] -= _SPECIMENS_PER_RIG
            room = _POOL_BYTES * shares[shape] / (worker.num_workers if worker else 1)
            while len(pool) > max(size, room / sum(part.nbytes for part in pool[0])):
                pool.popleft()
            chosen = [pool[index] for index in rng.integers(len(pool), size=size)]
            inputs, targets = (torch.stack(parts) for parts in zip(*chosen, strict=True))
            # The paper's network learns where each pattern is on, so it cannot be mirrored.
            yield (inputs, targets) if self._raw_frames else mirror(inputs, targets, rng)


def mirror(features: Tensor, targets: Tensor, rng: np.random.Generator) -> Batch:
    """Apply one of the square's eight symmetries to a batch."""
    flipped, transposed = [axis for axis in (2, 3) if rng.random() < 0.5], rng.random() < 0.5

    def turn(images: Tensor) -> Tensor:
        return images.flip(flipped).mT if transposed else images.flip(flipped)

    turned = turn(features)
    for phases in PHASED_FEATURES:
        whole = functional.pixel_shuffle(features[:, phases], 2)
        turned[:, phases] = functional.pixel_unshuffle(turn(whole), 2)
    return turned, turn(targets)
