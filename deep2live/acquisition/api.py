"""Running the microscope from Python."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from deep2live.acquisition.microscope import Microscope
from deep2live.acquisition.plan import read_plan_text
from deep2live.acquisition.run import Run
from deep2live.analysis.traces import Roi
from deep2live.calibration.calibration import Calibration
from deep2live.hardware.rig import Rig
from deep2live.storage.calibration_file import load_calibration


@contextmanager
def live(
    rig: str | Path | None = None,
    calibration: str | Path | Calibration | None = None,
    output: str | Path | None = None,
    *,
    bursts: int | None = None,
    duration_s: float | None = None,
    plan: str | Path | None = None,
    method: str | Path | None = None,
    backend: str = "auto",
    pattern_count: int | None = None,
    unpatterned: bool = False,
    depth_um: float | None = None,
    scattering_length_um: float | None = None,
    every_frame: bool = False,
    average_bursts: int = 1,
    pre_trigger_s: float = 0,
    correct_motion: bool = False,
    rois: Iterable[Roi] = (),
    notes: str = "",
) -> Iterator[Run]:
    """Start a run, and iterate over it for its images. Leaving the block turns the light off."""
    if isinstance(calibration, str | Path):
        calibration = load_calibration(calibration)
    with Rig.open(None if rig is None else Path(rig)) as opened:
        microscope = Microscope(opened, calibration, method, backend, unpatterned=unpatterned)
        microscope.burst_length = microscope.burst_length or pattern_count
        microscope.depth_um, microscope.scattering_length_um = depth_um, scattering_length_um
        microscope.sliding = every_frame
        microscope.pre_trigger_s, analysis = pre_trigger_s, microscope.analysis
        analysis.notes, analysis.correct_motion = notes, correct_motion
        analysis.average_bursts = average_bursts
        analysis.set_rois(rois)
        steps = None if plan is None else microscope.plan(read_plan_text(Path(plan)))
        with microscope.start(
            bursts, duration_s, None if output is None else Path(output), steps
        ) as run:
            yield run
