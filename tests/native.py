"""Rigs of C++ devices: the test adapter's, and Micro-Manager's own."""

import sys
from contextlib import closing

import pytest

from deep2live.hardware import core
from deep2live.hardware.devices import Devices
from deep2live.hardware.profile import load_profile
from deep2live.hardware.vitals import Vitals

from helpers import ROOT

ADAPTERS = ROOT / "build/adapters"
TEST_RIG = """Device,Cam,TestRig,Camera
Device,Slm,TestRig,Slm
Device,Light,TestRig,Shutter
Property,Core,Initialize,1
"""


def write_rig(folder, config, adapters=ADAPTERS, extra=""):
    """`config` is the text of the .cfg, or its bytes. Returns the profile's path."""
    if adapters == ADAPTERS and not (ADAPTERS.is_dir() and sys.platform == "linux"):
        pytest.skip("run tools/build_test_adapter.py")
    (folder / "mm.cfg").write_bytes(config if isinstance(config, bytes) else config.encode())
    (folder / "rig.toml").write_text(
        f"config = 'mm.cfg'\nconnection.adapter_folders = ['{adapters}']\n{extra}", "utf-8"
    )
    return folder / "rig.toml"


def load(path):
    """The devices in this process, as the rig process has them."""
    profile = load_profile(path)
    return closing(Devices(core.connect(profile), profile, Vitals.create()[0]))
