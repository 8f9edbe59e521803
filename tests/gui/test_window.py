import numpy as np
import pytest
import tifffile

from deep2live import open_session
from deep2live.gui.memory import last_rig
from deep2live.hardware.mock.table import Faults
from deep2live.hardware.state import CameraChange

from helpers import Table


def test_what_is_doubtful_can_be_shaded_and_a_bad_image_is_named(user, mock_rig):
    window = user.open(mock_rig(Specimen="cortex", DepthSL=9))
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
    window.views.shade_doubt.click()
    assert panel.doubt.isVisible()
    assert panel.doubt.image.shape == result.image.shape
    assert panel.doubt.image.max() > 0.5
    window.views.shade_doubt.click()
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
            "images/s",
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
    user.type(window.camera.em_gain, "150")
    user.sees(
        lambda: window.views.shown.result.widefield.mean() == pytest.approx(bright / 2, rel=0.1)
    )
    user.type(window.camera.exposure, "4")
    user.sees(lambda: window.views.shown.result.widefield.mean() == pytest.approx(bright, rel=0.1))

    user.click(window.record)
    user.sees(lambda: window.controller.run.status().recorded_bursts >= 2)
    user.sees(lambda: not window.camera.exposure.isEnabled())
    user.click(window.stop)
    assert not Table(rig).shutter_open
    user.sees(lambda: not window.controller.run.running and window.camera.exposure.isEnabled())
    session = open_session(next(tmp_path.glob("session-*.zarr")))
    assert session.info.complete
    assert (session.info.settings["exposure_ms"], session.info.settings["em_gain"]) == (4, 150)


@pytest.mark.slow
def test_an_error_is_a_sentence_and_the_window_stays_usable(user, rig):
    window = user.open(rig)
    Table(rig).faults = Faults(camera_fails_at=5)
    user.click(window.live)
    user.sees(lambda: "Check its cable" in window.notice.text() and not window.live.isChecked())
    Table(rig).faults = Faults()
    user.click(window.live)
    user.sees(lambda: window.views.shown and not window.notice.text())


@pytest.mark.slow
def test_an_unsupported_image_is_called_so(user, mock_rig):
    window = user.open(mock_rig(PeakPhotons=0))
    user.click(window.live)
    user.sees(lambda: "do not trust this image" in window.notice.text())
    assert "order unknown" in window.views.descattered.title.text()


@pytest.mark.slow
def test_camera_and_display_controls(user, rig, tmp_path):
    window = user.open(rig)
    side, display = window.camera, window.views.display
    user.click(window.live)
    user.sees(lambda: window.views.shown)
    side.patterns.setCurrentText("8")
    user.sees(
        lambda: len(window.views.shown.record.order) == 8 and window.views.shown.result.supported
    )
    regions = window.controller.regions
    regions.add_circle(48.5, 64.5, 12)
    regions.add_circle(5, 5, 6)
    drawn = regions.rois
    side.binning.setCurrentText("2")
    user.sees(lambda: window.views.shown.displayed.shape == (48, 64))
    assert (regions.rois[0].y, regions.rois[0].x, regions.rois[0].width) == (24, 32, 6)
    window.views.descattered.view.setRange(xRange=(20, 44), yRange=(12, 36), padding=0)
    user.click(side.crop)
    user.sees(lambda: window.views.shown.displayed.size < 48 * 32)
    corner, (kept,) = window.controller.prepared.camera.region, regions.rois
    assert (kept.y, kept.x) == (24 - corner.y / 2, 32 - corner.x / 2)
    user.click(side.uncrop)
    user.sees(lambda: window.views.shown.displayed.shape == (48, 64))
    assert [roi.name for roi in regions.rois] == [roi.name for roi in drawn]
    assert (regions.rois[1].y, regions.rois[1].x) == (2.25, 2.25)

    display.left_view.setCurrentText("Raw frame")
    assert np.array_equal(window.views.widefield.item.image, window.views.shown.last_frame)
    display.left_view.setCurrentText("Pattern")
    patterns = window.controller.prepared.reconstructor.calibration.patterns
    assert np.array_equal(
        window.views.widefield.item.image, patterns[window.views.shown.last_pattern]
    )
    display.colours.setCurrentText("green")
    assert tuple(window.views.descattered.histogram.getLookupTable(n=4)[-1][:3]) == (0, 255, 64)
    user.click(window.cells.line)
    user.sees(lambda: window.plots.lines.profile_curve.yData is not None)
    user.sees(lambda: window.plots.lines.picture.isVisible())
    user.click(window.snapshot)
    user.sees(lambda: "Saved snapshot" in window.notice.text())
    assert tifffile.imread(next(tmp_path.glob("snapshot*"))).shape == (2, 48, 64)

    assert not window.views.widefield.saturation.isVisible()
    user.type(side.exposure, "60")
    user.sees(window.views.widefield.saturation.isVisible)


@pytest.mark.slow
def test_a_refused_exposure_or_move_changes_nothing_and_the_preview_goes_on(user, mock_rig):
    rig = mock_rig("dmd.min_period_ms = 1")
    rig.call("lab:refuse_moves_and_long_exposures")
    window = user.open(rig)
    user.click(window.live)
    user.sees(lambda: window.views.shown)
    for attempt, message in [
        (lambda: user.type(window.camera.exposure, "0.5"), "shorter than the DMD"),
        (lambda: user.type(window.camera.exposure, "500"), "refused an exposure"),
        (lambda: user.click(window.hand.jogs["z+"]), "out of range"),
    ]:
        attempt()
        user.sees(lambda m=message: m in window.notice.text() and not window.controller.busy)
        user.sees(lambda seen=window.views.shown: window.views.shown is not seen and rig.lit)
        user.sees(lambda: window.camera.exposure.value() == 2)
        assert window.controller.live
    assert (rig.state.camera.exposure_ms, rig.read_position()["z"]) == (2, 0)


def test_settings_come_back_unless_the_command_line_gives_others(user, laser_rig, tmp_path):
    rig = laser_rig
    window = user.launch(rig)
    user.type(window.camera.exposure, "3")
    user.type(window.camera.em_gain, "100")
    user.type(window.hand.power, "20")
    window.camera.binning.setCurrentText("2")
    user.click(window.stage.keep)
    user.sees(lambda: window.controller.prepared.camera.shape == (48, 64))
    window.shut()

    rig.change_camera(CameraChange(exposure_ms=2, em_gain=300, binning=1))
    rig.set_power(50)
    window = user.launch(rig, camera={"em_gain": 200})
    user.sees(lambda: window.views.shown and window.stage.places.count() == 1)
    camera = window.controller.prepared.camera
    assert (camera.exposure_ms, camera.em_gain, camera.shape, rig.power) == (3, 200, (48, 64), 50)
    window.shut()
    assert last_rig() == tmp_path / "rig.toml"

    with (tmp_path / "rig.toml").open("a") as profile:
        profile.write("# edited, so its camera settings hold again\n")
    rig.change_camera(CameraChange(exposure_ms=2))
    window = user.launch(rig)
    user.sees(lambda: window.views.shown and window.stage.places.count() == 1)
    assert window.controller.prepared.camera.exposure_ms == 2
