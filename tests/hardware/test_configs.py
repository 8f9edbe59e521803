"""What a Micro-Manager .cfg says is followed, in the real core with its demonstration devices."""

import mm_test_adapters
import numpy as np
import pytest

from deep2live import open_session
from deep2live.clock import now_s
from deep2live.errors import RigError
from deep2live.hardware.camera import saturated_share
from deep2live.hardware.probe import probe
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import Channel
from deep2live.hardware.vitals import Halt
from deep2live.setup.doctor import draft_profile

import native
from helpers import start
from native import load

DEVICES = """Device,Hub,DemoCamera,DHub
Device,Cam,DemoCamera,DCam
Device,Z,DemoCamera,DStage
Device,Light,DemoCamera,DShutter
Device,Turret,DemoCamera,DObjective
"""
SETTINGS = """Property,Core,Initialize,1
Property,Core,Camera,Cam
Property,Core,Shutter,Light
Property,Cam,OnCameraCCDXSize,48
Property,Cam,OnCameraCCDYSize,32
Label,Turret,0,16x
Label,Turret,1,40x
ConfigPixelSize,wide,Turret,Label,16x
PixelSize_um,wide,1.0
ConfigPixelSize,narrow,Turret,Label,40x
PixelSize_um,narrow,0.4
ConfigGroup,System,Startup,Turret,Label,16x
"""


def write_rig(folder, settings="", devices="", profile="", change=str.encode):
    config = change(DEVICES + devices + SETTINGS + settings)
    adapters = mm_test_adapters.device_adapter_path()
    return native.write_rig(folder, config, adapters, f"dmd.mode = 'none'\n{profile}")


def test_two_cameras_are_not_recorded_as_one(tmp_path):
    devices = "Device,Cam2,DemoCamera,DCam\nDevice,Pair,Utilities,Multi Camera\n"
    joined = (
        "Property,Pair,Physical Camera 1,Cam\nProperty,Pair,Physical Camera 2,Cam2\n"
        "Property,Core,Camera,Pair"
    )
    with load(write_rig(tmp_path, joined, devices)) as rig:
        assert "camera.device: ['Cam', 'Cam2']" in rig.problems(1)[0]
        assert probe(rig)["problems"] == rig.problems(1)
    with load(write_rig(tmp_path, joined, devices, "camera.device = 'Cam'")) as rig:
        assert rig.problems(1) == []


def test_the_pixel_size_follows_the_objective_and_depth_the_focus_direction(tmp_path):
    with load(write_rig(tmp_path, "FocusDirection,Z,-1")) as rig:
        draft = draft_profile(tmp_path / "mm.cfg", probe(rig))
    assert "# pixel_um = 1.0" in draft
    assert '# deeper = "-z"' in draft
    with Rig.open(write_rig(tmp_path, "FocusDirection,Z,-1", profile="pixel_um = 1.0")) as rig:
        assert rig.state.cautions == ()
        rig.call("lab:set_property", "Turret", "Label", "40x")
        run = start(rig, plan="z_plan: {range: 4, step: 1}", output=tmp_path / "s.zarr")
        run.wait()
    info = open_session(tmp_path / "s.zarr").info
    assert (info.pixel_um, info.volume.step_um) == (0.4, -1)
    assert "pixel_um = 1 is not used" in " ".join(run.prepared.notes)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "python_device", ["", "#py pyDevice,Out,lab,Nothing\n"], ids=["C++", "Python"]
)
def test_a_cfg_in_windows_1252_records_for_a_user_named_mueller(
    tmp_path, monkeypatch, python_device
):
    home = tmp_path / "Müller"
    home.mkdir()
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA", "TMPDIR", "TEMP", "TMP"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("PYMM_LOG_FILE", str(home / "core.log"))
    settings = "# 16 µm pixels\nLabel,Turret,2,60x à eau\nProperty,Cam,TriggerDevice,5 °C\n"

    def as_windows_saves(text):
        return (
            text.replace(",Cam,", ",Caméra,")
            .replace(",Cam\n", ",Caméra\n")
            .replace("\n", "\r\n")
            .encode("cp1252")
        )

    path = write_rig(home, settings, python_device, "camera.device = 'Caméra'", as_windows_saves)
    with Rig.open(path) as rig:
        rig.call("lab:set_property", "Turret", "Label", "60x à eau")
        rig.call("lab:set_property", "Caméra", "TriggerDevice", "")
        assert rig.state.camera.properties["TriggerDevice"] == "5 °C"
        start(rig, bursts=2, output=home / "s.zarr").wait()
    assert open_session(home / "s.zarr").burst_count == 2


def test_a_shutters_delay_is_waited_for_both_ways(tmp_path):
    with load(write_rig(tmp_path, "Delay,Light,150")) as rig:
        halt = Halt(rig.vitals, 1)
        began_s = now_s()
        with rig.lit(halt):
            opened_s = now_s()
            assert not rig.core.deviceBusy("Light")
        rig.await_shutter(halt)
        assert min(opened_s - began_s, now_s() - opened_s) >= 0.15
        assert rig.state().step_overhead_s == pytest.approx(0.3)


@pytest.mark.parametrize(("ceiling", "level"), [(4095, 1), (16383, 1), (65520, 16), (65535, 1)])
def test_clipping_is_noticed_whatever_bit_depth_the_camera_claims(ceiling, level):
    noise = np.random.default_rng(0).normal(0, 30, (128, 128)).round() * level
    clipped = np.minimum(ceiling + noise, ceiling).astype(np.uint16)
    assert saturated_share(clipped, 65535) == pytest.approx(0.5, abs=0.03)
    touching = (noise - noise.max() + ceiling).astype(np.uint16)
    assert saturated_share(touching, 65535) < 0.001


def test_a_colour_has_its_own_shutter_and_unsafe_presets_are_refused(tmp_path):
    presets = """ConfigGroup,Colour,Red,Core,Shutter,Light2
ConfigGroup,Colour,Red,Wheel,Label,Red
ConfigGroup,Colour,Red,Cam,Exposure,33
ConfigGroup,Colour,Green,Wheel,State,1
ConfigGroup,Colour,Binned,Cam,Binning,2
ConfigGroup,Colour,Open,Light2,State,1
ConfigGroup,Colour,Hot,DA,Voltage,5
Property,Core,ChannelGroup,Colour
"""
    devices = (
        "Device,Light2,DemoCamera,DShutter\nDevice,Wheel,DemoCamera,DWheel\n"
        "Device,DA,DemoCamera,D-DA\n"
    )
    laser = (
        "laser = { device = 'DA', property = 'Voltage', off_value = 0.5, power = 1, max_power = 2 }"
    )
    with load(write_rig(tmp_path, f"Label,Wheel,3,Red\n{presets}", devices, laser)) as rig:

        def seen():
            lit = [name for name in ("Light", "Light2") if rig.core.getShutterOpen(name)]
            volts = float(rig.core.getProperty("DA", "Voltage"))
            return lit, rig.core.getState("Wheel"), rig.camera.exposure_ms, volts

        before, halt = seen(), Halt(rig.vitals, 1)
        colours = rig.colours([Channel("Red"), Channel("Green")])
        with colours.restored():
            for name, wanted in [("Red", (["Light2"], 3, 33, 1)), ("Green", (["Light"], 1, 10, 1))]:
                colours.select(Channel(name), halt)
                with rig.lit(halt):
                    assert seen() == wanted
        for name, message in [
            ("Binned", "binning or region"),
            ("Open", "opens Light2"),
            ("Hot", "sets the laser"),
            ("Blue", "presets are Colour: Binned, Green, Hot, Open, Red"),
        ]:
            with pytest.raises(RigError, match=message):
                rig.try_channels(2, [Channel("Red"), Channel(name)])
        assert seen() == before == ([], 0, 10, 0.5)
        assert rig.camera.shape == (32, 48)
