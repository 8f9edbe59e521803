import time
from dataclasses import replace

import numpy as np
import pytest

import deep2live
from deep2live import Roi, df_over_f, measurements, open_session
from deep2live.analysis import motion
from deep2live.analysis.traces import RegionMeans
from deep2live.hardware.mock.imager import Imager
from deep2live.hardware.mock.table import Faults
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings
from deep2live.offline.bursts import BurstJob
from deep2live.offline.driver import carry_out
from deep2live.offline.export import export

from cortex import rms_px
from helpers import STILL_MOCK, Table, recorded_by, small_profile, start, wait_until


def traces_of_cells(rig, record):
    """Each cell's trace: measured, in the widefield image, true, and true if it lay still."""
    resting = Imager(replace(Table(rig).scene, breathing_um=0))
    cells = resting.cells_px()
    rois = [Roi(name=str(cell), y=y, x=x, height=d, width=d) for cell, (y, x, d) in cells.items()]
    breathes = Table(rig).scene.breathing_um > 0
    session = record(rig, 24, analysis=LiveAnalysis(rois, correct_motion=breathes))
    measured, imager = measurements(session), Table(rig).imager
    # The true image in each region, which may also hold a passing dendrite of another cell.
    times_s = 0.0178 * np.arange(24 * 32).reshape(24, 32)
    moved_px = imager.shifts_px(times_s.ravel()).reshape(24, 32, 2).mean(axis=1)
    moved_px -= moved_px[0]
    images = [
        [session.burst(i).mean(axis=0) - 300 for i in range(24)],
        [motion.undo(imager.truth(t), shift) for t, shift in zip(times_s, moved_px, strict=True)],
        [resting.truth(t[2::4]) for t in times_s],
    ]
    others = (np.array([RegionMeans(rois)(image) for image in kind]).T for kind in images)
    return measured.fluorescence.T, *others


@pytest.mark.slow
def test_traces_follow_the_true_activity_and_silent_cells_stay_flat(mock_rig, record):
    rig = mock_rig(Specimen="somata", SensorSize="256x256", exposure_ms=17.8, **STILL_MOCK)
    traces, widefield, truth, _ = traces_of_cells(rig, record)
    active = np.ptp(truth, axis=1) > 0.01 * truth.mean(axis=1)
    correlations = [
        np.corrcoef(a, b)[0, 1] for a, b in zip(traces[active], truth[active], strict=True)
    ]
    swings = np.array([[df_over_f(t).std() for t in kind[~active]] for kind in (traces, widefield)])
    print("correlations:", np.round(correlations, 3), "silent, ours and widefield:", swings)
    assert active.sum() >= 3
    assert min(correlations) >= 0.95
    assert swings[0].max() < 0.02
    assert swings[1].min() > 3 * swings[0].max()


@pytest.mark.slow
def test_traces_hold_in_an_awake_animal(mock_rig, record):
    rig = mock_rig(Specimen="somata", SensorSize="256x256", exposure_ms=17.8)
    traces, _, truth, resting = traces_of_cells(rig, record)
    firing = np.ptp(resting, axis=1) > 0.5 * resting.mean(axis=1)
    correlations = [np.corrcoef(a, b)[0, 1] for a, b in zip(traces, truth, strict=True)]
    ratios = traces / truth
    errors = ratios.std(axis=1) / ratios.mean(axis=1)
    print("correlations:", np.round(correlations, 3), "errors:", errors.round(3), firing)
    assert 3 <= firing.sum() < len(firing)
    assert np.array(correlations)[firing].min() >= 0.95
    assert errors[~firing].max() < 0.03


@pytest.mark.slow_after(1)
@pytest.mark.thorough_after(1)
@pytest.mark.parametrize("specimen", ["dendrites", "somata", "vessels"])
def test_motion_is_corrected_and_the_raw_data_untouched(mock_rig, tmp_path, specimen):
    rig = mock_rig(Specimen=specimen, SensorSize="256x256", exposure_ms=8)
    analysis = LiveAnalysis(correct_motion=True)
    jolts = np.vstack(
        [[(0, 0)] * 3, np.random.default_rng(0).uniform(-7, 7, (4, 2)), [(10, 0), (-6, -8)]]
    )
    prepared = prepare(rig, Settings(bursts=len(jolts), output=tmp_path / "s.zarr"))
    Table(rig).faults = Faults(jolts_px={32 * i: tuple(jolt) for i, jolt in enumerate(jolts)})
    rig.call("lab:keep_frames")
    session = recorded_by(Run(prepared, analysis))
    breathing_px = Table(rig).imager.shifts_px(0.008 * np.arange(32 * len(jolts)))
    moved_px = jolts + breathing_px.reshape(-1, 32, 2).mean(axis=1)
    error_px = np.hypot(*(measurements(session).shifts_px - (moved_px - moved_px[0])).T)
    print(specimen, "worst error, px:", error_px.max())
    assert error_px.max() < 0.5
    assert np.array_equal(session.raw[:].reshape(-1, 256, 256), rig.call("lab:read_kept"))
    assert np.array_equal(
        session.image(8), deep2live.Reconstructor(session.calibration)(session.burst(8))
    )


@pytest.mark.slow
def test_breathing_and_bleaching_show_in_the_mock(mock_rig, record):
    session = record(mock_rig(BleachingS=0.064), 2)
    assert session.image(1).sum() / session.image(0).sum() == pytest.approx(np.exp(-1), rel=0.15)
    rig = mock_rig(Specimen="somata", SensorSize="192x192", exposure_ms=17.8)
    true_px = Table(rig).imager.shifts_px(0.0178 * np.arange(64)).reshape(2, 32, 2)
    true_px -= true_px.mean(axis=1, keepdims=True)
    stored_px = record(rig, 2, "breathing.zarr").image_log.frame_shifts_px
    assert rms_px(true_px) > 2
    assert rms_px(stored_px - true_px) < 0.6


@pytest.mark.slow
def test_the_mocks_sensor_can_outlive_its_dark_frame(mock_rig, record):
    session = record(mock_rig(HotPixelShare=0.002, ColumnOffsetCounts=30), 1)
    light = session.burst(0).mean(axis=0) - session.calibration.dark
    assert np.ptp(session.calibration.dark) < 20
    assert np.diff(np.median(light, axis=0)).std() > 30
    assert light.max() > 2 * np.percentile(light, 99)
    assert session.image_log.trust == [deep2live.Trust.GOOD]


def test_every_frame_refreshes_and_whole_bursts_stay_exact(tmp_path):
    with deep2live.live(
        small_profile(tmp_path, exposure_ms=20),
        output=tmp_path / "s.zarr",
        bursts=3,
        every_frame=True,
    ) as run:
        images = list(run)
    session, whole = (
        open_session(tmp_path / "s.zarr"),
        [image for image in images if image.whole_burst],
    )
    assert len(images) > 4 * len(whole) > 0
    assert np.all(np.diff([image.time_s for image in images]) > 0)
    assert all(np.array_equal(image.result.image, session.image(image.burst)) for image in whole)
    first = motion.MotionEstimator(session.image(0))
    steady = [motion.undo(i.result.image, first.shift(i.result.image)) for i in images]
    assert min(np.corrcoef(image.ravel(), first.reference.ravel())[0, 1] for image in steady) > 0.98


def test_a_running_average_steadies_the_display_only(tmp_path):
    with deep2live.live(small_profile(tmp_path), bursts=16, average_bursts=4) as run:
        images = list(run)[-5:]
    flicker = [
        np.std([pick(image) for image in images], axis=0).mean()
        for pick in (lambda i: i.displayed, lambda i: i.result.image)
    ]
    assert flicker[0] < 0.6 * flicker[1]


@pytest.mark.slow
def test_slow_and_failing_consumers_do_not_harm_the_recording(tmp_path, caplog):
    with deep2live.live(small_profile(tmp_path), output=tmp_path / "s.zarr", bursts=30) as run:
        run.subscribe(lambda _: 1 / 0)
        seen = [time.sleep(0.4) or image.burst for image in run]
    session = open_session(tmp_path / "s.zarr")
    assert len(seen) < 30 == session.burst_count == len(session.support) == seen[-1] + 1
    assert "A subscriber failed" in caplog.text


def test_the_pre_trigger_keeps_the_seconds_before_record(rig, tmp_path):
    with start(rig, pre_trigger_s=0.6) as run:
        wait_until(lambda: run.status().bursts > 14)
        run.record(tmp_path / "s.zarr")
        run.mark("pressed")
    session = open_session(tmp_path / "s.zarr")
    pressed_s = deep2live.read_annotations(session).events[0].time_s
    assert (session.burst_times_s < pressed_s).sum() >= 10
    assert 0 < session.burst_times_s[0] < pressed_s - 0.55
    assert session.flagged == []


@pytest.mark.slow
def test_regions_traces_and_events_reach_nwb(tmp_path):
    import pynwb

    options = {
        "rois": [Roi(name="a", y=40, x=60, height=30, width=50)],
        "notes": "mouse 7",
        "correct_motion": True,
    }
    with deep2live.live(
        small_profile(tmp_path), output=tmp_path / "s.zarr", bursts=6, **options
    ) as run:
        run.mark("puff")
        live = {image.burst: image.fluorescence["a"] for image in run}
    session = open_session(tmp_path / "s.zarr")
    stored = measurements(session).fluorescence
    assert 5 in live
    assert stored[[*live], 0].tolist() == [*live.values()]
    carry_out(BurstJob(session.path), tmp_path / "again.zarr")
    assert np.array_equal(measurements(open_session(tmp_path / "again.zarr")).fluorescence, stored)
    export(session, tmp_path / "s.nwb")
    assert pynwb.validate(path=tmp_path / "s.nwb") == []
    with pynwb.NWBHDF5IO(tmp_path / "s.nwb") as io:
        file = io.read()
        assert np.array_equal(file.processing["ophys"]["Fluorescence"]["Traces"].data[:], stored)
        assert (file.notes, file.intervals["markers"]["label"][0]) == ("mouse 7", "puff")
