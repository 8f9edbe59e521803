import gc
import shutil
import sys
import threading

import h5py
import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QObject, QPointF, Qt

from deep2live import Reconstructor, Roi, open_session
from deep2live.clock import now_s
from deep2live.gui.trace_rows import TraceRows
from deep2live.storage.annotations import Annotations, Event, write_annotations
from deep2live.storage.tiff_writer import write_stacks

from helpers import ROOT, cli, contents, read_csv


@pytest.fixture
def saved(recorded, tmp_path):
    path = shutil.copytree(recorded, tmp_path / "day" / "s.zarr")
    event = Event(time_s=float(open_session(path).burst_times_s[2]), label="<b>puff")
    write_annotations(path, Annotations(notes="from the day", events=(event,)))
    return path


def test_a_session_is_listed_scrubbed_annotated_and_exported_but_never_changed(user, saved):
    before, session = contents(saved), open_session(saved)
    (saved.parent / "broken.tif").write_bytes(b"not a TIFF")
    viewer = user.browse(saved.parent.parent)
    entries = viewer.sessions.entries
    user.sees(lambda: entries.count() == 2 and "from the day" in entries.item(1).text())
    assert "5 images · simulated" in entries.item(1).text()
    assert "cannot be read" in entries.item(0).text()
    user.choose(viewer.sessions, str(saved.relative_to(saved.parent.parent)))
    user.sees(lambda: viewer.page and viewer.page.shown)
    page = viewer.page
    panel, regions = page.pair.descattered, page.review.regions
    assert viewer.minimumSizeHint().height() <= 640

    page.scrubbers.time.setValue(4)
    user.press(panel.canvas, Qt.Key.Key_Left)
    user.sees(lambda: page.shown.index == 3)
    assert np.array_equal(panel.item.image, session.image(3))
    assert np.allclose(page.pair.widefield.item.image, session.burst(3).mean(axis=0))
    user.point(panel, 30, 20)
    user.sees(lambda: panel.readout.text() == f"x 30  y 20: {session.image(3)[20, 30]:.5g}")

    user.click(page.cells.draw)
    user.drag(panel, (20, 20), (50, 20), (50, 40), (20, 40))
    user.click(page.cells.draw)
    user.sees(lambda: page.traces.rows)
    (drawn,) = regions.rois
    assert (drawn.y, drawn.x, drawn.height, drawn.width) == pytest.approx((30, 35, 21, 31), abs=0.5)
    user.drag(panel, (35, 30), (45, 40), (75, 60))
    assert (regions.rois[0].y, regions.rois[0].x) == pytest.approx((60, 75), abs=1)
    user.drag(panel, (75, 60), (75, 80), (75, 110))
    user.sees(lambda: "outside the frame" in page.notice.text())
    assert regions.rois[0].y == pytest.approx(60, abs=1)
    user.click(page.cells.add)
    page.cells.names.item(0).setText("axon")
    user.sees(lambda: page.cells.names.currentRow() == 0)
    page.cells.names.setCurrentRow(1)
    user.click(page.cells.delete)
    assert [roi.name for roi in regions.rois] == ["axon"]

    page.traces.quantity.setCurrentText("F")
    page.method.setCurrentText("deep")
    record = session.record(3)
    other = (
        Reconstructor(session.calibration, "deep").detailed(session.burst(3), record.order).image
    )
    (axon,) = regions.rois
    top, left = round(axon.y) - 10, round(axon.x) - 15
    expected = other[top : top + 21, left : left + 31].mean()
    user.sees(lambda: page.shown.choice.method == "deep" and not page.review.is_measuring)
    user.sees(
        lambda: page.traces.rows.values[:, 3:4].ravel() == pytest.approx([expected], rel=1e-4)
    )
    assert np.allclose(panel.item.image, other)
    assert np.array_equal(page.traces.rows.places, session.burst_times_s)
    assert page.traces.plot.event_labels[0].toPlainText() == "<b>puff"

    page.notes.setPlainText("a week later")
    assert "Exported s.csv" in user.export(page, "CSV")
    rows = read_csv(saved.parent / "s.csv")
    assert float(rows[3]["F axon"]) == pytest.approx(expected, rel=1e-4)
    page.method.setCurrentIndex(0)
    user.sees(lambda: page.shown.choice.method is None)
    assert "Exported s.ome.tif" in user.export(page, "OME-TIFF")
    with tifffile.TiffFile(saved.parent / "s.ome.tif") as exported:
        assert np.array_equal(exported.asarray()[3], session.image(3))
        assert "a week later" in exported.ome_metadata
    viewer.shut()

    page = user.view(saved)
    assert (page.notes.toPlainText(), page.review.rois) == ("a week later", regions.rois)
    assert contents(saved) == before


def test_play_never_runs_ahead_of_the_recorded_times_and_stops_at_the_end(user, saved):
    page, times_s, reached_s = user.view(saved), open_session(saved).burst_times_s, {}
    page.scrubbers.time.valueChanged.connect(lambda index: reached_s.setdefault(index, now_s()))
    began_s = now_s()
    user.click(page.scrubbers.play)
    user.sees(lambda: page.shown.index == 4 and not page.scrubbers.play.isChecked())
    assert all(at_s - began_s >= times_s[index] - times_s[0] for index, at_s in reached_s.items())


def test_a_session_is_exported_for_suite2p_and_as_nwb(user, saved):
    page = user.view(saved)
    page.notes.setPlainText("a week later")
    assert "Exported s-linear.ome.tif" in user.export(page, "Suite2p")
    assert tifffile.imread(saved.parent / "s-linear.ome.tif").shape[-2:] == (96, 128)
    assert "Exported s.nwb" in user.export(page, "NWB")
    with h5py.File(saved.parent / "s.nwb") as exported:
        assert "a week later" in exported["general/notes"].asstr()[()]


def test_damaged_notes_do_not_hide_the_images(user, saved):
    (saved / "analysis" / "zarr.json").write_text('{"attributes": {"deep2l')
    page = user.view(saved)
    user.sees(lambda: "damaged, and are left out" in page.notice.text())
    assert np.array_equal(page.pair.descattered.item.image, open_session(saved).image(0))


@pytest.mark.slow
def test_cells_are_found_in_a_session_and_their_analysis_opens_alone(user, mock_rig, record):
    rig = mock_rig(Specimen="somata", DepthSL=1, SensorSize="160x160")
    session = record(rig, 6)
    before = contents(session.path)
    page = user.view(session.path)
    user.click(page.cells.find_cells)
    user.sees(
        lambda: page.traces.rows and page.traces.rows.names and "Found" in page.notice.text(),
        timeout_s=180,
    )
    assert len(page.traces.rows.places) == 6 * 32
    assert contents(session.path) == before

    alone = user.view(session.path.with_name("run-cells"))
    user.sees(lambda: alone.traces.rows)
    assert alone.review.rois == page.review.rois
    assert np.array_equal(alone.traces.rows.values, page.traces.rows.values, equal_nan=True)

    *others, last = page.review.rois
    assert others
    page.review.regions.delete(roi.name for roi in others)
    page.review.regions.change(last, name="best")
    user.sees(lambda: page.traces.rows.names == ("best",))
    assert np.array_equal(page.review.traces.values[0], alone.review.traces.values[-1])
    user.export(page, "CSV")
    rows = read_csv(session.path.with_suffix(".csv"))
    assert list(rows[0]) == ["time_s", "shift_y_px", "shift_x_px", "F best", "dF/F best"]
    exported = [float(row["F best"]) for row in rows]
    assert exported == pytest.approx(page.review.traces.values[0], rel=1e-3)


def test_a_tiff_of_stacks_has_planes_projections_and_a_vessel_s_diameter(user, tmp_path):
    x, widths_px = np.arange(64), np.linspace(8, 16, 6)
    lumen = (abs(x - 31.5) < widths_px[:, None] / 2) * np.ones((6, 64))
    stacks = (lumen[:, None, None] * np.arange(1, 4)[:, None, None] * np.ones((64, 1))).astype("f4")
    write_stacks(tmp_path / "v.tif", iter(stacks.reshape(-1, 64, 64)), stacks.shape, (0.5, 2), "")
    page = user.view(tmp_path / "v.tif")
    panel = page.pair.descattered
    page.scrubbers.time.setValue(5)
    user.press(panel.canvas, Qt.Key.Key_PageUp)
    user.sees(lambda: np.array_equal(panel.item.image, stacks[5, 0]))
    assert page.scrubbers.plane_text.text().startswith("1 / 3")
    page.summary.setCurrentText("Maximum over planes")
    user.sees(lambda: np.array_equal(panel.item.image, stacks[5].max(axis=0)))

    user.click(page.cells.line)
    user.sees(page.lines.picture.isVisible)
    assert "v-line.csv" in user.export(page, "diameter")
    diameters_um = np.loadtxt(tmp_path / "v-line.csv", delimiter=",", skiprows=1)[:, 1]
    assert diameters_um == pytest.approx(0.5 * lumen.sum(axis=1), abs=0.1)


def test_any_of_a_hundred_traces_can_be_read_and_leads_to_its_cell(user, saved, qtbot):
    page = user.view(saved)
    places = [(8 + 9 * (n // 10), 8 + 12 * (n % 10)) for n in range(100)]
    rois = [Roi(name=str(n), y=y, x=x, height=6, width=6) for n, (y, x) in enumerate(places, 1)]
    page.review.set_rois(rois)
    traces, view = page.traces, page.pair.descattered.view
    user.sees(lambda: traces.rows and traces.first_row.isVisible())
    user.sees(lambda: traces.plot.box.height() / traces.first_row.pageStep() >= 17)
    page.cells.names.setCurrentRow(89)
    user.sees(lambda: 0 <= 89 - traces.first_row.value() < traces.first_row.pageStep())

    values = np.ones((100, 200_000), np.float32)
    values[41, 123_456] = 3
    traces.take(
        TraceRows(traces.rows.names, np.arange(200_000) / 56, values, resting=np.ones(100)), (), 0
    )
    traces.arrangement.setCurrentText("Raster")
    user.sees(traces.raster.isVisible)
    assert np.argwhere(traces.raster.image > 1)[:, 0].tolist() == [41]  # one frame in an hour
    page.pair.descattered.is_zoomed = True
    view.setRange(xRange=(100, 110), yRange=(0, 10))
    spot = traces.plot.mapFromScene(traces.plot.box.mapViewToScene(QPointF(1000, 41.5)))
    qtbot.mouseClick(traces.plot.viewport(), Qt.MouseButton.LeftButton, pos=spot)
    chosen = page.review.regions.selected
    assert chosen.name == "42"
    user.sees(lambda: view.viewRect().contains(chosen.x, chosen.y))


@pytest.mark.parametrize("name", ["v1/session.zarr", "v2/session.zarr", "v2/stack.zarr"])
def test_sessions_of_earlier_releases_and_their_tiffs_open(user, name, tmp_path):
    path = shutil.copytree(ROOT / "tests/fixtures" / name, tmp_path / "old.zarr")
    page = user.view(path)
    user.sees(lambda: not page.review.rois or page.traces.rows)
    assert "Exported" in user.export(page, "OME-TIFF")
    exported = user.view(tmp_path / "old.ome.tif")
    stored = open_session(path).image(exported.shown.index)
    assert exported.shown.index == page.shown.index
    assert np.array_equal(exported.pair.descattered.item.image, stored)
    assert exported.review.movie.plane_count == page.review.movie.plane_count


def test_no_other_thread_frees_a_qt_object(user):
    freed_on = []

    class Knot(QObject):
        def __del__(self):
            freed_on.append(threading.current_thread())

    def litter():
        for _ in range(20 * gc.get_threshold()[0]):
            (loop := []).append(loop)

    knot = Knot()
    knot.itself = knot
    del knot
    (worker := threading.Thread(target=litter)).start()
    worker.join()
    assert not freed_on
    user.sees(lambda: freed_on)
    assert freed_on == [threading.main_thread()]


def test_view_says_why_it_cannot_open(saved):
    assert "does not exist" in cli("view", saved / "nothing", status=1).stderr
    if sys.platform == "linux":  # Windows always has one
        assert "no display" in cli("view", saved, status=1).stderr
