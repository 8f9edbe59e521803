"""Time and memory of every command and Python entry point, on small and large recordings.

Usage: python tools/scaling.py [WIDTHxHEIGHTxPATTERNSxBURSTS ...]

It prints two Markdown tables. The usual sizes take about four minutes on two cores.
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

import deep2live
from deep2live.bench.memory import cost_of
from deep2live.bench.rows import median_ms
from deep2live.hardware.profile import DEVICE_CONFIGS

USUAL_CASES = ["326x250x32x20", "512x512x32x10", "1024x1024x32x4", "128x128x32x300"]
STACK_PLANES = 16
PROFILE = """config = '{config}'
patterns.count = {patterns}
camera.exposure_ms = {exposure_ms}
[camera.properties]
SensorSize = "{width}x{height}"
Specimen = "somata"
Mode = "prerendered"
PeakPhotons = {peak_photons}
"""
COMMANDS = {
    "`doctor`": "doctor --rig rig.toml",
    "`calibrate`": "calibrate --rig rig.toml --yes -o cal.zarr",
    "`live`, recording at the mock camera's pace": (
        "live --headless --rig rig.toml --calibration cal.zarr --bursts {bursts} -o s.zarr"
    ),
    "`replay` at full speed, recording a copy": "replay s.zarr --headless --speed max -o copy.zarr",
    "`inspect`": "inspect s.zarr",
    "`export` the raw frames to OME-TIFF": "export s.zarr --raw -o raw.ome.tif",
    "`export` the images to NWB": "export s.zarr -o s.nwb",
    "`reconstruct` the session": "reconstruct s.zarr -o again.zarr",
    "`reconstruct` the TIFF": "reconstruct raw.ome.tif --calibration cal.zarr -o images.tif",
    "`analyse` the session": "analyse s.zarr -o cells",
    f"`volume`, one stack of {STACK_PLANES} planes": "volume stack.tif -o volume.tif",
    "`simulate` one burst": "simulate -o sim --size {height} {width} --pattern-count {patterns}",
}


class Case(NamedTuple):
    width: int
    height: int
    patterns: int
    bursts: int

    def __str__(self):
        size = f"{self.width} x {self.height} pixels"
        return f"{size}, {self.bursts:,} bursts of {self.patterns} frames"


def write_inputs(case, folder):
    # The mock camera gives as many pixels a second as 256 x 256 at 400 frames/s.
    exposure_ms = 2.5 * max(case.width * case.height / 256**2, 0.5)
    profile = PROFILE.format(
        config=DEVICE_CONFIGS / "mock.cfg",
        exposure_ms=exposure_ms,
        peak_photons=800 / exposure_ms,
        **case._asdict(),
    )
    (folder / "rig.toml").write_text(profile, "utf-8")
    stack = np.random.default_rng(0).poisson(20, (STACK_PLANES, case.height, case.width))
    tifffile.imwrite(folder / "stack.tif", (stack + 100).astype(np.uint16))


def time_commands(case, folder):
    cells = {}
    for name, command in COMMANDS.items():
        cost = cost_of(command.format(**case._asdict()).split(), folder)
        cells[name] = f"{cost.seconds:.1f} s, {cost.peak.total_mb:,.0f} MB"
        print(f"{case}: {name}: {cells[name]}", file=sys.stderr)
    return cells


def time_python(folder):
    session = deep2live.open_session(folder / "s.zarr")
    burst, reconstruct = session.burst(0), deep2live.Reconstructor(session.calibration)
    works = {
        "Open the session and read a burst": lambda: deep2live.open_session(session.path).burst(0),
        "Make a `Reconstructor`": lambda: deep2live.Reconstructor(session.calibration),
        "Reconstruct one burst": lambda: reconstruct(burst),
    }
    times_ms = median_ms(list(works.values()), seconds=1)
    return {name: f"{ms:,.1f} ms" for name, ms in zip(works, times_ms, strict=True)}


def print_table(caption, heading, columns):
    print(f"{caption}\n")
    print("|", " | ".join([heading, *map(str, columns)]), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name in next(iter(columns.values())):
        print("|", " | ".join([name, *(column[name] for column in columns.values())]), "|")
    print()


def main():
    commands, calls = {}, {}
    for text in sys.argv[1:] or USUAL_CASES:
        case = Case(*map(int, text.split("x")))
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(case, Path(scratch))
            commands[case] = time_commands(case, Path(scratch))
            calls[case] = time_python(Path(scratch))
    print_table(
        "Each cell gives a command's time, start-up included, and the most memory that its "
        "processes held together.",
        "Command",
        commands,
    )
    print_table("Each cell gives the median time of one call.", "In Python", calls)


if __name__ == "__main__":
    main()
