"""Recording flat out, against pymmcore-plus's own engine on the same camera."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from deep2live.bench.rows import Row
from deep2live.clock import now_s
from deep2live.hardware.profile import load_profile
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import CameraChange
from deep2live.imaging.preparation import prepare
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings

_CHUNK_FRAMES = (1, 32)  # its default, and one burst like ours, which is quicker
_BACKENDS = {"tensorstore": "tensorstore", "acquire-zarr": "acquire_zarr"}  # and their modules
_IN_RIG = "deep2live.bench.in_rig:"


def load_rig(side_px: int) -> Rig:
    """The mock with pre-rendered frames, so that simulating them takes no core."""
    usual, changes = (
        load_profile(None),
        {"SensorSize": f"{side_px}x{side_px}", "Mode": "prerendered"},
    )
    camera = usual.camera.model_copy(update={"properties": usual.camera.properties | changes})
    profile = usual.model_copy(update={"camera": camera})
    return Rig(profile)


def set_frame_rate(rig: Rig, frames_per_s: float) -> None:
    """The light per frame stays the same, so the frames compress and verify as usual."""
    rig.change_camera(CameraChange(exposure_ms=1000 / frames_per_s))
    rig.set_mock(PeakPhotons=47 * 17.8 * frames_per_s / 1000)


def recording(folder: Path, side_px: int, burst_count: int, rounds: int) -> Iterator[Row]:
    """From the first exposure until the last frame is on disk. The camera waits for its reader."""
    backends = [
        name for name, module in _BACKENDS.items() if find_spec("ome_writers") and find_spec(module)
    ]
    with load_rig(side_px) as rig:
        first = prepare(rig, Settings(method="mean", bursts=1))
        set_frame_rate(rig, 1e5)
        rig.call(f"{_IN_RIG}make_camera_wait")
        Run(prepare(rig, first.settings, first)).wait()  # renders the frames

        def frames_per_s(rival: tuple[str, int] | None, bursts: int) -> float:
            frame_count = bursts * first.pattern_count
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                output = Path(scratch) / "bench.ome.zarr"
                if rival is None:
                    settings = first.settings.but(bursts=bursts, output=output)
                    with Run(prepare(rig, settings, first)) as run:
                        while run.recording:
                            time.sleep(0.01)
                        end_s = now_s()
                else:
                    job = rig.ticket(), *rival, frame_count, output
                    end_s = rig.call(f"{_IN_RIG}record_with_mda", *job)
                return frame_count / (end_s - float(rig.call(f"{_IN_RIG}sequence_start_s")))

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
