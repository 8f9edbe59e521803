"""What a run outlives, and what it leaves behind."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import deep2live
from deep2live import Roi, open_session
from deep2live.calibration.order import PatternMatcher
from deep2live.errors import Deep2LiveError, ImageError, InputError, RigError
from deep2live.hardware.config_file import ConfigFile
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.run import Run, State
from deep2live.imaging.settings import Settings
from deep2live.reconstruction.reconstructor import Reconstructor

from helpers import Table, command_line, recorded_by, small_profile, start


def test_a_failing_network_ends_a_preview_but_not_a_recording(rig, tmp_path, monkeypatch):
    prepared = prepare(rig, Settings(bursts=8, output=tmp_path / "s.zarr"))
    monkeypatch.setattr(Reconstructor, "detailed", lambda *_: 1 / 0)
    with pytest.raises(ImageError, match="raw frames are in"):
        Run(prepared).wait()
    session = open_session(tmp_path / "s.zarr")
    assert (session.burst_count, session.info.complete, session.damage()) == (8, True, {})
    assert "ZeroDivisionError" in session.info.image_error
    assert "Traceback" in (session.path / "log/run.log").read_text()
    with pytest.raises(ImageError, match="preview has ended"):
        Run(prepare(rig, prepared.settings.as_preview(), prepared)).wait()


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("broken", [(LiveAnalysis, "process"), (PatternMatcher, "weigh")])
def test_a_failing_analysis_or_order_check_costs_nothing(rig, tmp_path, monkeypatch, broken):
    prepared = prepare(rig, Settings(bursts=8, output=tmp_path / "s.zarr"))
    monkeypatch.setattr(*broken, lambda *_, **__: 1 / 0)
    run = Run(prepared, LiveAnalysis([Roi(name="a", y=9, x=9, height=5, width=5)]))
    session = recorded_by(run)
    assert deep2live.measurements(session).fluorescence.shape == (8, 1)
    assert session.info.complete
    assert "ZeroDivisionError" in run.warning


@pytest.mark.slow
def test_no_subscriber_is_called_after_the_end_or_after_a_stop(rig):
    states, prepared = [], prepare(rig, Settings(bursts=12))
    run = Run(prepared)
    run.subscribe(lambda _: states.append(run.state) or time.sleep(0.6))
    run.wait()
    time.sleep(0.7)
    assert 0 < len(states) < 12
    assert State.ENDED not in states

    bursts = []
    with Run(prepare(rig, prepared.settings.as_preview(), prepared)) as preview:
        preview.subscribe(lambda i: bursts.append(i.burst) or time.sleep(0.4) or preview.stop())
        preview.wait()
    assert len(bursts) == 1 < preview.status().bursts


def test_a_forgotten_preview_goes_dark_but_a_recording_does_not(mock_rig, tmp_path):
    rig = mock_rig("shutter.max_preview_s = 1")
    run = start(rig, output=tmp_path / "s.zarr")
    assert not run.wait(1.6)
    assert run.state is State.RECORDING
    run.stop_recording()
    with pytest.raises(RigError, match="nothing recorded"):
        run.wait(20)
    assert not Table(rig).shutter_open
    assert open_session(tmp_path / "s.zarr").info.complete


@pytest.mark.slow
def test_a_failed_start_leaves_no_thread_and_no_session_but_a_log(rig, tmp_path):
    plan = "stage_positions: [{x: 0, y: 0}, {x: 5, y: 0}]"
    prepared = prepare(rig, Settings(plan=plan, output=tmp_path / "s.zarr"))
    (tmp_path / "s-p1.zarr").mkdir()
    threads = set(threading.enumerate())
    with pytest.raises(InputError, match="already exists"):
        Run(prepared)
    with pytest.raises(Deep2LiveError, match="neither a method"):
        deep2live.live(small_profile(tmp_path), method="absent").__enter__()
    assert {t.name for t in set(threading.enumerate()) - threads} == set()
    assert not (tmp_path / "s-p0.zarr").exists()
    logs = sorted((Path(os.environ["DEEP2LIVE_CACHE"]) / "logs").iterdir())
    assert "already exists" in logs[-2].read_text()
    assert "neither a method" in logs[-1].read_text()


@pytest.mark.slow
def test_a_refused_preparation_leaves_the_camera_as_it_was(mock_rig):
    rig = mock_rig("dmd.min_period_ms = 1")
    before = rig.state.camera
    for change in ({"exposure_ms": 0.5, "binning": 2}, {"exposure_ms": 9, "em_gain": 999}):
        with pytest.raises(RigError):
            prepare(rig, Settings(camera=change))
        rig.set_mock()
        assert rig.state.camera == before


@pytest.mark.slow
def test_only_a_device_is_blamed_on_a_device(rig):
    with pytest.raises(RuntimeError, match="ZeroDivisionError") as bug:
        rig.call("lab:divide_by_zero")
    assert "device failed" not in str(bug.value)
    rig.call("lab:refuse_moves_and_long_exposures")
    with pytest.raises(RigError, match="A device failed: out of range"):
        rig.jog("z", 1)


@pytest.mark.slow
def test_saturation_ends_a_run_on_a_camera_whose_gain_is_not_known(tmp_path):
    import mm_test_adapters

    adapters = mm_test_adapters.device_adapter_path()
    (tmp_path / "mm.cfg").write_text(
        "Device,Hub,DemoCamera,DHub\nDevice,Cam,DemoCamera,DCam\nProperty,Core,Initialize,1\n"
    )
    (profile := tmp_path / "rig.toml").write_text(
        f"config = 'mm.cfg'\nconnection.adapter_folders = ['{adapters}']\n"
        "camera.properties = { SaturatePixels = 1, FractionOfPixelsToDropOrSaturate = 0.1 }"
    )
    with (
        pytest.raises(RigError, match="stayed saturated"),
        deep2live.live(profile, unpatterned=True, duration_s=30) as run,
    ):
        run.wait()


@pytest.mark.slow
def test_a_duration_counts_from_enter(tmp_path):
    options = "--headless", "--pre-trigger=0.1", "--duration=1", "-o", tmp_path / "s.zarr"
    command = command_line("live", "--rig", small_profile(tmp_path), *options)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        next(line for line in child.stderr if b"Press Enter" in line)
        time.sleep(2)
        child.communicate(b"\n", 60)
    times_s = open_session(tmp_path / "s.zarr").frame_times_s
    assert child.returncode == 0
    assert times_s[0, 0] > 1
    assert times_s[-1, -1] - times_s[0, 0] > 0.8


@pytest.mark.slow
def test_the_library_leaves_its_host_alone(tmp_path):
    code = """
import logging, signal, sys, cv2
from importlib import import_module
menus = import_module("pyqtgraph.widgets.ColorMapMenu")
def host():
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    settings = cv2.getNumThreads(), sys.getswitchinterval(), logging.getLogger().level
    return handlers, settings, menus.find_mpl_leftovers, "pymmcore" in sys.modules
cv2.setNumThreads(3)
before = host()
import deep2live, deep2live.gui.app
with deep2live.live(sys.argv[1]) as run:
    next(iter(run))
    assert host() == before, host()
"""
    subprocess.run([sys.executable, "-c", code, small_profile(tmp_path)], check=True)


def test_a_shutter_is_loaded_alone_with_what_it_works_through():
    needed = [
        "Device,COM3,SerialManager,COM3",
        "Device,Hub,Arduino,Arduino-Hub",
        "Device,DAC,Arduino,Arduino-DAC1",
        "Device,Gate,Utilities,DA Shutter",
        "Property,Hub,Port,COM3",
        "Parent,DAC,Hub",
        "Property,Core,Initialize,1",
        "ConfigGroup,System,Startup,Gate,DA Device,DAC",
    ]
    others = [
        "Device,Cam,Andor,Andor",
        "Property,Core,Camera,Cam",
        "ConfigGroup,System,Startup,Gate,State,1",
        "ConfigGroup,System,Startup,DAC,Volts,5",
    ]
    config = ConfigFile("\n".join(others + needed).encode())
    assert config.only(["Gate"]).content.decode().splitlines() == needed
