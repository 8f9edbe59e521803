"""The first start after installing, when numba has compiled nothing yet."""

import os
import subprocess
import sys

import pytest

from helpers import command_line, small_profile

NOT_LISTED = """
import sys
from pathlib import Path
from numba.core.dispatcher import Dispatcher
from deep2live.hardware.rig import Rig
from deep2live.imaging import compiling, preparation, settings

def loaded():
    modules = [module for name, module in sys.modules.items() if name.startswith("deep2live")]
    kernels = {one for m in modules for one in vars(m).values() if isinstance(one, Dispatcher)}
    return {f"{one.py_func.__name__}{types}" for one in kernels for types in one.signatures}

with Rig.open(Path(sys.argv[1])) as rig:
    for listed in compiling.listed_kernels():
        compiling.load_kernel(listed)
    before = loaded()
    preparation.prepare(rig, settings.Settings())
print(*loaded() - before, sep="\\n", end="")
"""
AT_ONCE = """
import sys
from qtpy.QtWidgets import QApplication
from deep2live.cli import starting

def shown():
    return [window.text() for window in QApplication.topLevelWidgets() if window.isVisible()]

with starting.Starting(headless=False):
    print(shown(), "numpy" in sys.modules)
print(shown())
"""


def test_the_terminal_and_a_window_say_something_before_anything_slow_is_loaded():
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, "-c", AT_ONCE], env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.stderr.startswith("Starting.")
    assert done.stdout.splitlines() == ["['<h2>deep2live</h2>Starting…'] False", "[]"]


@pytest.mark.slow
def test_the_list_of_kernels_is_up_to_date(tmp_path):
    command = [sys.executable, "-c", NOT_LISTED, small_profile(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), f"Run tools/list_kernels.py.\n{done.stderr}"


@pytest.mark.slow
def test_only_the_first_start_compiles_and_it_says_so(tmp_path):
    caches = dict.fromkeys(("NUMBA_CACHE_DIR", "DEEP2LIVE_CACHE"), str(tmp_path))
    environment = os.environ | caches | {"QT_QPA_PLATFORM": "offscreen", "NUMBA_DEBUG_CACHE": "1"}
    command = command_line("live", "--rig", small_profile(tmp_path), "--bursts", 2)
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert "Only the first start does this" in first.stderr
    assert "Compiling" not in second.stderr
    assert all("2 bursts, 0 flagged" in done.stderr for done in (first, second))
    # This is the main process's own log, so what it loads from an empty cache is a helper's work.
    assert "data loaded" in first.stdout or os.cpu_count() == 1
    assert "data saved" not in second.stdout + second.stderr
