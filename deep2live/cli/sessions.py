"""`reconstruct` and `volume`: de-scattering saved data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from deep2live.cli.common import (
    BackendOption,
    BurstsArgument,
    CalibrationOption,
    DarkOption,
    DepthOption,
    MethodOption,
    PatternAxisOption,
    PatternsOption,
    ResultOption,
    ScatteringLengthOption,
    VariableOption,
    progress_bar,
    say,
)
from deep2live.errors import StorageError
from deep2live.words import counted

if TYPE_CHECKING:
    from deep2live.offline.driver import Outcome

UncertaintyOption = Annotated[
    bool,
    Option(
        "--uncertainty",
        help="Also write each pixel's expected error: inside a .zarr, or beside a TIFF.",
    ),
]


def reconstruct(
    source: BurstsArgument,
    output: ResultOption,
    calibration: CalibrationOption = None,
    patterns: PatternsOption = None,
    dark: DarkOption = None,
    method: MethodOption = None,
    backend: BackendOption = "auto",
    variable: VariableOption = None,
    patterns_variable: VariableOption = None,
    dark_variable: VariableOption = None,
    pattern_axis: PatternAxisOption = None,
    burst_frames: Annotated[
        int | None, Option(min=1, help="Frames per burst, if there is no calibration.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(help="The address of a dask.distributed scheduler.")
    ] = None,
    uncertainty: UncertaintyOption = False,
) -> None:
    """De-scatter saved bursts. Run it again to resume after an interruption."""
    from deep2live.offline.bursts import BurstJob
    from deep2live.offline.driver import carry_out
    from deep2live.reconstruction.reconstructor import METHODS

    method = method or "deep2live"
    job = BurstJob(
        input=source,
        calibration=calibration,
        patterns=patterns,
        dark=dark,
        variable=variable,
        patterns_variable=patterns_variable,
        dark_variable=dark_variable,
        pattern_axis=pattern_axis,
        burst_frames=burst_frames,
        method=method if method in METHODS else str(Path(method).resolve()),
        backend=backend,
        uncertainty=uncertainty,
    )
    with progress_bar("Reconstructing") as update:
        outcome = carry_out(job, output, scheduler, update, say)
    resumed = f", resumed after {outcome.resumed_from}" if outcome.resumed_from else ""
    say(
        f"Wrote {_written(outcome)}: {counted(outcome.bursts, 'burst')} by {method} on "
        f"{outcome.backend}{resumed}. {outcome.backend_note}"
    )
    if outcome.flagged:
        say(
            f"The pattern order slipped in bursts {outcome.named(outcome.flagged)}; the true order "
            "was used."
        )
    if outcome.unverified:
        say(f"The pattern order could not be checked in {outcome.unverified} of them.")
    for verdict, bursts in outcome.faults.items():
        if made := [burst for burst in bursts if burst not in outcome.lost]:
            say(f"Bursts {outcome.named(made)}: {verdict.advice}")
    _require_nothing_lost(outcome, source)


def volume(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A session, or a file or folder of camera frames.")
    ],
    output: ResultOption,
    pixel_um: Annotated[float | None, Option(help="Default: the file's, or else 0.17.")] = None,
    step_um: Annotated[
        float | None,
        Option(help="Negative if later planes are shallower. Default: the file's, or else 1."),
    ] = None,
    depth_um: DepthOption = None,
    scattering_length_um: ScatteringLengthOption = None,
    model: Annotated[Path | None, Option(help="Your own model file for z-stacks.")] = None,
    backend: BackendOption = "auto",
    variable: VariableOption = None,
    plane_axis: Annotated[
        int | None, Option(help="Which frame axis is z, from 0, if the file does not say.")
    ] = None,
    stack_planes: Annotated[
        int | None, Option(min=1, help="Planes per stack, if one stack follows another unmarked.")
    ] = None,
    uncertainty: UncertaintyOption = False,
) -> None:
    """De-scatter a plain z-stack, taken without patterns. Run it again to resume."""
    from deep2live.offline.driver import carry_out
    from deep2live.offline.stacks import StackJob

    job = StackJob(
        input=source,
        model=model,
        backend=backend,
        variable=variable,
        plane_axis=plane_axis,
        stack_planes=stack_planes,
        pixel_um=pixel_um,
        step_um=step_um,
        depth_um=depth_um,
        scattering_length_um=scattering_length_um,
        uncertainty=uncertainty,
    )
    with progress_bar("De-scattering") as update:
        outcome = carry_out(job, output, on_progress=update, on_note=say)
    info = outcome.info
    stack_count = outcome.bursts // info.plane_count
    sizes = [stack_count] * (stack_count > 1) + [info.plane_count, *info.shape]
    say(
        f"Wrote {_written(outcome)}: {' x '.join(map(str, sizes))} on {outcome.backend}. "
        f"{outcome.backend_note}"
    )
    _require_nothing_lost(outcome, source)


def _written(outcome: Outcome) -> str:
    return " and ".join(map(str, outcome.written))


def _require_nothing_lost(outcome: Outcome, source: Path) -> None:
    if outcome.lost:
        raise StorageError(
            f"The output holds all that is intact, but the frames of bursts "
            f"{outcome.named(outcome.lost)} are lost. Restore {source} from a copy to get them."
        )
