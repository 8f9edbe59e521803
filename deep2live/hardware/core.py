"""Loading a Micro-Manager core in this process."""

import os
import tempfile
from pathlib import Path

# With Qt signals, a device event on the capture thread would depend on the window.
os.environ.setdefault("PYMM_SIGNALS_BACKEND", "psygnal")

from pymmcore import CMMCore
from pymmcore_plus import CMMCorePlus, find_micromanager

from deep2live.errors import RigError
from deep2live.hardware.profile import Profile
from deep2live.hardware.python_devices import UniMMCore


def connect(profile: Profile) -> CMMCorePlus:
    if profile.connection.kind == "pycromanager":
        from deep2live.hardware.attached import attach

        return attach(profile.connection)
    assert profile.config is not None
    if not profile.config.is_file():
        raise RigError(f"{profile.config} does not exist. Correct `config` in the rig profile.")
    # Micro-Manager reads bytes, so only a byte-order mark and the line ends are changed.
    content = profile.config.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    core = new_core(profile, python_devices=b"\n#py " in b"\n" + content)
    with tempfile.TemporaryDirectory() as folder:
        clean = Path(folder) / profile.config.name
        clean.write_bytes(content)
        try:
            core.loadSystemConfiguration(clean)
        except Exception as error:  # a Python device can raise anything
            reason = " ".join(str(error).split())
            raise RigError(
                f"{profile.config} did not load: {reason} {_remedy(reason, core)}"
            ) from error
    return core


def new_core(profile: Profile, *, python_devices: bool) -> CMMCorePlus:
    folders = [str(folder) for folder in profile.connection.adapter_folders]
    # Naming a folder stops pymmcore-plus from complaining that Micro-Manager is not installed.
    home = folders[0] if folders else _installed_folder() or str(Path(__file__).parent)
    core = (UniMMCore if python_devices else CMMCorePlus)(
        mm_path=home, adapter_paths=folders or [home]
    )
    core.enableStderrLog(False)
    # Nothing here listens to events, and one that arrives while Python exits aborts the process.
    CMMCore.registerCallback(core, None)
    return core


def _installed_folder() -> str | None:
    folders = find_micromanager(return_first=False)
    return find_micromanager() if folders else None


def _remedy(reason: str, core: CMMCorePlus) -> str:
    if "interface version" in reason.lower():
        return (
            f"This pymmcore has {core.getAPIVersionInfo()}. Install the pymmcore whose fourth "
            'version number is the adapter\'s, or set connection.kind = "pycromanager".'
        )
    if "adapter" in reason.lower():
        return (
            "Name Micro-Manager's folder in connection.adapter_folders, "
            "and install the vendor's driver."
        )
    return "Check that the devices are on, and that no other program has them open."
