"""Carrying out a run in the window or in the terminal, and saying how it went."""

import json
import signal
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

from typer import Exit

from deep2live.cli import terminal
from deep2live.cli.common import STOP_SIGNALS, has_display, needs_qt, say
from deep2live.errors import InputError
from deep2live.gui.memory import Launch
from deep2live.hardware.rig import Rig
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.prepared import Prepared
from deep2live.imaging.run import Run
from deep2live.sources.replay import Replay
from deep2live.words import counted


@dataclass(frozen=True)
class Ending:
    run: Run | None  # the last one
    armed: Path | None  # the session that waited for Record or Enter
    failed: bool  # whether an earlier run did
    cut_short: bool


@dataclass(frozen=True)
class Front:
    """Where a user follows a run."""

    carry_out: Callable[[Rig | Replay, Prepared, LiveAnalysis, Path | None, Launch], Ending]
    shows_every_frame: bool
    needs_name_to_wait: bool  # the window names each recording when it starts


def choose_front(headless: bool, *, find_cells: bool = False) -> Front:
    """The window finds cells when its button is pressed."""
    if not headless and has_display():
        with needs_qt(", or add --headless"):
            import_module("deep2live.gui.app")
        return Front(_in_window, shows_every_frame=True, needs_name_to_wait=False)
    if not headless:
        say("There is no display, so this runs headless. Ctrl-C stops it.")
    return Front(
        partial(_in_terminal, find_cells=find_cells),
        shows_every_frame=False,
        needs_name_to_wait=True,
    )


def _announce(prepared: Prepared) -> None:
    engine, simulated = prepared.method.engine, "simulated data, " * prepared.info.simulated
    say(f"deep2live: {simulated}method {engine.method} on {engine.backend}.")
    for note in prepared.notes:
        if note not in prepared.forecast:
            say(note)
    if prepared.forecast:
        say(prepared.forecast)


def _in_terminal(
    source: Rig | Replay,
    prepared: Prepared,
    analysis: LiveAnalysis,
    armed: Path | None,
    _launch: Launch,
    *,
    find_cells: bool,
) -> Ending:
    _announce(prepared)
    run, interrupted = terminal.follow(prepared, analysis, armed, find_cells=find_cells)
    unfinished = prepared.settings.has_limit and not run.reached_limit
    return Ending(run, armed, False, unfinished or (interrupted and isinstance(source, Replay)))


def _in_window(
    source: Rig | Replay,
    prepared: Prepared,
    analysis: LiveAnalysis,
    armed: Path | None,
    launch: Launch,
) -> Ending:
    from deep2live.gui.app import run_window

    _announce(prepared)
    controller = run_window(source, prepared, analysis, armed, STOP_SIGNALS, launch)
    run = controller.run
    unfinished = prepared.settings.has_limit and not (run and run.reached_limit)
    return Ending(run, controller.armed, controller.failed, unfinished)


def report(ending: Ending, as_json: bool) -> None:
    """Sum up, and raise unless the job was done."""
    run = ending.run
    if run is None:  # a window was closed without the light having been on
        _require_recorded(ending)
        raise Exit(1 if ending.failed or ending.cut_short else 0)
    status, sessions = run.status(), list(map(str, run.sessions))
    if as_json:
        engine = run.prepared.method.engine
        summary = {
            "sessions": sessions,
            "simulated": run.prepared.info.simulated,
            "error": run.error and str(run.error),
            "log": run.journal.path and str(run.journal.path),
            "method": engine.method,
            "backend": engine.backend,
        }
        print(json.dumps(summary | asdict(status)))
    saved = f" Saved {status.recorded_bursts} in {', '.join(sessions)}." if sessions else ""
    say(
        f"{counted(status.bursts, 'burst')}, {status.flagged_bursts} flagged, "
        f"{counted(status.lost_frames, 'frame')} lost.{saved}"
    )
    if run.error is not None and run.journal.path is not None:
        say(f"The log is {run.journal.path}.")
    run.wait()
    _require_recorded(ending)
    if ending.failed:
        raise Exit(1)
    if ending.cut_short:
        raise Exit(130)


def _require_recorded(ending: Ending) -> None:
    if ending.armed and not ending.armed.exists():
        raise InputError(f"Recording was never started, so there is no {ending.armed}.")


def await_traces(analysis: LiveAnalysis) -> None:
    if analysis.stored_cells.busy:
        for number in STOP_SIGNALS:  # a run's own handlers raise nothing
            signal.signal(number, signal.default_int_handler)
        say("Tracing the cells in every frame. The session is safe, and Ctrl-C skips this.")
    analysis.stored_cells.wait()
