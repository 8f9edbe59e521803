"""The training loop: timed, resumable, and distributed when started by torchrun."""

import math
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn

from deep2live import networks
from deep2live.clock import now_s
from deep2live.errors import InputError
from deep2live.files import replacing
from deep2live.simulation.variety import Conditions
from deep2live.training.batches import Batches
from deep2live.training.cuda_graphs import Replayed
from deep2live.training.lessons import Example, Lessons, Pair
from deep2live.training.losses import LOSSES, doubt
from deep2live.training.optimisers import Optimiser
from deep2live.training.recipe import Recipe
from deep2live.training.simulators import Simulators

_CHECKPOINT_EVERY_S = 120
_CHECKPOINT_VERSION = 2
_DOUBT_WEIGHT = 0.05  # so that its gradient does not set off the clipping of the rest
_VALIDATION_EXAMPLES = 36
_VALIDATION_PX = 4_000_000


@dataclass
class Progress:
    seconds: float = 0.0
    steps: int = 0
    examples: int = 0
    validation_psnr_db: float | None = None
    validation_by_step_db: dict[int, float] = field(default_factory=dict)


def is_main_process() -> bool:
    return int(os.environ.get("RANK", "0")) == 0


def train(
    network: nn.Module,
    recipe: Recipe,
    conditions: Conditions,
    checkpoint: Path,
    workers: int = 0,
    on_step: Callable[[Progress], None] = lambda _: None,
) -> Progress:
    """Train in place for `recipe.minutes`, going on from `checkpoint` if it exists."""
    device, wrapped = _place(network)
    lessons = recipe.lessons(conditions)
    optimiser = Optimiser(
        network, recipe.learning_rate, muon=recipe.architecture in ("live", "volume")
    )
    # A resumed run may be given more time and another reuse, but nothing else may change.
    settings = recipe.model_dump(exclude={"minutes", "reuse"}) | conditions.describe()
    settings["checkpoint_version"] = _CHECKPOINT_VERSION
    progress = _resume(checkpoint, settings, network, optimiser)
    validation = _validation_set(lessons)
    # Emulated bfloat16 is slower than float32.
    mixed = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device.type == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )

    def save() -> None:
        progress.validation_psnr_db = _validate(network, validation, device)
        progress.validation_by_step_db[progress.steps] = round(progress.validation_psnr_db, 2)
        if is_main_process():
            state = {"network": network.state_dict(), "optimiser": optimiser.state()}
            with replacing(checkpoint) as scratch:
                torch.save(state | {"settings": settings, "progress": asdict(progress)}, scratch)

    def step(inputs: Tensor, targets: Tensor) -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            outputs = wrapped(inputs.float())
        torch.autograd.backward(_loss(recipe, outputs.float(), targets.float()))
        optimiser.step()

    take_step = Replayed(step) if device.type == "cuda" and wrapped is network else step
    seed = [1, recipe.seed, progress.steps, int(os.environ.get("RANK", "0"))]
    simulation_rng, batch_rng = np.random.default_rng(seed).spawn(2)
    start, saved_at_s = now_s() - progress.seconds, progress.seconds
    with closing(Simulators(lessons, workers, simulation_rng)) as simulators:
        batches = Batches(lessons, simulators, recipe.batch_px, recipe.reuse, device, batch_rng)
        while progress.seconds < 60 * recipe.minutes:
            batch, fresh_examples = batches.next()
            optimiser.schedule(progress.seconds / (60 * recipe.minutes))
            take_step(*batch)
            progress.seconds = _agreed(now_s() - start, device)
            progress.steps += 1
            progress.examples += fresh_examples
            if progress.seconds - saved_at_s > _CHECKPOINT_EVERY_S:
                save()
                saved_at_s = progress.seconds
            on_step(progress)
    save()
    if distributed.is_initialized():
        distributed.destroy_process_group()
    network.cpu()
    return progress


def _agreed(seconds: float, device: torch.device) -> float:
    """The first process's time, because every process must stop at the same step."""
    if not distributed.is_initialized():
        return seconds
    shared = torch.tensor(seconds, device=device)
    distributed.broadcast(shared, 0)
    return float(shared)


def _loss(recipe: Recipe, outputs: Tensor, targets: Tensor) -> Tensor:
    images, doubts = outputs[:, :1], outputs[:, 1:]
    loss = LOSSES[recipe.loss](images, targets)
    if doubts.numel() == 0:
        return loss
    deviations = doubts.clamp(max=4).exp() if recipe.architecture == "live" else doubts
    return loss + _DOUBT_WEIGHT * doubt(deviations, images.detach().relu() - targets.relu())


def _place(network: nn.Module) -> tuple[torch.device, nn.Module]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    networks.channels_last(network.to(device)).train()
    if not distributed.is_torchelastic_launched():
        return device, network
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device, nn.parallel.DistributedDataParallel(network)


def _resume(
    checkpoint: Path, settings: dict[str, object], network: nn.Module, optimiser: Optimiser
) -> Progress:
    if not checkpoint.exists():
        return Progress()
    saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    if saved["settings"] != settings:
        raise InputError(
            f"{checkpoint} is from a run with other settings: {saved['settings']}. "
            "Repeat those to resume it, or remove the file to start afresh."
        )
    network.load_state_dict(saved["network"])
    optimiser.restore(saved["optimiser"])
    return Progress(**saved["progress"])


def _validation_set(lessons: Lessons) -> list[Pair]:
    rng, size = np.random.default_rng(0), next(iter(lessons.sizes))
    examples: list[Example] = []
    # One of the volume paper's cubes is as much work as a whole set of smaller examples.
    while len(examples) < min(_VALIDATION_EXAMPLES, _VALIDATION_PX / math.prod(size)):
        examples += lessons.simulate(size, rng)
    return [
        (torch.tensor(inputs), torch.tensor(target))
        for inputs, target in examples
        if target.max() > 0.1
    ]


@torch.no_grad()
def _validate(network: nn.Module, examples: list[Pair], device: torch.device) -> float:
    network.eval()
    errors = [
        (network(inputs[None].to(device).float())[:, :1].cpu() - target).square().mean()
        / target.max().float() ** 2
        for inputs, target in examples
    ]
    network.train()
    return float(-10 * torch.stack(errors).log10().mean())
