"""Carrying out a run in the window or in the terminal."""

import json
import os
import shutil
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

from typer import Exit

from deep2live.acquisition.microscope import Microscope
from deep2live.acquisition.run import Run
from deep2live.acquisition.run_setup import Limit
from deep2live.acquisition.status import burst_line, status_line, warnings
from deep2live.cli.common import STOP_SIGNALS, has_display, say
from deep2live.errors import Deep2LiveError, InputError

_LOG_EVERY_S = 5


def operate(
    microscope: Microscope,
    limit: Limit,
    output: Path | None,
    headless: bool,
    as_json: bool,
    every_frame: bool | None = None,
) -> None:
    microscope.prepare(limit.bursts, limit.duration_s, output, limit.plan)
    reconstructor, rig = microscope.descatterer, microscope.rig
    say(
        f"deep2live: {'simulated data, ' * rig.simulated}method {reconstructor.method} on "
        f"{reconstructor.backend}."
    )
    for note in microscope.notes + ([microscope.forecast(limit.plan)] if limit.plan else []):
        say(note)
    if not headless and not has_display():
        say("There is no display, so this runs headless. Ctrl-C stops it.")
        headless = True
    microscope.sliding = not headless if every_frame is None else every_frame
    armed = output if microscope.pre_trigger_s and not limit.plan else None

    run: Run | None
    if headless:
        run = microscope.start(
            limit.bursts, limit.duration_s, None if armed else output, limit.plan
        )
        threading.Thread(target=_read_keys, args=(run, armed), daemon=True).start()
        unfinished, failed = _follow(run, reconstructor.backend) and rig.is_replay, False
    else:
        try:
            from deep2live.gui.app import run_window
        except ImportError as error:
            raise InputError(
                f"Qt did not load ({error}). Install the system libraries that the README names, "
                "or add --headless."
            ) from error
        controller = run_window(microscope, limit, output, STOP_SIGNALS, armed=armed is not None)
        run, failed, unfinished = controller.run, controller.failed, False
    if run is None:
        raise Exit(1)

    status, sessions = run.status(), list(map(str, run.sessions))
    if as_json:
        summary = {
            "sessions": sessions,
            "simulated": rig.simulated,
            "error": run.error and str(run.error),
        }
        print(
            json.dumps(
                summary
                | {"method": reconstructor.method, "backend": reconstructor.backend}
                | asdict(status)
            )
        )
    saved = f" {status.recorded_bursts} are in {', '.join(sessions)}." if sessions else ""
    say(
        f"{status.bursts} bursts, {status.flagged_bursts} flagged, {status.lost_frames} frames "
        f"lost.{saved}"
    )
    run.wait()
    if armed and not armed.exists():
        raise InputError(f"Recording was never started, so there is no {armed}.")
    if failed:
        raise Exit(1)
    if unfinished or (limit != Limit() and not run.reached_limit):
        raise Exit(130)


def _read_keys(run: Run, armed: Path | None) -> None:
    """The first line starts an armed recording; any other marks an event."""
    terminal = sys.stdin.isatty()
    if not (armed or (run.recording and terminal)) or (terminal and not _in_foreground()):
        return
    say("Press Enter to record." if armed else "Type a label and press Enter to mark an event.")
    # Unbuffered, because Python cannot exit while a thread waits in a buffered read.
    for line in open(sys.stdin.fileno(), "rb", buffering=0, closefd=False):  # noqa: SIM115
        try:
            if armed and not run.sessions:
                run.record(armed)
            else:
                run.mark(line.decode(sys.stdin.encoding, "replace").strip() or "event")
        except Deep2LiveError as error:
            say(str(error))


def _in_foreground() -> bool:
    """Reading the terminal from a background job would suspend the run with the light on."""
    return sys.platform == "win32" or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()


def _follow(run: Run, backend: str) -> bool:
    """Show progress until the run ends. Returns whether the user interrupted it."""
    in_place, logged_s, warned_s = sys.stderr.isatty(), 0.0, 0.0
    try:
        while run.running:
            time.sleep(0.05)
            status, image, now_s = run.status(), run.latest, time.monotonic()
            if (cautions := warnings(status, image)) and now_s - warned_s > _LOG_EVERY_S:
                say("\n" * in_place + " ".join(cautions))
                warned_s = now_s
            if image is not None and (in_place or now_s - logged_s > _LOG_EVERY_S):
                traces = "".join(
                    f" · {name} {value:.1f}" for name, value in image.fluorescence.items()
                )
                line = (
                    f"{burst_line(image)} · {status_line(status, backend, status.delay_ms)}{traces}"
                )
                if in_place:
                    width = shutil.get_terminal_size().columns - 1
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
