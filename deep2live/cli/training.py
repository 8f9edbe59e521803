"""`train` and `import-model`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deep2live.cli.common import CalibrationOption, progress_bar, say
from deep2live.cli.specimen_options import (
    PhysicsOption,
    SeedOption,
    SpecimensOption,
    StackVoxelOption,
    load_specimens,
    optional_calibration,
)
from deep2live.extras import needs_extra

ModelOutput = Annotated[
    Path, Option("--output", "-o", help="The new model file, such as model.onnx.")
]


def train(
    output: ModelOutput,
    minutes: Annotated[float, Option(help="The whole training time, with any resumed part.")] = 30,
    architecture: Annotated[
        str,
        Option(
            help="For bursts: live, paper (scSE-UNet) or plain (its ablation). "
            "For plain z-stacks: volume or volume-paper."
        ),
    ] = "live",
    loss: Annotated[
        str | None,
        Option(
            help="psnr-ssim, faint-and-bright, kl, mse, rmsle or smooth-l1. "
            "Default: the architecture's own."
        ),
    ] = None,
    fine_tune: Annotated[
        str | None, Option(help="Start from a model file, or from deep2live.")
    ] = None,
    specimen: SpecimensOption = None,
    depth_sl: Annotated[
        tuple[float, float] | None,
        Option(min=0, max=11, help="The range of depths. Default: 0 7, or 0 2.5 for z-stacks."),
    ] = None,
    peak_photons: Annotated[
        tuple[float, float] | None,
        Option(min=0.01, help="The range of brightness. Default: 2 500, or 3 3000 for z-stacks."),
    ] = None,
    calibration: CalibrationOption = None,
    physics: PhysicsOption = None,
    stack_voxel_um: StackVoxelOption = None,
    learning_rate: Annotated[
        float | None, Option(help="Default: the architecture's own, or a fifth of it to fine-tune.")
    ] = None,
    batch_px: Annotated[int | None, Option(help="Pixels or voxels in a batch.")] = None,
    reuse: Annotated[
        float | None,
        Option(help="How often an example may be used. Default: 12 to 24; a GPU can use more."),
    ] = None,
    cube: Annotated[
        tuple[int, int, int] | None,
        Option(help="Planes, height and width of volume-paper's cubes. Default: 64 128 128."),
    ] = None,
    workers: Annotated[
        int, Option(min=0, help="Processes that simulate data; a GPU needs many.")
    ] = 0,
    seed: SeedOption = 0,
) -> None:
    """Train a model on freshly simulated data. Run it again to resume."""
    from deep2live.files import require_new
    from deep2live.reconstruction.model_file import SHIPPED_MODEL, SHIPPED_VOLUME_MODEL, Model
    from deep2live.simulation.experiment import Physics
    from deep2live.simulation.variety import Conditions
    from deep2live.toml_file import read_toml

    require_new(output)
    with needs_extra("train", "Training"):
        from deep2live.training.job import train_model
        from deep2live.training.recipe import Recipe
        from deep2live.training.trainer import Progress, is_main_process
    options = {"loss": loss, "learning_rate": learning_rate, "batch_px": batch_px, "cube": cube}
    recipe = Recipe.usual(
        architecture, bool(fine_tune), minutes=minutes, reuse=reuse, seed=seed, **options
    )
    on_stacks = architecture.startswith("volume")
    depth_sl = depth_sl or ((0, 2.5) if on_stacks else (0, 7))
    peak_photons = peak_photons or ((3, 3000) if on_stacks else (2, 500))
    stated = read_toml(physics, Physics) if physics else None
    conditions = Conditions(
        list(load_specimens(specimen or [], stack_voxel_um).values()),
        (min(depth_sl), max(depth_sl)),
        (min(peak_photons), max(peak_photons)),
        optional_calibration(calibration),
        stated.optics if stated else None,
        stated.tissue if stated else None,
        stated.life if stated else None,
    )
    shipped = SHIPPED_VOLUME_MODEL if on_stacks else SHIPPED_MODEL
    start = (
        Model.load(shipped if fine_tune == "deep2live" else Path(fine_tune)) if fine_tune else None
    )
    with progress_bar("Training") as update:

        def show(progress: Progress) -> None:
            score = progress.validation_psnr_db
            detail = f"step {progress.steps}" + (f", validation {score:.2f} dB" if score else "")
            update(progress.seconds, 60 * minutes, detail)

        result = train_model(output, recipe, conditions, start, workers, show)
    if is_main_process():
        say(
            f"Wrote {output} after {result.steps} steps. Validation: "
            f"{result.validation_psnr_db:.2f} dB."
        )


def import_model(
    checkpoint: Annotated[Path, Argument(help="A .pth state dict from the DEEP² authors' code.")],
    output: ModelOutput,
) -> None:
    """Convert a checkpoint of the paper's network. No code in it is run."""
    from deep2live.files import require_new

    require_new(output)
    with needs_extra("train", "import-model"):
        from deep2live.training.export import import_checkpoint
    import_checkpoint(checkpoint, output)
    say(f"Wrote {output}. It fits only the patterns that it was trained with.")
