"""Save a picture of the window while it records from the mock rig. Run it under xvfb-run."""

import sys
import tempfile
from pathlib import Path

from qtpy.QtWidgets import QApplication

from deep2live.acquisition.microscope import Microscope
from deep2live.gui.controller import Controller
from deep2live.gui.window import MainWindow
from deep2live.hardware.rig import Rig

if __name__ == "__main__":
    application = QApplication([])
    with Rig.open() as rig, tempfile.TemporaryDirectory() as folder:
        controller = Controller(Microscope(rig))
        window = MainWindow(controller, Path(folder))
        window.show()
        window.record.click()
        while not (controller.error or (window.shown and window.shown.burst >= 4)):
            application.processEvents()
        window.grab().save(sys.argv[1])
        controller.close()
