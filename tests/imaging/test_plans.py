import json

import numpy as np
import pytest

from deep2live import open_session
from deep2live.errors import InputError, RigError
from deep2live.imaging.plan import Plan
from deep2live.imaging.preparation import prepare
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings
from deep2live.offline.bursts import BurstJob
from deep2live.offline.driver import carry_out

from helpers import Table, cli, small_profile, start, wait_until

HERE = {"x": 0, "y": 0, "z": 50}
FULL = {
    "time_plan": {"interval": 2, "loops": 2},
    "z_plan": {"range": 2, "step": 2},
    "stage_positions": [{"name": "left/../é", "x": -10, "y": 0, "z": 3}, {"x": 10, "y": 5}],
}


@pytest.mark.parametrize(
    ("text", "z_um"),
    [
        ("z_plan: {range: 4, step: 2}", [48, 50, 52]),
        ("z_plan: {top: 4, bottom: 0, step: 2}", [0, 2, 4]),
        ("z_plan: {relative: [-1, 3]}\nstage_positions: [{x: 1, y: 1}, {z: 7}]", [49, 53, 6, 10]),
        ("time_plan: {interval: 1, loops: 2}\nchannels: []", [None, None]),
    ],
)
def test_planes_are_where_the_plan_says(text, z_um):
    assert [step.target.get("z") for step in Plan.from_text(text, HERE).steps] == z_um


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid_plan: {rows: 2, columns: 2}", "does not support grid_plan"),
        ("zplan: {range: 4, step: 2}", "does not support zplan"),
        ("z_plan: {range: 4, step: 2, go_upp: false}", "z_plan.go_upp"),
        ("stage_positions: [{x: 1, why: 2}]", "stage_positions.why"),
        ("stage_positions: [{x: 1, sequence: {z_plan: {range: 1, step: 1}}}]", "sub-sequences"),
        ("z_plan: {range: 4}", "needs correcting"),
        ("time_plan: {interval: 1, loops: 1000000000}", "over 100000"),
        ("z_plan: {range: 100, step: 0.0000001}", "over 100000"),
        (
            "axis_order: zt\nz_plan: {range: 2, step: 1}\ntime_plan: {interval: 1, loops: 2}",
            "axis_order",
        ),
        ("z_plan: [", "not valid YAML"),
        ("!!python/object/apply:os.getcwd []", "not valid YAML"),
        ("metadata: {a: 1}", "no steps"),
    ],
)
def test_what_is_not_supported_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Plan.from_text(text, HERE)


def test_a_plan_from_windows_gives_one_session_for_each_position(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps(FULL, indent="\t"), "utf-8-sig", newline="\r\n")
    done = cli(
        "live",
        "--rig",
        small_profile(tmp_path),
        "--plan",
        "plan.json",
        "-o",
        "s.zarr",
        cwd=tmp_path,
    )
    assert "8 bursts in 2 sessions: at least 0:00:03" in done.stderr
    for name, places in [
        ("s-p0-left.zarr", [(2, 0, -10), (4, 0, -10)]),
        ("s-p1.zarr", [(-1, 5, 10), (1, 5, 10)]),
    ]:
        session = open_session(tmp_path / name)
        assert (session.raw.shape, session.reconstruction.shape[:3]) == (
            (2, 32, 2, 96, 128),
            (2, 1, 2),
        )
        assert [session.record(index).stage_um for index in range(4)] == places * 2
        assert (session.info.step_um, session.flagged) == (2, [])
        assert session.info.interval_s == pytest.approx(2, abs=0.5)
        assert session.burst_times_s[2] >= 2


def test_the_stage_moves_and_settles_in_the_dark(rig):
    prepared = prepare(rig, Settings(plan="z_plan: {range: 2, step: 2}"))
    rig.call("lab:keep_device_calls")
    Run(prepared).wait()
    step = ["move", "poll", "poll", "poll", "open", "shut", "DMD stopped"]
    assert rig.call("lab:read_kept") == step * 2 + ["move"]


@pytest.mark.slow
def test_a_long_wait_is_no_missing_trigger_and_a_stop_keeps_the_unfinished_stack(rig, tmp_path):
    plan = "z_plan: {range: 4, step: 2}\ntime_plan: {interval: 3, loops: 2}"
    with start(rig, output=tmp_path / "s.zarr", plan=plan) as run:
        wait_until(lambda: run.status().bursts == 4 or not run.running)
    session = open_session(tmp_path / "s.zarr")
    assert (len(session.raw), session.burst_count, len(session.support)) == (1, 4, 4)
    with pytest.raises(InputError, match="unfinished z-stack"):
        carry_out(BurstJob(session.path), tmp_path / "again.tif")
    carry_out(BurstJob(session.path), tmp_path / "again.zarr")
    assert np.array_equal(open_session(tmp_path / "again.zarr").image(3), session.image(3))


@pytest.mark.slow
def test_a_slip_in_one_step_does_not_spoil_the_next(rig, tmp_path):
    start(
        rig,
        faults={"lose_frames": {16}},
        output=tmp_path / "s.zarr",
        plan="z_plan: {range: 2, step: 2}",
    ).wait()
    session = open_session(tmp_path / "s.zarr")
    for step in (0, 1):  # each loses its own frame 16, and each begins at pattern 0
        assert session.record(step).order.tolist() == [*range(16), *range(17, 32), 0]
    assert session.flagged == [0, 1]
    assert Table(rig).scene.stage_um == (0, 0, 0)  # back where it began


def test_moves_past_the_limits_are_refused(mock_rig):
    rig = mock_rig("stages.z_um = [-5, 5]")
    for text in ("z_plan: {range: 12, step: 2}", "stage_positions: [{x: 9000, y: 0}]"):
        with pytest.raises(RigError, match="outside the travel limits"):
            start(rig, plan=text)
    with start(rig) as run:
        run.jog("z", 4)
        with pytest.raises(RigError, match="outside the travel limits"):
            run.jog("z", 4)
        assert run.capturing
    assert Table(rig).scene.stage_um == (4, 0, 0)
