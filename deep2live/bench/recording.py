"""Recording flat out, against pymmcore-plus's own engine on the same camera."""

import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from deep2live.acquisition.microscope import Microscope
from deep2live.bench.rows import Row
from deep2live.hardware.core import connect
from deep2live.hardware.mock.bench import Bench
from deep2live.hardware.profile import load_profile
from deep2live.hardware.rig import Rig

_RIVALS = {"tensorstore": "tensorstore", "acquire-zarr": "acquire_zarr"}  # and their modules
_BACKLOG_FRAMES = 256


def load_rig(side_px: int) -> Rig:
    """The mock with pre-rendered frames, so that simulating them takes no core."""
    usual, changes = (
        load_profile(None),
        {"SensorSize": f"{side_px}x{side_px}", "Mode": "prerendered"},
    )
    camera = usual.camera.model_copy(update={"properties": usual.camera.properties | changes})
    profile = usual.model_copy(update={"camera": camera})
    return Rig(connect(profile), profile)


def set_frame_rate(rig: Rig, frames_per_s: float) -> None:
    """The light per frame stays the same, so the frames compress and verify as usual."""
    rig.camera.set_exposure_ms(1000 / frames_per_s)
    rig.set_mock(PeakPhotons=47 * 17.8 * frames_per_s / 1000)


def recording(folder: Path, side_px: int, burst_count: int, rounds: int) -> Iterator[Row]:
    rivals = [
        name for name, module in _RIVALS.items() if find_spec("ome_writers") and find_spec(module)
    ]
    rates: dict[str, list[float]] = {name: [] for name in ("deep2live", *rivals)}
    with load_rig(side_px) as rig:
        microscope = Microscope(rig, method="mean")
        set_frame_rate(rig, 1e5)
        Bench.latest.reader_is_behind = lambda: rig.core.getRemainingImageCount() > _BACKLOG_FRAMES
        microscope.prepare()
        frame_count = burst_count * microscope.pattern_count
        for name in list(rates) * rounds:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                output = Path(scratch) / "bench.ome.zarr"
                if name == "deep2live":
                    microscope.start(burst_count, output=output).wait()
                else:
                    _record_with_mda(rig, name, frame_count, output)
                rates[name].append(frame_count / (time.monotonic() - Bench.latest.sequence_start_s))
    medians = {name: statistics.median(values) for name, values in rates.items()}
    best = max(rivals, key=medians.__getitem__, default=None)
    note = (
        f"MDA engine, ome-writers on {best}" if best else "The alternative needs the `bench` extra."
    )
    yield Row(
        f"Recording {side_px} x {side_px}, order check on",
        medians["deep2live"],
        "frames/s",
        medians.get(best or ""),
        note,
    )


def _record_with_mda(rig: Rig, backend: str, frame_count: int, output: Path) -> None:
    import useq
    from ome_writers import AcquisitionSettings

    settings = AcquisitionSettings.model_validate(
        {"root_path": str(output), "format": backend, "compression": "blosc-lz4"}
    )
    sequence = useq.MDASequence.model_validate({"time_plan": {"interval": 0, "loops": frame_count}})
    rig.dmd.arm()
    try:
        rig.shutter.open(unless=threading.Event())
        # One chunk per burst, like ours, is its quickest setting.
        rig.core.mda.run(sequence, output=settings, dimension_overrides={"t": {"chunk_size": 32}})
    finally:
        rig.shutter.close()
        rig.dmd.disarm()
