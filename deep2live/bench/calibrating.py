"""The time and memory that `calibrate` takes on large sensors."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from deep2live.bench.memory import cost_of
from deep2live.bench.rows import Row
from deep2live.hardware.profile import load_profile


def calibrating(folder: Path, sides_px: list[int]) -> Iterator[Row]:
    """The whole command, on the mock rig with a square sensor of each size."""
    for side in sides_px:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            Path(scratch, "rig.toml").write_text(
                f"config = '{load_profile(None).config}'\n"
                f'camera.properties.SensorSize = "{side}x{side}"\n',
                "utf-8",
            )
            words = ["calibrate", "--rig", "rig.toml", "--yes", "-o", "cal.zarr"]
            cost = cost_of(words, Path(scratch))
        work, peak = f"calibrate, {side} x {side}", cost.peak
        yield Row(work, cost.seconds, "s")
        note = (
            f"At most {peak.own_mb:.0f} MB in the main process, and {peak.children_mb:.0f} MB in "
            "the rig's, which holds the simulator, and the guardian."
        )
        yield Row(f"{work}, peak memory", peak.total_mb, "MB", note=note)
