"""Time and peak memory of the commands on short and long sessions (Linux)."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from deep2live.hardware.profile import DEVICE_CONFIGS

PROFILE = f"""config = '{DEVICE_CONFIGS / "mock.cfg"}'
camera.exposure_ms = 0.5
camera.properties = {{ SensorSize = "128x128", Mode = "prerendered", PeakPhotons = 1700 }}
"""
COMMANDS = [
    "live --headless --rig rig.toml --bursts {n} -o {n}.zarr",
    "reconstruct {n}.zarr -o {n}-again.zarr",
    "replay {n}.zarr --headless --speed max -o {n}-copy.zarr",
    "export {n}.zarr --raw -o {n}-raw.ome.tif",
    "export {n}.zarr -o {n}.nwb",
    "reconstruct {n}-raw.ome.tif --calibration {n}.zarr -o {n}.tif",
    "inspect {n}.zarr",
]


def measure(command, folder):
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "deep2live", *command.split()]
    child = subprocess.Popen(
        arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"`{command}` failed")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    print("| Command | 10 bursts | 100 bursts | 1,000 bursts |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rig.toml").write_text(PROFILE)
        for command in COMMANDS:
            cells = [measure(command.format(n=count), folder) for count in (10, 100, 1000)]
            print(f"| `{command.format(n='N')}` |", " | ".join(cells), "|", flush=True)
