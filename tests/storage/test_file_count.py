"""Short bursts share files, and a crash still loses under a second of them."""

import math

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from deep2live import Reconstruction, open_session
from deep2live.calibration.order import Verdict
from deep2live.clock import now_s
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.storage.session_format import BurstRecord, SessionInfo
from deep2live.storage.session_layout import arrays_of
from deep2live.storage.session_writer import SessionWriter
from deep2live.storage.zarr_io import file_shape

from helpers import recorded_by, start, wait_until

FRAMES_AN_HOUR = 56 * 3600


def info_of(pattern_count, plane_count, bursts_per_step, shape):
    """As a live run makes it: only plain z-stacks keep their uncertainty."""
    is_stack = pattern_count == 1 and plane_count > 1
    return SessionInfo(
        pattern_count=pattern_count,
        plane_count=plane_count,
        bursts_per_step=bursts_per_step,
        shape=shape,
        volume=StackGeometry.stated() if is_stack else None,
        keeps_uncertainty=is_stack,
        software="test",
        method="mean",
        backend="numpy",
        model_sha256=None,
    )


def chunk_files(info, time_points):
    total = 0
    for name, metadata in arrays_of(info).items():
        length = time_points * (info.bursts_per_time_point if name.startswith("log") else 1)
        shape = [length, *metadata["shape"][1:]]
        total += np.ceil(np.divide(shape, file_shape(metadata))).prod()
    return total


@pytest.mark.parametrize("pattern_count", [1, 8, 12, 16, 24, 31, 32, 64])
def test_an_hour_makes_under_15000_files_in_every_mode(pattern_count):
    for plane_count in (1, 2, 3, 5, 11, 31, 33, 63, 65, 101, 500):
        for bursts_per_step in (1, 2, 3, 5, 33):
            info = info_of(pattern_count, plane_count, bursts_per_step, (512, 512))
            time_points = math.ceil(FRAMES_AN_HOUR / pattern_count / info.bursts_per_time_point)
            hours = time_points * info.bursts_per_time_point * pattern_count / FRAMES_AN_HOUR
            assert chunk_files(info, time_points) / hours < 14_900, info


@pytest.mark.slow
@given(
    pattern_count=st.sampled_from([1, 8, 24]),
    plane_count=st.sampled_from([1, 2, 5, 33]),
    bursts_per_step=st.sampled_from([1, 1, 3]),
    batches=st.lists(st.integers(1, 25), min_size=1, max_size=4),
)
def test_any_layout_reads_back_here_and_in_zarr_python(
    tmp_path_factory, pattern_count, plane_count, bursts_per_step, batches
):
    info = info_of(pattern_count, plane_count, bursts_per_step, (4, 6))
    writer = SessionWriter.create(tmp_path_factory.mktemp("layout") / "s.zarr", info, None)
    frames = np.arange(sum(batches) * pattern_count * 24, dtype=np.uint16)
    bursts = frames.reshape(-1, pattern_count, 4, 6)
    images = np.float32([bursts[i - i % bursts_per_step, 0] for i in range(len(bursts))])
    record = BurstRecord.untimed(np.arange(pattern_count), Verdict.UNKNOWN)
    for own in np.split(np.arange(len(bursts)), np.cumsum(batches)[:-1]):
        writer.append([record] * len(own), bursts[own])
        writer.store({i: Reconstruction(images[i], images[i], 1, images[i]) for i in own.tolist()})
    writer.close()

    session = open_session(writer.path)
    assert np.array_equal([session.burst(i) for i in range(len(bursts))], bursts)
    assert np.array_equal([session.image(i) for i in range(len(bursts))], images)
    assert session.damage() == {}
    whole = len(bursts) // info.bursts_per_time_point
    expected = bursts[: whole * info.bursts_per_time_point]
    expected = expected.reshape(whole, plane_count, bursts_per_step * pattern_count, 4, 6)
    assert np.array_equal(zarr.open_array(session.path / "raw/0")[:], expected.swapaxes(1, 2))
    written = len(list(session.path.rglob("c.*")))
    assert chunk_files(info, whole) <= written <= chunk_files(info, whole + 1)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("pattern_count", "exposure_ms"), [(1, 17.8), (8, 40)])
def test_frames_are_on_disk_within_a_second(mock_rig, tmp_path, pattern_count, exposure_ms):
    rig, path = mock_rig(exposure_ms=exposure_ms, Mode="prerendered"), tmp_path / "s.zarr"
    frame_count = round(3000 / exposure_ms / pattern_count) * pattern_count
    run = start(rig, pattern_count=pattern_count, bursts=frame_count // pattern_count, output=path)
    taken_s, waits_s = [], []

    def observe():
        status = run.status()
        taken_s.extend([now_s()] * (status.bursts - len(taken_s)))
        if status.recorded_bursts < len(taken_s):
            waits_s.append(now_s() - taken_s[status.recorded_bursts])
        return not run.running

    wait_until(observe)
    session = recorded_by(run)
    longest_s = max(waits_s) + pattern_count * exposure_ms / 1000  # from a burst's first frame
    print("the longest that a frame was not on disk:", longest_s)
    assert longest_s < 1
    assert len(list(path.glob("raw/0/c.*"))) == math.ceil(frame_count / 32)
    assert (path / "reconstruction").exists() == (pattern_count > 1)
    assert len(session.reconstruction) == session.burst_count
    if pattern_count == 1:
        assert np.array_equal(session.reconstruction[:], session.raw[:])
