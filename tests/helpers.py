import csv
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from deep2live import Deep2LiveError, open_session
from deep2live.cli import app
from deep2live.hardware.mock.imager import Imager
from deep2live.hardware.mock.table import Faults
from deep2live.hardware.profile import DEVICE_CONFIGS, MOCK_PROFILE
from deep2live.imaging.preparation import prepare
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings

ROOT = Path(__file__).parents[1]
REFERENCE = Path(os.environ.get("DEEP2LIVE_REFERENCE", ROOT.parent / "shared/data"))
THOROUGH = bool(os.environ.get("DEEP2LIVE_THOROUGH"))
STILL_MOCK = dict.fromkeys(
    ("BreathingUm", "OtherPlanesUm", "PatternShiftUm", "PatternBlurUm", "Flicker"), 0
)
LASER = "[laser]" + MOCK_PROFILE.read_text().partition("[laser]")[2]
needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason="no reference data")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def small_profile(folder, extra="", exposure_ms=2, **properties):
    """A mock that is nine times as fast as the default, with the same light per frame."""
    properties = {
        "SensorSize": "128x96",
        "Specimen": "vessels",
        "PeakPhotons": 47 * 17.8 / exposure_ms,
    } | properties
    inline = ", ".join(f"{name} = {json.dumps(value)}" for name, value in properties.items())
    path = folder / "rig.toml"
    path.write_text(
        f"config = '{DEVICE_CONFIGS / 'mock.cfg'}'\npixel_um = 0.33\nshutter.opening_ms = 0\n"
        f"camera.exposure_ms = {exposure_ms}\ncamera.frame_timeout_s = 1.5\n"
        f"camera.properties = {{ {inline} }}\n{extra}\n"
    )
    return path


class Table:
    """The mock's optical table, whose attributes are read and set in the rig process."""

    def __init__(self, rig):
        vars(self)["rig"] = rig

    def __getattr__(self, name):
        return self.rig.call("lab:read_table", name)

    def __setattr__(self, name, value):
        self.rig.call("lab:write_table", name, value)

    @property
    def imager(self):
        return Imager(self.scene)


def truth_of(rig, burst, frame_count=32):
    """What a point scan would have shown of the breathing mock, during one burst of a run."""
    exposure_s = rig.state.camera.exposure_ms / 1000
    return Table(rig).imager.truth(exposure_s * (frame_count * burst + np.arange(frame_count)))


def start(source, analysis=None, faults=None, **settings):
    """`faults` begin after the mock has calibrated itself."""
    prepared = prepare(source, Settings(**settings))
    if faults is not None:
        Table(source).faults = Faults(**faults)
    return Run(prepared, analysis)


def recorded_by(run):
    run.wait()
    return open_session(run.sessions[0])


def command_line(*arguments):
    return [sys.executable, "-m", "deep2live", *map(str, arguments)]


def without_display():
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    return {name: value for name, value in os.environ.items() if name not in hidden}


def cli(*arguments, status=0, **options):
    done = subprocess.run(
        command_line(*arguments), capture_output=True, text=True, env=without_display(), **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_here(*arguments):
    """The exit status and the text of a command that runs in this process."""
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if isinstance(result.exception, Deep2LiveError):  # only our own errors are shown as one line
        return 1, result.output + str(result.exception)
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return result.exit_code, result.output


def wait_until(condition, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.005)


def interrupt_at(count):
    """An `on_progress` that presses Ctrl-C once that many steps are done."""

    def interrupt(done, _):
        if done >= count:
            raise KeyboardInterrupt

    return interrupt


def published(array_folder):
    with suppress(FileNotFoundError, PermissionError):  # Windows refuses it while it is replaced
        return json.loads((array_folder / "zarr.json").read_text())["shape"][0]
    return 0


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
