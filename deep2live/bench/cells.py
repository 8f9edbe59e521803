"""How quickly cells are traced: live in every frame, and by `analyse`."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile

from deep2live.bench.memory import cost_of
from deep2live.bench.mock_rig import cells_on_a_grid, load_rig
from deep2live.bench.rows import Row
from deep2live.clock import now_s
from deep2live.errors import RigError
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings
from deep2live.physics.life import Life
from deep2live.physics.optics import Optics
from deep2live.simulation.experiment import Experiment
from deep2live.simulation.rig import FRAME_S
from deep2live.storage.calibration_file import save_calibration

PIXEL_UM = 0.65


def live_cells(folder: Path, side_px: int, count: int, seconds: float) -> Row:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        delays_ms, share = live_delays_ms(Path(scratch) / "s.zarr", side_px, count, seconds)
    note = f"Median {np.median(delays_ms):.1f} ms; {share:.1%} of the frames."
    work = f"Frame to {count} cells, 99th percentile"
    return Row(work, float(np.percentile(delays_ms, 99)), "ms", note=note)


def analysing(folder: Path, side_px: int, burst_count: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        film_cortex(Path(scratch), side_px, burst_count)
        analyse_seconds(Path(scratch), "warm")
        seconds = analyse_seconds(Path(scratch), "timed")
    frame_count = 32 * burst_count
    yield Row(
        f"analyse, {frame_count} frames of {side_px} x {side_px}",
        seconds,
        "s",
        frame_count * FRAME_S,
        "The alternative is the recording's own length.",
    )


def live_delays_ms(
    output: Path, side_px: int, count: int, seconds: float
) -> tuple[list[float], float]:
    """From each frame reaching the PC to a callback, while recording; and the share delivered."""
    analysis = LiveAnalysis(cells_on_a_grid(side_px, count), trace_frames=True)
    delays_ms: list[float] = []
    frames: list[int] = []
    with load_rig(side_px) as rig, Run(prepare(rig, Settings()), analysis) as run:
        run.subscribe_to_frames(lambda sample: frames.append(sample.frame))
        while not frames:
            if run.wait(0.1) or run.warning:
                raise RigError(f"The cells were not traced. {run.warning}")
        run.record(output)
        frames.clear()
        run.subscribe_to_frames(lambda s: delays_ms.append(1000 * (now_s() - s.captured_s)))
        run.wait(seconds)
        analysis.trace_frames = False  # or the session would be analysed afterwards
    return delays_ms, len(frames) / (frames[-1] - frames[0] + 1)


def film_cortex(folder: Path, side_px: int, burst_count: int) -> None:
    """Write movie.tif and its calibration.zarr: an awake animal at 3 scattering lengths."""
    optics = Optics(pixel_um=PIXEL_UM)
    experiment = Experiment(3, shape=(side_px, side_px), optics=optics, life=Life.awake())
    shots = islice(experiment.time_series("cortex", 0), burst_count)
    tifffile.imwrite(folder / "movie.tif", np.concatenate([shot.burst for shot in shots]))
    save_calibration(experiment.calibration, folder / "calibration.zarr")


def analyse_seconds(folder: Path, output: str) -> float:
    """Of the whole command, with its start-up."""
    words = f"analyse movie.tif --calibration calibration.zarr --pixel-um {PIXEL_UM} -o {output}"
    command = [*words.split(), f"--frames-per-s={1 / FRAME_S}"]
    return cost_of(command, folder, memory_every_s=1).seconds  # looking often would slow it
