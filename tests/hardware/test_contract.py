"""One contract for every way to connect: frame i is lit by the pattern that we say lit it."""

import sys
import threading
import time
import types
from contextlib import closing

import mm_test_adapters
import msgpack
import numpy as np
import pytest

from deep2live.acquisition.microscope import Microscope
from deep2live.calibration.geometry import warp
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import RigError
from deep2live.hardware import frames
from deep2live.hardware.mock.bench import Bench
from deep2live.hardware.rig import Rig

from helpers import ROOT, cli, small_profile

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
    """The real core behind the rules of pycromanager's Java bridge."""

    def __init__(self, core):
        self._core, self.hung = core, threading.Event()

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
            if self.hung.is_set() and name != "set_shutter_open":
                time.sleep(5)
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


@pytest.fixture
def connect(tmp_path, monkeypatch):
    import pycromanager

    def open_rig(way, config=TEST_RIG, adapters=ADAPTERS, extra=""):
        if way == "mock":
            return Rig.open(
                small_profile(tmp_path, extra, 0.2, SensorSize="48x32", Slide="thin-layer")
            )
        if way != "pymmcore":
            extra = f"connection.kind = 'pycromanager'\nconnection.timeout_s = 2\n{extra}"
        profile = write_rig(tmp_path, config, adapters, extra)
        if way != "pymmcore":
            pycromanager.start_headless(
                str(adapters), str(tmp_path / "mm.cfg"), python_backend=True, buffer_size_mb=256
            )
        if way == "java bridge":
            bridge = JavaBridge(pycromanager.Core())
            fake = types.SimpleNamespace(
                Core=lambda port: bridge, JavaObject=lambda kind, port: JavaVector(kind=kind)
            )
            monkeypatch.setitem(sys.modules, "pycromanager", fake)
        return Rig.open(profile)

    yield open_rig
    pycromanager.stop_headless()


def capture(rig, count, pattern_count=32):
    with closing(frames.stream(rig, pattern_count, count, threading.Event())) as stream:
        return list(stream)


@pytest.mark.parametrize("way", ["mock", "pymmcore", "pycromanager", "java bridge"])
@pytest.mark.parametrize(("mode", "count"), [("slm-sequence", 3200), ("software", 64)])
def test_every_frame_carries_its_pattern(connect, way, mode, count):
    with connect(way, extra=f"dmd.mode = '{mode}'") as rig:
        rig.camera.set_exposure_ms(0.2)
        masks = PatternDesign().masks(rig.dmd.shape, 8)
        rig.dmd.load(32, masks)
        if way == "mock":
            masks = np.array(
                [warp(mask, Bench.latest.scene.mirror_to_pixel, rig.camera.shape) for mask in masks]
            )
        taken = capture(rig, count)
        templates = (masks - masks.mean(axis=(1, 2), keepdims=True)).reshape(32, -1)
        seen = [(templates @ frame.pixels.ravel()).argmax() for frame in taken]
        assert seen == [frame.pattern for frame in taken] == [index % 32 for index in range(count)]
        assert not rig.core.getShutterOpen(rig.shutter.label)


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


def test_a_dead_server_times_out_with_the_light_off(connect):
    rig = connect("java bridge")
    run = Microscope(rig).start()
    bridge = sys.modules["pycromanager"].Core(0)
    time.sleep(0.3)
    assert bridge.get_shutter_open("Light")
    bridge.hung.set()
    with pytest.raises(RigError, match="no answer in 2 s"):
        run.wait()
    assert not bridge._core.get_shutter_open("Light")
    bridge._core.stop_sequence_acquisition()
    with pytest.raises(RigError, match="no answer"):
        rig.close()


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


def test_a_rig_without_a_shutter_is_told_so(connect):
    with connect("pymmcore", TEST_RIG.replace("Device,Light,TestRig,Shutter\n", "")) as rig:
        microscope = Microscope(rig)
        microscope.prepare()
        assert "no shutter" in " ".join(microscope.notes)


def test_an_overflow_in_the_real_core_is_an_error_after_the_kept_frames(connect):
    with connect("pymmcore") as rig:
        rig.core.setCircularBufferMemoryFootprint(1)
        rig.camera.set_exposure_ms(0.05)
        rig.dmd.load(32, PatternDesign().masks(rig.dmd.shape, 8))
        with closing(frames.stream(rig, 32, 10_000, threading.Event())) as stream:
            next(stream)
            time.sleep(0.5)
            with pytest.raises(RigError, match=r"overflowed after \d\d frames"):
                list(stream)
        assert not rig.core.getShutterOpen("Light")
