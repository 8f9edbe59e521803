import csv
import gc
import math
import time

import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QPoint, QPointF, QSettings, Qt
from qtpy.QtWidgets import QApplication, QMessageBox

from deep2live import load_calibration, open_session, read_annotations
from deep2live.gui.controller import Controller
from deep2live.gui.window import MainWindow
from deep2live.hardware.mock.table import Faults
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings
from deep2live.sources.replay import Replay

from helpers import Table, wait_until


@pytest.fixture
def user(qtbot, tmp_path):
    gc.collect()  # or a run's thread may free an earlier test's window, which deadlocks Qt

    class User:
        def open(self, source):
            settings = QSettings(str(tmp_path / "window.ini"), QSettings.Format.IniFormat)
            prepared = prepare(source, Settings(every_frame=True))
            replayed = isinstance(source, Replay)
            analysis = LiveAnalysis.of_session(source.session) if replayed else LiveAnalysis()
            self.window = MainWindow(Controller(source, prepared, analysis, tmp_path), settings)
            qtbot.addWidget(self.window)
            self.window.show()
            return self.window

        def click(self, button):
            qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

        def type(self, box, text):
            box.selectAll()
            qtbot.keyClicks(box, text)
            qtbot.keyClick(box, Qt.Key.Key_Return)

        def drag(self, panel, start_px, end_px):
            """Points are (x, y) in image pixels."""
            canvas = panel.canvas
            start, end = (
                canvas.mapFromScene(panel.view.mapViewToScene(QPointF(*p)))
                for p in (start_px, end_px)
            )
            qtbot.mouseMove(canvas.viewport(), start)
            qtbot.wait(30)
            qtbot.mousePress(canvas.viewport(), Qt.MouseButton.LeftButton, pos=start)
            for point in (start + QPoint(8, 8), end):
                qtbot.wait(30)
                qtbot.mouseMove(canvas.viewport(), point)
            qtbot.mouseRelease(canvas.viewport(), Qt.MouseButton.LeftButton, pos=end)

        def sees(self, condition):
            qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)

    made = User()
    yield made
    made.window.controller.close()


def test_what_is_doubtful_can_be_shaded_and_a_bad_image_is_named(user, mock_rig):
    window = user.open(mock_rig(Specimen="cortex", DepthSL=7))
    user.click(window.live)
    user.sees(lambda: window.views.shown and window.notice.text())
    user.click(window.stop)
    user.sees(lambda: not window.controller.run.running)
    window.views.poll()
    window.refresh()
    panel, result = window.views.descattered, window.views.shown.result
    assert not result.supported
    assert result.trust.advice in window.notice.text()
    assert not panel.doubt.isVisible()
    window.side.shade_doubt.click()
    assert panel.doubt.isVisible()
    assert panel.doubt.image.shape == result.image.shape
    assert panel.doubt.image.max() > 0.5
    window.side.shade_doubt.click()
    assert not panel.doubt.isVisible()


def test_preview_adjust_record_and_stop(user, rig, tmp_path):
    window = user.open(rig)
    assert "simulated" in window.windowTitle()
    assert not Table(rig).shutter_open
    user.click(window.live)
    user.sees(lambda: window.views.shown and "error" in window.views.descattered.title.text())
    assert np.array_equal(window.views.descattered.item.image, window.views.shown.result.image)
    assert all(
        part in window.status.text()
        for part in (
            "frames/s",
            "delay",
            "buffer",
            "lost frames 0",
            window.controller.prepared.reconstructor.backend,
        )
    )
    assert "order verified · error" in window.views.descattered.title.text()

    window.views.widefield.view.setRange(xRange=(20, 50), yRange=(20, 50))
    assert np.allclose(
        window.views.descattered.view.viewRange(), window.views.widefield.view.viewRange(), atol=1
    )
    bar = window.views.descattered.scale_bar
    assert bar.text.toPlainText() == f"{bar.size * 0.33:g} µm"

    bright = window.views.shown.result.widefield.mean()
    user.type(window.side.em_gain, "150")
    user.sees(
        lambda: window.views.shown.result.widefield.mean() == pytest.approx(bright / 2, rel=0.1)
    )
    user.type(window.side.exposure, "4")
    user.sees(lambda: window.views.shown.result.widefield.mean() == pytest.approx(bright, rel=0.1))

    user.click(window.record)
    user.sees(lambda: window.controller.run.status().recorded_bursts >= 2)
    user.sees(lambda: not window.side.exposure.isEnabled())
    user.click(window.stop)
    assert not Table(rig).shutter_open
    user.sees(lambda: not window.controller.run.running and window.side.exposure.isEnabled())
    session = open_session(next(tmp_path.glob("session-*.zarr")))
    assert session.info.complete
    assert (session.info.settings["exposure_ms"], session.info.settings["em_gain"]) == (4, 150)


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


def test_an_error_is_a_sentence_and_the_window_stays_usable(user, rig):
    window = user.open(rig)
    Table(rig).faults = Faults(camera_fails_at=5)
    user.click(window.live)
    user.sees(lambda: "Check its cable" in window.notice.text() and not window.live.isChecked())
    Table(rig).faults = Faults()
    user.click(window.live)
    user.sees(lambda: window.views.shown and not window.notice.text())


def test_an_unsupported_image_is_called_so(user, mock_rig):
    window = user.open(mock_rig(PeakPhotons=0))
    user.click(window.live)
    user.sees(lambda: "do not trust this image" in window.notice.text())
    assert "order unknown" in window.views.descattered.title.text()


def test_a_whole_experiment(user, mock_rig, tmp_path):
    rig = mock_rig("stages.settle_ms = 5", exposure_ms=6)
    window = user.open(rig)
    controller, side = window.controller, window.side

    user.click(window.calibrate)
    assert "thin, even fluorescent layer" in window.dialog.text()
    user.click(window.dialog.button(QMessageBox.StandardButton.Ok))
    user.sees(lambda: "Calibrated. Good" in window.notice.text())
    assert not window.dialog.iconPixmap().isNull()
    window.dialog.accept()
    saved = load_calibration(next(tmp_path.glob("calibration-*.zarr")))
    assert np.array_equal(
        saved.patterns, window.controller.prepared.reconstructor.calibration.patterns
    )

    user.type(side.pre_trigger, "0.5")
    user.click(window.live)
    user.sees(lambda: window.views.shown and "open" in window.shutter.text())
    user.click(side.jogs["z+"])
    user.sees(lambda: "z 2.0" in side.position.text())
    assert Table(rig).scene.stage_um == (2, 0, 0)

    for x, y in [(30, 20), (100, 70)]:
        user.click(window.plots.add)
        roi = controller.analysis.rois[-1]
        user.drag(window.views.descattered, (roi.x, roi.y), (x, y))
        roi = controller.analysis.rois[-1]
        assert (roi.x, roi.y) == pytest.approx((x, y), abs=1)
    window.plots.quantity.setCurrentText("F")
    user.sees(
        lambda: all(
            len(curve.getData()[0] if curve.xData is not None else ()) > 4
            for _, curve in window.plots.regions.values()
        )
    )

    side.notes.setPlainText("mouse <b>7</b>")
    pressed_s = time.time()
    user.click(window.record)
    user.sees(lambda: side.mark.isEnabled() and not side.jogs["z+"].isEnabled())
    side.event_label.setText("=puff")
    user.click(side.mark)
    user.click(window.record)
    user.sees(lambda: window.open_plan.isEnabled())
    recording = controller.last_sessions[0]

    user.click(window.open_plan)
    assert not window.plan.run.isEnabled()
    user.click(window.plan.check)
    user.sees(lambda: "6 bursts" in window.plan.verdict.text() and window.plan.run.isEnabled())
    user.click(window.plan.run)
    user.sees(lambda: "Saved plan-" in window.destination.text() and not controller.run.running)
    user.click(window.stop)
    stack = open_session(controller.last_sessions[0])
    assert stack.reconstruction.shape == (1, 1, 6, 96, 128)
    assert [stack.record(i).stage_um[0] for i in range(6)] == [-3, -1, 1, 3, 5, 7]
    window.close()
    controller.close()

    session = open_session(recording)
    annotations = read_annotations(session)
    assert session.info.started.timestamp() + session.record(0).time_s[0] < pressed_s - 0.3
    assert (annotations.notes, annotations.events[0].label) == ("mouse <b>7</b>", "=puff")
    assert annotations.events[0].time_s > 0.5
    window = user.open(Replay(session, math.inf))
    assert list(window.plots.regions) == ["region 1", "region 2"]
    assert window.plots.quantity.currentText() == "F"  # remembered
    user.click(window.live)
    user.sees(
        lambda: window.views.shown and window.views.shown.source_burst == session.burst_count - 1
    )
    window.export.menu().actions()[0].trigger()
    user.sees(lambda: "Exported" in window.notice.text())
    window.controller.close()
    rows = list(csv.DictReader(recording.with_suffix(".csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == session.burst_count
    assert float(rows[-1]["F region 2"]) == pytest.approx(
        window.views.shown.fluorescence["region 2"]
    )
    assert [row["events"].endswith("s: =puff") for row in rows].count(True) == 1


def test_camera_and_display_controls(user, rig, tmp_path):
    window = user.open(rig)
    side = window.side
    user.click(window.live)
    user.sees(lambda: window.views.shown)
    side.patterns.setCurrentText("8")
    user.sees(
        lambda: len(window.views.shown.record.order) == 8 and window.views.shown.result.supported
    )
    side.binning.setCurrentText("2")
    user.sees(lambda: window.views.shown.displayed.shape == (48, 64))
    window.views.widefield.view.setRange(xRange=(20, 44), yRange=(12, 36), padding=0)
    user.click(side.crop)
    user.sees(lambda: window.views.shown.displayed.size < 48 * 32)
    user.click(side.uncrop)
    user.sees(lambda: window.views.shown.displayed.shape == (48, 64))

    side.left_view.setCurrentText("Raw frame")
    assert np.array_equal(window.views.widefield.item.image, window.views.shown.last_frame)
    side.left_view.setCurrentText("Pattern")
    patterns = window.controller.prepared.reconstructor.calibration.patterns
    assert np.array_equal(
        window.views.widefield.item.image, patterns[window.views.shown.last_pattern]
    )
    side.colours.setCurrentText("green")
    assert tuple(window.views.descattered.histogram.getLookupTable(n=4)[-1][:3]) == (0, 255, 64)
    user.click(window.plots.profile)
    user.sees(lambda: window.plots.profile_curve.yData is not None)
    user.click(window.snapshot)
    user.sees(lambda: "Saved snapshot" in window.notice.text())
    assert tifffile.imread(next(tmp_path.glob("snapshot*"))).shape == (2, 48, 64)

    assert not window.views.widefield.saturation.isVisible()
    user.type(side.exposure, "60")
    user.sees(window.views.widefield.saturation.isVisible)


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
    qtbot.keyClick(window.side.notes, Qt.Key.Key_Escape)
    assert not Table(rig).shutter_open


def test_stop_and_escape_work_while_a_folder_is_being_chosen(user, rig, qtbot):
    window = user.open(rig)
    user.click(window.record)
    user.sees(lambda: window.views.shown)
    user.click(window.folder)
    window.chooser.activateWindow()
    user.sees(window.chooser.isActiveWindow)
    assert QApplication.activeModalWidget() is None
    QMessageBox(window.chooser).open()
    user.sees(lambda: QApplication.activeModalWidget() is None)
    window.chooser.activateWindow()
    user.sees(window.chooser.isActiveWindow)
    qtbot.keyClick(window.chooser, Qt.Key.Key_Escape)
    assert not Table(rig).shutter_open


def test_a_refused_exposure_or_move_changes_nothing_and_the_preview_goes_on(user, mock_rig):
    rig = mock_rig("dmd.min_period_ms = 1")
    rig.call("lab:refuse_moves_and_long_exposures")
    window = user.open(rig)
    user.click(window.live)
    user.sees(lambda: window.views.shown)
    for attempt, message in [
        (lambda: user.type(window.side.exposure, "0.5"), "shorter than the DMD"),
        (lambda: user.type(window.side.exposure, "500"), "refused an exposure"),
        (lambda: user.click(window.side.jogs["z+"]), "out of range"),
    ]:
        attempt()
        user.sees(lambda m=message: m in window.notice.text() and not window.controller.busy)
        user.sees(lambda seen=window.views.shown: window.views.shown is not seen and rig.lit)
        user.sees(lambda: window.side.exposure.value() == 2)
        assert window.controller.live
    assert (rig.state.camera.exposure_ms, rig.read_position()["z"]) == (2, 0)


def test_replay_controls(user, recorded):
    window = user.open(Replay(open_session(recorded), math.inf))
    transport = window.transport
    assert window.side.em_gain.value() == 300  # as recorded
    user.click(transport.step)
    user.sees(lambda: window.views.shown and transport.pause.isChecked())
    assert window.views.shown.source_burst == 0
    transport.slider.triggerAction(transport.slider.SliderAction.SliderToMaximum)
    user.sees(lambda: window.views.shown.source_burst == 4)
    transport.loop.setChecked(True)
    user.click(transport.pause)
    user.sees(lambda: window.views.shown.burst > 12)
    window.controller.close()


def test_an_unpatterned_stack_is_shown_by_plane_and_projected(user, mock_rig, tmp_path):
    window = user.open(mock_rig("stages.settle_ms = 0", DepthSL=0.7))
    user.click(window.live)
    user.sees(lambda: window.views.shown)
    window.side.patterns.setCurrentText("none")
    user.sees(lambda: "Not de-scattered · frame" in window.views.descattered.title.text())
    user.click(window.open_plan)
    user.type(window.plan.first_depth, "30")
    user.click(window.plan.check)
    user.sees(window.plan.run.isEnabled)
    user.click(window.plan.run)
    user.sees(lambda: window.views.volume_bar.isVisible() and not window.controller.run.running)
    session = open_session(window.controller.last_sessions[0])
    assert session.info.volume.depth_um == 30
    user.sees(lambda: window.status.text().endswith(f"bursts 0 · {session.info.backend}"))
    user.sees(lambda: "projection" in window.views.descattered.title.text())
    assert np.array_equal(
        window.views.descattered.item.image, session.reconstruction[0, 0].max(axis=0)
    )
    window.side.shade_doubt.click()
    assert window.views.descattered.doubt.isVisible()
    window.views.volume_bar.slider.triggerAction(
        window.views.volume_bar.slider.SliderAction.SliderToMinimum
    )
    assert np.array_equal(window.views.descattered.item.image, session.image(0))
    assert np.array_equal(window.views.widefield.item.image, session.burst(0)[0])

    window.side.patterns.setCurrentText("32")
    user.click(window.live)
    user.sees(lambda: "order verified" in window.views.descattered.title.text())
    assert not window.views.volume_bar.isVisible()
    window.controller.close()
    window = user.open(Replay(session, math.inf))
    user.click(window.live)
    user.sees(lambda: window.views.shown and "projection" in window.views.descattered.title.text())
    window.controller.close()
