"""`simulate`, `train`, `evaluate` and `import-model`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from deep2live.cli.common import CalibrationOption, JsonOption, progress_bar, say
from deep2live.errors import InputError

if TYPE_CHECKING:
    from deep2live.calibration.calibration import Calibration
    from deep2live.physics.specimens import Stack
    from deep2live.simulation.experiment import Experiment

_SPECIMENS = (
    "beads, dendrites, twigs, vessels, somata, organelles, or a point-scanned stack's file."
)
SpecimensOption = Annotated[
    list[str] | None, Option("--specimen", help=f"{_SPECIMENS} Repeatable.")
]
PhysicsOption = Annotated[Path | None, Option(help="A TOML file with [optics] and [tissue].")]
StackVoxelOption = Annotated[
    tuple[float, float] | None,
    Option(min=0.001, help="A stack's pixel size and z step in micrometres."),
]
PeakOption = Annotated[
    float | None,
    Option(min=0, help="Photons per frame in the brightest pixel. Default: the paper's."),
]
SizeOption = Annotated[
    tuple[int, int], Option(min=16, max=2048, help="Height and width in pixels.")
]
CountOption = Annotated[int, Option(min=8, max=256, help="Patterns per burst.")]
SeedOption = Annotated[int, Option(min=0, help="Another seed gives other specimens and noise.")]
ModelOutput = Annotated[
    Path, Option("--output", "-o", help="The new model file, such as model.onnx.")
]


def simulate(
    output: Annotated[Path, Option("--output", "-o", help="A new folder.")],
    specimen: Annotated[str, Option(help=_SPECIMENS)] = "dendrites",
    depth_sl: Annotated[float, Option(min=0, max=11, help="Depth in scattering lengths.")] = 4,
    peak_photons: PeakOption = None,
    bursts: Annotated[int, Option(min=1)] = 1,
    time_series: Annotated[
        bool, Option("--time-series", help="Keep one specimen; somata fire.")
    ] = False,
    size: SizeOption = (256, 256),
    pattern_count: CountOption = 32,
    calibration: CalibrationOption = None,
    physics: PhysicsOption = None,
    stack_voxel_um: StackVoxelOption = None,
    seed: SeedOption = 0,
) -> None:
    """Write simulated bursts with their truth, patterns and dark frames."""
    from deep2live.simulation.dataset import write_dataset

    experiment = _experiment(depth_sl, peak_photons, size, pattern_count, calibration, physics)
    drawn = _specimens([specimen], stack_voxel_um)[specimen]
    shots = (experiment.time_series if time_series else experiment.fresh_specimens)(drawn, seed)
    with progress_bar("Simulating") as update:
        write_dataset(
            output, experiment, shots, bursts, {"specimen": specimen, "seed": seed}, update
        )
    say(f"Wrote {bursts} simulated bursts to {output}.")


def evaluate(
    method: Annotated[
        list[str] | None, Option(help="A method or a model file. Repeatable. Default: all.")
    ] = None,
    specimen: SpecimensOption = None,
    depth_sl: Annotated[
        list[float] | None, Option(min=0, max=11, help="Repeatable. Default: 2, 4 and 6.")
    ] = None,
    peak_photons: PeakOption = None,
    bursts: Annotated[int, Option(min=1, help="Bursts per specimen and depth.")] = 3,
    size: SizeOption = (256, 256),
    pattern_count: CountOption = 32,
    calibration: CalibrationOption = None,
    physics: PhysicsOption = None,
    stack_voxel_um: StackVoxelOption = None,
    seed: SeedOption = 0,
    figure: Annotated[
        Path | None, Option(help="Draw comparison panels to this new PNG or PDF.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score methods on simulated bursts, by depth and specimen."""
    from deep2live.files import require_new
    from deep2live.simulation import evaluation
    from deep2live.simulation.panels import draw_panels

    if figure is not None:
        require_new(figure)
        if figure.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise InputError(f"{figure} has no suffix that can be drawn. Use .png, .pdf or .svg.")
    methods = method or ["mean", "deep", "deep-wavelet", "deep2live"]
    specimens = _specimens(specimen or ["beads", "dendrites", "vessels", "somata"], stack_voxel_um)
    depths, cases = depth_sl or [2, 4, 6], []
    with progress_bar("Evaluating") as update:
        for depth in depths:
            experiment = _experiment(depth, peak_photons, size, pattern_count, calibration, physics)
            for case in evaluation.evaluate(experiment, methods, specimens, bursts, seed):
                cases.append(case)
                update(len(cases), len(depths) * len(specimens))
    rows = [
        {"specimen": case.specimen, "depth_sl": case.depth_sl, "method": name, **score._asdict()}
        for case in cases
        for name, score in case.scores.items()
    ]
    if as_json:
        print(json.dumps(rows))
    else:
        print(f"{'specimen':12} {'SL':>4}  {'PSNR, dB':>8} {'SSIM':>6} {'MSE':>9}  method")
        for name in methods:
            mean = evaluation.mean_score([case.scores[name] for case in cases])
            rows.append({"specimen": "all", "depth_sl": "", "method": name, **mean._asdict()})
        layout = "{specimen:12} {depth_sl:>4}  {psnr_db:8.2f} {ssim:6.3f} {mse:9.2e}  {method}"
        print("\n".join(layout.format(**row) for row in rows))
    if figure is not None:
        draw_panels(cases, experiment.optics.pixel_um, figure)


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
    with _needs_torch():
        from deep2live.training.job import train_model
        from deep2live.training.recipe import Recipe
        from deep2live.training.trainer import Progress, is_main_process
    options = {"loss": loss, "learning_rate": learning_rate, "batch_px": batch_px, "cube": cube}
    recipe = Recipe.usual(architecture, bool(fine_tune), minutes=minutes, seed=seed, **options)
    on_stacks = architecture.startswith("volume")
    depth_sl = depth_sl or ((0, 2.5) if on_stacks else (0, 7))
    peak_photons = peak_photons or ((3, 3000) if on_stacks else (2, 500))
    stated = read_toml(physics, Physics) if physics else None
    conditions = Conditions(
        list(_specimens(specimen or [], stack_voxel_um).values()),
        (min(depth_sl), max(depth_sl)),
        (min(peak_photons), max(peak_photons)),
        _calibration(calibration),
        stated.optics if stated else None,
        stated.tissue if stated else None,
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
    with _needs_torch():
        from deep2live.training.export import import_checkpoint
    import_checkpoint(checkpoint, output)
    say(f"Wrote {output}. It fits only the patterns that it was trained with.")


@contextmanager
def _needs_torch() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"This needs torch and onnxscript ({error}). Install deep2live's `train` extra."
        ) from error


def _calibration(path: Path | None) -> "Calibration | None":
    from deep2live.storage.calibration_file import load_calibration

    return load_calibration(path) if path else None


def _experiment(
    depth_sl: float,
    peak_photons: float | None,
    size: tuple[int, int],
    pattern_count: int,
    calibration: Path | None,
    physics: Path | None,
) -> "Experiment":
    from deep2live.calibration.patterns import PatternDesign
    from deep2live.simulation.experiment import Experiment, Physics
    from deep2live.toml_file import read_toml

    stated = read_toml(physics, Physics) if physics else Physics()
    design, measured = PatternDesign(count=pattern_count), _calibration(calibration)
    return Experiment(
        depth_sl,
        peak_photons,
        size,
        design,
        measured=measured,
        optics=stated.optics,
        tissue=stated.tissue,
    )


def _specimens(names: list[str], voxel_um: tuple[float, float] | None) -> "dict[str, str | Stack]":
    from deep2live.simulation.dataset import load_specimen

    return {name: load_specimen(name, voxel_um) for name in names}
