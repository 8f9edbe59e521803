"""Time and peak memory of every command and Python entry point, on small and large inputs (Linux).

Usage: python tools/scaling.py [SIDExPATTERNSxBURSTS ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DEVICE_CONFIGS = Path(__file__).resolve().parents[1] / "device_configs"
CASES = [
    "64x32x10",
    "326x32x10",
    "1024x32x10",
    "256x8x10",
    "256x256x10",
    "128x32x100",
    "128x32x1000",
]
PROFILE = """config = '{config}'
patterns.count = {count}
camera.exposure_ms = {exposure_ms}
camera.properties = {{ SensorSize = "{side}x{side}", Mode = "prerendered", PeakPhotons = {peak} }}
"""
COMMANDS = {
    "doctor": "doctor --rig rig.toml",
    "calibrate": "calibrate --rig rig.toml --yes -o cal.zarr",
    "live": "live --headless --rig rig.toml --calibration cal.zarr --bursts {bursts} -o s.zarr",
    "replay": "replay s.zarr --headless --speed max -o copy.zarr",
    "inspect": "inspect s.zarr",
    "export --raw": "export s.zarr --raw -o raw.ome.tif",
    "export to NWB": "export s.zarr -o s.nwb",
    "reconstruct a session": "reconstruct s.zarr -o again.zarr",
    "reconstruct a TIFF": "reconstruct raw.ome.tif --calibration cal.zarr -o images.tif",
    "simulate one burst": "simulate -o sim --size {side} {side} --pattern-count {count}",
    "evaluate once": "evaluate --calibration cal.zarr --bursts=1 --specimen=twigs --depth-sl=4",
}


def measure(command, folder):
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "deep2live", *command.split()]
    log = Path(folder, "log.txt")
    with log.open("w") as output:
        child = subprocess.Popen(arguments, cwd=folder, stdout=output, stderr=output)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"`{command}` failed:\n{log.read_text()}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def measure_case(case, folder):
    side, count, bursts = map(int, case.split("x"))
    exposure_ms = 2.5 * max(side / 256, 0.5) ** 2
    values = {"side": side, "count": count, "bursts": bursts, "exposure_ms": exposure_ms}
    profile = PROFILE.format(config=DEVICE_CONFIGS / "mock.cfg", peak=800 / exposure_ms, **values)
    Path(folder, "rig.toml").write_text(profile)
    cells = {name: measure(command.format(**values), folder) for name, command in COMMANDS.items()}
    # In a child, because a process's peak memory is passed on to the ones that it starts.
    arguments = [sys.executable, __file__, "--python", folder]
    return cells | json.loads(subprocess.check_output(arguments))


def measure_python(folder):
    import deep2live
    from deep2live.bench.rows import median_ms

    session = deep2live.open_session(Path(folder, "s.zarr"))
    burst, reconstruct = session.burst(0), deep2live.Reconstructor(session.calibration)
    works = {
        "open_session, and read a burst": lambda: deep2live.open_session(session.path).burst(0),
        "Reconstructor()": lambda: deep2live.Reconstructor(session.calibration),
        "reconstruct(burst)": lambda: reconstruct(burst),
    }
    times_ms = median_ms(list(works.values()), 1)
    return {name: f"{ms:.1f} ms" for name, ms in zip(works, times_ms, strict=True)}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--python"]:
        sys.exit(print(json.dumps(measure_python(sys.argv[2]))))
    columns = {}
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            columns[case] = measure_case(case, folder)
    print("| |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for name in columns[case]:
        print(f"| `{name}` |", " | ".join(column[name] for column in columns.values()), "|")
