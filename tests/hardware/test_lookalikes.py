"""The shipped profiles, unchanged, against devices that behave as the real ones are said to."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from deep2live import load_calibration, read_annotations
from deep2live.calibration.order import Verdict
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import CalibrationError, RigError
from deep2live.hardware.mock.table import Faults
from deep2live.hardware.profile import DEVICE_CONFIGS
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import CameraChange
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings
from deep2live.setup import calibrate

from helpers import Table, cli_here, recorded_by, start

RIGS = {
    "andor-ixon-polygon": ("IXon", "Polygon"),
    "pvcam-mosaic3": ("Evolve", "Mosaic"),
    "ti-dlp-external": ("Evolve", "Dlp"),
}


def write_config(folder, camera, dmd, *settings):
    """As in real files, the DMD is not named as Core,SLM."""
    lines = [
        f"pyDevice,Cam,lookalikes,{camera}",
        f"pyDevice,DMD,lookalikes,{dmd}",
        "pyDevice,Shutter,lookalikes,Uniblitz",
        "pyDevice,Z,deep2live.hardware.mock,MockFocus",
        "Property,Core,Initialize,1",
        "Property,Cam,SensorSize,96x64",
        "Property,Cam,Specimen,vessels",
        "Property,Cam,DepthSL,2",
        *(f"Property,{setting}" for setting in settings),
    ]
    (folder / "MMConfig.cfg").write_text("".join(f"#py {line}\n" for line in lines), "utf-8")


def command(*arguments):
    status, text = cli_here(*arguments)
    assert status == 0, text
    return text


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGS)
def test_a_shipped_profile_passes_doctor_calibrate_and_live(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    profile = shutil.copy(DEVICE_CONFIGS / f"{name}.toml", tmp_path)
    (tmp_path / "pycromanager.py").write_text("from java_bridge import Core, JavaObject")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MICRO_MANAGER_PROFILE", str(tmp_path / "MMConfig.cfg"))
    by_hand = []
    if name == "ti-dlp-external":
        command("patterns", "--rig", profile, "-o", "patterns")
        by_hand = ["DMD,Folder,patterns", "Cam,MultiplierGain,300"]

    write_config(tmp_path, *RIGS[name], *by_hand, "Cam,Slide,thin-layer")
    assert "No problem found" in command("doctor", "--rig", profile)
    said = command("calibrate", "--rig", profile, "--yes", "--repeats", 2, "-o", "cal.zarr")
    known = load_calibration("cal.zarr").provenance
    assert "Good" in said
    assert (known.mirror_to_sensor is None) == (name == "ti-dlp-external")
    assert (known.exposure_ms, known.em_gain) == (pytest.approx(17.8, abs=0.05), 300)

    write_config(tmp_path, *RIGS[name], *by_hand)
    with Rig.open(tmp_path / f"{name}.toml") as rig:
        settings = {"calibration": load_calibration("cal.zarr")}
        with start(rig, **settings) as preview:  # which has no limit
            assert next(iter(preview)).record.verdict is Verdict.VERIFIED
        plan = "z_plan: {range: 2, step: 1}\nbursts_per_step: 2"
        run = start(rig, plan=plan, output=tmp_path / "s.zarr", **settings)
        session = recorded_by(run)
    assert run.prepared.notes == ()
    assert session.verdicts == [Verdict.VERIFIED] * 6
    assert session.image_log.faults == {}
    assert not session.info.simulated
    assert session.calibration.dark.mean() == pytest.approx(300, abs=2)
    if name == "andor-ixon-polygon":
        assert "Waiting for the camera's cooler" in said
        assert "does not wrap round" in said
        assert known.temperature_c == session.info.settings["temperature_c"] == -70
        assert session.info.settings["exposure_ms"] == pytest.approx(17.78)


def open_lookalikes(folder, camera, dmd, profile):
    write_config(folder, camera, dmd)
    (folder / "rig.toml").write_text(
        f"config = 'MMConfig.cfg'\ncamera.gain_settle_s = 0\n{profile}"
    )
    return Rig.open(folder / "rig.toml")


def test_an_ixon_that_stays_warm_or_has_no_gain_is_refused_and_one_that_waits_is_not(tmp_path):
    profile = (
        "camera.cooling_patience_s = 0.5\n"
        "camera.properties = { EMSwitch = 'Off', TimeOut = 1, CCDTemperatureSetPoint = -100 }"
    )
    with open_lookalikes(tmp_path, "IXon", "Polygon", profile) as rig:
        assert rig.state.camera.em_gain == 1
        with pytest.raises(RigError, match="no EM gain while EMSwitch = Off"):
            rig.change_camera(CameraChange(em_gain=100))
        with pytest.raises(RigError, match="stayed at -80 °C, on its way to -100 °C"):
            prepare(rig, Settings())
        rig.call(
            "deep2live.hardware.devices:Devices.set_camera_properties",
            {"CCDTemperatureSetPoint": -80},
        )
        run = start(rig, trigger="camera", pattern_count=1, bursts=2, output=tmp_path / "s.zarr")
        assert [event.label for event in read_annotations(recorded_by(run)).events] == ["trial 1"]
        assert rig.refresh().camera.properties["Trigger"] == "Software"


@pytest.mark.slow
def test_a_mosaic_follows_a_new_exposure_and_goes_between_sequences_and_even_light(tmp_path):
    profile = "camera.exposure_ms = 8\ncamera.em_gain = 300\npatterns.count = 8"
    with open_lookalikes(tmp_path, "Evolve", "Mosaic", profile) as rig:
        Table(rig).scene = replace(Table(rig).scene, slide="thin-layer")
        calibration = calibrate.measure(rig, 2, find_map=False).calibration

        def last_image(**settings):
            run = start(rig, calibration=calibration, bursts=2, **settings)
            run.wait()
            return run

        even = last_image(pattern_count=1).latest.last_frame.mean() - 300
        assert even == pytest.approx(2 * calibration.patterns.mean(), rel=0.15)
        shorter = last_image(camera={"exposure_ms": 4, "em_gain": 200, "binning": 2})
        assert shorter.latest.record.verdict is Verdict.VERIFIED
        notes = " ".join(shorter.prepared.notes)
        assert "made at 8 ms, not 4 ms" in notes
        assert "EM gain 300, not 200" in notes


def test_a_long_run_is_a_chain_of_series_whose_gaps_are_stored(mock_rig, record):
    rig = mock_rig("camera.series_frames = 70\ncamera.lead_frames = 1")
    rig.call("lab:keep_series_lengths")
    session = record(rig, 5, dark_first_frame=True)
    assert rig.call("lab:read_kept")[-3:] == [65, 65, 33]
    assert session.verdicts == [Verdict.VERIFIED] * 5
    gaps, times_s = read_annotations(session).events, session.frame_times_s
    assert [gap.label for gap in gaps] == ["gap", "gap"]
    for gap, burst in zip(gaps, (2, 4), strict=True):
        ends_s = times_s[burst - 1, -1] + 0.001, times_s[burst, 0] - 0.001
        assert (gap.time_s, gap.time_s + gap.duration_s) == pytest.approx(ends_s, abs=1e-6)


@pytest.mark.slow
def test_a_real_slip_on_an_external_dmd_is_still_flagged(mock_rig, tmp_path):
    rig = mock_rig("dmd.mode = 'external'")
    table = Table(rig)
    masks = PatternDesign().masks(table.scene.dmd_shape, 8)
    table.sequence, table.position = list(masks), 11
    run = start(rig, faults={"lose_frames": {10}}, bursts=2, output=tmp_path / "s.zarr")
    assert (recorded_by(run).flagged, run.status().lost_frames) == ([0], 1)
    table.position, table.faults = 0, Faults(dmd_holds_last=True)
    rig.call("lab:restart_dmd_after_the_dark_frames")
    with pytest.raises(CalibrationError, match="Set its sequence to repeat"):
        calibrate.measure(rig, 2)


@pytest.mark.slow
def test_a_dmd_that_does_not_wrap_is_named_in_a_run_and_then_handled(rig, tmp_path):
    calibration = prepare(rig, Settings()).settings.calibration
    with pytest.raises(RigError, match=r"does not wrap round\. Set dmd\.wraps = false"):
        start(rig, faults={"dmd_holds_last": True}, calibration=calibration).wait()
    found = calibrate.measure(rig, 2, find_map=False).calibration
    session = recorded_by(start(rig, calibration=found, bursts=10, output=tmp_path / "s.zarr"))
    assert session.verdicts == [Verdict.VERIFIED] * 10
    assert [event.label for event in read_annotations(session).events] == ["gap"]


@pytest.mark.slow
def test_calibrate_goes_on_without_a_map_and_a_run_takes_a_fresh_dark_frame(mock_rig, tmp_path):
    rig, said = mock_rig(ColumnOffsetCounts=8, HotPixelShare=0.002), []
    rig.call("lab:ignore_single_images")
    calibration = calibrate.measure(rig, 2, on_step=said.append).calibration
    assert "Going on without a map" in " ".join(said)
    run = start(rig, calibration=calibration, bursts=1, output=tmp_path / "s.zarr")
    session = recorded_by(run)
    assert (session.verdicts, run.prepared.notes) == ([Verdict.VERIFIED], ())
    columns = np.median(session.calibration.dark - calibration.dark, axis=0)
    assert columns == pytest.approx(Table(rig).imager.flaws.column_counts, abs=0.5)

    Table(rig).shutter_open, Table(rig).mirrors = True, np.ones((1, 1), np.uint8)
    leaky = prepare(rig, Settings(calibration=calibration))
    Table(rig).shutter_open = False
    assert "while the shutter is closed" in leaky.notes[0]
    assert np.array_equal(leaky.reconstructor.calibration.dark, calibration.dark)
