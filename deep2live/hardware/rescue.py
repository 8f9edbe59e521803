"""Loading the shutter alone to close it, once the rig process has gone."""

from contextlib import suppress

from deep2live.hardware.claim import claimed
from deep2live.hardware.config_file import ConfigFile
from deep2live.hardware.core import apply_shutdown_preset, connect, watched
from deep2live.hardware.light import Light
from deep2live.hardware.profile import Profile
from deep2live.hardware.vitals import Vitals


def rescue(profile: Profile, shutter: str | None, vitals: Vitals) -> None:
    """Close the shutter if it may be open, and then apply the Shutdown preset."""
    with claimed(profile):
        try:
            if shutter is not None and vitals.lit:
                _close(profile, shutter, vitals)
        finally:  # the preset matters most when the shutter has failed
            if profile.connection.kind == "pymmcore":
                _shut_down(profile, vitals)
    vitals.holds_devices = False


def _close(profile: Profile, shutter: str, vitals: Vitals) -> None:
    core = connect(profile, {shutter})
    try:
        Light(core, shutter, vitals).force_off()
        with suppress(Exception):  # the light is off, and that was the job
            if profile.connection.kind == "pycromanager":
                core.stopSequenceAcquisition()
            core.waitForDevice(shutter)
    finally:
        watched(core, vitals).unloadAllDevices()


def _shut_down(profile: Profile, vitals: Vitals) -> None:
    assert profile.config is not None
    if labels := ConfigFile.read(profile.config).shutdown_devices:
        core = watched(connect(profile, labels), vitals)
        try:
            apply_shutdown_preset(core)
        finally:
            core.unloadAllDevices()
