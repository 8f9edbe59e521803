"""Record from the mock rig in the window, time its painting, and save a picture of it.

Usage: python tools/screenshot.py OUT.png [SECONDS WIDTH HEIGHT]
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from qtpy.QtCore import QSettings, QTimer
from qtpy.QtWidgets import QApplication

from deep2live.analysis.traces import Roi
from deep2live.gui.controller import Controller
from deep2live.gui.window import MainWindow
from deep2live.hardware.mock.imager import Imager, Scene
from deep2live.hardware.rig import Rig
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings

if __name__ == "__main__":
    seconds, width, height = map(int, sys.argv[2:] or (30, 1366, 720))
    cv2.setNumThreads(1)  # as the command line has it
    application = QApplication([])
    with Rig.open() as rig, tempfile.TemporaryDirectory() as folder:
        rig.set_mock(Specimen="somata")
        cells = list(Imager(Scene(specimen="somata")).cells_px().values())[:3]
        analysis = LiveAnalysis(correct_motion=True)
        analysis.set_rois(
            Roi(name=f"cell {i + 1}", y=y, x=x, height=d, width=d)
            for i, (y, x, d) in enumerate(cells)
        )
        controller = Controller(
            rig, prepare(rig, Settings(every_frame=True)), analysis, Path(folder)
        )
        window = MainWindow(
            controller, QSettings(f"{folder}/settings.ini", QSettings.Format.IniFormat)
        )
        delays_ms, paint = {}, window.views.descattered.item.paint

        def timed_paint(*arguments):
            paint(*arguments)
            if window.views.shown:
                delays_ms.setdefault(
                    window.views.shown.captured_s,
                    1000 * (time.perf_counter() - window.views.shown.captured_s),
                )

        window.views.descattered.item.paint = timed_paint
        window.resize(width, height)
        window.show()
        window.record.click()
        QTimer.singleShot(1000 * seconds, lambda: application.exit())
        application.exec()
        window.grab().save(sys.argv[1])
        controller.close()
        rate, delays = len(delays_ms) / np.ptp(list(delays_ms)), list(delays_ms.values())
        print(
            f"{rate:.1f} images/s; delay in ms, median and 99th percentile:",
            np.percentile(delays, [50, 99]).round(1),
        )
        print(controller.run.status(), controller.error)
