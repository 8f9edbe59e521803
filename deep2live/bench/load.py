"""Everything at once, in the real window: acquire, check, record, reconstruct and display."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from deep2live.acquisition.microscope import Microscope
from deep2live.acquisition.run import Run
from deep2live.acquisition.run_setup import Limit
from deep2live.bench.recording import load_rig, set_frame_rate
from deep2live.bench.rows import Row
from deep2live.gui.app import scripted_run
from deep2live.gui.window import MainWindow

# The fastest EMCCD modes, by the side of the frame.
CAMERA_FRAMES_PER_S = {128: 600, 256: 300, 512: 90}
_STEP = 2**0.5
_LAG_LIMIT_S = 1.0


def holds(microscope: Microscope, frames_per_s: float, seconds: float, folder: Path) -> bool:
    """No frame lost, every burst reconstructed live, and the disk never a second behind."""
    set_frame_rate(microscope.rig, frames_per_s)
    bursts_per_s, lag_bursts = frames_per_s / microscope.pattern_count, [0]

    def watch(window: MainWindow, run: Run) -> None:
        status = run.status()
        lag_bursts.append(status.bursts - status.recorded_bursts)

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        limit = Limit(max(round(seconds * bursts_per_s), 3))
        run = scripted_run(microscope, limit, Path(scratch) / "bench.zarr", watch)
    status = run.status()
    return (
        run.error is None
        and status.lost_frames == status.skipped_bursts == 0
        and status.frames_per_s > 0.95 * frames_per_s
        and max(lag_bursts) <= 1 + _LAG_LIMIT_S * bursts_per_s
    )


def frame_rates(
    folder: Path, sides_px: list[int], seconds: float, most_steps: int
) -> Iterator[Row]:
    """From the camera's fastest rate, step up while it holds, or down until it does."""
    for side in sides_px:
        with load_rig(side) as rig:
            microscope, rate = Microscope(rig), float(CAMERA_FRAMES_PER_S[side])
            microscope.sliding = True  # as the window has it
            results: dict[float, bool] = {}
            while len(results) < most_steps and len(set(results.values())) < 2:
                results[rate] = holds(microscope, rate, seconds, folder)
                rate *= _STEP if results[rate] else 1 / _STEP
        held = max((rate for rate, ok in results.items() if ok), default=None)
        failed = min((rate for rate, ok in results.items() if not ok), default=None)
        note = f"{failed:.0f} did not hold." if failed else "No higher rate was tried."
        yield Row(f"Everything at once, {side} x {side}", held, "frames/s", note=note)
