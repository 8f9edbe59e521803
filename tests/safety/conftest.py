import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from deep2live import open_session
from deep2live.hardware.profile import DEVICE_CONFIGS

from helpers import ROOT, cli, command_line, published, small_profile, wait_until
from native import ADAPTERS, TEST_RIG, write_rig

DEVICES = """#py pyDevice,Shutter,logging_devices,Shutter
#py pyDevice,Laser,logging_devices,Laser
#py pyDevice,Saboteur,logging_devices,Saboteur"""
PRESETS = """#py ConfigGroup,System,Startup,Laser,Emission,on
#py ConfigGroup,System,Shutdown,Laser,Emission,off
"""


class Room:
    """A rig whose shutter logs, and the programs that a test starts on it."""

    def __init__(self, folder):
        self.folder, self.session = folder, folder / "s.zarr"
        self.started = []
        self.use_mock()

    def use_mock(self, extra="", **options):
        config = (DEVICE_CONFIGS / "mock.cfg").read_text()
        config = config.replace("#py pyDevice,Shutter,deep2live.hardware.mock,MockShutter", DEVICES)
        (self.folder / "mm.cfg").write_text(config + PRESETS)
        self.profile = small_profile(self.folder, extra, **{"exposure_ms": 5} | options)
        text = self.profile.read_text().replace(str(DEVICE_CONFIGS / "mock.cfg"), "mm.cfg")
        self.profile.write_text(text.replace("camera.frame_timeout_s = 1.5\n", ""))

    def use_native(self):
        write_rig(self.folder, TEST_RIG, extra="camera.exposure_ms = 5")

    def use_attached(self):
        """Each process that attaches gets pycromanager's Python back end, in place of a server."""
        self.use_native()
        self.profile.write_text("connection.kind = 'pycromanager'\ncamera.exposure_ms = 5")
        (self.folder / "pycromanager.py").write_text(
            "from mmpycorex import Core, create_core_instance\n"
            f"create_core_instance('{ADAPTERS}', '{self.folder / 'mm.cfg'}')\n"
        )

    def command(self, name, *options, **popen):
        return self._start(command_line(name, "--rig", self.profile, *options), **popen)

    def finished(self, name, *options, status=0, **run):
        """Run a command to its end, and return all that it says."""
        done = cli(name, "--rig", self.profile, *options, status=status, cwd=self.folder, **run)
        return done.stdout + done.stderr

    def script(self, code):
        """Run a file that has no `__main__` guard."""
        (self.folder / "script.py").write_text(code)
        return self._start([sys.executable, "script.py"])

    def _start(self, command, **popen):
        with (self.folder / "output.txt").open("a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} | popen
            self.started.append(subprocess.Popen(command, cwd=self.folder, **streams))
        return self.started[-1]

    @property
    def output(self):
        return (self.folder / "output.txt").read_text()

    @property
    def log(self):
        path = self.folder / "shutter.log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(float(time_s), state) for time_s, state in map(str.split, lines)]

    @property
    def states(self):
        return [state for _, state in self.log]

    def await_recording(self):
        wait_until(lambda: published(self.session / "log/bursts") >= 2)
        assert self.states[-1] == "open"

    def set_fault(self, name):
        (self.folder / "next-fault").write_text(name)
        (self.folder / "next-fault").replace(self.folder / "fault")

    def seconds_to_darkness(self, cause):
        seen, start_s = len(self.log), time.time()
        cause()
        wait_until(lambda: "shut" in self.states[seen:], 20)
        taken_s = self.log[self.states.index("shut", seen)][0] - start_s
        print(f"light off after {taken_s:.3f} s")
        return taken_s

    def readable_session(self):
        session = open_session(self.session)
        assert session.burst_count >= 2
        assert session.damage() == {}
        return session


@pytest.fixture
def room(tmp_path, monkeypatch):
    monkeypatch.setenv("SHUTTER_LOG", str(tmp_path / "shutter.log"))
    monkeypatch.setenv("FAULT_FILE", str(tmp_path / "fault"))
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    made = Room(tmp_path)
    yield made
    for process in made.started:
        process.kill()
        process.communicate()

    def survivors():
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(tmp_path) and process.pid != os.getpid():
                    yield process

    wait_until(lambda: not list(survivors()))  # every helper process ends by itself
