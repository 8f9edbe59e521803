import numpy as np
import pytest
from qtpy.QtWidgets import QMessageBox

from deep2live import load_calibration, open_session, read_annotations
from deep2live.hardware.rig import Rig

from helpers import Table, read_csv, small_profile

# x and y are 20 µm together.
OFFSET_UM = {"x": 16, "y": -12, "z": 8}
FIELD = {"Specimen": "somata", "SensorSize": "192x192", "DepthSL": 2, "exposure_ms": 8}


def centres(rois):
    return np.array([(roi.y, roi.x) for roi in rois])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_day_and_the_same_field_a_week_later(user, mock_rig, tmp_path):
    with Rig.open(small_profile(tmp_path, "stages.settle_ms = 5", **FIELD)) as rig:
        calibration, cells = work_for_a_day(user, rig, tmp_path)
    offset = "{x},{y},{z}".format(**OFFSET_UM)
    rig = mock_rig("stages.settle_ms = 5", SpecimenOffsetUm=offset, **FIELD)
    come_back(user, rig, calibration, cells)


def work_for_a_day(user, rig, tmp_path):
    window = user.launch(rig)
    calibrate(user, window, tmp_path)
    user.click(window.live)
    user.sees(lambda: window.views.shown and "open" in window.shutter.text())
    user.click(window.hand.jogs["z+"])
    user.sees(lambda: "z 2.0" in window.hand.position.text())
    assert Table(rig).scene.stage_um == (2, 0, 0)
    cells = find_cells(user, window, rig)
    record_with_events(user, window, tmp_path)
    follow_two_positions(user, window, tmp_path)
    window.shut()
    window.controller.analysis.stored_cells.wait()
    return window.controller.settings.calibration, cells


def come_back(user, rig, calibration, cells):
    window = user.launch(rig)
    user.sees(lambda: window.views.shown and "rig · calibration-" in window.setup.text())
    assert np.array_equal(window.controller.settings.calibration.patterns, calibration.patterns)
    user.sees(lambda: "Next: mouse-7-003" in window.progress.text())
    assert window.controller.analysis.rois == cells
    user.click(window.cells.clear)

    user.click(window.hand.jogs["z+"])
    user.click(window.reference.choose)
    user.choose(window.picker.sessions, "mouse-7-001.zarr")
    user.sees(window.views.descattered.overlay.isVisible)
    user.click(window.reference.go)
    user.sees(lambda: not window.desk.navigator.is_homing, timeout_s=300)
    assert not window.controller.error
    z_um, y_um, x_um = Table(rig).scene.stage_um
    errors_um = np.subtract((x_um, y_um, z_um - 2), list(OFFSET_UM.values()))
    print("Returned to within (x, y, z) um:", errors_um.round(2))
    assert np.linalg.norm(errors_um) < 1

    user.click(window.reference.cells)
    user.sees(lambda: "aligned" in window.notice.text())
    loaded = window.controller.analysis.rois
    assert [roi.name for roi in loaded] == [roi.name for roi in cells]
    user.sees(lambda seen=window.views.shown: window.views.shown is not seen)
    assert_on_cells(loaded, rig, window)


def calibrate(user, window, folder):
    user.sees(window.calibrate.isEnabled)
    window.calibrate.trigger()
    assert "thin, even fluorescent layer" in window.question.text()
    user.click(window.question.button(QMessageBox.StandardButton.Ok))
    user.sees(lambda: "Calibrated. Good" in window.notice.text())
    assert window.report.width() <= window.width()
    window.report.accept()
    saved = load_calibration(next(folder.glob("calibration-*.zarr")))
    assert np.array_equal(saved.patterns, window.controller.settings.calibration.patterns)


def find_cells(user, window, rig):
    user.click(window.cells.find_cells)
    user.sees(lambda: "Found" in window.notice.text() and window.cells.names.count(), timeout_s=180)
    cells, plot = window.controller.analysis.rois, window.plots.traces
    assert_on_cells(cells, rig, window)
    frame_s = rig.state.camera.exposure_ms / 1000
    user.sees(
        lambda: (
            plot.rows
            and len(plot.rows.places) > 100
            and np.median(np.diff(plot.rows.places)) < 4 * frame_s
        )
    )
    return cells


def assert_on_cells(rois, rig, window):
    """Every soma that is in focus has a region, well within its radius and a breath's swing."""
    somata = np.array(list(Table(rig).imager.cells_px().values()))
    assert len(somata) >= 2
    distances_px = np.linalg.norm(somata[:, None, :2] - centres(rois), axis=-1).min(axis=1)
    assert (distances_px < somata[:, 2] / 2).all()


def record_with_events(user, window, folder):
    box = window.recording
    user.type(box.animal, "mouse 7")
    user.type(box.length, "4")
    box.notes.setPlainText("awake <b>")
    user.click(window.record)
    user.sees(lambda: "Recording mouse-7-001 · 0:0" in window.progress.text())
    user.type(box.event_label, "=puff")
    plot = window.plots.traces.plot
    user.sees(
        lambda: any(one.isVisible() and one.toPlainText() == "=puff" for one in plot.event_labels)
    )
    user.sees(lambda: not window.controller.run.running)
    assert not Table(window.controller.rig).shutter_open
    user.sees(lambda: box.subject.text() == "Notes on mouse-7-001")
    box.notes.appendPlainText("typed after the end")

    assert "Exported mouse-7-001.csv" in user.export(window, "CSV")
    session = open_session(folder / "mouse-7-001.zarr")
    assert session.info.complete
    assert read_annotations(session).notes == "awake <b>\ntyped after the end"
    rows = read_csv(folder / "mouse-7-001.csv")
    assert len(rows) == session.burst_count
    assert "F 1" in rows[0]
    assert [row["events"].endswith("s: =puff") for row in rows].count(True) == 1


def follow_two_positions(user, window, folder):
    plan, fields = window.plan, window.plan.fields
    user.click(window.open_plan)
    user.click(fields.add_here)
    user.type(window.stage.typed["x"], "10")
    user.click(window.stage.go)
    user.sees(lambda: "x 10.0" in window.hand.position.text())
    user.click(fields.add_here)
    user.type(fields.time_count, "2")
    user.type(fields.interval, "3")
    user.sees(lambda: "4 bursts in 2 session" in plan.verdict.text())
    user.click(plan.run)
    user.sees(lambda: "time point 2 of 2 · position 1 of 2" in window.progress.text())
    assert "left" in window.progress.text()
    assert not window.recording.notes.toPlainText()
    user.sees(lambda: "Saved mouse-7-002 as 2 sessions" in window.progress.text())
    for index, x_um in enumerate([0, 10]):
        session = open_session(next(folder.glob(f"mouse-7-002-p{index}-*.zarr")))
        assert session.stage_um[:].tolist() == [[2, 0, x_um]] * 2
    traces = window.plots.traces
    user.sees(lambda: "position 2 of 2" in traces.scale.text() and len(traces.rows.places) == 2)
    assert traces.rows.places == pytest.approx(session.burst_times_s)
