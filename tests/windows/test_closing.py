"""Closing the console and logging off, done to a real run in the way that Windows does them.

Wine has neither event, so the tests give the notice themselves, and then end the process.
"""

import ctypes
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from ctypes import wintypes

import psutil
import pytest

from deep2live import open_session, windows
from deep2live.clock import now_s
from deep2live.hardware.profile import DEVICE_CONFIGS

from helpers import ROOT, command_line, published, small_profile, start, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="these are Windows' own events")

TIME_TO_CLOSE_MS = 5000
LOGGING_DEVICES = """#py pyDevice,Shutter,logging_devices,Shutter
#py pyDevice,Lamp,logging_devices,Laser"""


def interpreter_id(process):
    """In a virtual environment, python.exe only launches the real one, which gets the notices."""
    if sys.prefix == sys.base_prefix:
        return process.pid
    (interpreter,) = psutil.Process(process.pid).children()
    return interpreter.pid


def close_the_console(process_id):
    """Windows starts a thread in the process, which calls its console handlers."""
    import _winapi

    kernel32 = ctypes.WinDLL("kernel32")
    kernel32.CreateRemoteThread.restype = wintypes.HANDLE
    routine, close_event = ctypes.WinDLL("kernelbase").CtrlRoutine, ctypes.c_void_p(2)
    handle = wintypes.HANDLE(_winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, process_id))
    thread = kernel32.CreateRemoteThread(handle, None, None, routine, close_event, 0, None)
    _winapi.WaitForSingleObject(thread, TIME_TO_CLOSE_MS)


def log_off(process_id):
    """Windows asks each top-level window of the process, and then tells it."""
    user32, own_windows = ctypes.WinDLL("user32"), []

    @ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.HWND, wintypes.LPARAM)
    def collect(window, _):
        owner = wintypes.DWORD()
        user32.GetWindowThreadProcessId(wintypes.HWND(window), ctypes.byref(owner))
        own_windows.extend([wintypes.HWND(window)] * (owner.value == process_id))
        return True

    user32.EnumWindows(collect, None)
    for message, is_ending in [(0x11, 0), (0x16, 1)]:  # WM_QUERYENDSESSION, WM_ENDSESSION
        for window in own_windows:
            user32.SendMessageTimeoutW(window, message, is_ending, None, 0, TIME_TO_CLOSE_MS, None)


@contextmanager
def recording(folder):
    """`deep2live live` for a user named Müller, on a mock whose shutter and lamp keep a log."""
    mock_shutter = "#py pyDevice,Shutter,deep2live.hardware.mock,MockShutter"
    config = (DEVICE_CONFIGS / "mock.cfg").read_text().replace(mock_shutter, LOGGING_DEVICES)
    (folder / "mm.cfg").write_text(config + "#py ConfigGroup,System,Shutdown,Lamp,Emission,off\n")
    profile = small_profile(folder, exposure_ms=10, Mode="prerendered")
    text = profile.read_text().replace(str(DEVICE_CONFIGS / "mock.cfg"), "mm.cfg")
    profile.write_text(text.replace("camera.frame_timeout_s = 1.5\n", ""))
    homes = ("USERPROFILE", "LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA", "TEMP", "TMPDIR")
    environment = os.environ | dict.fromkeys((*homes, "DEEP2LIVE_CACHE"), str(folder))
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    environment["SHUTTER_LOG"] = str(folder / "shutter.log")
    environment["FAULT_FILE"] = str(folder / "fault")
    environment.pop("PYTEST_CURRENT_TEST")  # or pymmcore-plus would keep no log there
    command = command_line("live", "--headless", "--rig", profile, "--method", "mean")
    with subprocess.Popen(
        [*command, "-o", folder / "s.zarr"], env=environment, stdin=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(
                lambda: published(folder / "s.zarr/log/bursts") or process.poll() is not None, 120
            )
            assert process.poll() is None, "it did not start"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("notice", [close_the_console, log_off])
def test_the_light_is_off_and_the_session_closed_before_windows_ends_the_process(tmp_path, notice):
    folder = tmp_path / "Müller"
    folder.mkdir()
    with recording(folder) as process:
        began_s = now_s()
        notice(interpreter_id(process))
        print(f"closed in {now_s() - began_s:.2f} s")
        states = (folder / "shutter.log").read_text().split()[1::2]
    since_opening = states[len(states) - states[::-1].index("open") :]
    assert {"shut", "off"} <= set(since_opening)
    session = open_session(folder / "s.zarr")
    assert (session.info.complete, session.damage()) == (True, {})


def test_the_pc_is_kept_awake_for_as_long_as_a_run_lasts(mock_rig, monkeypatch):
    real, requests = windows._kernel32.SetThreadExecutionState, []

    def noted(state):
        if threading.current_thread().name == "supervisor":  # a request lasts as long as its thread
            requests.append(state.value)
        return real(state)

    monkeypatch.setattr(windows._kernel32, "SetThreadExecutionState", noted)
    continuous, system_required = 0x80000000, 1
    rig = mock_rig(exposure_ms=10)
    with start(rig, pattern_count=1) as run:
        wait_until(lambda: run.status().bursts)
        assert requests == [continuous | system_required]
    wait_until(lambda: len(requests) == 2)
    assert requests[1] & continuous
