"""One clock and one origin, for frames, images, events and exports."""

import json
import time

import numpy as np
import pytest
import tifffile

from deep2live import measurements, open_session, read_annotations
from deep2live.clock import now_s
from deep2live.hardware.frame_clock import FrameClock
from deep2live.offline.export import export
from deep2live.sources.replay import Replay

from helpers import Table, read_csv, recorded_by, start, wait_until


def test_live_stored_exported_and_replayed_times_agree(rig, tmp_path):
    import pynwb

    live = {}
    with start(rig, pre_trigger_s=0.2) as run:
        run.subscribe(lambda image: live.update({image.record.time_s[0]: image.time_s}))
        wait_until(lambda: run.status().bursts > 8)
        run.record(tmp_path / "s.zarr")
        wait_until(lambda: run.status().recorded_bursts > 10)
    session = open_session(tmp_path / "s.zarr")
    stored = session.burst_times_s
    shown = [
        (live[f[0]], t) for f, t in zip(session.frame_times_s, stored, strict=True) if f[0] in live
    ]
    assert len(shown) > 2
    assert all(one == other for one, other in shown)
    assert np.array_equal(measurements(session).times_s, stored)

    for suffix in (".csv", ".ome.tif", ".nwb"):
        export(session, tmp_path / f"out{suffix}")
    rows = read_csv(tmp_path / "out.csv")
    assert [float(row["time_s"]) for row in rows] == pytest.approx(stored, abs=1e-6)
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as file:
        planes = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Plane"]
    assert [plane["DeltaT"] for plane in planes] == pytest.approx(stored, abs=1e-6)
    with pynwb.NWBHDF5IO(tmp_path / "out.nwb") as io:
        assert np.array_equal(io.read().acquisition["Reconstruction"].timestamps[:], stored)
    with start(Replay(session, 4)) as replay:
        replayed = {image.source_burst: image.time_s for image in replay}
    assert len(replayed) > 2
    assert list(replayed.values()) == stored[list(replayed)].tolist()
    assert replay.latest.source_burst == len(stored) - 1


@pytest.mark.slow
def test_an_event_lands_on_the_frame_that_was_being_exposed(mock_rig, tmp_path):
    rig, exposure_s = mock_rig(exposure_ms=200), 0.2
    with start(rig, pattern_count=8, bursts=3, output=tmp_path / "s.zarr") as run:
        wait_until(lambda: run.status().frames_per_s)
        first_exposure_s = Table(rig).sequence_start_s
        for frame in (7, 8, 17):  # the last of a burst, the first, and one inside
            time.sleep(first_exposure_s + (frame + 0.4) * exposure_s - now_s())
            run.mark(str(frame))
        session = recorded_by(run)
    events = read_annotations(session).events
    assert [session.frame_at(event.time_s) for event in events] == [(0, 7), (1, 0), (2, 1)]
    assert events[2].time_s - session.record(2).time_s[1] == pytest.approx(-0.02, abs=0.05)
    assert session.burst_times_s[1] - events[1].time_s == pytest.approx(3.6 * exposure_s, abs=0.05)
    export(session, tmp_path / "s.csv")
    rows = read_csv(tmp_path / "s.csv")
    assert [row["events"].split()[-1] for row in rows] == ["7", "8", "17"]


@pytest.mark.slow
def test_a_slow_readout_sets_the_time_scale_and_a_late_frame_keeps_its_time(mock_rig, tmp_path):
    rig = mock_rig("camera.readout_ms = 50", exposure_ms=50, ReadoutMs=50)
    faults = {"late_frames_s": {11: 0.08}}
    run = start(rig, faults=faults, pattern_count=8, bursts=2, output=tmp_path / "s.zarr")
    session = recorded_by(run)
    assert session.info.frame_period_s == pytest.approx(0.1, rel=0.05)
    for image in ("raw", "reconstruction"):
        ome = json.loads((session.path / image / "zarr.json").read_text())["attributes"]["ome"]
        scale, *_ = ome["multiscales"][0]["datasets"][0]["coordinateTransformations"]
        assert scale["scale"][0] == session.info.interval_s == pytest.approx(0.8, rel=0.05)
    record = session.record(1)
    assert record.host_time_s[3] - record.time_s[3] > 0.025 + 0.05 + 0.07
    assert record.time_s[3] - record.time_s[2] == pytest.approx(0.1, abs=0.02)


@pytest.mark.slow
def test_a_hold_up_of_the_pc_leaves_no_gap_in_the_mock_cameras_times(mock_rig, tmp_path):
    rig, faults = mock_rig(exposure_ms=30), {"late_frames_s": {10: 0.15}}
    run = start(rig, faults=faults, pattern_count=8, bursts=3, output=tmp_path / "s.zarr")
    record = recorded_by(run).record(1)
    assert np.diff(record.host_time_s).max() > 0.15
    assert np.diff(record.time_s) == pytest.approx(0.03, abs=0.005)


@pytest.mark.parametrize("drift", [-1e-4, 0, 1e-4])
def test_a_camera_clock_is_followed_for_an_hour_through_jitter_and_a_wrap(drift):
    true_s = np.arange(0, 3600, 0.1)
    stamps_s = (true_s * (1 + drift) + 500) % 2000
    arrivals_s = true_s + np.random.default_rng(0).exponential(0.005, len(true_s))
    clock, found_s = FrameClock(), []
    for frame in zip(stamps_s, arrivals_s, strict=True):
        clock.observe(*frame)
        found_s.append(clock.ready_s(*frame))
    assert np.all(np.diff(found_s) > 0)
    assert np.percentile(abs(found_s - true_s), 99) < 0.002
