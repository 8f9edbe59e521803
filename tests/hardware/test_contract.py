"""One contract for every way to connect: frame i is lit by the pattern that we say lit it."""

import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import mm_test_adapters
import msgpack
import numpy as np
import pytest

from deep2live.calibration.geometry import warp
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import RigError
from deep2live.hardware import core, sequence
from deep2live.hardware.devices import Devices
from deep2live.hardware.mock.table import OpticalTable
from deep2live.hardware.profile import load_profile
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import CameraChange, Exposures
from deep2live.hardware.vitals import Halt, Vitals
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings

from helpers import ROOT, cli, small_profile, wait_until

ADAPTERS = ROOT / "build/adapters"
TEST_RIG = """Device,Cam,TestRig,Camera
Device,Slm,TestRig,Slm
Device,Light,TestRig,Shutter
Property,Core,Initialize,1
"""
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


def write_rig(folder, config, adapters=ADAPTERS, extra=""):
    if adapters == ADAPTERS and not ADAPTERS.is_dir():
        pytest.skip("run tools/build_test_adapter.py")
    (folder / "mm.cfg").write_text(config)
    (folder / "rig.toml").write_text(
        f"config = 'mm.cfg'\nconnection.adapter_folders = ['{adapters}']\n{extra}"
    )
    return folder / "rig.toml"


class JavaVector:
    def __init__(self, items=(), kind="mmcorej.StrVector"):
        self.items, self.kind = list(items), kind
        self.add, self.get, self.size = (
            self.items.append,
            self.items.__getitem__,
            self.items.__len__,
        )


class JavaBridge:
    """The real core behind the rules of pycromanager's Java bridge: one call a socket at a time."""

    def __init__(self, core, socket, stalls):
        self._core, self._socket, self._stalls = core, socket, stalls

    def set_include_system_state_cache(self, include):
        assert include is False

    def get_roi(self):
        return types.SimpleNamespace(
            **dict(zip(("x", "y", "width", "height"), self._core.get_roi(), strict=True))
        )

    def get_device_type(self, label):
        return types.SimpleNamespace(swig_value=lambda: self._core.get_device_type(label))

    def pop_next_tagged_image(self):
        image = self._core.pop_next_tagged_image()
        return types.SimpleNamespace(pix=image.pix.ravel(), tags=image.tags)

    def load_slm_sequence(self, label, images):
        assert images.kind == "java.util.ArrayList"
        assert all(image.dtype == np.uint8 and image.ndim == 1 for image in images.items)
        self._core.load_slm_sequence(label, [image.tobytes() for image in images.items])

    def set_slm_image(self, label, pixels):
        assert pixels.ndim == 1
        self._core.set_slm_image(label, pixels.reshape(64, 96))

    def __getattr__(self, name):
        if name != name.lower():
            raise AttributeError(name)

        def call(*arguments):
            with self._socket:
                time.sleep(self._stalls.pop(name, 0))
            assert not any(isinstance(argument, np.generic | list) for argument in arguments)
            plain = [
                argument.items if isinstance(argument, JavaVector) else argument
                for argument in arguments
            ]
            result = getattr(self._core, name)(*plain)
            if isinstance(result, np.ndarray):
                return result.ravel()
            return JavaVector(result) if isinstance(result, tuple) else result

        return call


def load(path):
    """The devices in this process, as the rig process has them."""
    profile = load_profile(path)
    return closing(Devices(core.connect(profile), profile, Vitals.create()[0]))


@pytest.fixture
def connect(tmp_path, monkeypatch):
    import pycromanager

    def open_rig(way, config=TEST_RIG, adapters=ADAPTERS, extra=""):
        if way == "mock":
            return load(small_profile(tmp_path, extra, 0.2, SensorSize="48x32", Slide="thin-layer"))
        if way != "pymmcore":
            extra = f"connection.kind = 'pycromanager'\nconnection.timeout_s = 2\n{extra}"
        profile = write_rig(tmp_path, config, adapters, extra)
        if way != "pymmcore":
            pycromanager.start_headless(
                str(adapters), str(tmp_path / "mm.cfg"), python_backend=True, buffer_size_mb=256
            )
        if way == "java bridge":
            real, shared = pycromanager.Core(), threading.Lock()
            fake = types.SimpleNamespace(stalls={})
            fake.JavaObject = lambda kind, port: JavaVector(kind=kind)
            fake.Core = lambda port, new_socket=False: JavaBridge(
                real, threading.Lock() if new_socket else shared, fake.stalls
            )
            monkeypatch.setitem(sys.modules, "pycromanager", fake)
        return load(profile)

    yield open_rig
    pycromanager.stop_headless()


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
        if way == "mock":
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


def test_a_silent_server_times_out_with_the_light_off_and_then_serves_again(connect):
    with connect("java bridge") as rig:
        rig.dmd.load(32, PatternDesign().masks(rig.dmd.shape, 8))
        with frames_of(rig, 10**6) as stream:
            next(stream)
            assert rig.core.getShutterOpen("Light")
            sys.modules["pycromanager"].stalls["get_remaining_image_count"] = 4
            with pytest.raises(RigError, match="no answer in 2 s"):
                list(stream)
        assert not rig.bare_core._shutter_line.core.get_shutter_open("Light")
        time.sleep(2.5)
        rig.core.stopSequenceAcquisition()
        assert len(capture(rig, 32)) == 32


def test_an_attached_shutter_closes_during_a_slow_call_and_outlives_a_time_out(connect):
    with connect("java bridge") as rig, ThreadPoolExecutor() as pool:
        stalls = sys.modules["pycromanager"].stalls
        with rig.lit(Halt(rig.vitals, 1)):
            stalls["get_exposure"] = 1.8
            slow = pool.submit(rig.core.getExposure)
            wait_until(lambda: not stalls)
        assert not slow.done()
        slow.result()
        assert not rig.core.getShutterOpen("Light")
        with rig.lit(Halt(rig.vitals, 2)):
            stalls["set_shutter_open"] = 3
            with pytest.raises(RigError, match="Block the beam"):
                rig.light.off()
            time.sleep(1.5)
        assert not rig.vitals.lit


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


@pytest.mark.parametrize(
    ("config", "messages"),
    [
        (
            "Device,X,TestRig,Crasher\nProperty,Core,Initialize,1\n",
            ["driver crashed", "Remove devices"],
        ),
        ("Device,X,OldRig,Camera\n", ["71", "Install the pymmcore"]),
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
