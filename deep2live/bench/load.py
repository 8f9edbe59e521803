"""Everything at once, in the real window: acquire, check, record, reconstruct and display."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from deep2live.bench.recording import load_rig, set_frame_rate
from deep2live.bench.rows import Row
from deep2live.gui.app import scripted_run
from deep2live.gui.window import MainWindow
from deep2live.hardware.rig import Rig
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.prepared import Prepared
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings

# The fastest EMCCD modes, by the side of the frame.
CAMERA_FRAMES_PER_S = {128: 600, 256: 300, 512: 90}
_STEP = 2**0.5
_LAG_LIMIT_S = 1.0


def holds(rig: Rig, preview: Prepared, frames_per_s: float, seconds: float, folder: Path) -> bool:
    """No frame lost, every burst reconstructed live, and the disk never a second behind."""
    set_frame_rate(rig, frames_per_s)
    bursts_per_s, lag_bursts = frames_per_s / preview.pattern_count, [0]

    def watch(window: MainWindow, run: Run) -> None:
        status = run.status()
        lag_bursts.append(status.bursts - status.recorded_bursts)

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        bursts = max(round(seconds * bursts_per_s), 3)
        settings = preview.settings.but(bursts=bursts, output=Path(scratch) / "bench.zarr")
        run = scripted_run(rig, prepare(rig, settings, preview), LiveAnalysis(), watch)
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
            preview = prepare(rig, Settings(every_frame=True))  # as the window has it
            rate = float(CAMERA_FRAMES_PER_S[side])
            results: dict[float, bool] = {}
            while len(results) < most_steps and len(set(results.values())) < 2:
                results[rate] = holds(rig, preview, rate, seconds, folder)
                rate *= _STEP if results[rate] else 1 / _STEP
        held = max((rate for rate, ok in results.items() if ok), default=None)
        failed = min((rate for rate, ok in results.items() if not ok), default=None)
        note = f"{failed:.0f} did not hold." if failed else "No higher rate was tried."
        yield Row(f"Everything at once, {side} x {side}", held, "frames/s", note=note)
