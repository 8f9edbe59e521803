"""Opening the window and running it to the end."""

import gc
import signal
from collections.abc import Callable
from pathlib import Path

from pyqtgraph.util.garbage_collector import GarbageCollector
from qtpy.QtCore import QEventLoop, QSettings, QTimer
from qtpy.QtWidgets import QApplication

from deep2live.acquisition.microscope import Microscope
from deep2live.acquisition.run import Run
from deep2live.acquisition.run_setup import Limit
from deep2live.errors import RigError
from deep2live.files import cache_folder
from deep2live.gui.controller import Controller
from deep2live.gui.window import MainWindow


def run_window(
    microscope: Microscope,
    limit: Limit,
    output: Path | None,
    stop_signals: list[signal.Signals],
    *,
    armed: bool,
) -> Controller:
    """A run with a limit closes the window when it has gone well.

    With `armed`, `output` is not recorded to until the user presses Record.
    """
    # Qt aborts the process if it cannot start, so it starts before the shutter opens.
    application = QApplication.instance() or QApplication(["deep2live"])
    settings = QSettings(str(cache_folder("window") / "settings.ini"), QSettings.Format.IniFormat)
    remembered = Path(str(settings.value("folder", ".")))
    controller = Controller(
        microscope, output.parent if output else remembered if remembered.is_dir() else Path()
    )
    controller.next_output = output if armed else None
    window = MainWindow(controller, settings)
    window.show()

    def on_signal(*_: object) -> None:
        controller.stop()
        QTimer.singleShot(0, application.quit)

    for number in stop_signals:  # an exception from a handler would be lost inside Qt
        signal.signal(number, on_signal)

    def close_when_done() -> None:
        run = controller.run
        asked_for = limit != Limit() and run is not None and run.plan is limit.plan
        if run and asked_for and not run.running and run.reached_limit and run.error is None:
            window.close()

    # Python collects on any thread, and freeing a Qt object off the main one can deadlock.
    collector = GarbageCollector()
    watcher = QTimer(window)
    watcher.timeout.connect(close_when_done)
    watcher.start(100)
    try:
        controller.start(limit, None if armed else output)
        application.exec()
    finally:
        controller.close()
        collector.timer.stop()
        gc.enable()
    return controller


def scripted_run(
    microscope: Microscope, limit: Limit, output: Path, watch: Callable[[MainWindow, Run], None]
) -> Run:
    """Record in a window with default settings, for timing. `watch` is called as it goes."""
    application = QApplication.instance() or QApplication(["deep2live"])
    controller = Controller(microscope, output.parent)
    settings = QSettings(str(output.with_suffix(".ini")), QSettings.Format.IniFormat)
    window, pause = MainWindow(controller, settings), QEventLoop(application)
    window.show()
    try:
        controller.start(limit, output)
        while controller.busy or (controller.run and controller.run.running):
            QTimer.singleShot(100, pause.quit)
            pause.exec()
            if controller.run:
                watch(window, controller.run)
    finally:
        window.close()
        controller.close()
    if controller.run is None:
        raise RigError(controller.error)
    return controller.run
