"""Everything at once, in the real window: which frame rates hold, and how late the images are."""

from pathlib import Path

import numpy as np

from deep2live.bench.memory import PeakMemory
from deep2live.bench.mock_rig import load_rig, set_frame_rate
from deep2live.bench.rows import Row
from deep2live.bench.trial import Trial, record_in_window
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings

CELL_COUNT = 100
IXON_888_FRAMES_PER_S = 26
_USUAL_FRAMES_PER_S = 56
_FIRST_FRAMES_PER_S = {128: 850, 256: 600, 512: 180}  # by the side of the frame
_STEP = 2**0.5
_AS_IN_THE_WINDOW = Settings(every_frame=True)


def frame_rate(folder: Path, side_px: int, seconds: float, most_trials: int) -> Row:
    """Step up while the rate holds, or down until it does, and then try halfway between."""
    held: float | None = None
    failed: float | None = None
    note = "No higher rate was tried."
    with load_rig(side_px) as rig:
        preview = prepare(rig, _AS_IN_THE_WINDOW)
        rate = float(_FIRST_FRAMES_PER_S[side_px])
        for _ in range(most_trials):
            trial = record_in_window(
                rig, preview, rate, CELL_COUNT, seconds, folder, ends_at_shortfall=True
            )
            if trial.shortfall:
                failed, note = rate, f"At {rate:.0f}, {trial.shortfall}."
            else:
                held = rate
            if held and failed:
                rate = (held * failed) ** 0.5
            else:
                rate *= _STEP if held else 1 / _STEP
    work = f"Everything at once, {side_px} x {side_px}, {CELL_COUNT} cells"
    return Row(work, held, "frames/s", note=note)


def image_delay(folder: Path, side_px: int, seconds: float) -> Row:
    """At the usual frame rate, with everything at once."""
    with load_rig(side_px) as rig:
        preview = prepare(rig, _AS_IN_THE_WINDOW)
        trial = record_in_window(rig, preview, _USUAL_FRAMES_PER_S, CELL_COUNT, seconds, folder)
    return _delay_row(f"Last frame to image, {side_px} x {side_px}, {CELL_COUNT} cells", trial)


def large_camera(folder: Path, side_px: int, seconds: float) -> list[Row]:
    """Recording in the window at an iXon 888's full rate."""
    with load_rig(side_px) as rig:
        set_frame_rate(rig, IXON_888_FRAMES_PER_S)  # or the trial would load a second network
        preview = prepare(rig, _AS_IN_THE_WINDOW)  # this calibrates, which has a row of its own
        with PeakMemory(every_s=0.4) as peak:
            trial = record_in_window(rig, preview, IXON_888_FRAMES_PER_S, 0, seconds, folder)
    work = f"{side_px} x {side_px} at {IXON_888_FRAMES_PER_S} frames/s"
    shown, taken = len(trial.shown_bursts.intersection(trial.bursts)), len(trial.bursts)
    note = f"{shown} of {taken}.{_caveat(trial)}"
    ring_mb = preview.ring_bursts * preview.extent.burst_bytes / 1e6
    shares = f"All processes, with the simulator and the {ring_mb:.0f} MB buffer."
    return [
        Row(f"{work}, bursts shown", 100 * shown / taken if taken else None, "%", note=note),
        _delay_row(f"{work}, last frame to image", trial),
        Row(f"{work}, peak memory", peak.total_mb, "MB", note=shares),
    ]


def _delay_row(work: str, trial: Trial) -> Row:
    if not trial.delays_ms:
        return Row(work, None, "ms", note=f"No image came.{_caveat(trial)}")
    note = f"The median of {len(trial.delays_ms)} bursts; at most {max(trial.delays_ms):.0f} ms."
    return Row(work, float(np.median(trial.delays_ms)), "ms", note=note + _caveat(trial))


def _caveat(trial: Trial) -> str:
    return f" It did not all hold: {trial.shortfall}." if trial.shortfall else ""
