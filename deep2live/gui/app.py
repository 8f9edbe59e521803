"""Opening the window and running it to the end."""

import signal
from pathlib import Path

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication

from deep2live.acquisition.microscope import Microscope
from deep2live.gui.controller import Controller
from deep2live.gui.window import MainWindow


def run_window(
    microscope: Microscope,
    bursts: int | None,
    duration_s: float | None,
    output: Path | None,
    stop_signals: list[signal.Signals],
) -> Controller:
    """A run with a limit closes the window when it has gone well."""
    # Qt aborts the process if it cannot start, so it starts before the shutter opens.
    application = QApplication.instance() or QApplication(["deep2live"])
    controller = Controller(microscope)
    window = MainWindow(controller, output.parent if output else Path())
    window.show()

    def on_signal(*_: object) -> None:
        controller.stop()
        QTimer.singleShot(0, application.quit)

    for number in stop_signals:  # an exception from a handler would be lost inside Qt
        signal.signal(number, on_signal)

    def close_when_done() -> None:
        run = controller.run
        if run is not None and not run.running and run.reached_limit and run.error is None:
            window.close()

    watcher = QTimer(window)
    watcher.timeout.connect(close_when_done)
    watcher.start(100)
    try:
        controller.start(bursts, duration_s, output)
        application.exec()
    finally:
        controller.close()
    return controller
