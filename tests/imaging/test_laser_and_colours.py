"""The laser's power, and plans in several colours."""

import numpy as np
import pytest
import tifffile
import zarr

from deep2live import open_session, read_annotations
from deep2live.errors import Deep2LiveError, InputError
from deep2live.imaging.plan import Plan
from deep2live.imaging.preparation import prepare
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings
from deep2live.offline.export import export
from deep2live.sources.replay import Replay

from helpers import LASER, STILL_MOCK, Table, cli, recorded_by, small_profile, start, wait_until

HERE = {"x": 0, "y": 0, "z": 50}
TWO_COLOURS = """
z_plan: {range: 4, step: 2}
power: {first: 30, last: 67.5}
channels:
  - Green
  - {config: Red, exposure: 3, power: {first: 40, length_um: 20}}
"""


def light_of(session, burst):
    return float(session.burst(burst).mean()) - 300


def test_power_is_set_in_a_run_stored_with_each_burst_and_off_in_the_dark(mock_rig, tmp_path):
    rig = mock_rig(LASER, **STILL_MOCK)
    assert Table(rig).laser_share == 0
    with start(rig, power=25, output=tmp_path / "s.zarr") as run:
        wait_until(lambda: run.status().bursts >= 2)
        run.set_power(50)
        with pytest.raises(InputError, match="101 mW is outside 0 to 100 mW"):
            run.set_power(101)
        changed = run.status().bursts
        wait_until(lambda: run.status().bursts >= changed + 4)
        rig.call("lab:keep_light_calls")
    assert rig.call("lab:read_kept") == ["0.2 V", "shut"]
    session = open_session(tmp_path / "s.zarr")
    assert (session.record(0).laser_power, session.record(-1).laser_power) == (25, 50)
    assert light_of(session, -1) / light_of(session, 0) == pytest.approx(4, rel=0.05)
    assert [event.label for event in read_annotations(session).events] == ["power 50 mW"]
    assert (rig.power, session.info.settings["laser_unit"]) == (50, "mW")

    for settings in (
        {"power": -1},
        {"plan": "z_plan: {range: 8, step: 2}\npower: {first: 90, length_um: 9}"},
    ):
        with pytest.raises(Deep2LiveError, match="outside 0 to 100 mW"):
            prepare(rig, Settings(calibration=session.calibration, **settings))
    with pytest.raises(Deep2LiveError, match="stopped by itself"):
        start(rig, faults={"camera_fails_at": 9}, calibration=session.calibration).wait()
    assert Table(rig).laser_share == 0


@pytest.mark.slow
def test_a_two_colour_stack_with_a_power_ramp_records_replays_and_exports(tmp_path):
    (tmp_path / "plan.yaml").write_text(TWO_COLOURS)
    profile = small_profile(tmp_path, LASER, Specimen="dendrites", DepthSL=2)
    done = cli("live", "--rig", profile, "--plan", "plan.yaml", "-o", "s.zarr", cwd=tmp_path)
    assert "6 bursts in 2 sessions" in done.stderr
    green, red = (open_session(tmp_path / f"s-{name}.zarr") for name in ("c0-Green", "c1-Red"))
    for session, name, exposure_ms, powers in [
        (green, "Green", 2, [30, 45, 67.5]),
        (red, "Red", 3, 40 * np.exp([0, 0.1, 0.2])),
    ]:
        records = [session.record(plane) for plane in range(3)]
        assert (session.info.channel, session.info.settings["exposure_ms"]) == (name, exposure_ms)
        assert [record.laser_power for record in records] == pytest.approx(powers)
        assert [record.stage_um[0] for record in records] == [-2, 0, 2]
        assert (session.flagged, session.damage(), session.info.complete) == ([], {}, True)

        again = recorded_by(start(Replay(session, np.inf), output=tmp_path / f"{name}.zarr"))
        images = zarr.open_array(session.path / "reconstruction/0")[:]
        assert np.array_equal(again.reconstruction[:], images)
        assert (again.info.channel, again.record(2).laser_power) == (name, records[2].laser_power)
        export(session, tmp_path / f"{name}.ome.tif")
        assert np.array_equal(tifffile.imread(tmp_path / f"{name}.ome.tif"), images[0, 0])
        export(session, tmp_path / f"{name}.nwb")
    assert light_of(green, 2) > 3 * light_of(green, 0)
    assert np.corrcoef(green.image(1).ravel(), red.image(1).ravel())[0, 1] < 0.5


def test_colours_change_in_the_dark_and_the_rig_is_left_as_it_was(mock_rig, tmp_path):
    rig = mock_rig(LASER)
    plan = "channels: [{config: Red, power: 100}, Green, Red]\nbursts_per_step: 2"
    prepared = prepare(rig, Settings(plan=plan, output=tmp_path / "s.zarr"))
    rig.call("lab:keep_light_calls")
    run = Run(prepared)
    run.wait()
    steps = [
        [colour, volts, "open", "0.2 V", "shut"]
        for colour, volts in [("Red", "2 V"), ("Green", "1.1 V"), ("Red", "1.1 V")]
    ]
    assert rig.call("lab:read_kept") == [*steps[0], *steps[1], *steps[2], "Green"]
    sessions = list(map(open_session, run.sessions))
    assert [(one.burst_count, one.info.bursts_per_step, one.flagged) for one in sessions] == [
        (2, 2, [])
    ] * 3
    assert rig.power == 50


@pytest.mark.parametrize(
    ("text", "deeper_sign", "z_um", "powers"),
    [
        ("z_plan: {range: 2, step: 2}\npower: 7", 1, [49, 51], [7, 7]),
        ("z_plan: {relative: [0, 1, 3]}\npower: {first: 1, last: 8}", 1, [50, 51, 53], [1, 2, 8]),
        ("z_plan: {relative: [0, -9]}\npower: {first: 1, length_um: 9}", -1, [50, 41], [1, np.e]),
        ("channels: [A, {config: B, z_offset: 2, power: 3}]", 1, [50, 52], [None, 3]),
        (
            "z_plan: {relative: [1]}\nchannels: [A, {config: B, z_offset: 2}]",
            1,
            [51, 53],
            [None] * 2,
        ),
        ("z_plan: {range: 2, step: 2}\nkeep_shutter_open_across: [z]", 1, [49, 51], [None] * 2),
    ],
)
def test_each_step_has_its_depth_and_its_power(text, deeper_sign, z_um, powers):
    steps = Plan.from_text(text, HERE, deeper_sign).steps
    assert [step.target["z"] for step in steps] == z_um
    assert [step.power for step in steps] == pytest.approx(powers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("z_plan: {range: 2, step: 2}\npower: high", "Give a number"),
        ("z_plan: {range: 2, step: 2}\npower: true", "Give a number"),
        ("z_plan: {range: 2, step: 2}\npower: {first: 0, last: 5}", "all above 0"),
        ("z_plan: {range: 2, step: 2}\npower: {first: 1, last: 5, length_um: 9}", "all above 0"),
        ("channels: [A]\npower: {first: 1, last: 5}", "needs a z_plan"),
        ("channels: [{config: A, exposur: 5}]", "channels.exposur"),
        ("channels: [{exposure: 5}]", "needs a preset's name"),
        ("channels: [{config: A, do_stack: false}]\nz_plan: {range: 2, step: 2}", "share one"),
        ("channels: [A]\nbursts_per_step: 0", "whole number from 1"),
        ("channels: [A, B]\nbursts_per_step: 60000", "over 100000"),
    ],
)
def test_a_senseless_power_or_colour_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Plan.from_text(text, HERE)


def test_what_a_run_cannot_do_is_said_before_any_light(rig, tmp_path):
    plan = "z_plan: {range: 8, step: 2}\ntime_plan: {interval: %s, loops: 3}"
    tight = prepare(rig, Settings(plan=plan % 0.5))
    assert (
        "interval of 0.5 s cannot be kept, since a time point takes at least 0.82 s"
        in tight.forecast
    )
    assert "cannot be kept" in tight.notes[0]
    assert prepare(rig, tight.settings.but(plan=plan % 1), tight).notes == ()
    for settings, message in [
        ({"output": tmp_path / "x.tif"}, r"Name it x\.zarr"),
        ({"pre_trigger_s": np.inf}, "finite number"),
        ({"pre_trigger_s": 1e308}, "does not fit in memory"),
        ({"power": 5}, r"Add \[laser\]"),
        ({"plan": "channels: [Blue]"}, "presets are Channel: Green, Red"),
        ({"trigger": "lick"}, "no trigger 'lick'. Choose from camera"),
        ({"trigger": "camera", "trials": 2}, "bursts or a duration for each"),
        ({"pulses": [{"output": "puff", "at_s": 0, "duration_s": 1}]}, "no output 'puff'"),
    ]:
        with pytest.raises(Deep2LiveError, match=message):
            prepare(rig, tight.settings.as_preview().but(**settings), tight)
    assert list(tmp_path.iterdir()) == [tmp_path / "rig.toml"]
