"""Triggers, inputs, outputs and a behaviour rig's own log, on the mock's behaviour rig."""

import re
import time
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deep2live import open_session, read_annotations
from deep2live.analysis.pulse_alignment import match_clocks
from deep2live.calibration.order import Verdict
from deep2live.errors import InputError, RigError
from deep2live.hardware.profile import DEVICE_CONFIGS, Profile
from deep2live.hardware.state import Pulse
from deep2live.offline.event_file import read_event_file
from deep2live.offline.export import export

from helpers import ROOT, Table, cli, read_csv, recorded_by, small_profile, start, wait_until

LINES = "[inputs" + (DEVICE_CONFIGS / "mock-behaviour.toml").read_text().partition("[inputs")[2]
FRAME_S = 0.0178
GLARE_COUNTS = 8000


def wire(rig, period_s, glare_counts=0):
    """Returns the behaviour rig, whose own times are the truth."""
    rig.call("lab:set_property", "TTL-In", "TrialPeriodS", period_s)
    rig.call("lab:set_glare", glare_counts)
    return Table(rig).behaviour


def times_of(pattern, events):
    return np.array([time_s for time_s, label in events if re.fullmatch(pattern, label)])


def stored_events(session):
    return [(event.time_s, event.label) for event in read_annotations(session).events]


def exported_events(session, folder):
    """From a CSV and from an NWB file, with that file's frame times."""
    import pynwb

    export(session, folder / "s.csv")
    rows = read_csv(folder / "s.csv")
    cells = (
        re.fullmatch(r"at (\S+) s: (.*)", one) for row in rows for one in row["events"].split("; ")
    )
    in_csv = [(float(cell[1]), cell[2]) for cell in cells if cell]
    export(session, folder / "s.nwb", raw=True)
    with pynwb.NWBHDF5IO(folder / "s.nwb") as io:
        file = io.read()
        markers, frames = file.intervals["markers"], file.acquisition["Raw"]
        in_nwb = list(zip(markers["start_time"][:], markers["label"][:], strict=True))
        return in_csv, in_nwb, frames.timestamps[:], frames.data[:].min(axis=(1, 2))


@pytest.mark.slow
def test_twenty_triggered_trials_are_aligned_within_a_frame_in_csv_and_nwb(mock_rig, tmp_path):
    """The stimulus shines into the camera, so the frames themselves say when it came."""
    rig = mock_rig(LINES, exposure_ms=1000 * FRAME_S, SensorSize="64x48", DepthSL=1)
    behaviour = wire(rig, 0.9, GLARE_COUNTS)
    stimulus = Pulse(output="stimulus", at_s=0.2, duration_s=0.06)
    run = start(
        rig,
        pattern_count=8,
        trigger="camera",
        trials=20,
        bursts=2,
        pulses=[stimulus],
        output=tmp_path / "s.zarr",
    )
    session, origin_s = recorded_by(run), run._feed._origin_s
    assert session.burst_count == 40

    # The behaviour rig's log: its clock is fast, counts in ms, and began well before the run.
    first = behaviour.last_pulse(origin_s)
    pulses_s = np.array([behaviour.pulse_s(first + number) for number in range(-9, 90)]) - origin_s
    log = [
        (time_s + after_s, label)
        for time_s in pulses_s
        for after_s, label in [(0, "go"), (0.2, "tone")]
    ]
    lines = [f"{label},{1000 * (7200 + 1.0002 * time_s):.0f}" for time_s, label in log]
    (tmp_path / "log.csv").write_text("\n".join(["Event,Time (ms)", *lines]))
    for _ in range(2):  # the second replaces the first
        cli("events", session.path, tmp_path / "log.csv", "--sync", "start", "--sync-label", "go")
    assert session.damage() == {}

    in_csv, in_nwb, frames_s, darkest = exported_events(open_session(session.path), tmp_path)
    glare = np.clip((darkest - 300.0) / GLARE_COUNTS, 0, 1)
    first_lit = np.flatnonzero((glare[1:] > 0.1) & (glare[:-1] <= 0.1)) + 1
    seen_s = frames_s[first_lit] + (0.5 - glare[first_lit]) * FRAME_S
    assert len(seen_s) == 20
    for name, events in [("CSV", in_csv), ("NWB", in_nwb)]:
        trials_s, tones_s = times_of(r"trial \d+", events), times_of("tone", events)
        true_s = pulses_s[abs(pulses_s - trials_s[:, None]).argmin(axis=1)]
        errors_s = {
            "trigger": trials_s - true_s,
            "stimulus against the frames": times_of("stimulus on", events) - seen_s,
            "imported": tones_s[abs(tones_s - seen_s[:, None]).argmin(axis=1)] - true_s - 0.2,
        }
        worst_ms = {what: round(1000 * abs(errors).max(), 1) for what, errors in errors_s.items()}
        print(name, worst_ms)
        assert max(worst_ms.values()) < 1000 * FRAME_S, worst_ms
        assert len(set(tones_s)) == len(tones_s)
        # A busy PC may send a stimulus late, and the events above then say so.
        assert 0 < np.median(seen_s - true_s - 0.2) < FRAME_S


def test_a_trial_waits_in_the_dark_for_an_input_whose_edges_hold_their_stated_precision(
    mock_rig, tmp_path
):
    rig = mock_rig(LINES)
    behaviour = wire(rig, 0.5)
    plan = "time_plan: {interval: 0, loops: 3}\nz_plan: {range: 1, step: 1}"
    reward = Pulse(output="stimulus", at_s=0.6, duration_s=0.1)  # after the last frame
    run = start(rig, trigger="start", plan=plan, pulses=[reward], output=tmp_path / "s.zarr")
    session, origin_s = recorded_by(run), run._feed._origin_s
    rises = [event for event in read_annotations(session).events if event.label == "start high"]
    for rise in rises:
        true_s = behaviour.pulse_s(behaviour.last_pulse(origin_s + rise.time_s + 0.1)) - origin_s
        assert abs(rise.time_s - true_s) <= rise.uncertainty_s
    trials_s = times_of(r"trial [123]", stored_events(session))
    assert set(trials_s) <= {rise.time_s for rise in rises}
    assert np.all(session.frame_times_s[::2, 0] > trials_s)
    assert np.all(times_of("stimulus off", stored_events(session)) - trials_s >= 0.7)
    assert session.verdicts == [Verdict.VERIFIED] * 6

    wire(rig, 3600)
    for trigger in ("start", "camera"):
        with start(rig, trigger=trigger, calibration=session.calibration) as waiting:
            wait_until(lambda: waiting.awaited_trial == 1)
            assert not waiting.wait(1.7 if trigger == "camera" else 0)  # past the frame time-out
            assert not rig.lit
        assert waiting.status().bursts == 0
    waiting = start(rig, trigger="start", calibration=session.calibration)
    rig.call("lab:unplug_inputs")
    with pytest.raises(RigError, match=r"start cannot be read \(the port is gone\)"):
        waiting.wait(20)


def test_outputs_follow_python_a_schedule_and_the_recording_and_end_with_the_run(
    mock_rig, tmp_path
):
    rig = mock_rig(LINES)

    def mask():
        return rig.call("lab:read_property", "TTL-Out", "State")

    def seen(label):
        return [event.time_s for event in run.events if event.label == label]

    with start(rig, pre_trigger_s=5) as run:
        wait_until(lambda: run.latest)
        due_s = run.time_s + 0.3
        run.pulse("stimulus", 0.2, due_s)
        wait_until(lambda: seen("photodiode low"))
        assert mask() == "0"
        run.record(tmp_path / "s.zarr")
        run.set_output("stimulus", True)
        wait_until(lambda: mask() == "3")
        run.mark("earlier", due_s)
        for wrong in (time.time(), -1, float("nan")):
            with pytest.raises(InputError, match="no time in this run"):
                run.mark("wrong", wrong)
        with pytest.raises(InputError, match="Choose from stimulus, recording"):
            run.pulse("puff", 1)
        run.stop_recording()
        wait_until(lambda: mask() == "1")
        run.pulse("recording", 1, run.time_s + 0.5)  # which must not reach into the next run
    assert mask() == "0"
    events = stored_events(open_session(tmp_path / "s.zarr"))
    on_s, off_s = times_of("stimulus on", events), times_of("stimulus off", events)
    assert times_of("earlier", events) == [due_s]
    assert due_s <= on_s[0] <= off_s[0] - 0.15
    assert len(times_of("recording on", events)) == 1

    repeating = Pulse(output="stimulus", at_s=0, duration_s=0.1, every_s=0.3)
    with start(rig, pulses=[repeating], calibration=run.prepared.settings.calibration) as run:
        wait_until(lambda: len(seen("stimulus on")) >= 4)
    assert np.median(np.diff(seen("stimulus on"))) == pytest.approx(0.3, abs=0.05)
    assert seen("recording on") == []


@pytest.mark.slow
def test_trials_and_pulses_on_the_command_line(tmp_path):
    options = "--rig", small_profile(tmp_path, LINES), "--unpatterned", "--trigger", "camera"
    assert "is no pulse" in cli("live", *options, "--pulse", "stimulus,1", status=1).stderr
    done = cli("live", *options, "--duration=0.3", "--pulse", "stimulus,0.1,0.05", cwd=tmp_path)
    (path,) = tmp_path.glob("session-*.zarr")
    labels = [label for _, label in stored_events(open_session(path))]
    assert {"trial 1", "stimulus on", "stimulus off"} <= set(labels)
    assert "150 bursts" in done.stderr


@pytest.mark.slow
def test_the_manuals_example_and_profile_work(tmp_path, monkeypatch):
    page = (ROOT / "docs/synchronisation.md").read_text("utf-8")
    (lines,), (code,) = (
        re.findall(f"```{kind}\n(.*?)```", page, re.S) for kind in ("toml", "python")
    )
    assert Profile.model_validate(tomllib.loads(f"config = 'a.cfg'\n{lines}")).inputs["lick"]
    monkeypatch.chdir(tmp_path)
    profile = small_profile(tmp_path, LINES, exposure_ms=10, SensorSize="64x48")
    exec(code.replace("mock-behaviour", profile.name), {})
    labels = {label for _, label in stored_events(open_session("loop.zarr"))}
    assert {"trial 1", "decided", "stimulus on", "photodiode high"} <= labels


@given(st.integers(0, 10**6), st.integers(30, 3000), st.floats(-4e-3, 4e-3))
def test_clocks_are_matched_through_drift_jitter_and_missing_pulses(seed, count, drift):
    rng = np.random.default_rng(seed)
    true_s = rng.uniform(0.5, 1.5, count).cumsum()
    ours_s = true_s[count // 5 :] + rng.uniform(-0.003, 0.003, count - count // 5)
    theirs_s = 1.8e9 + true_s * (1 + drift)
    ours_s, logged_s = (
        log[rng.random(len(log)) > 0.05] for log in (ours_s, theirs_s[: -count // 6])
    )
    assert match_clocks(ours_s, logged_s).to_ours(theirs_s) == pytest.approx(true_s, abs=0.006)
    with pytest.raises(InputError):
        match_clocks(ours_s, rng.uniform(0.5, 1.5, count).cumsum())


def test_even_pulses_are_matched_only_one_for_one():
    even_s = np.arange(100.0)
    assert match_clocks(even_s, even_s + 7).to_ours(np.array([7])) == pytest.approx([0])
    with pytest.raises(InputError, match="more than one way"):
        match_clocks(even_s[3:], even_s + 7)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("time,label,duration\n1.5,=tone,\n2,Müller's,0.25\n", "utf-8"),
        (
            "Mouse 7\r\n\r\nEvent;Time (ms);Duration\r\n=tone;1500,0;\r\nMüller's;2000;250\r\n;;",
            "utf-8-sig",
        ),
        ("onset\tduration\ttrial_type\n1.5\tn/a\t=tone\n2\t0.25\tMüller's\n", "utf-16"),
    ],
)
def test_an_event_file_is_read_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    found = [(e.time_s, e.label, e.duration_s) for e in read_event_file(tmp_path / "log.csv")]
    assert found == [(1.5, "=tone", 0), (2, "Müller's", 0.25)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,label\n1,5,tone", "Line 2 .* has 3 cells"),
        ("time,label\n0:01,tone", "Line 2 .* '0:01'"),
        ("time,what\n1,tone", "--label-column: time, what"),
        ("1,tone", "no heading time"),
        ("time (frames),label\n1,tone", "frames is no unit"),
    ],
)
def test_an_event_file_that_could_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_event_file(tmp_path / "log.csv")
