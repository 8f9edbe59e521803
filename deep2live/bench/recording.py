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

_CHUNK_FRAMES = (1, 32)  # its default, and one burst like ours, which is quicker
_BACKENDS = {"tensorstore": "tensorstore", "acquire-zarr": "acquire_zarr"}  # and their modules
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
    """From the first exposure until the last frame is on disk. The camera waits for its reader."""
    backends = [
        name for name, module in _BACKENDS.items() if find_spec("ome_writers") and find_spec(module)
    ]
    with load_rig(side_px) as rig:
        microscope, bench = Microscope(rig, method="mean"), Bench.latest
        set_frame_rate(rig, 1e5)
        bench.reader_is_behind = lambda: rig.core.getRemainingImageCount() > _BACKLOG_FRAMES
        microscope.start(1).wait()  # renders the frames

        def frames_per_s(rival: tuple[str, int] | None, bursts: int) -> float:
            frame_count = bursts * microscope.pattern_count
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                output = Path(scratch) / "bench.ome.zarr"
                if rival is None:
                    with microscope.start(bursts, output=output) as run:
                        while run.recording:
                            time.sleep(0.01)
                        end_s = time.monotonic()
                else:
                    _record_with_mda(rig, *rival, frame_count, output)
                    end_s = time.monotonic()
                return frame_count / (end_s - bench.sequence_start_s)

        trial_bursts = max(burst_count // 20, 1)
        rivals = [
            max(((name, chunk) for name in backends), key=lambda r: frames_per_s(r, trial_bursts))
            for chunk in (_CHUNK_FRAMES if backends else ())
        ]
        rates = [[frames_per_s(r, burst_count) for r in (None, *rivals)] for _ in range(rounds)]
    ours, *theirs = map(statistics.median, zip(*rates, strict=True))
    work = f"Recording {side_px} x {side_px}, order check on"
    for (backend, chunk), rate in zip(rivals, theirs, strict=True):
        yield Row(work, ours, "frames/s", rate, f"MDA engine on {backend}, {chunk} per chunk.")
    if not rivals:
        yield Row(work, ours, "frames/s", note="The alternative needs the `bench` extra.")


def _record_with_mda(
    rig: Rig, backend: str, chunk_frames: int, frame_count: int, output: Path
) -> None:
    import useq
    from ome_writers import AcquisitionSettings

    settings = AcquisitionSettings.model_validate(
        {"root_path": str(output), "format": backend, "compression": "blosc-lz4"}
    )
    sequence = useq.MDASequence.model_validate({"time_plan": {"interval": 0, "loops": frame_count}})
    rig.dmd.arm()
    try:
        rig.shutter.open(unless=threading.Event())
        rig.core.mda.run(
            sequence, output=settings, dimension_overrides={"t": {"chunk_size": chunk_frames}}
        )
    finally:
        rig.shutter.close()
        rig.dmd.disarm()
