"""`analyse`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from deep2live.cli.common import (
    BackendOption,
    BurstsArgument,
    CalibrationOption,
    DarkOption,
    PatternAxisOption,
    PatternsOption,
    VariableOption,
    progress_bar,
    say,
)
from deep2live.words import counted


def analyse(
    source: BurstsArgument,
    output: Annotated[Path, Option("--output", "-o", help="A new folder.")],
    calibration: CalibrationOption = None,
    patterns: PatternsOption = None,
    dark: DarkOption = None,
    rois: Annotated[
        Path | None,
        Option(help="A label image, an ImageJ RoiSet.zip, a session or an earlier analysis."),
    ] = None,
    find_cells: Annotated[
        bool, Option("--find-cells", help="Find them anew in a session that has its own cells.")
    ] = False,
    pixel_um: Annotated[float | None, Option(help="Default: the input's.")] = None,
    frames_per_s: Annotated[float | None, Option(help="Default: the input's own times.")] = None,
    cell_um: Annotated[float, Option(help="The usual diameter of the cells to find.")] = 12,
    movie: Annotated[
        bool, Option("--movie", help="Also write a steady movie with its real noise, for Suite2p.")
    ] = False,
    model: Annotated[Path | None, Option(help="Your own model file.")] = None,
    backend: BackendOption = "auto",
    variable: VariableOption = None,
    patterns_variable: VariableOption = None,
    dark_variable: VariableOption = None,
    pattern_axis: PatternAxisOption = None,
) -> None:
    """Find the motion, one deep image, the cells and their traces. Run it again to resume."""
    from deep2live.offline.analyse import AnalysisJob, carry_out
    from deep2live.offline.saved_bursts import BurstInput

    given = BurstInput(
        source,
        calibration,
        patterns,
        dark,
        variable,
        patterns_variable,
        dark_variable,
        pattern_axis,
    )
    job = AnalysisJob(
        given,
        rois=rois,
        find_cells=find_cells,
        pixel_um=pixel_um,
        frames_per_s=frames_per_s,
        cell_um=cell_um,
        movie=movie,
        model=model,
        backend=backend,
    )
    with progress_bar("Analysing") as update:
        analyses = carry_out(job, output, update, say)
    for one in analyses:
        cells = counted(one.info.cell_count, "cell")
        say(f"Wrote {one.path}: {cells} over {one.info.frame_count:,} frames.")
