import math

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMessageBox

from deep2live import load_calibration, open_session
from deep2live.acquisition.microscope import Microscope
from deep2live.gui.controller import Controller
from deep2live.gui.window import MainWindow
from deep2live.hardware.mock.bench import Bench, Faults
from deep2live.hardware.replay import ReplayRig

from helpers import wait_until


@pytest.fixture
def user(qtbot, tmp_path):
    class User:
        def open(self, microscope):
            self.window = MainWindow(Controller(microscope), tmp_path)
            qtbot.addWidget(self.window)
            self.window.show()
            return self.window

        def click(self, button):
            qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

        def type(self, box, text):
            box.selectAll()
            qtbot.keyClicks(box, text)
            qtbot.keyClick(box, Qt.Key.Key_Return)

        def sees(self, condition):
            qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)

    made = User()
    yield made
    made.window.controller.close()


def test_preview_adjust_record_and_stop(user, microscope, tmp_path):
    window = user.open(microscope)
    assert "simulated" in window.windowTitle()
    assert not Bench.latest.shutter_open
    user.click(window.live)
    user.sees(lambda: window.shown)
    assert np.array_equal(window.descattered.item.image, window.shown.result.image)
    assert all(
        part in window.status.text()
        for part in (
            "frames/s",
            "delay",
            "buffer",
            "lost frames 0",
            microscope.reconstructor.backend,
        )
    )
    assert "order verified · support" in window.descattered.title.text()

    window.widefield.view.setRange(xRange=(20, 50), yRange=(20, 50))
    assert np.allclose(
        window.descattered.view.viewRange(), window.widefield.view.viewRange(), atol=1
    )
    bar = window.descattered.scale_bar
    assert bar.text.toPlainText() == f"{bar.size * 0.33:g} µm"

    bright = window.shown.result.widefield.mean()
    user.type(window.em_gain, "150")
    user.sees(lambda: window.shown.result.widefield.mean() == pytest.approx(bright / 2, rel=0.1))
    user.type(window.exposure, "4")
    user.sees(lambda: window.shown.result.widefield.mean() == pytest.approx(bright, rel=0.1))

    user.click(window.record)
    user.sees(lambda: window.controller.run.status().recorded_bursts >= 2)
    user.sees(lambda: not window.exposure.isEnabled())
    user.click(window.stop)
    assert not Bench.latest.shutter_open
    user.sees(lambda: not window.controller.run.running and window.exposure.isEnabled())
    session = open_session(next(tmp_path.glob("session-*.zarr")))
    assert session.info.complete
    assert (session.info.settings["exposure_ms"], session.info.settings["em_gain"]) == (4, 150)


def test_a_frozen_window_does_not_hold_up_capture(user, microscope, tmp_path):
    window = user.open(microscope)
    window.controller.start(20, output=tmp_path / "s.zarr")
    wait_until(
        lambda: window.controller.run and not window.controller.run.running
    )  # Qt gets no turn
    assert window.shown is None
    assert open_session(tmp_path / "s.zarr").burst_count == 20


def test_closing_the_window_closes_the_shutter(user, microscope):
    window = user.open(microscope)
    user.click(window.live)
    user.sees(lambda: Bench.latest.shutter_open)
    window.close()
    assert not Bench.latest.shutter_open


def test_an_error_is_a_sentence_and_the_window_stays_usable(user, microscope):
    window = user.open(microscope)
    Bench.latest.faults = Faults(camera_fails_at=5)
    user.click(window.live)
    user.sees(lambda: "Check its cable" in window.notice.text() and not window.live.isChecked())
    Bench.latest.faults = Faults()
    user.click(window.live)
    user.sees(lambda: window.shown and not window.notice.text())


def test_an_unsupported_image_is_called_so(user, mock_rig):
    window = user.open(Microscope(mock_rig(PeakPhotons=0)))
    user.click(window.live)
    user.sees(lambda: "do not trust this image" in window.notice.text())
    assert "order unknown" in window.descattered.title.text()


def test_guided_calibration(user, microscope, tmp_path):
    window = user.open(microscope)
    user.click(window.calibrate)
    assert "thin, even fluorescent layer" in window.dialog.text()
    user.click(window.dialog.button(QMessageBox.StandardButton.Ok))
    user.sees(lambda: window.notice.text() and not window.notice.text().endswith("…"))
    assert "Calibrated. Good" in window.notice.text()
    assert not window.dialog.iconPixmap().isNull()
    saved = load_calibration(next(tmp_path.glob("calibration-*.zarr")))
    assert np.array_equal(saved.patterns, microscope.reconstructor.calibration.patterns)


def test_replay_controls(user, recorded):
    with ReplayRig(open_session(recorded), math.inf) as rig:
        window = user.open(Microscope(rig))
        transport = window.transport
        user.click(transport.step)
        user.sees(lambda: window.shown and transport.pause.isChecked())
        assert window.shown.source_burst == 0
        transport.slider.triggerAction(transport.slider.SliderAction.SliderToMaximum)
        user.sees(lambda: window.shown.source_burst == 4)
        transport.loop.setChecked(True)
        user.click(transport.pause)
        user.sees(lambda: window.shown.burst > 12)
        window.controller.close()
