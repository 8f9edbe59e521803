import json
import shutil
import subprocess
import sys
import time
import types

import numpy as np
import ome_types
import pytest
import tifffile
import yaozarrs
import zarr
from hypothesis import given
from hypothesis import strategies as st

from deep2live import (
    Reconstruction,
    Reconstructor,
    Trust,
    VolumeReconstructor,
    load_calibration,
    measurements,
    open_analysis,
    open_session,
    read_annotations,
)
from deep2live.calibration.order import Verdict
from deep2live.errors import InputError, StorageError
from deep2live.offline.export import export
from deep2live.storage import session_writer
from deep2live.storage.session_format import BurstRecord, SessionInfo
from deep2live.storage.session_writer import SessionWriter

from helpers import ROOT, THOROUGH, cli, flip_a_bit, small_profile, start

INFO = SessionInfo(
    pattern_count=8,
    shape=(16, 24),
    plane_count=3,
    pixel_um=0.5,
    step_um=2,
    software="test",
    method="mean",
    backend="numpy",
    model_sha256=None,
)


def write_stacks(path, burst_count):
    """Every pixel holds the number of its burst, and burst 0 is all zeros."""
    writer = SessionWriter.create(path, INFO, None)
    for index in range(burst_count):
        times_s = index + (np.arange(8) - 3.5) / 8
        burst, image = np.full((8, 16, 24), index, np.uint16), np.full((16, 24), index, np.float32)
        writer.append([BurstRecord(np.arange(8), Verdict.UNKNOWN, 0, *[times_s] * 3)], [burst])
        writer.store({index: Reconstruction(image, image, 1)})
    writer.close()
    return open_session(path)


def test_raw_shows_whole_stacks_and_the_rest_is_still_reachable(tmp_path):
    session = write_stacks(tmp_path / "s.zarr", 8)
    raw = zarr.open_array(session.path / "raw/0")
    assert raw[:, 0, :, 0, 0].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert [session.burst(index)[0, 0, 0] for index in range(8)] == [*range(8)]
    assert (session.image(7) == 7).all()
    assert session.damage() == {}


def test_the_bursts_of_a_step_share_one_image_and_keep_their_own_frames_and_logs(tmp_path):
    info = INFO.model_copy(update={"bursts_per_step": 2, "channel": "GFP", "step_um": -2})
    writer = SessionWriter.create(tmp_path / "s.zarr", info, None)
    for index in range(15):
        times_s = [index + (np.arange(8) - 3.5) / 8] * 3
        stage_um = (50 - 2 * info.place_of(index)[1], 7, -9)
        record = BurstRecord(np.arange(8), Verdict.UNKNOWN, 0, *times_s, stage_um, index / 2)
        writer.append([record], [np.full((8, 16, 24), index, np.uint16)])
        image = np.full((16, 24), index // 2, np.float32)
        writer.store({index: Reconstruction(image, image, index)})
    writer.close()
    session = open_session(tmp_path / "s.zarr")
    assert (session.info.place_of(9), session.info.interval_s) == ((1, 1), 6)
    for index in range(15):
        assert (session.burst(index) == index).all()
        assert (session.image(index) == index // 2).all()
        assert (session.record(index).laser_power, session.support[index]) == (index / 2, index)
    group = zarr.open_group(session.path, mode="r")
    assert group["raw/0"][1, ::8, :, 0, 0].tolist() == [[6, 8, 10], [7, 9, 11]]
    assert group["reconstruction/0"][:, 0, :, 0, 0].tolist() == [[0, 1, 2], [3, 4, 5]]
    for name in ("raw", "reconstruction"):
        yaozarrs.validate_zarr_store(session.path / name)
        ome = group[name].attrs["ome"]
        scale, shift = ome["multiscales"][0]["datasets"][0]["coordinateTransformations"]
        assert (scale["scale"], shift["translation"]) == ([6, 1, -2, 0.5, 0.5], [0, 0, 50, 7, -9])
        assert ome["omero"]["channels"][0]["label"].startswith("GFP")


@given(st.tuples(st.integers(-5, 4) | st.slices(7), st.integers(-32, 31) | st.slices(40)))
def test_lazy_arrays_index_as_numpy_does(recorded, index):
    raw = open_session(recorded).raw
    assert np.array_equal(raw[*index, ..., 3, 5], raw[:, :, :, 3, 5][index])


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("pattern_count", "kill_count"),
    [(32, 20), (8, 15), (1, 15)] if THOROUGH else [(32, 2), (8, 1), (1, 1)],
)
def test_no_kill_loses_a_recorded_burst_or_leaves_a_false_one(tmp_path, pattern_count, kill_count):
    """Each child stamps its frames with their numbers, and says what it calls recorded."""
    code = """
import sys, time
from pathlib import Path
from deep2live.hardware.rig import Rig
from deep2live.imaging.preparation import Settings, prepare
from deep2live.imaging.run import Run
sys.path.append(sys.argv[3])
rig = Rig.open(Path(sys.argv[1]))
prepared = prepare(rig, Settings(output=sys.argv[2], pattern_count=int(sys.argv[4])))
rig.call("lab:stamp_frames")
run = Run(prepared)
while not run.status().recorded_bursts:
    time.sleep(0.001)
while True:
    print(run.status().recorded_bursts, flush=True)
    time.sleep(0.001)
"""
    profile = small_profile(tmp_path, exposure_ms=0.3, Mode="prerendered")
    rng = np.random.default_rng(pattern_count)
    total = 0
    for attempt in range(kill_count):
        path = tmp_path / f"{attempt}.zarr"
        with subprocess.Popen(
            [sys.executable, "-c", code, profile, path, ROOT / "tests", str(pattern_count)],
            stdout=subprocess.PIPE,
            text=True,
        ) as child:
            first = child.stdout.readline()
            time.sleep(rng.uniform(0, 1))
            child.kill()
            claimed = int((first + child.stdout.read()).split()[-1])
        group, session = zarr.open_group(path, mode="r"), open_session(path)
        stamps = group["raw/0"][:, :, 0, 0, 0]
        assert min(len(stamps), session.burst_count) >= claimed
        assert stamps.ravel().tolist() == [*range(1, pattern_count * len(stamps) + 1)]
        if pattern_count > 1:
            assert group["reconstruction/0"][:].any(axis=(1, 2, 3, 4)).all()
        assert session.damage() == {}
        assert not session.info.complete
        total += claimed
    print("bursts recorded before the kills:", total)
    assert total > 0


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=72m", "tmpfs", folder]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("foreseen", [True, False])
def test_a_full_disk_stops_the_run_and_keeps_what_was_recorded(
    rig, small_disk, monkeypatch, foreseen
):
    run = start(rig, output=small_disk / "s.zarr")
    if not foreseen:  # another program takes the space between our check and our write
        roomy = types.SimpleNamespace(disk_usage=lambda _: types.SimpleNamespace(free=1e12))
        monkeypatch.setattr(session_writer, "shutil", roomy)
        (small_disk / "other").write_bytes(bytes(66 * 2**20))
    with pytest.raises(StorageError, match="Free some space"):
        run.wait()
    session = open_session(small_disk / "s.zarr")
    assert session.burst_count >= run.status().recorded_bursts > 0
    assert zarr.open_array(session.path / "raw/0")[:].min() > 0
    assert session.damage() == {}
    assert not session.info.complete
    assert (shutil.disk_usage(small_disk).free > 2**25) == foreseen


@pytest.mark.slow
def test_inspect_names_damage_and_it_never_reads_as_zeros(recorded, tmp_path):
    summary = json.loads(cli("inspect", recorded, "--json").stdout)
    assert (summary["bursts"], summary["complete"], summary["flagged"]) == (5, True, [2])
    path = shutil.copytree(recorded, tmp_path / "s.zarr")
    flip_a_bit(path / "raw/0/c.1.0.0.0.0")
    (path / "raw/0/c.3.0.0.0.0").unlink()
    flip_a_bit(path / "reconstruction/0/c.4.0.0.0.0")
    assert json.loads(cli("inspect", path, "--json", status=1).stdout)["damaged"] == {
        "raw": [1, 3],
        "reconstruction": [4],
    }
    session = open_session(path)
    for index, fault in [(1, "damaged"), (3, "missing")]:
        with pytest.raises(StorageError, match=fault):
            session.raw[index]
    assert session.raw[2].min() > 0
    flip_a_bit(path / "log/bursts/c.0.0")
    assert "log data of bursts 0-4" in cli("inspect", path, status=1).stdout


def test_two_runs_cannot_write_one_session(tmp_path, monkeypatch):
    SessionWriter.create(tmp_path / "s.zarr", INFO, None)
    monkeypatch.setattr(session_writer, "require_new", lambda _: None)  # both passed this check
    with pytest.raises(InputError, match="Another run"):
        SessionWriter.create(tmp_path / "s.zarr", INFO, None)


def test_a_newer_format_is_refused(recorded, tmp_path):
    path = shutil.copytree(recorded, tmp_path / "s.zarr")
    (path / "zarr.json").write_text(
        (path / "zarr.json").read_text().replace('"version": 3', '"version": 4')
    )
    with pytest.raises(InputError, match="newer deep2live"):
        open_session(path)


def test_version_1_files_always_open():
    """Never regenerate these: they stand for the files that users already have."""
    folder = ROOT / "tests/fixtures/v1"
    session, calibration = (
        open_session(folder / "session.zarr"),
        load_calibration(folder / "calibration.zarr"),
    )
    assert (session.burst_count, session.flagged, len(session.leftover[0])) == (3, [1], 3)
    assert session.damage() == {}
    assert read_annotations(session).events[0].label == "start"
    stored = zarr.open_array(session.path / "analysis/measurements")[:]
    assert np.array_equal(measurements(session).fluorescence, stored[:, 2:])
    arrived_s = zarr.open_array(session.path / "log/frames")[:, :, 2]
    exposures_s = arrived_s[:, 0] - 0.002, arrived_s[:, -1]
    assert measurements(session).times_s == pytest.approx(np.mean(exposures_s, axis=0))
    assert calibration.provenance == session.calibration.provenance
    reconstruct = Reconstructor(calibration, folder / "model.onnx", "onnxruntime")
    assert reconstruct.model.sha256 == session.info.model_sha256
    for index in range(3):
        image = reconstruct.detailed(session.burst(index), session.record(index).order).image
        # The front end now centres each burst by itself, and fits a slipped one's own patterns.
        assert np.corrcoef(image.ravel(), session.image(index).ravel())[0, 1] > 0.995
        if index not in session.flagged:
            assert abs(image - session.image(index)).max() < 0.01 * image.max()


def test_version_2_files_always_open():
    """Never regenerate these either."""
    folder = ROOT / "tests/fixtures/v2"
    session, stack = open_session(folder / "session.zarr"), open_session(folder / "stack.zarr")
    assert session.damage() == stack.damage() == {}
    assert (session.burst_count, read_annotations(session).notes) == (3, "a note")
    log, rows = session.image_log, zarr.open_array(session.path / "log/images")[:]
    assert log.trust == [Trust.GOOD, Trust.GOOD, Trust.DOUBTFUL]
    assert np.array_equal(log.frame_shifts_px.reshape(3, -1), rows[:, 4:])
    assert log.frame_shifts_px.any()
    assert np.diff(session.burst_times_s) == pytest.approx(16 * 0.0178, abs=0.02)
    result = Reconstructor(session.calibration, folder / "model.onnx").detailed(session.burst(0))
    assert abs(result.image - session.image(0)).max() < 0.02 * result.image.max()
    assert result.relative_error == pytest.approx(log.relative_error[0], rel=0.05)
    volume = VolumeReconstructor(folder / "volume.onnx").detailed(
        stack.raw[0, 0], **stack.info.volume.model_dump()
    )
    assert np.allclose(volume.uncertainty[1], stack.uncertainty(1), rtol=0.01, atol=0.1)


def test_version_3_files_always_open():
    """Nor these."""
    folder = ROOT / "tests/fixtures/v3"
    session, steps, series = (
        open_session(folder / f"{name}.zarr") for name in ("session", "steps", "series")
    )
    for each in (session, steps, series):
        assert (each.version, each.lists_parts, each.damage()) == (3, True, {})
        assert np.array_equal(each.raw[:], zarr.open_array(each.path / "raw/0")[:])
    notes = read_annotations(session)
    assert (notes.notes, notes.events[0].label, notes.rois[0].name) == ("a note", "puff", "cell")
    assert (session.burst_count, len(session.leftover[0])) == (6, 3)
    assert np.allclose(notes.rois[0].corners_px[2], (28, 34), atol=0.01)
    fluorescence = open_analysis(session.path).fluorescence
    assert (fluorescence.shape, np.isfinite(fluorescence).all()) == ((48, 1), True)
    assert (session.calibration.count, measurements(session).fluorescence.shape) == (8, (6, 1))
    assert (steps.info.channel, steps.record(3).laser_power) == ("Red", 30)
    assert steps.stage_um[:, 0].tolist() == [1, 1, -1, -1]
    assert np.array_equal(steps.burst(3), steps.raw[0, 8:, 1])
    assert np.array_equal(steps.image(2), zarr.open_array(steps.path / "reconstruction/0")[0, 0, 1])
    assert np.array_equal(series.image(33), series.burst(33)[0])


@pytest.mark.parametrize("raw", [False, True])
def test_ome_tiff_has_the_axes_sizes_and_times(tmp_path, raw):
    export(write_stacks(tmp_path / "s.zarr", 7), tmp_path / "out.ome.tif", raw=raw)
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as file:
        ome_types.validate_xml(file.ome_metadata)
        series, pixels = (
            file.series[0],
            tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"],
        )
        assert (series.axes, series.shape) == (
            ("TZCYX", (2, 3, 8, 16, 24)) if raw else ("TZYX", (2, 3, 16, 24))
        )
        assert series.asarray().reshape(6, -1)[:, -1].tolist() == [*range(6)]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeZ"], pixels["TimeIncrement"]) == (
        0.5,
        2,
        3,
    )
    assert raw or [plane["DeltaT"] for plane in pixels["Plane"]] == [*range(6)]


@pytest.mark.parametrize("kind", ["images", "raw", "stacks"])
def test_nwb_passes_its_validator(recorded, tmp_path, kind):
    import pynwb

    session = write_stacks(tmp_path / "s.zarr", 6) if kind == "stacks" else open_session(recorded)
    export(session, tmp_path / "out.nwb", raw=kind == "raw")
    assert pynwb.validate(path=tmp_path / "out.nwb") == []
    source = session.raw[:] if kind == "raw" else session.reconstruction[:]
    expected = source.reshape(-1, *source.shape[2:]).transpose(0, 3, 2, 1)
    with pynwb.NWBHDF5IO(tmp_path / "out.nwb") as io:
        (series,) = io.read().acquisition.values()
        assert np.array_equal(series.data[:], expected.squeeze())
        assert series.timestamps[0] == (
            session.record(0).time_s[0] if kind == "raw" else session.burst_times_s[0]
        )
