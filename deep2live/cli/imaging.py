"""`live` and `replay`."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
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
    has_display,
    say,
)
from deep2live.cli.starting import Starting
from deep2live.errors import InputError

if TYPE_CHECKING:
    from deep2live.analysis.traces import Roi
    from deep2live.hardware.rig import Rig
    from deep2live.hardware.state import Pulse

OutputOption = Annotated[
    Path | None, Option("--output", "-o", help="Record to this new Zarr session.")
]
HeadlessOption = Annotated[bool, Option("--headless", help="Show a progress line and no window.")]
FindCellsOption = Annotated[
    bool,
    Option(
        "--find-cells", help="Find the cells in the first seconds, and trace them in every frame."
    ),
]
TraceFramesOption = Annotated[
    bool, Option("--trace-frames", help="Trace the regions in every frame.")
]
PowerOption = Annotated[float | None, Option(help="Of the laser, in the rig profile's unit.")]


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
    power: PowerOption = None,
    trigger: Annotated[
        str | None, Option(help="Wait in the dark for this: camera, or the name of an input.")
    ] = None,
    trials: Annotated[
        int, Option(min=1, help="Wait for the trigger this often, for --bursts or --duration each.")
    ] = 1,
    pulse: Annotated[
        list[str] | None,
        Option(help="Switch an output, as NAME,START,LENGTH[,PERIOD] in seconds. Repeatable."),
    ] = None,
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
    find_cells: FindCellsOption = False,
    trace_frames: TraceFramesOption = False,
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
    from deep2live.gui.memory import Launch, last_rig

    is_plain = (
        not (headless or bursts or duration or plan or trigger or specimen) and depth_sl is None
    )
    if rig is None and is_plain and has_display() and (rig := last_rig()):
        say(f"Opening {rig}, as last time. `--rig mock` opens the simulated rig.")
    with Starting(headless) as starting, _connecting(rig) as opened:
        from deep2live.analysis.placement import require_inside
        from deep2live.cli import operate
        from deep2live.files import dated_path
        from deep2live.imaging.journal import refusal_logged
        from deep2live.imaging.live_analysis import LiveAnalysis
        from deep2live.imaging.plan_fields import read_plan_text
        from deep2live.imaging.preparation import prepare
        from deep2live.imaging.settings import Settings
        from deep2live.storage.calibration_file import load_calibration

        rois = [_parse_roi(text) for text in roi or []]
        analysis = LiveAnalysis(
            rois,
            notes,
            average,
            correct_motion=correct_motion,
            trace_frames=trace_frames or find_cells,
        )
        front = operate.choose_front(headless, find_cells=find_cells)
        waits = pre_trigger > 0 and plan is None
        if output is None and (plan or trigger or (waits and front.needs_name_to_wait)):
            output = dated_path(Path(), "plan" if plan else "session", ".zarr")
        settings = Settings(
            calibration=load_calibration(calibration) if calibration else None,
            method=method,
            backend=backend,
            camera={"exposure_ms": exposure_ms, "em_gain": em_gain},
            pattern_count=pattern_count,
            depth_um=depth_um,
            scattering_length_um=scattering_length_um,
            every_frame=front.shows_every_frame if every_frame is None else every_frame,
            pre_trigger_s=pre_trigger,
            output=None if waits else output,
            bursts=bursts,
            duration_s=duration,
            plan=read_plan_text(plan) if plan else None,
            power=power,
            trigger=trigger,
            trials=trials,
            pulses=[_parse_pulse(text) for text in pulse or []],
        )
        starting.load_libraries()
        with refusal_logged():
            if specimen is not None:
                opened.set_mock(Specimen=specimen)
            if depth_sl is not None:
                opened.set_mock(DepthSL=depth_sl)
            prepared = prepare(opened, settings.unpatterned() if unpatterned else settings)
            require_inside(rois, prepared.camera.shape)
            if waits and output is not None:
                prepared.extent.require_room(output)
        starting.close()
        launch = Launch(rig, calibration, settings)
        ending = front.carry_out(opened, prepared, analysis, output if waits else None, launch)
        operate.report(ending, as_json)
    operate.await_traces(analysis)


def replay(
    session: Annotated[Path, Argument(help="A recorded session.")],
    output: OutputOption = None,
    headless: HeadlessOption = False,
    speed: Annotated[str, Option(help="A multiple of the recorded speed, or max.")] = "1",
    calibration: CalibrationOption = None,
    method: MethodOption = None,
    backend: BackendOption = "auto",
    find_cells: FindCellsOption = False,
    trace_frames: TraceFramesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Play a session back through the live path. The session is never changed."""
    try:
        factor = math.inf if speed == "max" else float(speed)
    except ValueError:
        factor = 0
    if not factor > 0:
        raise InputError(f"--speed {speed} is not a speed. Give a positive number, or max.")
    with Starting(headless) as starting:
        from deep2live.cli import operate
        from deep2live.gui.memory import Launch
        from deep2live.imaging.live_analysis import LiveAnalysis
        from deep2live.imaging.preparation import prepare
        from deep2live.imaging.settings import Settings
        from deep2live.sources.replay import Replay
        from deep2live.storage.calibration_file import load_calibration
        from deep2live.storage.session import open_session

        source = Replay(open_session(session), factor)
        front = operate.choose_front(headless, find_cells=find_cells)
        settings = Settings(
            calibration=load_calibration(calibration) if calibration else None,
            method=method,
            backend=backend,
            every_frame=front.shows_every_frame,
            output=output,
        )
        analysis = LiveAnalysis.of_session(source.session)
        analysis.trace_frames |= trace_frames or find_cells
        starting.load_libraries()
        prepared = prepare(source, settings)
    operate.report(front.carry_out(source, prepared, analysis, None, Launch()), as_json)
    operate.await_traces(analysis)


@contextmanager
def _connecting(path: Path | None) -> Iterator[Rig]:
    """The rig process starts first, so that it loads while this one loads its libraries."""
    from deep2live.hardware.link import Link

    with closing(Link()) as link:
        from deep2live.hardware.profile import load_profile
        from deep2live.hardware.rig import Rig

        with Rig(load_profile(path), link) as rig:
            yield rig


def _parse_pulse(text: str) -> Pulse:
    from deep2live.hardware.state import Pulse

    try:
        output, *numbers = text.split(",")
        keys = ("at_s", "duration_s", "every_s")[: max(len(numbers), 2)]
        return Pulse(output=output, **dict(zip(keys, map(float, numbers), strict=True)))
    except ValueError as error:
        raise InputError(
            f"--pulse {text} is no pulse. Write it as stimulus,2,0.5 for half a second from 2 s "
            "on, or as stimulus,2,0.5,10 to repeat that every 10 s."
        ) from error


def _parse_roi(text: str) -> Roi:
    from deep2live.analysis.traces import Roi

    try:
        name, *numbers = text.rsplit(",", 3)
        y, x, diameter = map(float, numbers)
        return Roi(name=name, y=y, x=x, height=diameter, width=diameter)
    except ValueError as error:
        raise InputError(f"--roi {text} is no region. Write it as cell1,120,80,20.") from error
