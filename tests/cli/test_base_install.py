"""deep2live in an environment that holds its dependencies, and none of its extras."""

import json
import subprocess
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import tifffile
from packaging.requirements import Requirement

from helpers import ROOT, posix_only, small_profile, without_display

pytestmark = posix_only  # the environment is made of symbolic links

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def installed_for(requirements, extras=()):
    """The distributions that pip would install for these requirements."""
    for wanted in map(Requirement, requirements):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in ["", *extras]):
            found = distribution(wanted.name)
            yield found
            yield from installed_for(found.requires or [], wanted.extras)


@pytest.fixture(scope="module")
def base_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    venv.create(folder, symlinks=True)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    needed = [distribution("deep2live"), *installed_for(PROJECT["dependencies"])]
    for found in {one.name: one for one in needed}.values():
        for name in {file.parts[0] for file in found.files} - {"..", "deep2live"}:
            if not (libraries / name).is_symlink():
                (libraries / name).symlink_to(found.locate_file(name))
    return folder / "bin/python"


@pytest.fixture
def run(base_python, tmp_path):
    def in_base(*arguments, status=0):
        done = subprocess.run(
            [base_python, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=without_display() | {"PYTHONPATH": str(ROOT), "QT_QPA_PLATFORM": "offscreen"},
        )
        assert done.returncode == status, done.stderr
        return done.stdout

    return in_base


# One process takes all of a test's commands, since most of a command's time goes on imports.
COMMANDS = """
import json, sys
from deep2live import Deep2LiveError
from deep2live.cli import app

for command in sys.argv[1:]:
    try:
        ending = app(command.split(), standalone_mode=False) or 0
    except Deep2LiveError as error:
        ending = str(error)
    print("ended:", json.dumps(ending))
"""
CLOSE_THE_VIEWER = """
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication
application = QApplication([])
QTimer.singleShot(500, application.quit)
"""


def endings(output):
    return [json.loads(line[6:]) for line in output.splitlines() if line.startswith("ended:")]


def test_a_days_work_needs_no_extra(run, tmp_path):
    small_profile(tmp_path, Specimen="somata")
    commands = [
        "doctor --rig rig.toml",
        "calibrate --rig rig.toml --yes -o cal.zarr",
        "live --rig rig.toml --calibration cal.zarr --bursts 4 -o s.zarr",
        "replay s.zarr --headless --speed max",
        "reconstruct s.zarr -o images.tif",
        "analyse s.zarr -o cells",
        "export s.zarr -o raw.ome.tif",
    ]
    assert endings(run("-c", COMMANDS, *commands)) == [0] * len(commands)
    assert tifffile.imread(tmp_path / "images.tif").shape == (4, 96, 128)
    assert (tmp_path / "cal-report.png").is_file()
    assert (tmp_path / "cells/traces.csv").is_file()
    assert endings(run("-c", CLOSE_THE_VIEWER + COMMANDS, "view s.zarr")) == [0]


def test_each_feature_of_an_extra_asks_for_it(run, tmp_path, recorded):
    frames = np.random.default_rng(0).poisson(300, (32, 96, 128)).astype("u2")
    tifffile.imwrite(tmp_path / "lzw.tif", frames, compression="lzw")
    for name in ("a.sif", "a.fits", "weights.pth"):
        (tmp_path / name).write_bytes(b"?")
    (tmp_path / "attach.toml").write_text("connection.kind = 'pycromanager'")
    given = set(tmp_path.iterdir())
    (tmp_path / "s.zarr").symlink_to(recorded)
    needs = {
        "live --headless --rig attach.toml": "attach",
        "reconstruct a.sif --calibration s.zarr -o out.tif": "cameras",
        "reconstruct a.fits --calibration s.zarr -o out.tif": "cameras",
        "reconstruct s.zarr --scheduler unused -o out.tif": "cluster",
        "reconstruct lzw.tif --calibration s.zarr -o out.tif": "codecs",
        "evaluate": "evaluate",
        "export s.zarr -o s.nwb": "nwb",
        "train -o model": "train",
        "import-model weights.pth -o model.onnx": "train",
        "reconstruct s.zarr --method deep-wavelet -o out.tif": "wavelet",
    }
    errors = endings(run("-c", COMMANDS, *needs))
    for (command, extra), error in zip(needs.items(), errors, strict=True):
        assert f'pip install ".[{extra}]"' in str(error), command
        assert extra in PROJECT["optional-dependencies"]
    assert set(tmp_path.iterdir()) == given | {tmp_path / "s.zarr"}
