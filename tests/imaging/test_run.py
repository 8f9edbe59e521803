import time
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import yaozarrs
import zarr

from deep2live import Reconstructor, open_session
from deep2live.calibration.order import Verdict
from deep2live.errors import Deep2LiveError, RigError, StorageError
from deep2live.hardware.state import CameraChange
from deep2live.imaging import ring, status
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings
from deep2live.imaging.subscribers import Inbox
from deep2live.reconstruction.reconstructor import SlidingBurst
from deep2live.simulation.evaluation import score
from deep2live.storage.session_writer import SessionWriter

from helpers import Table, recorded_by, start, truth_of, wait_until


@pytest.fixture
def calibration(rig):
    return prepare(rig, Settings()).settings.calibration


@pytest.fixture
def start_watched(rig, calibration):
    """Starts a run, from which on `produced` gives every frame that the camera makes."""
    rig.call("lab:keep_frames")
    return partial(start, rig, calibration=calibration)


def produced(rig):
    return rig.call("lab:read_kept")


def quality_db(rig, session, burst):
    return score(session.image(burst), truth_of(rig, burst % session.burst_count)).psnr_db


def test_stored_frames_equal_the_cameras_bit_for_bit(rig, start_watched, tmp_path):
    session = recorded_by(start_watched(bursts=4, output=tmp_path / "s.zarr"))
    group = zarr.open_group(session.path, mode="r")
    raw, images = group["raw/0"], group["reconstruction/0"]
    assert (raw.shape, raw.dtype) == ((4, 32, 1, 96, 128), np.uint16)
    assert (images.shape, images.dtype) == ((4, 1, 1, 96, 128), np.float32)
    assert np.array_equal(raw[:].reshape(-1, 96, 128), produced(rig))
    for name in ("raw", "reconstruction"):
        yaozarrs.validate_zarr_store(session.path / name)
    assert session.info.complete
    assert session.info.simulated
    assert session.verdicts == [Verdict.VERIFIED] * 4
    assert quality_db(rig, session, 3) > 28


def test_bursts_that_the_display_skips_are_filled_in_exactly(rig, tmp_path, monkeypatch):
    finish = SlidingBurst.reconstruct
    monkeypatch.setattr(SlidingBurst, "reconstruct", lambda self: time.sleep(0.2) or finish(self))
    run = start(rig, bursts=10, output=tmp_path / "s.zarr")
    run.wait()
    monkeypatch.undo()
    session, offline = (
        open_session(tmp_path / "s.zarr"),
        Reconstructor(run.prepared.settings.calibration),
    )
    assert run.status().skipped_bursts > 0
    assert run.latest.burst == 9
    assert all(np.array_equal(session.image(i), offline(session.burst(i))) for i in range(10))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("faults", "flagged", "lost"),
    [
        ({"lose_frames": {40}}, [1], 1),
        ({"double_frames": {45}}, [1], 0),
        ({"double_frames": {1}}, [0], 0),
        ({"start_pattern": 5}, [0], 0),
        ({"dark_first_frame": True}, [0], 0),
    ],
    ids=["lost", "doubled", "falling edge", "starts off", "dark first frame"],
)
def test_a_slip_flags_one_burst_and_the_images_stay_right(rig, tmp_path, faults, flagged, lost):
    run = start(rig, faults=faults, bursts=4, output=tmp_path / "s.zarr")
    run.wait()
    session = open_session(tmp_path / "s.zarr")
    assert (session.flagged, run.status().lost_frames) == (flagged, lost)
    assert min(quality_db(rig, session, burst) for burst in range(4)) > 27


def test_a_hardware_counter_catches_a_loss_in_the_dark(mock_rig, record):
    rig = mock_rig("camera.frame_counter = 'FrameNr'", FrameCounter="on", PeakPhotons=0)
    session = record(rig, 3, lose_frames={40})
    assert session.verdicts == [Verdict.UNKNOWN, Verdict.SLIPPED, Verdict.UNKNOWN]
    assert session.record(2).order[0] == 1


@pytest.mark.slow
def test_lead_frames_are_dropped_without_a_flag(mock_rig, record):
    rig = mock_rig("camera.lead_frames = 1")
    session = record(rig, 2, dark_first_frame=True)
    assert session.verdicts == [Verdict.VERIFIED] * 2
    assert quality_db(rig, session, 0) > 28


def test_a_stopped_dmd_is_restarted(rig, record):
    session = record(rig, 12, dmd_stops_at=45)
    assert session.flagged[0] == 1
    assert session.verdicts[-1] is Verdict.VERIFIED
    assert quality_db(rig, session, -1) > 28


@pytest.mark.parametrize("mode", ["software", "external"])
def test_other_dmd_modes_record(mock_rig, record, mode):
    rig = mock_rig(f"dmd.mode = '{mode}'")
    if mode == "external":  # as the vendor's tool would
        from deep2live.calibration.patterns import PatternDesign

        table = Table(rig)
        table.sequence, table.position = list(PatternDesign().masks(table.scene.dmd_shape, 8)), 11
    session = record(rig, 2)
    assert session.verdicts[1] is Verdict.VERIFIED
    assert quality_db(rig, session, 1) > 28


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("faults", "message", "kept"),
    [
        ({"camera_fails_at": 70}, "stopped by itself after 70", 2),
        ({"trigger_stops_at": 70}, "No frame came", 2),
        ({"trigger_stops_at": 0}, "No frame came", 0),
        ({"dmd_unplugged": True}, "DMD is not changing", 3),
    ],
    ids=["camera error", "missed trigger", "no trigger", "pattern never changes"],
)
def test_a_fault_ends_the_run_with_the_light_off_and_the_data_kept(
    rig, tmp_path, faults, message, kept
):
    with pytest.raises(RigError, match=message):
        start(rig, faults=faults, output=tmp_path / "s.zarr").wait()
    session = open_session(tmp_path / "s.zarr")
    assert not Table(rig).shutter_open
    assert len(session.support) == session.burst_count >= kept
    assert message in session.info.error
    assert not session.info.complete
    assert session.damage() == {}


@pytest.mark.slow
def test_a_silent_buffer_reset_is_counted_and_flagged(rig, calibration, tmp_path):
    rig.call("lab:wipe_three_frames_at", 32 + 40)  # the dark frames come first
    with start(rig, calibration=calibration, output=tmp_path / "s.zarr") as run:
        wait_until(lambda: run.status().recorded_bursts >= 4)
    assert (open_session(tmp_path / "s.zarr").flagged, run.status().lost_frames) == ([1], 3)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("true_bits", [16, 12])
def test_sustained_saturation_closes_the_shutter(rig, calibration, tmp_path, true_bits):
    rig.set_mock(PeakPhotons=1e5 if true_bits == 16 else 1e4)
    rig.call("lab:clip_at", 2**true_bits - 1)
    run = start(rig, calibration=calibration, output=tmp_path / "s.zarr")
    with pytest.raises(RigError, match="stayed saturated"):
        run.wait()
    assert not Table(rig).shutter_open
    assert np.ptp(open_session(tmp_path / "s.zarr").frame_times_s) < 2
    assert open_session(tmp_path / "s.zarr").record(0).saturated_share > 0.01
    assert "saturate" in status.warnings(run.latest)[0]


def test_the_shutter_closes_before_anything_else_on_an_error(rig, calibration):
    rig.call("lab:keep_device_calls")
    with pytest.raises(RigError, match="stopped by itself"):
        start(rig, faults={"camera_fails_at": 9}, calibration=calibration).wait()
    assert rig.call("lab:read_kept") == ["open", "shut", "DMD stopped"]


def test_a_stop_keeps_the_frames_of_the_unfinished_burst(rig, tmp_path, start_watched):
    rig.change_camera(CameraChange(exposure_ms=25))
    with start_watched(output=tmp_path / "s.zarr") as run:
        wait_until(lambda: run._ring.frame_count >= 36)
    session = open_session(tmp_path / "s.zarr")
    frames, patterns = session.leftover
    assert session.info.complete
    assert np.array_equal(frames, produced(rig)[32 : 32 + len(frames)])
    assert len(frames) >= 4
    assert patterns.tolist() == [*range(len(frames))]


def test_recording_starts_and_ends_during_a_preview(rig, tmp_path, start_watched):
    with start_watched() as run:
        for name in ("a.zarr", "b.zarr"):
            wait_until(lambda: run.latest and not run.recording)
            run.record(tmp_path / name)
            wait_until(lambda: run.status().recorded_bursts >= 2)
            run.stop_recording()
        wait_until(lambda: not run.recording)
    for name in ("a.zarr", "b.zarr"):
        session = open_session(tmp_path / name)
        frames = np.asarray(session.raw).reshape(-1, 96, 128)
        first = next(i for i, frame in enumerate(produced(rig)) if np.array_equal(frame, frames[0]))
        assert first > 0
        assert np.array_equal(frames, produced(rig)[first : first + len(frames)])
        assert session.info.complete
        assert len(session.reconstruction) == session.burst_count


@pytest.mark.parametrize(("ring_s", "survives"), [(10, True), (0.3, False)])
def test_a_stalled_disk_is_absorbed_or_stops_the_run(
    rig, tmp_path, start_watched, monkeypatch, ring_s, survives
):
    append = SessionWriter.append

    def stalling(writer, *arguments):
        time.sleep(1.5 * (writer.burst_count == 0))
        append(writer, *arguments)

    monkeypatch.setattr(SessionWriter, "append", stalling)
    monkeypatch.setattr(ring, "_SECONDS", ring_s)
    run = start_watched(bursts=30, output=tmp_path / "s.zarr")
    wait_until(lambda: not run.running)
    session = open_session(tmp_path / "s.zarr")
    assert isinstance(run.error, type(None) if survives else StorageError)
    assert session.burst_count == (30 if survives else 6)
    assert np.array_equal(
        session.raw[:].reshape(-1, 96, 128), produced(rig)[: 32 * session.burst_count]
    )


def test_every_reason_is_listed_before_the_shutter_opens(mock_rig, tmp_path):
    cropped = mock_rig("camera.roi = [0, 0, 64, 64]")
    calibration = prepare(cropped, Settings()).settings.calibration
    rig = mock_rig("dmd.min_period_ms = 5\npatterns.seed = 7\ncamera.max_em_gain = 100")
    rig.call("lab:keep_device_calls")
    with pytest.raises(Deep2LiveError) as refusal:
        start(rig, calibration=calibration, bursts=10**9, output=tmp_path / "s.zarr")
    assert "open" not in rig.call("lab:read_kept")
    for reason in (
        "other patterns",
        "covers 64 x 64",
        "GB free",
        "above the cap",
        "shorter than the DMD",
    ):
        assert reason in str(refusal.value)
    assert not (tmp_path / "s.zarr").exists()


def test_the_calibration_follows_a_new_region_and_binning(rig, calibration, tmp_path):
    def record(name, **camera):
        settings = {"calibration": calibration, "camera": camera, "output": tmp_path / name}
        return recorded_by(start(rig, bursts=1, **settings))

    truth = truth_of(rig, 0)
    cropped = record("cropped.zarr", roi=(10, 6, 100, 70))
    assert score(cropped.image(0), truth[6:76, 10:110]).psnr_db > 27
    binned = record("binned.zarr", binning=2)
    assert score(binned.image(0), truth.reshape(48, 2, 64, 2).mean((1, 3))).psnr_db > 25
    assert binned.info.pixel_um == 0.66


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("drift_px", [0, 1.5, 3])
def test_drift_from_the_calibration_is_measured_and_followed(rig, calibration, drift_px, tmp_path):
    Table(rig).scene = replace(Table(rig).scene, drift_px=drift_px, pattern_shift_um=0)
    run = start(rig, calibration=calibration, bursts=3, output=tmp_path / "s.zarr")
    session = recorded_by(run)
    assert status.warnings(run.latest) == []
    assert run.status().drift_px == pytest.approx(drift_px, abs=0.4)
    assert ("patterns moved" in status.status_line(run.status(), "", 0)) == (drift_px > 0)
    assert session.image_log.pattern_shifts_px == pytest.approx(
        np.tile([0, drift_px], (3, 1)), abs=0.4
    )
    assert quality_db(rig, session, 2) > 28


@pytest.mark.slow
def test_patterns_that_cannot_be_followed_ask_for_a_calibration(rig, calibration):
    Table(rig).scene = replace(Table(rig).scene, drift_px=20)
    run = start(rig, calibration=calibration, bursts=2)
    run.wait()
    assert "calibrate again" in " ".join(status.warnings(run.latest))


@pytest.mark.slow
def test_the_mock_follows_its_stages_and_can_prerender(mock_rig, record):
    rig = mock_rig(Mode="prerendered")
    before = truth_of(rig, 0)
    rig.jog("x", 3.3)
    session = record(rig, 2)
    assert score(session.image(0)[:, :-10], before[:, 10:]).psnr_db > 27
    assert np.array_equal(session.burst(0), session.burst(1))


def test_a_finished_run_that_is_kept_does_not_keep_its_buffer(rig, tmp_path):
    with start(rig, output=tmp_path / "s.zarr") as run:
        buffer = weakref.ref(run._ring.frames)
        wait_until(lambda: run.status().recorded_bursts)
    wait_until(lambda: buffer() is None)
    assert run.status().buffer_fill == 0
    assert run.latest.frames.any()


def test_large_images_are_kept_for_a_loop_only_once_it_has_begun():
    inbox = Inbox[int](item_bytes=32 * 1024 * 1024 * 2)
    for number in range(3):
        inbox.put(number)
    loop = iter(inbox)
    assert next(loop) == 2
    for number in range(3, 9):
        inbox.put(number)
    inbox.end()
    assert list(loop) == [5, 6, 7, 8]
