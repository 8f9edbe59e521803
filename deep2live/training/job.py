"""One whole training job: choose the starting weights, train, and write the model file."""

import os
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import torch

from deep2live import networks
from deep2live.errors import InputError
from deep2live.reconstruction.model_file import Model, ModelInfo
from deep2live.simulation.variety import Conditions
from deep2live.training import int8_ranges
from deep2live.training.export import save_model
from deep2live.training.recipe import Recipe
from deep2live.training.trainer import Progress, is_main_process, train


def train_model(
    output: Path,
    recipe: Recipe,
    conditions: Conditions,
    start_from: Model | None = None,
    workers: int = 0,
    on_step: Callable[[Progress], None] = lambda _: None,
) -> Progress:
    """An interrupted job goes on from the checkpoint beside `output` when it is run again."""
    channels = recipe.input_channels(conditions)
    if start_from and start_from.info.architecture != recipe.architecture:
        raise InputError(
            f"The starting model is a {start_from.info.architecture} network, not a "
            f"{recipe.architecture} one. Choose the same architecture."
        )
    torch.manual_seed(recipe.seed)
    network = networks.build(recipe.architecture, channels)
    if start_from:
        # A live model may have taken fewer maps. The paper's network has one for each pattern.
        taken = start_from.info.input_channels if recipe.architecture == "live" else channels
        networks.take_over(
            network, networks.build(recipe.architecture, taken, start_from.weights())
        )
    checkpoint = output.with_name(output.name + ".checkpoint")
    progress = train(network, recipe, conditions, checkpoint, workers, on_step)
    if is_main_process():
        made_by = {
            "deep2live": version("deep2live"),
            "torch": str(torch.__version__),
            "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu",
            "threads": torch.get_num_threads(),
            "processes": int(os.environ.get("WORLD_SIZE", "1")),
            "recipe": recipe.model_dump(),
            "conditions": conditions.describe(),
            "started_from_sha256": start_from and start_from.sha256,
            **asdict(progress),
        }
        ranges = int8_ranges.measure(network, conditions) if recipe.architecture == "live" else {}
        info = ModelInfo(
            architecture=recipe.architecture,
            input_channels=channels,
            made_by=made_by,
            int8_ranges=ranges,
        )
        save_model(network, info, output)
        checkpoint.unlink()
    return progress
