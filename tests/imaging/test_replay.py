import json
import math
import shutil
import time

import numpy as np
import pytest

from deep2live import open_session
from deep2live.errors import StorageError
from deep2live.sources.replay import Replay

from helpers import cli, contents, flip_a_bit, start, wait_until


def test_replay_reproduces_the_session_exactly_and_leaves_it_alone(recorded, tmp_path):
    before = contents(recorded)
    cli("replay", recorded, "-o", tmp_path / "r.zarr", "--headless", "--speed", "max")
    original, copy = open_session(recorded), open_session(tmp_path / "r.zarr")
    assert np.array_equal(copy.raw, original.raw)
    assert np.array_equal(copy.reconstruction, original.reconstruction)
    assert np.array_equal(copy.burst_times_s, original.burst_times_s)
    assert copy.flagged == original.flagged == [2]
    assert copy.info.simulated
    assert contents(recorded) == before


def test_another_method_can_be_tried(recorded, tmp_path):
    replay = Replay(open_session(recorded), math.inf)
    start(replay, method="mean", output=tmp_path / "r.zarr").wait()
    session = open_session(tmp_path / "r.zarr")
    assert np.allclose(
        session.image(0), session.burst(0).mean(axis=0) - session.calibration.dark, atol=0.01
    )


@pytest.mark.slow
def test_a_slow_replay_takes_at_least_its_share_of_time(recorded):
    session = open_session(recorded)
    replay = Replay(session, 0.25)
    run = start(replay)
    start_s = time.monotonic()
    run.wait()
    assert time.monotonic() - start_s > 3.8 * np.ptp(session.burst_times_s)


def test_pause_step_seek_and_loop(recorded):
    session = open_session(recorded)
    replay = Replay(session, math.inf)
    replay.paused = True
    with start(replay) as run:
        for move, expected in [
            (replay.step, 0),
            (lambda: replay.seek(3), 3),
            (replay.step, 4),
            (lambda: replay.seek(2), 2),
        ]:
            move()
            wait_until(lambda expected=expected: run.latest and run.latest.source_burst == expected)
            assert np.array_equal(run.latest.result.image, session.image(expected))
        assert run.status().bursts == 4
        replay.looping, replay.paused = True, False
        wait_until(lambda: run.status().bursts > 20)


@pytest.mark.slow
def test_a_session_that_is_being_written_replays_to_its_end(rig, tmp_path):
    writing = start(rig, bursts=40, output=tmp_path / "s.zarr")
    wait_until(lambda: writing.status().recorded_bursts)
    replay = Replay(open_session(tmp_path / "s.zarr"), math.inf)
    assert replay.session.burst_count < 40
    start(replay, output=tmp_path / "r.zarr").wait()
    writing.wait()
    assert np.array_equal(
        open_session(tmp_path / "r.zarr").raw, open_session(tmp_path / "s.zarr").raw
    )


def test_a_crashed_session_replays_and_nothing_it_names_is_loaded(recorded, tmp_path):
    path = shutil.copytree(recorded, tmp_path / "s.zarr")
    (tmp_path / "payload.py").write_text("open('ran', 'w')")
    (tmp_path / "evil.cfg").write_text("#py pyDevice,X,payload,X\n")
    document = json.loads((path / "zarr.json").read_text())
    header = document["attributes"]["deep2live"]
    header |= {"complete": False, "method": "payload.py"}
    header["settings"]["profile"]["config"] = str(tmp_path / "evil.cfg")
    (path / "zarr.json").write_text(json.dumps(document))
    done = cli("replay", path, "--headless", "--speed", "max", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["bursts"] == 5
    assert not (tmp_path / "ran").exists()


def test_a_damaged_burst_is_named(recorded, tmp_path):
    path = shutil.copytree(recorded, tmp_path / "s.zarr")
    flip_a_bit(path / "raw/0/c.3.0.0.0.0")
    with pytest.raises(StorageError, match="Burst 3"):
        start(Replay(open_session(path), math.inf)).wait()
