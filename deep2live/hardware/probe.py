"""Run as a child process by `doctor`: load a rig and print what it has, as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from pymmcore_plus import DeviceType

from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import Deep2LiveError
from deep2live.hardware.core import connect, new_core
from deep2live.hardware.devices import facts_about, library_of
from deep2live.hardware.profile import Profile, load_profile
from deep2live.hardware.rig import NO_SHUTTER, Rig, device_errors

MARK = "deep2live-probe:"  # drivers print to standard output too


def probe(path: Path | None) -> dict[str, Any]:
    found: dict[str, Any] = {"devices": [], "problems": []}
    try:
        profile = load_profile(path)
        found["problems"] += _missing_adapters(profile)
        core = connect(profile)
        found["devices"] = [
            {
                "label": label,
                "type": DeviceType(core.getDeviceType(label)).name,
                "adapter": library_of(core, label),
            }
            for label in core.getLoadedDevices()
            if label != "Core"
        ]
        with Rig(core, profile) as rig, device_errors():
            dmd_problems = rig.dmd.problems((profile.patterns or PatternDesign()).count)
            found["problems"] += rig.camera.problems() + dmd_problems * (profile.dmd.mode != "none")
            found["problems"] += [NO_SHUTTER] * (rig.shutter.label is None)
            found["rig"] = {
                "interface": core.getAPIVersionInfo(),
                "camera": rig.camera.label,
                "shape": rig.camera.shape,
                "exposure_ms": rig.camera.exposure_ms,
                "em_gain_property": rig.camera.em_gain
                and facts_about(core, rig.camera.label).em_gain_property,
                "dmd": getattr(rig.dmd, "label", None),
                "dmd_sequences": rig.dmd.follows_trigger and not dmd_problems,
                "shutter": rig.shutter.label,
                "pixel_um": rig.pixel_um and rig.pixel_um / rig.camera.binning,
            }
    except Deep2LiveError as error:
        found["problems"].append(str(error))
    return found


def _missing_adapters(profile: Profile) -> list[str]:
    """Loading stops at the first missing adapter, so look for all of them beforehand."""
    if profile.connection.kind != "pymmcore" or not (profile.config and profile.config.is_file()):
        return []
    lines = profile.config.read_text("utf-8-sig", errors="replace").splitlines()
    needed = {
        fields[2] for line in lines if len(fields := line.split(",")) > 2 and fields[0] == "Device"
    }
    core = new_core(profile, python_devices=False)
    return [
        f"The device adapter {name} is not installed. Install a Micro-Manager that has it, and "
        "name its folder in connection.adapter_folders."
        for name in sorted(needed - set(core.getDeviceAdapterNames()))
    ]


if __name__ == "__main__":
    print(f"\n{MARK}{json.dumps(probe(Path(sys.argv[1]) if sys.argv[1:] else None))}", flush=True)
