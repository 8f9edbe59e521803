"""The light goes off within 1 s of a signal or a death, and within 6 s of a crash or a hang."""

import os
import signal
import subprocess
import time

import psutil
import pytest

import deep2live

from helpers import posix_only, wait_until

GUARDIAN = "deep2live.hardware.guardian"
SCRIPT = """
import os, deep2live
from logging_devices import hold_the_gil
with deep2live.live("rig.toml", output="s.zarr") as run:
    for image in run:
        if os.path.exists("freeze"):
            os.remove("freeze")
            hold_the_gil(8)
"""
FROZEN_WINDOW = """
import os, sys, time
from deep2live.cli import main
from deep2live.gui.views import Views
poll = Views.poll
Views.poll = lambda views: time.sleep(3600) if os.path.exists("freeze") else poll(views)
sys.argv[1:] = "live --rig rig.toml -o s.zarr".split()
main()
"""
LASER_AND_OUTPUT = """
laser = { device = "Laser", property = "Volts", off_value = 0.25, power = 1, max_power = 2 }
outputs.busy = { device = "Laser", property = "Line", while_recording = true }
"""


def record(room, *options):
    child = room.command("live", "-o", room.session, *options)
    room.await_recording()
    return child


@pytest.mark.slow_after(1)
@pytest.mark.thorough_after(5)
@posix_only
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SIGINT", ["--headless"]),
        ("SIGTERM", []),
        *((name, ["--headless"]) for name in ("SIGTERM", "SIGHUP", "SIGQUIT")),
        *((name, []) for name in ("SIGINT", "SIGHUP")),
    ],
)
def test_a_signal_closes_the_shutter_and_then_the_session(room, name, options):
    child = record(room, *options)
    assert room.seconds_to_darkness(lambda: child.send_signal(signal.Signals[name])) < 1
    assert child.wait(30) == 0
    assert room.readable_session().info.complete
    log = (room.session / "log/run.log").read_text()
    assert log.index("The light is off") < log.index("Closed")
    assert room.states[-2:] == ["shut", "off"]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("devices", "name"),
    [
        ("mock", "SIGKILL"),
        ("mock", "SIGTERM"),
        ("mock", "SIGHUP"),
        ("native", "SIGKILL"),
        ("attached", "SIGKILL"),
    ],
)
def test_the_death_of_a_script(room, devices, name):
    getattr(room, f"use_{devices}")()
    if name != "SIGKILL" and os.name != "posix":
        pytest.skip("needs POSIX signals")
    child = room.script(SCRIPT)
    room.await_recording()
    end = child.kill if name == "SIGKILL" else lambda: child.send_signal(signal.Signals[name])
    assert room.seconds_to_darkness(end) < 1
    assert not room.readable_session().info.complete
    wait_until(lambda: room.states[-1] == ("off" if devices == "mock" else "shut"))


@posix_only
def test_ctrl_z(room):
    child = room.command("live", "--headless", "-o", room.session, process_group=0)
    room.await_recording()
    assert room.seconds_to_darkness(lambda: child.send_signal(signal.SIGTSTP)) < 1
    child.send_signal(signal.SIGCONT)
    assert child.wait(30) == 1
    assert "suspended" in room.readable_session().info.error


@pytest.mark.parametrize(
    ("code", "message"),
    [(SCRIPT, "Python was frozen"), (FROZEN_WINDOW, "The window was frozen")],
    ids=["script", "window"],
)
def test_a_freeze(room, code, message):
    room.script(code)
    room.await_recording()
    assert room.seconds_to_darkness((room.folder / "freeze").touch) < 6
    wait_until(lambda: room.readable_session().info.ended)
    assert message in room.readable_session().info.error


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("devices", "fault", "message"),
    [
        ("mock", "segfault", "A driver crashed"),
        ("mock", "holds the GIL", "driver froze"),
        ("mock", "camera hangs", "No frame came"),
        ("native", "segfault", "A driver crashed"),
        ("attached", "segfault", "A driver crashed"),
        ("native", "hang", "devices were unloaded"),
    ],
)
def test_a_driver_that_crashes_or_hangs(room, devices, fault, message):
    getattr(room, f"use_{devices}")()
    child = record(room, "--headless")
    assert room.seconds_to_darkness(lambda: room.set_fault(fault)) < 6
    assert child.wait(60) == 1
    session = room.readable_session()
    assert message in session.info.error
    assert message in (room.session / "log/run.log").read_text()
    assert len(session.support) == session.burst_count
    assert room.states[-1] == ("off" if devices == "mock" else "shut")


@pytest.mark.slow_after(1)
@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_shutter_in_the_same_adapter_as_a_busy_camera(room, name):
    room.use_native()
    child = record(room, "--headless")
    room.set_fault("hang")
    time.sleep(0.2)
    assert room.seconds_to_darkness(lambda: child.send_signal(signal.Signals[name])) < 1
    child.wait(30)
    room.readable_session()


def test_an_exception_in_a_scripts_loop_closes_the_shutter_and_the_session(room):
    def closed_loop():
        with deep2live.live(room.profile, output=room.session) as run:
            room.await_recording()
            for image in run:
                image.fluorescence["absent"]

    with pytest.raises(KeyError):
        closed_loop()
    assert room.states[-2:] == ["shut", "off"]
    assert room.readable_session().info.complete


def test_a_stage_in_the_shutters_adapter_moves_in_the_dark(room):
    config = room.folder / "mm.cfg"
    own_focus = config.read_text().replace(
        "deep2live.hardware.mock,MockFocus", "logging_devices,Focus"
    )
    config.write_text(own_focus)
    with deep2live.live(room.profile, unpatterned=True) as run:
        wait_until(lambda: run.latest)
        run.jog("z", 1)
        assert room.states[-4:] == ["open", "shut", "move", "open"]
        assert run.capturing


@posix_only
def test_a_lost_guardian_is_replaced(room):
    child = record(room, "--headless")

    def guardians():
        helpers = psutil.Process(child.pid).children()
        return [p for p in helpers if p.status() != "zombie" and GUARDIAN in p.cmdline()]

    (first,) = guardians()
    first.kill()
    wait_until(lambda: not first.is_running() and guardians())
    assert room.seconds_to_darkness(lambda: room.set_fault("segfault")) < 6


def test_a_camera_that_hangs_while_calibrating(room):
    room.set_fault("camera hangs")
    child = room.command("calibrate", "--yes", "-o", "cal.zarr")
    assert child.wait(90) == 1
    opened = room.states.index("open")
    (open_s, _), (next_s, state) = room.log[opened : opened + 2]
    print(f"light off after {next_s - open_s:.3f} s")
    assert (state, room.states[-1]) == ("shut", "off")
    assert next_s - open_s < 6
    assert "does not respond" in room.output


@pytest.mark.slow_after(1)
@posix_only
@pytest.mark.parametrize("fault", ["shutter fails", "shutter hangs"])
def test_a_shutter_that_does_not_close_says_so_at_once(room, fault):
    child = record(room, "--headless")
    room.set_fault(fault)
    child.send_signal(signal.SIGINT)
    wait_until(lambda: "Block the beam" in room.output, 1)
    assert child.wait(60) == 1
    assert "free space" not in room.output
    assert room.states[-1] == "off"  # the laser, whatever became of the shutter
    last_words = room.output.split("Error:")[-1]
    assert ("Block the beam" if fault == "shutter fails" else "shutter is closed") in last_words
    assert "shutter" in room.readable_session().info.error


def test_a_rig_in_use_is_not_touched_and_doctor_applies_the_shutdown_preset(room):
    room.finished("doctor")
    assert room.states == ["on", "shut", "shut", "off"]
    first = record(room, "--headless")
    before = room.log
    (room.folder / "copy.cfg").write_text((room.folder / "mm.cfg").read_text())
    for words in (["doctor"], ["live", "--headless", "--rig", "copy.cfg"]):
        assert "in use by another deep2live" in room.finished(*words, status=1)
    assert (room.log, first.poll()) == (before, None)


@pytest.mark.slow
def test_a_pre_trigger_that_nobody_can_answer_is_refused(room):
    options = "--headless", "--pre-trigger=1", "--unpatterned"
    assert "could never start" in room.finished(
        "live", *options, status=1, stdin=subprocess.DEVNULL
    )
    assert "open" not in room.states
    assert "could never start" in room.finished("live", *options, status=1, input="")


def test_a_duration_bounds_the_light_whatever_the_exposure(room):
    room.use_mock(PeakPhotons=0.5)
    options = "--headless", "--unpatterned", "--duration=2"
    assert "outlasts the run" in room.finished("live", *options, "--exposure-ms=178000", status=1)
    assert "open" not in room.states
    room.finished("live", *options, "--exposure-ms=1900")
    opened = room.states.index("open")
    assert 2 <= room.log[opened + 1][0] - room.log[opened][0] < 3


@posix_only
def test_repeated_ctrl_c_and_a_closed_stderr_still_close_the_session(room):
    child = room.command("live", "--headless", "-o", room.session, stderr=subprocess.PIPE)
    child.stderr.close()
    child.stderr = None
    room.await_recording()
    while not room.readable_session().info.ended and child.poll() is None:
        for _ in range(20):
            child.send_signal(signal.SIGINT)
            time.sleep(0.002)
    session = room.readable_session()
    assert session.info.complete
    assert len(session.support) == session.burst_count
    child.wait(30)
    assert room.states[-2:] == ["shut", "off"]


@pytest.mark.slow
def test_a_script_that_ends_in_mid_run_closes_its_session_at_a_real_frame_size(room):
    room.use_mock(SensorSize="256x256", Mode="prerendered")
    code = """
import time, deep2live
block = deep2live.live("rig.toml", output="s.zarr")
run = block.__enter__()
while run.status().recorded_bursts < 2:
    time.sleep(0.01)
run._supervisor._follower._deliver = lambda _: None  # the last images are made as Python exits
while run.status().recorded_bursts < 5:
    time.sleep(0.01)
"""
    assert room.script(code).wait(120) == 0
    session = room.readable_session()
    assert (session.info.complete, session.info.image_error) == (True, None)
    assert len(session.support) == session.burst_count
    assert room.states[-2:] == ["shut", "off"]
    assert "Traceback" not in room.output


def record_with_a_laser(room):
    room.use_mock(LASER_AND_OUTPUT)
    child = room.command("live", "--headless", "--power=1.5", "-o", room.session)
    wait_until(lambda: "line=1" in room.states)
    assert room.states[1:3] + room.states[-3:] == ["0.25V", "shut", "1.5V", "open", "line=1"]
    return child, len(room.states)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("ending", "limit_s"), [("kill", 1), ("segfault", 6)])
def test_the_laser_and_the_outputs_go_off_when_a_process_dies(room, ending, limit_s):
    child, seen = record_with_a_laser(room)
    end = child.kill if ending == "kill" else lambda: room.set_fault(ending)
    assert room.seconds_to_darkness(end) < limit_s
    wait_until(lambda: room.states[-1] == "off")
    after = [state for state in room.states[seen:] if state != "line=0"]
    assert after[:2] == (["0.25V", "shut"] if ending == "kill" else ["shut", "0.25V"])
    assert "line=0" in room.states[seen:]


@pytest.mark.slow_after(1)
@posix_only
@pytest.mark.parametrize("fault", ["laser hangs", "laser fails"])
def test_a_laser_that_does_not_go_off_cannot_hold_up_the_shutter(room, fault):
    child, _ = record_with_a_laser(room)
    room.set_fault(fault)
    assert room.seconds_to_darkness(lambda: child.send_signal(signal.SIGINT)) < 1
    if fault == "laser hangs":
        wait_until(lambda: "Block the beam" in room.output)
        room.set_fault("")  # so that the guardian's own try ends
    assert child.wait(90) == 1
    assert room.states[-1] == "off"
    assert fault == "laser hangs" or "Turn the laser down by hand" in room.output
