"""One contract for every way to connect: frame i is lit by the pattern that we say lit it."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import java_bridge
import mm_test_adapters
import msgpack
import numpy as np
import pytest

from deep2live.calibration.geometry import warp
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import RigError
from deep2live.hardware import sequence
from deep2live.hardware.mock import MockDmd
from deep2live.hardware.mock.table import OpticalTable
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import CameraChange, Channel, Exposures
from deep2live.hardware.vitals import Halt
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings

from helpers import cli, small_profile, wait_until
from native import ADAPTERS, TEST_RIG, load, write_rig

SEQUENCE_TESTER = """Device,THub,SequenceTester,THub
Device,TCamera-0,SequenceTester,TCamera-0
Device,TSwitcher-0,SequenceTester,TSwitcher-0
Device,TShutter-0,SequenceTester,TShutter-0
Property,TCamera-0,ImageMode,MachineReadable
Property,TCamera-0,ImageWidth,128
Property,TCamera-0,ImageHeight,128
Parent,TCamera-0,THub
Parent,TSwitcher-0,THub
Parent,TShutter-0,THub
Property,Core,Initialize,1
"""
SWITCHER = """[dmd]
mode = "property-sequence"
device = "TSwitcher-0"
sequence_property = "State"
[dmd.properties]
TriggerSourceDevice = "TCamera-0"
TriggerSourcePort = "ExposureStartEdge"
TriggerSequenceMaxLength = 64
"""


@pytest.fixture
def connect(tmp_path, monkeypatch):
    import pycromanager

    def open_rig(way, config=None, adapters=ADAPTERS, extra=""):
        """The Java core cannot stream from the C++ test camera, so it gets the mock's devices."""
        if config is None and way in ("mock", "java bridge"):
            local = small_profile(tmp_path, extra, 0.2, SensorSize="48x32", Slide="thin-layer")
        else:
            local = write_rig(tmp_path, config or TEST_RIG, adapters, extra)
        if way in ("mock", "pymmcore"):
            return load(local)
        if way == "java bridge":
            java_bridge.start(local)
            monkeypatch.setitem(sys.modules, "pycromanager", java_bridge)
        else:
            pycromanager.start_headless(
                str(adapters), str(tmp_path / "mm.cfg"), python_backend=True, buffer_size_mb=256
            )
        attaching = "connection.kind = 'pycromanager'\nconnection.timeout_s = 2\n"
        (tmp_path / "attached.toml").write_text(attaching + local.read_text())
        return load(tmp_path / "attached.toml")

    yield open_rig
    pycromanager.stop_headless()
    java_bridge.stop()


def frames_of(rig, count):
    return closing(sequence.stream(rig, Exposures(32, count), Halt(rig.vitals, 1)))


def capture(rig, count):
    with frames_of(rig, count) as stream:
        return list(stream)


@pytest.mark.parametrize("way", ["mock", "pymmcore", "pycromanager", "java bridge"])
@pytest.mark.parametrize(("mode", "count"), [("slm-sequence", 3200), ("software", 64)])
def test_every_frame_carries_its_pattern(connect, way, mode, count):
    with connect(way, extra=f"dmd.mode = '{mode}'") as rig:
        rig.camera.change(CameraChange(exposure_ms=0.2))
        masks = PatternDesign().masks(rig.dmd.shape, 8)
        rig.dmd.load(32, masks)
        if way in ("mock", "java bridge"):
            masks = np.array(
                [
                    warp(mask, OpticalTable.latest.scene.mirror_to_pixel, rig.camera.shape)
                    for mask in masks
                ]
            )
        taken = capture(rig, count)
        templates = (masks - masks.mean(axis=(1, 2), keepdims=True)).reshape(32, -1)
        seen = [(templates @ frame.pixels.ravel()).argmax() for frame in taken]
        assert seen == [frame.pattern for frame in taken] == [index % 32 for index in range(count)]
        assert not rig.core.getShutterOpen(rig.light.label)


def switcher_state(frame):
    unpacker = msgpack.Unpacker(strict_map_key=False)
    unpacker.feed(frame.pixels.tobytes())
    states = {tuple(key): value for key, value in next(unpacker)[5]}
    return states["TSwitcher-0", "Position"][1]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("way", ["pymmcore", "pycromanager", "java bridge"])
def test_every_frame_carries_its_state_in_a_property_sequence(connect, way):
    with connect(way, SEQUENCE_TESTER, mm_test_adapters.device_adapter_path(), SWITCHER) as rig:
        assert rig.dmd.problems(32) == []
        assert "holds 64 patterns" in rig.dmd.problems(128)[0]
        rig.dmd.load(32, None)
        taken = capture(rig, 3200)
    assert (
        list(map(switcher_state, taken)) == [frame.pattern for frame in taken] == [*range(32)] * 100
    )


@pytest.mark.slow
def test_a_silent_server_times_out_with_the_light_off_and_then_serves_again(connect):
    with connect("java bridge") as rig:
        rig.dmd.load(32, PatternDesign().masks(rig.dmd.shape, 8))
        with frames_of(rig, 10**6) as stream:
            next(stream)
            assert rig.core.getShutterOpen("Shutter")
            java_bridge.server.stalls["get_remaining_image_count"] = 4
            with pytest.raises(RigError, match="no answer in 2 s"):
                list(stream)
        assert not rig.bare_core._sockets[1].getShutterOpen("Shutter")
        time.sleep(2.5)
        rig.core.stopSequenceAcquisition()
        assert len(capture(rig, 32)) == 32


@pytest.mark.slow
def test_an_attached_shutter_closes_during_a_slow_call_and_outlives_a_time_out(connect):
    with connect("java bridge") as rig, ThreadPoolExecutor() as pool:
        stalls = java_bridge.server.stalls
        with rig.lit(Halt(rig.vitals, 1)):
            stalls["get_exposure"] = 1.8
            slow = pool.submit(rig.core.getExposure)
            wait_until(lambda: not stalls)
        assert not slow.done()
        slow.result()
        assert not rig.core.getShutterOpen("Shutter")
        with rig.lit(Halt(rig.vitals, 2)):
            stalls["set_shutter_open"] = 3
            with pytest.raises(RigError, match="Block the beam"):
                rig.light.off()
            time.sleep(1.5)
        assert not rig.vitals.lit


def settings_in_micro_manager():
    core = java_bridge.server.core
    properties = {
        name: core.getProperty("Camera", name) for name in core.getDevicePropertyNames("Camera")
    }
    whole = (
        core.getAutoShutter(),
        java_bridge.server.includes_state,
        core.getROI(),
        core.getExposure(),
    )
    return properties, whole


@pytest.mark.parametrize(
    "ending", ["", "dmd.properties = { Absent = 1 }"], ids=["closed", "failed"]
)
def test_attaching_leaves_micro_manager_as_it_was(connect, tmp_path, ending):
    with connect("java bridge"):
        pass
    core = java_bridge.server.core
    core.setROI(2, 4, 100, 120)
    core.setAutoShutter(True)
    before = settings_in_micro_manager()
    (tmp_path / "other.toml").write_text(
        f"connection.kind = 'pycromanager'\n{ending}\n[camera]\nexposure_ms = 3\nem_gain = 20\n"
        "binning = 2\nroi = [0, 0, 64, 64]\nproperties = { Specimen = 'beads' }"
    )
    outcome = pytest.raises(RigError, match="Absent") if ending else nullcontext()
    with outcome, load(tmp_path / "other.toml") as rig:
        assert (rig.camera.shape, core.getAutoShutter(), java_bridge.server.includes_state) == (
            (32, 32),
            False,
            False,
        )
    assert settings_in_micro_manager() == before


def test_what_cannot_work_attached_is_said_in_one_line(connect, tmp_path):
    with connect("java bridge") as rig, pytest.raises(RigError) as refusal:
        rig.camera.change(CameraChange(roi=(0, 0, 999, 999)))
    assert "refused the region (it reaches past the sensor's 48 x 32 pixels)" in str(refusal.value)
    core = java_bridge.server.core
    core.startSequenceAcquisition(1000, 0, True)
    with pytest.raises(RigError, match="Stop its Live view"):
        load(tmp_path / "attached.toml")
    assert (core.isSequenceRunning(), core.getAutoShutter()) == (True, True)
    core.stopSequenceAcquisition()
    with connect("java bridge", TEST_RIG) as rig:
        assert "reports no region" in rig.problems(32)[0]


def test_the_laser_the_lines_and_colours_work_attached_during_a_slow_call(connect):
    laser = "laser = {device='Pockels', property='Volts', off_value=0.2, power=1, max_power=2}"
    lines = "inputs.a = { device = 'TTL-In', property = 'DigitalInput', bit = 1 }"
    with connect("java bridge", extra=f"{laser}\n{lines}") as rig, ThreadPoolExecutor() as pool:
        table = OpticalTable.latest
        assert rig.state().channels == ("Green", "Red")
        assert len(rig.try_channels(1, [Channel("Red")])) == 1
        assert table.colour == "Green"
        with rig.lit(Halt(rig.vitals, 2)):
            assert table.laser_share > 0
            java_bridge.server.stalls["get_exposure"] = 1
            slow = pool.submit(rig.core.getExposure)
            wait_until(lambda: not java_bridge.server.stalls)
        assert (rig.inputs.levels(), table.laser_share, slow.done()) == ({"a": False}, 0, False)
        slow.result()
    assert table.laser_share == 0  # detaching undoes all but this


def test_a_dmd_may_show_its_images_by_a_property_and_lag(connect):
    extra = "dmd = { mode = 'software', display_properties = { Go = 1 }, settle_ms = 80 }"
    with connect("mock", extra=extra) as rig:
        dmd = rig.bare_core._pydevices["DMD"]
        dmd.register_property("Go", default_value="0", setter=lambda d, _: MockDmd.display_image(d))
        dmd.display_image = None
        began_s = time.perf_counter()
        rig.dmd.light_evenly()
        assert time.perf_counter() - began_s >= 0.08
        assert OpticalTable.latest.mirrors.min() == 255


@pytest.mark.slow
def test_a_lab_gets_from_its_cfg_to_a_recording(tmp_path):
    """The SLM is not named as Core,SLM, and the camera has no gain, region or binning."""
    profile = write_rig(tmp_path, TEST_RIG)
    assert (
        "DMD: runs a hardware sequence"
        in cli("doctor", "--rig", profile, "--folder", tmp_path).stdout
    )
    uncalibrated = cli("live", "--rig", profile, "--bursts", 1)
    assert "method mean" in uncalibrated.stderr
    assert "There is no calibration" in uncalibrated.stderr
    cli("calibrate", "--rig", profile, "--yes", "-o", tmp_path / "cal.zarr")
    done = cli(
        "live",
        "--rig",
        profile,
        "--calibration",
        tmp_path / "cal.zarr",
        "--bursts",
        9,
        "-o",
        tmp_path / "s.zarr",
    )
    assert "order verified" in done.stderr
    assert "simulated" not in done.stderr + cli("inspect", tmp_path / "s.zarr").stdout


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("config", "messages"),
    [
        (
            "Device,X,TestRig,Crasher\nProperty,Core,Initialize,1\n",
            ["driver crashed", "Remove devices"],
        ),
        ("Device,X,OldRig,Camera\n", ["71", "No pymmcore below interface 74", '"pycromanager"']),
        (
            "Device,X,Andor,Andor\nDevice,Y,Mosaic3,Mosaic3\n",
            ["adapter Andor is not", "adapter Mosaic3 is not"],
        ),
        ("Device,Cam,TestRig,Camera\nProperty,Core,Initialize,1\n", ["no SLM device"]),
    ],
    ids=["crash", "interface version", "missing adapters", "no DMD"],
)
def test_doctor_turns_failures_into_remedies(tmp_path, config, messages):
    report = cli(
        "doctor", "--rig", write_rig(tmp_path, config), "--folder", tmp_path, status=1
    ).stdout
    assert all(message in report for message in messages), report
    assert "OldRig is not installed" not in report


def test_a_device_of_the_wrong_type_is_refused_before_the_core_can_abort(connect):
    with pytest.raises(RigError, match=r"Choose from \['Slm'\]"):
        connect("pymmcore", extra="dmd.device = 'Cam'")


def test_a_rig_without_a_shutter_is_told_so(tmp_path):
    config = TEST_RIG.replace("Device,Light,TestRig,Shutter\n", "")
    with Rig.open(write_rig(tmp_path, config)) as rig:
        assert "no shutter" in " ".join(prepare(rig, Settings()).notes)


def test_an_overflow_in_the_real_core_is_an_error_after_the_kept_frames(connect):
    with connect("pymmcore") as rig:
        rig.core.setCircularBufferMemoryFootprint(1)
        rig.camera.change(CameraChange(exposure_ms=0.05))
        rig.dmd.load(32, PatternDesign().masks(rig.dmd.shape, 8))
        with frames_of(rig, 10_000) as stream:
            next(stream)
            time.sleep(0.5)
            with pytest.raises(RigError, match=r"overflowed after \d\d frames"):
                list(stream)
        assert not rig.core.getShutterOpen("Light")
