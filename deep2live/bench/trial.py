"""A short recording in the real window, and what it kept up with."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from deep2live.bench.mock_rig import cells_on_a_grid, set_frame_rate
from deep2live.clock import now_s
from deep2live.gui.app import scripted_run
from deep2live.gui.window import MainWindow
from deep2live.hardware.rig import Rig
from deep2live.imaging.follower import LiveImage
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.prepared import Prepared
from deep2live.imaging.run import Run
from deep2live.imaging.status import Status

_SETTLING_S = 1.0  # learning the cells overloads the display, which then rests for some images
_LONGEST_START_S = 60
_DISK_LAG_LIMIT_S = 1.0
_CAMERA_LAG_LIMIT_S = 0.2


@dataclass
class Trial:
    """What was seen of a recording, from when its cells had been learnt.

    Attributes:
        shortfall: The first thing that did not keep up, or an empty text if all did.
        delays_ms: From each burst's last frame reaching the PC to its finished image.
        shown_bursts: The bursts whose images the window drew.
        bursts: The bursts that were taken.
    """

    shortfall: str = ""
    delays_ms: list[float] = field(default_factory=list)
    shown_bursts: set[int] = field(default_factory=set)
    bursts: range = range(0)


def record_in_window(
    rig: Rig,
    preview: Prepared,
    frames_per_s: float,
    cell_count: int,
    seconds: float,
    folder: Path,
    *,
    ends_at_shortfall: bool = False,
) -> Trial:
    """Acquire, check, record, reconstruct and display, and trace the cells in every frame."""
    set_frame_rate(rig, frames_per_s)
    cells = cells_on_a_grid(preview.camera.shape[0], cell_count)
    watcher = _Watcher(seconds, ends_at_shortfall)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        settings = preview.settings.but(output=Path(scratch) / "bench.zarr")
        analysis = LiveAnalysis(cells, trace_frames=bool(cells))
        run = scripted_run(rig, prepare(rig, settings, preview), analysis, watcher.watch)
        analysis.stored_cells.wait()
    if run.error is not None:
        watcher.trial.shortfall = str(run.error).split(". ")[0]
    return watcher.trial


class _Watcher:
    """Waits until the cells are traced, judges the run for `seconds`, and stops it."""

    def __init__(self, seconds: float, ends_at_shortfall: bool) -> None:
        self.trial = Trial()
        self._seconds = seconds
        self._ends_at_shortfall = ends_at_shortfall
        self._start_s = now_s() + _LONGEST_START_S
        self._first: Status | None = None

    def watch(self, window: MainWindow, run: Run) -> None:
        status, shown = run.status(), window.views.shown
        is_ready = shown is not None and (status.traced_frames > 0 or not run.analysis.rois)
        if not run.capturing:
            return
        if self._first is None:
            if is_ready:
                self._start_s = min(self._start_s, now_s() + _SETTLING_S)
            if now_s() < self._start_s:
                return
            self._first, self._start_s = status, now_s()
            run.subscribe(self._note_image)
        if shown is not None:
            self.trial.shown_bursts.add(shown.burst)
            self.trial.bursts = range(self._first.bursts, shown.burst + 1)
        if not self.trial.shortfall:
            self.trial.shortfall = self._shortfall(run, status) if is_ready else "it did not start"
        is_decided = self.trial.shortfall and self._ends_at_shortfall
        if is_decided or now_s() > self._start_s + self._seconds:
            run.analysis.trace_frames = False  # or the session would be analysed afterwards
            run.stop()

    def _note_image(self, image: LiveImage) -> None:
        if image.whole_burst:
            self.trial.delays_ms.append(1000 * (now_s() - image.captured_s))

    def _shortfall(self, run: Run, status: Status) -> str:
        assert self._first is not None
        unwritten_s = (status.bursts - status.recorded_bursts - 1) * run.prepared.extent.burst_s
        # Over the whole trial, since the first burst is slow to draw and frames come in gusts.
        due_bursts = (now_s() - self._start_s - _CAMERA_LAG_LIMIT_S) / run.prepared.extent.burst_s
        faults = {
            "a frame was lost": status.lost_frames > 0,
            "a burst was skipped": status.skipped_bursts > self._first.skipped_bursts,
            "a frame was not traced": status.untraced_frames > self._first.untraced_frames,
            "the disk fell behind": unwritten_s > _DISK_LAG_LIMIT_S,
            "the camera fell behind": status.bursts - self._first.bursts + 1 < due_bursts,
        }
        return next((fault for fault, is_so in faults.items() if is_so), "")
