"""Record an awake animal in the window for a long time, with 100 cells traced in every frame.

It reports memory and delay by the minute, and checks the session afterwards. The mock simulates
every frame as it goes, so the tissue breathes, twitches and fires, and no frame comes twice.
With --disturb, a Python thread spins, a subscriber dawdles, and the disk stalls for 3 s.
"""

import argparse
import gc
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from deep2live import open_analysis
from deep2live.bench.load import CELL_COUNT
from deep2live.bench.memory import memory_mb
from deep2live.bench.mock_rig import cells_on_a_grid, load_rig, set_frame_rate
from deep2live.clock import now_s
from deep2live.gui.app import scripted_run
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings
from deep2live.physics.life import Life
from deep2live.storage.session_writer import SessionWriter
from deep2live.storage.summary import summarise

SIDE_PX = 256
MEMORY_EVERY_S = 10
AWAKE_CORTEX = {
    "Mode": "simulate",
    "Specimen": "cortex",
    "DepthSL": 3,
    "HotPixelShare": Life.awake().hot_pixel_share,
    "ColumnOffsetCounts": Life.awake().column_offset_counts,
}


def disturb(run):
    def spin():
        while run.capturing:
            sum(range(100))

    def stalling(writer, *arguments):
        if writer.burst_count > 10:
            SessionWriter.append = append
            time.sleep(3)
        append(writer, *arguments)

    append, SessionWriter.append = SessionWriter.append, stalling
    threading.Thread(target=spin, daemon=True).start()
    run.subscribe(lambda _: time.sleep(2))


class Minutes:
    """Gathers samples, and prints a line for each minute as it ends."""

    def __init__(self, disturbs):
        self.disturbs = disturbs
        self.minute = 0
        self.samples = defaultdict(list)
        self.run = None

    def watch(self, window, run):
        if not (window.views.shown and run.capturing):
            return
        if self.run is None:
            self.run = run
            run.subscribe_to_frames(self.note_frame)
            threading.Thread(target=self.follow_memory, daemon=True).start()
            if self.disturbs:
                disturb(run)
        if run.time_s // 60 > self.minute:
            self.report()
        self.samples["image"].append(window.views.delay_ms)
        self.samples["fill"].append(run.status().buffer_fill)

    def note_frame(self, sample):
        self.samples["cells"].append(1000 * (now_s() - sample.captured_s))

    def follow_memory(self):
        while self.run.capturing:
            self.samples["memory"].append(memory_mb())
            time.sleep(MEMORY_EVERY_S)

    def report(self):
        samples, self.samples = self.samples, defaultdict(list)
        self.minute += 1
        if samples["memory"] and samples["fill"]:
            print(
                f"minute {self.minute}: {max(samples['memory']):.0f} MB in all processes, "
                f"image delay {spread(samples['image'])}, cell delay {spread(samples['cells'])}, "
                f"buffer up to {max(samples['fill']):.0%}",
                flush=True,
            )


def spread(delays_ms):
    median, worst = np.percentile(delays_ms or [np.nan], [50, 99])
    return f"{median:.1f} ms (99%: {worst:.0f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--frames-per-s", type=float, default=56)
    parser.add_argument("--disturb", action="store_true")
    cv2.setNumThreads(1)  # as the command line has it
    options = parser.parse_args()

    with load_rig(SIDE_PX, **AWAKE_CORTEX) as rig, tempfile.TemporaryDirectory(dir=".") as folder:
        output = Path(folder) / "soak.zarr"
        set_frame_rate(rig, options.frames_per_s)
        bursts = int(60 * options.minutes * options.frames_per_s / 32)
        prepared = prepare(rig, Settings(every_frame=True, bursts=bursts, output=output))
        analysis = LiveAnalysis(cells_on_a_grid(SIDE_PX, CELL_COUNT), trace_frames=True)
        gc.freeze()  # as the command line does
        minutes = Minutes(options.disturb)
        run = scripted_run(rig, prepared, analysis, minutes.watch)
        minutes.report()
        print(run.status(), run.error, run.warning, flush=True)
        ended_s = now_s()
        analysis.stored_cells.wait()
        frame_count, cell_count = open_analysis(output).fluorescence.shape
        print(
            f"Stored {cell_count} cells in {frame_count} frames, {now_s() - ended_s:.0f} s later."
        )
        summary = summarise(output)
        print({key: summary[key] for key in ("bursts", "reconstructed", "flagged", "damaged")})
