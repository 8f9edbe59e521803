"""`live` and `replay`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from deep2live.cli.common import (
    BackendOption,
    CalibrationOption,
    DepthOption,
    JsonOption,
    MethodOption,
    RigOption,
    ScatteringLengthOption,
    say,
)
from deep2live.errors import InputError

if TYPE_CHECKING:
    from deep2live.analysis.traces import Roi

OutputOption = Annotated[
    Path | None, Option("--output", "-o", help="Record to this new Zarr session.")
]
HeadlessOption = Annotated[bool, Option("--headless", help="Show a progress line and no window.")]


def live(
    rig: RigOption = None,
    calibration: CalibrationOption = None,
    plan: Annotated[Path | None, Option(help="A useq-schema sequence, in YAML or JSON.")] = None,
    output: OutputOption = None,
    headless: HeadlessOption = False,
    bursts: Annotated[int | None, Option(min=1, help="Stop after this many bursts.")] = None,
    duration: Annotated[
        float | None, Option(min=0.001, help="Stop after this many seconds.")
    ] = None,
    method: MethodOption = None,
    backend: BackendOption = "auto",
    exposure_ms: Annotated[
        float | None, Option(min=0.001, help="Replaces the rig's exposure.")
    ] = None,
    em_gain: Annotated[int | None, Option(min=1, help="Replaces the rig's EM gain.")] = None,
    pattern_count: Annotated[
        int | None, Option(min=8, help="Use only the first patterns, such as 8 or 16.")
    ] = None,
    unpatterned: Annotated[
        bool,
        Option("--unpatterned", help="Single frames in even light. Z-stacks are de-scattered."),
    ] = False,
    depth_um: DepthOption = None,
    scattering_length_um: ScatteringLengthOption = None,
    every_frame: Annotated[
        bool | None, Option(help="An image for every frame. Default: only in the window.")
    ] = None,
    average: Annotated[
        int, Option(min=1, help="Show a running average over this many bursts.")
    ] = 1,
    pre_trigger: Annotated[
        float,
        Option(min=0, help="Wait for Record or Enter, then keep this many earlier seconds too."),
    ] = 0,
    roi: Annotated[
        list[str] | None,
        Option(help="A region to trace, as NAME,Y,X,DIAMETER in pixels. Repeatable."),
    ] = None,
    correct_motion: Annotated[
        bool, Option("--correct-motion", help="Register images to the first one.")
    ] = False,
    notes: Annotated[str, Option(help="About the animal and the preparation.")] = "",
    specimen: Annotated[
        str | None, Option(help="Mock rig: beads, dendrites, twigs, vessels, somata or organelles.")
    ] = None,
    depth_sl: Annotated[
        float | None, Option(min=0, max=12, help="Mock rig: depth in scattering lengths.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Image live, and record if -o is given."""
    from deep2live.acquisition.microscope import Microscope
    from deep2live.acquisition.plan import read_plan_text
    from deep2live.acquisition.run_setup import Limit
    from deep2live.cli.operate import operate
    from deep2live.hardware.rig import Rig, device_errors
    from deep2live.storage.calibration_file import load_calibration

    rois, plan_text = (
        [_parse_roi(text) for text in roi or []],
        read_plan_text(plan) if plan else None,
    )
    measured = load_calibration(calibration) if calibration else None
    with Rig.open(rig) as opened:
        with device_errors():
            if specimen is not None:
                opened.set_mock(Specimen=specimen)
            if depth_sl is not None:
                opened.set_mock(DepthSL=depth_sl)
            if exposure_ms is not None:
                opened.camera.set_exposure_ms(exposure_ms)
            if em_gain is not None:
                opened.camera.set_em_gain(em_gain)
        microscope = Microscope(opened, measured, method, backend, unpatterned=unpatterned)
        microscope.burst_length = microscope.burst_length or pattern_count
        microscope.depth_um, microscope.scattering_length_um = depth_um, scattering_length_um
        microscope.pre_trigger_s = pre_trigger
        analysis = microscope.analysis
        analysis.notes, analysis.correct_motion, analysis.average_bursts = (
            notes,
            correct_motion,
            average,
        )
        analysis.set_rois(rois)
        limit = Limit(bursts, duration, None if plan_text is None else microscope.plan(plan_text))
        operate(microscope, limit, output, headless, as_json, every_frame)


def replay(
    session: Annotated[Path, Argument(help="A recorded session.")],
    output: OutputOption = None,
    headless: HeadlessOption = False,
    speed: Annotated[str, Option(help="A multiple of the recorded speed, or max.")] = "1",
    calibration: CalibrationOption = None,
    method: MethodOption = None,
    backend: BackendOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Play a session back through the live path. The session is never changed."""
    from deep2live.acquisition.microscope import Microscope
    from deep2live.acquisition.run_setup import Limit
    from deep2live.cli.operate import operate
    from deep2live.hardware.replay import ReplayRig
    from deep2live.reconstruction.reconstructor import METHODS
    from deep2live.storage.calibration_file import load_calibration
    from deep2live.storage.session import open_session

    try:
        factor = math.inf if speed == "max" else float(speed)
    except ValueError:
        factor = 0
    if not factor > 0:
        raise InputError(f"--speed {speed} is not a speed. Give a positive number, or max.")
    recorded = open_session(session)
    info, measured = recorded.info, load_calibration(calibration) if calibration else None
    if method is None and measured is None and info.method in METHODS and info.pattern_count > 1:
        method = info.method
    with ReplayRig(recorded, factor) as rig:
        microscope = Microscope(rig, measured, method, backend)
        microscope.prepare(output=output)
        model = microscope.reconstructor.model
        if model and info.model_sha256 and model.sha256 != info.model_sha256:
            say(
                f"The session was recorded with another model ({info.method}), so the images "
                "will differ."
            )
        operate(microscope, Limit(), output, headless, as_json)


def _parse_roi(text: str) -> "Roi":
    from deep2live.analysis.traces import Roi

    try:
        name, *numbers = text.rsplit(",", 3)
        y, x, diameter = map(float, numbers)
        return Roi(name=name, y=y, x=x, height=diameter, width=diameter)
    except ValueError as error:
        raise InputError(f"--roi {text} is no region. Write it as cell1,120,80,20.") from error
