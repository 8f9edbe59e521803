"""Work on the mock rig in the window, time its painting, and save a picture of every screen.

Usage: python tools/screenshot.py FOLDER [SECONDS]

Each is drawn at 1920 x 1080 and at 1280 x 720. The README shows live-1280.png, and the manual
viewer-1280.png.
"""

import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from qtpy.QtCore import QEventLoop, QTimer

from deep2live.clock import now_s
from deep2live.gui import preferences
from deep2live.gui.controller import Controller
from deep2live.gui.desk import Desk
from deep2live.gui.qt_thread import qt_on_this_thread
from deep2live.gui.window import MainWindow
from deep2live.hardware.rig import Rig
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings
from deep2live.sources.replay import Replay
from deep2live.storage.session import open_session

SIZES = ((1920, 1080), (1280, 720))


def wait(seconds):
    QTimer.singleShot(round(1000 * seconds), (loop := QEventLoop()).quit)
    loop.exec()


def wait_for(condition):
    deadline_s = now_s() + 120
    while not condition():
        assert now_s() < deadline_s, "timed out"
        wait(0.05)
    wait(0.3)


def save(widget, name, *, resize=True):
    for width, height in SIZES if resize else SIZES[-1:]:
        if resize:
            widget.resize(width, height)
        wait(0.5)
        widget.grab().save(str(Path(sys.argv[1]) / f"{name}-{width}.png"))


def time_painting(window, seconds):
    item, delays_ms = window.views.descattered.item, {}
    paint = item.paint

    def timed_paint(*arguments):
        paint(*arguments)
        captured_s = window.views.shown.captured_s
        delays_ms.setdefault(captured_s, 1000 * (now_s() - captured_s))

    item.paint = timed_paint
    for _ in range(3):
        wait(seconds / 4)
        window.controller.mark("air puff")
    wait(seconds / 4)
    del item.paint
    rate = len(delays_ms) / np.ptp(list(delays_ms))
    delays = np.percentile(list(delays_ms.values()), [50, 99]).round(1)
    print(f"{rate:.1f} images/s; delay in ms, median and 99th percentile: {delays}")


def record(window, seconds):
    controller = window.controller
    save(window, "dark")
    controller.calibrate()
    wait_for(lambda: "Calibrated" in window.notice.text())
    save(window.report, "report", resize=False)
    window.report.accept()
    controller.notebook.name_animal("mouse7")
    window.live.click()
    wait_for(lambda: window.views.shown)
    window.cells.find_cells.click()
    wait_for(lambda: controller.analysis.rois)
    window.tabs.setCurrentIndex(3)
    window.record.click()
    wait_for(lambda: controller.recording)
    window.recording.notes.setPlainText("Awake. Barrel cortex, layer 2/3.")
    time_painting(window, seconds)
    save(window, "live")
    print(controller.run.status(), controller.error)
    window.record.click()
    wait_for(lambda: not controller.recording)


def plan_and_return(window):
    controller, plan = window.controller, window.plan
    window.reference.choose.click()
    wait(2)
    save(window.picker, "reference", resize=False)
    window.picker.close()
    window.folder.trigger()
    save(window.chooser, "folder", resize=False)
    window.chooser.close()
    window.desk.navigator.load_reference(controller.notebook.sessions[0])
    window.open_plan.click()
    plan.fields.add_here.click()
    controller.jog("x", 6)
    window.tabs.setCurrentIndex(2)
    wait_for(lambda: "x -" in window.reference.offset.text())
    save(window, "return")
    window.desk.navigator.forget_reference()
    plan.fields.add_here.click()
    plan.fields.is_stack.click()
    plan.fields.bottom.setValue(6)
    wait_for(plan.run.isEnabled)
    save(plan, "plan", resize=False)
    plan.as_yaml.click()
    save(plan, "yaml", resize=False)
    window.tabs.setCurrentIndex(1)
    wait_for(plan.run.isEnabled)
    plan.run.click()
    wait_for(lambda: "plane 2" in window.progress.text())
    save(window, "following")
    wait_for(lambda: not controller.run.running)
    window.export.menu().show()
    save(window.export.menu(), "menu", resize=False)
    window.export.menu().hide()


def take_a_plain_stack(window):
    plan = window.plan
    window.camera.patterns.setCurrentText("none")
    wait_for(lambda: window.controller.prepared.unpatterned)
    window.open_plan.click()
    plan.editor.setPlainText("z_plan: {range: 12, step: 1}")
    wait_for(plan.run.isEnabled)
    plan.run.click()
    wait_for(lambda: window.views.volume_bar.isVisible() and not window.controller.run.running)
    save(window, "plain")


def look_back(window):
    wait_for(lambda: not window.controller.analysis.stored_cells.busy)
    window.open.click()
    viewer, folder = window.viewer, window.controller.notebook.folder
    wait(2)
    save(viewer, "sessions")
    viewer.open(folder / "mouse7-001.zarr")
    wait_for(lambda: viewer.page and viewer.page.shown)
    viewer.page.scrubbers.time.setValue(10)
    save(viewer, "viewer")
    viewer.page.traces.arrangement.setCurrentText("Raster")
    viewer.page.display.auto_contrast.click()
    viewer.page.cells.line.click()
    wait_for(lambda: viewer.page.review.kymograph)
    save(viewer, "line")
    viewer.open(window.controller.notebook.sessions[0])
    wait_for(lambda: viewer.page and viewer.page.shown)
    viewer.page.tabs.setCurrentIndex(1)
    save(viewer, "stack")


def replay(path):
    source = Replay(open_session(path))
    analysis = LiveAnalysis.of_session(source.session)
    controller = Controller(source, prepare(source, Settings()), analysis, path.parent)
    window = MainWindow(Desk(controller), preferences.stored())
    window.show()
    window.live.click()
    wait(2)
    window.tabs.setCurrentIndex(4)
    window.transport.pause.click()
    save(window, "replay")
    window.shut()


if __name__ == "__main__":
    cv2.setNumThreads(1)  # as the command line has it
    with Rig.open() as rig, tempfile.TemporaryDirectory() as scratch, qt_on_this_thread():
        rig.set_mock(Specimen="somata", DepthSL=3)
        prepared = prepare(rig, Settings(every_frame=True))
        os.environ["DEEP2LIVE_CACHE"] = scratch  # for the default settings, and to leave the user's
        (folder := Path(scratch) / "data").mkdir()
        desk = Desk(Controller(rig, prepared, LiveAnalysis(), folder))
        window = MainWindow(desk, preferences.stored())
        window.show()
        try:
            record(window, float(sys.argv[2]) if sys.argv[2:] else 30)
            plan_and_return(window)
            look_back(window)
            take_a_plain_stack(window)
        finally:
            window.shut()
        replay(folder / "mouse7-001.zarr")
