"""`live` and `replay`."""

import json
import math
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from deep2live.cli.common import (
    STOP_SIGNALS,
    BackendOption,
    CalibrationOption,
    JsonOption,
    MethodOption,
    RigOption,
    say,
)
from deep2live.errors import InputError

if TYPE_CHECKING:
    from deep2live.acquisition.microscope import Microscope
    from deep2live.acquisition.run import Run

OutputOption = Annotated[
    Path | None, Option("--output", "-o", help="Record to this new Zarr session.")
]
HeadlessOption = Annotated[bool, Option("--headless", help="Show a progress line and no window.")]
_LOG_EVERY_S = 5


def live(
    rig: RigOption = None,
    calibration: CalibrationOption = None,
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
    specimen: Annotated[
        str | None, Option(help="Mock rig: beads, dendrites, vessels, somata or organelles.")
    ] = None,
    depth_sl: Annotated[
        float | None, Option(min=0, max=12, help="Mock rig: depth in scattering lengths.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Image live, and record if -o is given."""
    if bursts is not None and duration is not None:
        raise InputError(
            "--bursts and --duration both set the length of the run. Give one of them."
        )
    from deep2live.acquisition.microscope import Microscope
    from deep2live.hardware.rig import Rig, device_errors
    from deep2live.storage.calibration_file import load_calibration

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
        _operate(
            Microscope(opened, measured, method, backend),
            bursts,
            duration,
            output,
            headless,
            as_json,
        )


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
    if method is None and measured is None and info.method in METHODS:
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
        _operate(microscope, None, None, output, headless, as_json)


def _operate(
    microscope: "Microscope",
    bursts: int | None,
    duration_s: float | None,
    output: Path | None,
    headless: bool,
    as_json: bool,
) -> None:
    microscope.prepare(bursts, duration_s, output)
    reconstructor = microscope.reconstructor
    simulated = "simulated data, " * microscope.rig.simulated
    say(f"deep2live: {simulated}method {reconstructor.method} on {reconstructor.backend}.")
    for note in microscope.notes:
        say(note)
    if not headless and not _has_display():
        say("There is no display, so this runs headless. Ctrl-C stops it.")
        headless = True

    run: Run | None
    if headless:
        run = microscope.start(bursts, duration_s, output)
        interrupted, failed = _follow(run, reconstructor.backend), False
        unfinished = interrupted and microscope.rig.is_replay
    else:
        try:
            from deep2live.gui.app import run_window
        except ImportError as error:
            raise InputError(
                f"Qt did not load ({error}). Install the system libraries that the README names, "
                "or add --headless."
            ) from error
        controller = run_window(microscope, bursts, duration_s, output, STOP_SIGNALS)
        run, failed, unfinished = controller.run, controller.failed, False
    if run is None:
        raise Exit(1)

    status, session = run.status(), run.last_session
    if as_json:
        summary = {"session": session and str(session), "simulated": microscope.rig.simulated}
        summary |= {"method": reconstructor.method, "backend": reconstructor.backend}
        print(json.dumps(summary | asdict(status) | {"error": run.error and str(run.error)}))
    saved = f" {status.recorded_bursts} are in {session}." if session else ""
    say(
        f"{status.bursts} bursts, {status.flagged_bursts} flagged, {status.lost_frames} frames "
        f"lost.{saved}"
    )
    run.wait()
    if failed:
        raise Exit(1)
    if unfinished or ((bursts or duration_s) and not run.reached_limit):
        raise Exit(130)


def _has_display() -> bool:
    settings = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    return sys.platform != "linux" or any(map(os.environ.get, settings))


def _follow(run: "Run", backend: str) -> bool:
    """Show progress until the run ends. Returns whether the user interrupted it."""
    from deep2live.acquisition import status_text

    in_place, logged_s, warned_s = sys.stderr.isatty(), 0.0, 0.0
    try:
        while run.running:
            time.sleep(0.05)
            status, image, now_s = run.status(), run.latest, time.monotonic()
            if (
                cautions := status_text.warnings(status, image)
            ) and now_s - warned_s > _LOG_EVERY_S:
                say("\n" * in_place + " ".join(cautions))
                warned_s = now_s
            if image is not None and (in_place or now_s - logged_s > _LOG_EVERY_S):
                rates = status_text.status_line(status, backend, status.delay_ms)
                line = f"{status_text.burst_line(image)} · {rates}"
                if in_place:
                    width = os.get_terminal_size(sys.stderr.fileno()).columns - 1
                    print(f"\r{line[:width]:{width}}", end="", file=sys.stderr, flush=True)
                else:
                    say(line)
                logged_s = now_s
    except KeyboardInterrupt:
        return True
    finally:
        run.finish()
        if in_place:
            say("")
    return False
