"""Follow docs/tutorial.md word for word, and renew its pictures.

Usage: xvfb-run -a -s "-screen 0 1280x720x24" python tools/follow_tutorial.py
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import ImageGrab

DOCS = Path(__file__).parents[1] / "docs"
PICTURES = {
    "cal-report.png": "tutorial-calibration.png",
    "mouse1/report.png": "tutorial-cells.png",
    "responses.png": "tutorial-responses.png",
}
_LOOKING_S = 12  # long enough for the window to open and show an image


def blocks(language):
    """Those of the steps after installing."""
    steps = (DOCS / "tutorial.md").read_text("utf-8").partition("\n## 2.")[2]
    return re.findall(f"```{language}\n(.*?)```", steps, re.S)


def with_this_python(command):
    program, *arguments = shlex.split(command)
    start = {"python": [sys.executable], "deep2live": [sys.executable, "-m", "deep2live"]}
    return start[program] + arguments


def follow(folder):
    """Take every step in this folder, and return what the last one prints."""
    (program,) = blocks("python")
    (folder / "responses.py").write_text(program, "utf-8")
    look, *commands = blocks("sh")
    # The first window stays open until its reader closes it.
    for command in [f"{look} --bursts 1", *commands]:
        printed = subprocess.check_output(with_this_python(command), cwd=folder, text=True)
    return printed


def photograph_the_window(folder):
    with subprocess.Popen(with_this_python(blocks("sh")[0]), cwd=folder) as looking:
        time.sleep(_LOOKING_S)
        ImageGrab.grab().save(DOCS / "images/tutorial-window.png")
        looking.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DEEP2LIVE_CACHE"] = scratch  # for the window's default settings
        (folder := Path(scratch) / "tutorial").mkdir()
        print(follow(folder))
        photograph_the_window(folder)
        for made, shown in PICTURES.items():
            shutil.copy(folder / made, DOCS / "images" / shown)
