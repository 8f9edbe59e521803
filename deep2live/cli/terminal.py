"""Following a run in the terminal: progress, typed events and signals."""

import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from pathlib import Path

from deep2live.analysis.traces import Roi
from deep2live.cli.common import STOP_SIGNALS, say
from deep2live.clock import now_s
from deep2live.errors import Deep2LiveError, InputError
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.prepared import Prepared
from deep2live.imaging.run import Run
from deep2live.imaging.status import burst_line, status_line, warnings
from deep2live.words import counted

_LOG_EVERY_S = 5
_SHOWN_TRACES = 8
_NO_ENTER = (
    "--pre-trigger waits for Enter, but nothing can be typed here, so recording could never start. "
    "Run it in a terminal's foreground, or leave --pre-trigger out."
)


def follow(
    prepared: Prepared, analysis: LiveAnalysis, armed: Path | None, *, find_cells: bool
) -> tuple[Run, bool]:
    """Carry out a run. Returns it, ended, and whether a signal stopped it."""
    if armed and not _can_read_keys():
        raise InputError(_NO_ENTER)
    run: Run | None = None
    signals: list[int] = []

    # It raises nothing and stays in place, so no later Ctrl-C can cut into the closing.
    def on_signal(number: int, _frame: object) -> None:
        signals.append(number)
        if run is not None and len(signals) == 1:
            run.stop()

    for number in STOP_SIGNALS:
        signal.signal(number, on_signal)
    run = Run(prepared, analysis)
    try:
        if signals:
            run.stop()
        elif find_cells:
            run.cells.find().add_done_callback(_say_found)
        if armed or (run.recording and _can_read_keys() and sys.stdin.isatty()):
            threading.Thread(target=_read_keys, args=(run, armed), daemon=True).start()
        _show_progress(run)
    finally:
        run.finish()
    return run, bool(signals)


def _say_found(search: Future[list[Roi]]) -> None:
    say(str(search.exception() or f"Found {counted(len(search.result()), 'cell')}."))


def _can_read_keys() -> bool:
    """Reading the terminal from a background job would suspend the run."""
    if sys.stdin is None:
        return False
    if sys.platform == "win32":
        return True
    if sys.stdin.isatty():
        with suppress(OSError):  # it is not this process's own terminal, so it cannot suspend it
            return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return not os.path.samestat(os.fstat(sys.stdin.fileno()), Path(os.devnull).stat())


def _read_keys(run: Run, armed: Path | None) -> None:
    """The first line starts an armed recording; any other marks an event."""
    say("Press Enter to record." if armed else "Type a label and press Enter to mark an event.")
    with suppress(OSError):  # the terminal has been closed
        # Unbuffered, because Python cannot exit while a thread waits in a buffered read.
        for line in open(sys.stdin.fileno(), "rb", buffering=0, closefd=False):  # noqa: SIM115
            try:
                if armed and not run.sessions:
                    run.record(armed)
                else:
                    run.mark(line.decode(sys.stdin.encoding, "replace").strip() or "event")
            except Deep2LiveError as error:
                say(str(error))
    if armed and not run.sessions and run.capturing:
        run.fail(InputError(_NO_ENTER))


def _show_progress(run: Run) -> None:
    in_place = sys.stderr is not None and sys.stderr.isatty()
    backend = run.prepared.method.engine.backend
    logged_s = warned_s = now_s() - _LOG_EVERY_S
    announced_trial = 0
    while run.running:
        time.sleep(0.05)
        if (trial := run.awaited_trial or 0) > announced_trial:
            say("\n" * (in_place and trial > 1) + f"Waiting for the trigger of trial {trial}.")
            announced_trial = trial
        status, image, time_s = run.status(), run.latest, now_s()
        if (cautions := warnings(image)) and time_s - warned_s > _LOG_EVERY_S:
            say("\n" * in_place + " ".join(cautions))
            warned_s = time_s
        if image is not None and (in_place or time_s - logged_s > _LOG_EVERY_S):
            shown = islice(image.fluorescence.items(), _SHOWN_TRACES)
            traces = "".join(f" · {name} {value:.1f}" for name, value in shown)
            line = f"{burst_line(image)} · {status_line(status, backend, status.delay_ms)}{traces}"
            line = " · ".join(filter(None, [run.analysis.cell_status, line]))
            if in_place:
                width = shutil.get_terminal_size().columns - 1
                say(f"\r{line[:width]:{width}}", end="")
            else:
                say(line)
            logged_s = time_s
    if in_place:
        say("")
