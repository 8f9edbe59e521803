"""Loading a Micro-Manager core in this process."""

import locale
import math
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

# With Qt signals, a device event would need an event loop.
os.environ.setdefault("PYMM_SIGNALS_BACKEND", "psygnal")

from pymmcore import CMMCore
from pymmcore_plus import CMMCorePlus, find_micromanager

from deep2live.clock import now_s
from deep2live.errors import DeviceError, RigError
from deep2live.hardware.adapters import await_rest
from deep2live.hardware.attached import AttachedCore, attach
from deep2live.hardware.config_file import SHUTDOWN_PRESET, ConfigFile
from deep2live.hardware.profile import Profile
from deep2live.hardware.python_devices import UniMMCore
from deep2live.hardware.vitals import Vitals

type PresetSettings = dict[tuple[str, str], str]  # values, by device and property
_SHUTDOWN_TIMEOUT_S = 5
_OLDEST_INTERFACE = 74  # of the pymmcore releases that pymmcore-plus works with


def connect(profile: Profile, labels: set[str] | None = None) -> CMMCorePlus:
    """Load the rig; or of it only `labels`, and what those need."""
    if profile.connection.kind == "pycromanager":
        return attach(profile.connection)
    assert profile.config is not None
    config = ConfigFile.read(profile.config)
    if labels is not None:
        config = config.only(labels)
    core = new_core(profile, python_devices=config.has_python_devices)
    with tempfile.TemporaryDirectory() as folder:
        clean = Path(folder) / profile.config.name
        clean.write_bytes(config.content)
        try:
            core.loadSystemConfiguration(clean)
        except Exception as error:  # a Python device can raise anything
            reason = one_line(error)
            raise RigError(
                f"{profile.config} did not load: {reason} {_remedy(reason, core)}"
            ) from error
    return core


def apply_shutdown_preset(core: CMMCorePlus) -> None:
    """Where labs turn their lasers off. Unloading never applies it.

    Each setting is made by itself, so that one device that fails leaves no other on.
    """
    if not core.isConfigDefined(*SHUTDOWN_PRESET):
        return
    settings = preset_settings(core, *SHUTDOWN_PRESET)
    failures = apply_settings(core, settings)
    with suppress(RigError):  # unloading must go on
        await_rest(core, {label for label, _ in settings} - {"Core"}, _SHUTDOWN_TIMEOUT_S, None)
    if failures:
        raise RigError(f"The Shutdown preset could not set {failures}. Turn that off by hand.")


def preset_settings(core: CMMCorePlus, group: str, preset: str) -> PresetSettings:
    rows = (tuple(setting)[:3] for setting in core.getConfigData(group, preset))
    return {(str(label), str(name)): str(value) for label, name, value in rows}


def apply_settings(core: CMMCorePlus, settings: PresetSettings) -> str:
    """Make each setting, whatever becomes of the others. Returns a list of those that failed."""
    failures: dict[tuple[str, str], str] = {}
    for keys in (settings, failures):  # twice, since a setting may depend on a later one
        for label, name in list(keys):
            try:
                core.setProperty(label, name, settings[label, name])
                failures.pop((label, name), None)
            except Exception as error:
                failures[label, name] = getattr(error, "reason", None) or one_line(error)
    return ", ".join(f"{label}.{name} ({why})" for (label, name), why in failures.items())


def on_own_line(core: CMMCorePlus) -> CMMCorePlus:
    """The core for another thread. Attached, its calls would otherwise queue behind the others'."""
    return cast(CMMCorePlus, core.on_new_socket()) if isinstance(core, AttachedCore) else core


class _Watched:
    def __init__(self, core: CMMCorePlus, vitals: Vitals) -> None:
        self._core = core
        self._vitals = vitals

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method, vitals = getattr(self._core, name), self._vitals

        def call(*arguments: Any) -> Any:
            vitals.call_began_s = now_s()
            try:
                return method(*arguments)
            except RigError:
                raise
            except Exception as error:  # a Python device can raise anything
                raise DeviceError(one_line(error)) from error
            finally:
                vitals.call_began_s = math.inf

        setattr(self, name, call)
        return call


def watched(core: CMMCorePlus, vitals: Vitals) -> CMMCorePlus:
    """The core for one thread. Its calls are timed, and they alone raise a DeviceError."""
    return cast(CMMCorePlus, _Watched(core, vitals))


def one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def new_core(profile: Profile, *, python_devices: bool) -> CMMCorePlus:
    if sys.platform == "win32":  # or the core cannot open its log under C:\Users\Müller
        locale.setlocale(locale.LC_CTYPE, ".UTF8")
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
        attaching = 'set connection.kind = "pycromanager" to attach to a running Micro-Manager'
        versions = re.findall(r"\d+", reason.lower().partition("interface version")[2])[:2]
        if any(int(version) < _OLDEST_INTERFACE for version in versions):
            return (
                f"No pymmcore below interface {_OLDEST_INTERFACE} can be used, so {attaching}, "
                "or get a newer adapter."
            )
        return (
            f"This pymmcore has {core.getAPIVersionInfo()}. Install the pymmcore whose fourth "
            f"version number is the adapter's, or {attaching}."
        )
    if "adapter" in reason.lower():
        return (
            "Name Micro-Manager's folder in connection.adapter_folders, "
            "and install the vendor's driver."
        )
    return "Check that the devices are on, and that no other program has them open."
