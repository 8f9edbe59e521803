"""Record in the window for a long time, and report memory and delay by the minute (Linux).

With --disturb, a Python thread spins, a subscriber dawdles, and the disk stalls for 3 s.
"""

import argparse
import resource
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from deep2live import Roi
from deep2live.bench.recording import load_rig, set_frame_rate
from deep2live.gui.app import scripted_run
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings
from deep2live.storage.session_writer import SessionWriter
from deep2live.storage.summary import summarise


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--frames-per-s", type=float, default=56)
    parser.add_argument("--disturb", action="store_true")
    cv2.setNumThreads(1)  # as the command line has it
    options = parser.parse_args()
    samples = defaultdict(list)

    def watch(window, run):
        if options.disturb and not samples and window.views.shown:
            disturb(run)
        if window.views.shown and run.capturing:
            row = resident_mb(), window.views.delay_ms, run.status().buffer_fill
            samples[int(window.views.shown.time_s / 60)].append(row)

    with load_rig(256) as rig, tempfile.TemporaryDirectory(dir=".") as folder:
        output = Path(folder) / "soak.zarr"
        rois = [Roi(name="a", y=100, x=100, height=20, width=20)]
        set_frame_rate(rig, options.frames_per_s)
        bursts = int(60 * options.minutes * options.frames_per_s / 32)
        prepared = prepare(rig, Settings(every_frame=True, bursts=bursts, output=output))
        run = scripted_run(rig, prepared, LiveAnalysis(rois, correct_motion=True), watch)
        for minute, rows in samples.items():
            memory_mb, delay_ms, fill = np.transpose(rows)
            print(
                f"minute {minute + 1}: {memory_mb.max():.0f} MB, "
                f"delay {np.median(delay_ms):.1f} ms "
                f"(99%: {np.percentile(delay_ms, 99):.0f}), buffer up to {fill.max():.0%}"
            )
        summary = summarise(output)
        print(run.status(), run.error)
        print({key: summary[key] for key in ("bursts", "reconstructed", "flagged", "damaged")})
