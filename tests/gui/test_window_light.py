import re
import threading
from dataclasses import replace

import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QMessageBox

from deep2live import open_session, read_annotations
from deep2live.gui.app import open_window
from deep2live.gui.memory import Launch
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings

from helpers import Table, wait_until


@pytest.mark.slow
def test_a_frozen_window_does_not_hold_up_capture(user, rig, tmp_path):
    window = user.open(rig)
    window.controller.start(window.controller.settings.but(bursts=20, output=tmp_path / "s.zarr"))
    wait_until(
        lambda: window.controller.run and not window.controller.run.running
    )  # Qt gets no turn
    assert window.views.shown is None
    assert open_session(tmp_path / "s.zarr").burst_count == 20


def test_closing_the_window_closes_the_shutter(user, rig):
    window = user.open(rig)
    user.click(window.live)
    user.sees(lambda: Table(rig).shutter_open)
    window.close()
    assert not Table(rig).shutter_open


def test_stop_turns_the_light_off_while_calibrating(user, rig):
    window = user.open(rig)
    before = window.controller.settings.calibration
    window.controller.calibrate()
    wait_until(lambda: rig.lit)
    user.click(window.stop)
    assert not Table(rig).shutter_open
    user.sees(lambda: "Calibrating was stopped" in window.notice.text())
    assert window.controller.settings.calibration is before


def test_escape_closes_the_shutter(user, rig, qtbot):
    window = user.open(rig)
    window.activateWindow()
    user.click(window.live)
    user.sees(lambda: window.isActiveWindow() and window.views.shown)
    qtbot.keyClick(window.recording.notes, Qt.Key.Key_Escape)
    assert not Table(rig).shutter_open


@pytest.mark.slow
def test_stop_and_escape_work_while_a_folder_is_being_chosen(user, rig, qtbot):
    window = user.open(rig)
    user.click(window.record)
    user.sees(lambda: window.views.shown)
    window.folder.trigger()
    window.chooser.activateWindow()
    user.sees(window.chooser.isActiveWindow)
    assert QApplication.activeModalWidget() is None
    QMessageBox(window.chooser).open()
    user.sees(lambda: QApplication.activeModalWidget() is None)
    window.chooser.activateWindow()
    user.sees(window.chooser.isActiveWindow)
    qtbot.keyClick(window.chooser, Qt.Key.Key_Escape)
    assert not Table(rig).shutter_open


def test_a_real_rig_opens_dark_and_o_names_the_next_recording(user, laser_rig, tmp_path):
    """The mock passes for a real rig, by a preparation that does not say "simulated"."""
    rig = laser_rig
    prepared = prepare(rig, Settings(output=tmp_path / "named.zarr"))
    real = replace(prepared, info=prepared.info.model_copy(update={"simulated": False}))
    rig.call("lab:keep_shutter_calls")
    window = user.keep(open_window(rig, real, LiveAnalysis(), None, Launch()))
    user.sees(lambda: "Next: named" in window.progress.text() and not window.controller.busy)
    assert window.controller.run is None
    assert "open" not in rig.call("lab:read_kept")
    assert "closed" in window.shutter.text()
    user.sees(lambda: re.search(r"disk \d+ (h|min)", window.setup.text()))
    assert window.minimumSizeHint().width() <= 1280 - 16  # 1080p at 150%
    assert window.minimumSizeHint().height() <= 720 - 48 - 32  # less the task bar and the title

    user.click(window.live)
    user.sees(lambda: window.views.shown)
    assert "open" in rig.call("lab:read_kept")
    assert not (tmp_path / "named.zarr").exists()
    user.type(window.hand.power, "25")
    user.sees(lambda: window.views.shown.record.laser_power == 25)
    user.click(window.record)
    user.sees(lambda: window.recording.mark.isEnabled() and not window.hand.jogs["x+"].isEnabled())

    user.press(window.recording.notes, Qt.Key.Key_PageUp)
    user.press(window.views.descattered.canvas, Qt.Key.Key_PageDown)
    user.sees(lambda: "z 2.0" in window.hand.position.text())
    user.type(window.hand.step, "20")
    user.click(window.hand.jogs["z+"])
    user.sees(lambda: "by up to 5" in window.notice.text())
    assert Table(rig).scene.stage_um == (2, 0, 0)

    window.recording.notes.setPlainText("first")
    user.click(window.record)
    user.sees(lambda: not window.controller.recording)
    window.recording.notes.setPlainText("first, and then")
    exporting = threading.Event()
    window.desk.exports.lane.submit(lambda: exporting.wait(60))
    user.click(window.record)
    user.sees(lambda: window.controller.recording, timeout_s=30)  # it waits for no export
    exporting.set()
    user.sees(lambda: not window.recording.notes.toPlainText())
    window.shut()
    first = read_annotations(open_session(tmp_path / "named.zarr"))
    assert first.notes == "first, and then"
    assert "focus +2.00 µm" in [event.label for event in first.events]
    assert read_annotations(open_session(next(tmp_path.glob("session-*")))).notes == ""
