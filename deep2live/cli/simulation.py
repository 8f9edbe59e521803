"""`simulate` and `evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from deep2live.cli.common import CalibrationOption, JsonOption, progress_bar, say
from deep2live.cli.specimen_options import (
    SPECIMENS,
    PhysicsOption,
    SeedOption,
    SpecimensOption,
    StackVoxelOption,
    load_specimens,
    optional_calibration,
)
from deep2live.errors import InputError
from deep2live.words import counted

if TYPE_CHECKING:
    from deep2live.simulation.experiment import Experiment

PeakOption = Annotated[
    float | None,
    Option(min=0, help="Photons per frame in the brightest pixel. Default: the paper's."),
]
SizeOption = Annotated[
    tuple[int, int], Option(min=16, max=2048, help="Height and width in pixels.")
]
CountOption = Annotated[int, Option(min=8, max=256, help="Patterns per burst.")]
StillOption = Annotated[
    bool,
    Option("--still", help="A still, flat specimen under unbent patterns, not an awake animal."),
]


def simulate(
    output: Annotated[Path, Option("--output", "-o", help="A new folder.")],
    specimen: Annotated[str, Option(help=SPECIMENS)] = "dendrites",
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
    still: StillOption = False,
    stack_voxel_um: StackVoxelOption = None,
    seed: SeedOption = 0,
) -> None:
    """Write simulated bursts with their truth, patterns and dark frames."""
    from deep2live.simulation.dataset import write_dataset

    experiment = _experiment(
        depth_sl, peak_photons, size, pattern_count, calibration, physics, still
    )
    drawn = load_specimens([specimen], stack_voxel_um)[specimen]
    shots = (experiment.time_series if time_series else experiment.fresh_specimens)(drawn, seed)
    with progress_bar("Simulating") as update:
        write_dataset(
            output, experiment, shots, bursts, {"specimen": specimen, "seed": seed}, update
        )
    say(f"Wrote {counted(bursts, 'simulated burst')} to {output}.")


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
    still: StillOption = False,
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
    specimens = load_specimens(
        specimen or ["beads", "dendrites", "vessels", "somata"], stack_voxel_um
    )
    depths, cases = depth_sl or [2, 4, 6], []
    with progress_bar("Evaluating") as update:
        for depth in depths:
            experiment = _experiment(
                depth, peak_photons, size, pattern_count, calibration, physics, still
            )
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


def _experiment(
    depth_sl: float,
    peak_photons: float | None,
    size: tuple[int, int],
    pattern_count: int,
    calibration: Path | None,
    physics: Path | None,
    still: bool,
) -> Experiment:
    from deep2live.calibration.patterns import PatternDesign
    from deep2live.physics.life import Life
    from deep2live.simulation.experiment import Experiment, Physics
    from deep2live.toml_file import read_toml

    stated = read_toml(physics, Physics) if physics else Physics()
    if still and stated.life:
        raise InputError(f"--still contradicts the [life] table of {physics}. Leave one out.")
    design, measured = PatternDesign(count=pattern_count), optional_calibration(calibration)
    return Experiment(
        depth_sl,
        peak_photons,
        size,
        design,
        measured=measured,
        optics=stated.optics,
        tissue=stated.tissue,
        life=stated.life or (Life() if still else Life.awake()),
    )
