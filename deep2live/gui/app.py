"""Opening the window and running it to the end."""

import signal
from pathlib import Path

from qtpy.QtCore import QSettings, QTimer
from qtpy.QtWidgets import QApplication

from deep2live.acquisition.microscope import Microscope
from deep2live.acquisition.run_setup import Limit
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

    watcher = QTimer(window)
    watcher.timeout.connect(close_when_done)
    watcher.start(100)
    try:
        controller.start(limit, None if armed else output)
        application.exec()
    finally:
        controller.close()
    return controller
