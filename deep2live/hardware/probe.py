"""What `doctor` asks the rig process."""

from typing import Any

from pymmcore_plus import DeviceType

from deep2live.calibration.patterns import PatternDesign
from deep2live.hardware.adapters import library_of
from deep2live.hardware.config_file import ConfigFile
from deep2live.hardware.core import new_core
from deep2live.hardware.devices import Devices
from deep2live.hardware.profile import Profile
from deep2live.hardware.state import NO_SHUTTER


def probe(devices: Devices) -> dict[str, Any]:
    core, profile, camera = devices.core, devices.profile, devices.camera
    state = devices.state()
    dmd_problems = devices.dmd.problems((profile.patterns or PatternDesign()).count)
    problems = camera.problems()
    if profile.dmd.mode != "none":
        problems += dmd_problems
    if state.shutter is None:
        problems.append(NO_SHUTTER)
    return {
        "devices": [
            {
                "label": str(label),
                "type": DeviceType(core.getDeviceType(label)).name,
                "adapter": library_of(core, label),
            }
            for label in core.getLoadedDevices()
            if label != "Core"
        ],
        "problems": problems,
        "rig": {
            "interface": core.getAPIVersionInfo(),
            "camera": camera.label,
            "shape": camera.shape,
            "exposure_ms": camera.exposure_ms,
            "em_gain_property": camera.gain_property,
            "dmd": getattr(devices.dmd, "label", None),
            "dmd_sequences": devices.dmd.follows_trigger and not dmd_problems,
            "shutter": state.shutter,
            "pixel_um": state.camera.pixel_um and state.camera.pixel_um / camera.binning,
        },
    }


def missing_adapters(profile: Profile) -> list[str]:
    """Loading stops at the first missing adapter, so look for all of them."""
    if profile.connection.kind != "pymmcore" or not (profile.config and profile.config.is_file()):
        return []
    installed = set(new_core(profile, python_devices=False).getDeviceAdapterNames())
    return [
        f"The device adapter {name} is not installed. Install a Micro-Manager that has it, and "
        "name its folder in connection.adapter_folders."
        for name in sorted(ConfigFile.read(profile.config).adapters - installed)
    ]
