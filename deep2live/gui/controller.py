"""What the window's buttons do. It holds no Qt, and does slow work on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np
import tifffile

from deep2live.acquisition import calibrate
from deep2live.acquisition.microscope import Microscope
from deep2live.acquisition.run import Run
from deep2live.acquisition.run_setup import Limit
from deep2live.acquisition.stacks import Volume
from deep2live.arrays import Array
from deep2live.calibration.calibration import Region
from deep2live.errors import Deep2LiveError, InputError
from deep2live.hardware.replay import ReplayRig
from deep2live.hardware.rig import device_errors
from deep2live.storage.export import export
from deep2live.storage.session import open_session

_ENDLESS = Limit()


class Controller:
    def __init__(self, microscope: Microscope, folder: Path) -> None:
        """New files go in `folder`, under names made from the time."""
        microscope.prepare()
        self.microscope, self.folder = microscope, folder
        self.run: Run | None = None
        self.next_output: Path | None = None  # replaces the next recording's made-up name
        self.last_sessions: list[Path] = []
        self.message = self.forecast = ""
        self.report: Path | None = None  # of a calibration that has not been shown yet
        self.failed = False  # whether any run ended in an error
        self._error: Exception | None = None
        self._worker = ThreadPoolExecutor(1, "window-commands")
        self._last: Future[None] | None = None
        self._halts = 0
        self._stop_calibrating: threading.Event | None = None
        rig = microscope.rig
        self._replayed = rig.playhead.session if isinstance(rig, ReplayRig) else None
        self._stored_volume = Volume.last_of(self._replayed) if self._replayed else None
        self._read_settings()

    @property
    def volume(self) -> Volume | None:
        """The latest unpatterned z-stack; or a replayed session's, once it has played."""
        return (self.run and self.run.volume) or (None if self.live else self._stored_volume)

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    @property
    def live(self) -> bool:
        return self.run is not None and self.run.capturing

    @property
    def recording(self) -> bool:
        return self.run is not None and self.run.recording

    @property
    def locked(self) -> bool:
        following_plan = self.live and self.run is not None and self.run.plan is not None
        return self.recording or following_plan or self.microscope.rig.is_replay

    @property
    def error(self) -> str:
        error = self._error or (self.run.error if self.run else None)
        if error is None:
            return ""
        if isinstance(error, OSError):
            return f"{error}. Check the folder, its permissions and the free space."
        return str(error) if isinstance(error, Deep2LiveError) else f"Unexpected error: {error!r}"

    def start(self, limit: Limit = _ENDLESS, output: Path | None = None) -> None:
        halts = self._halts
        self._submit(lambda: None if self.live else self._start(halts, limit, output))

    def toggle_recording(self) -> None:
        halts = self._halts

        def work() -> None:
            if self.run is not None and self.recording:
                self.run.stop_recording()
                return
            output, self.next_output = self.next_output or self._new_path("session", ".zarr"), None
            if self.run is not None and self.live:
                self.microscope.size.require_room(output, _ENDLESS)
                self.run.record(output)
                self.last_sessions = self.run.sessions
            else:
                self._start(halts, _ENDLESS, output)

        self._submit(work)

    def check_plan(self, text: str) -> None:
        """Work out `forecast`. This stops a preview, which owns the devices."""
        self.forecast = ""
        self.change(
            lambda: setattr(self, "forecast", self.microscope.forecast(self.microscope.plan(text)))
        )

    def run_plan(self, text: str) -> None:
        halts = self._halts

        def work() -> None:
            self._require_unlocked()
            self._end_run()
            self._start(
                halts, Limit(plan=self.microscope.plan(text)), self._new_path("plan", ".zarr")
            )

        self._submit(work)

    def stop(self) -> None:
        """Acts at once, ahead of any command that is waiting."""
        self._halts += 1
        if (stop_calibrating := self._stop_calibrating) is not None:
            stop_calibrating.set()
            self.microscope.rig.shutter.close()
        if self.run is not None:
            self.run.stop()

    def mark(self, label: str) -> None:
        """Acts at once, since the time is what matters."""
        if self.run is not None and self.recording:
            self.run.mark(label)
            self._error, self.message = None, f"Marked “{label}”."

    def change(self, apply: Callable[[], object]) -> None:
        """Settings change only between sequences, so a live preview restarts."""
        halts = self._halts

        def work() -> None:
            self._require_unlocked()
            microscope, was_live = self.microscope, self.live
            self._end_run()
            before = microscope.burst_length, microscope.pre_trigger_s
            try:
                with device_errors():
                    apply()
                microscope.prepare()
            except Deep2LiveError:
                microscope.burst_length, microscope.pre_trigger_s = before
                raise
            finally:
                self._read_settings()
                if was_live:
                    self._start(halts)

        self._submit(work)

    def jog(self, axis: str, step_um: float) -> None:
        def work() -> None:
            self._require_unlocked()
            if self.run is not None and self.live:
                self.run.jog(axis, step_um)
            else:
                with device_errors():
                    self.microscope.rig.stages.jog(axis, step_um)

        self._submit(work)

    def snapshot(self, widefield: Array, descattered: Array) -> None:
        def work() -> None:
            path = self._new_path("snapshot", ".tif")
            per_um = 1 / (self.pixel_um or 1)
            metadata = {
                "Labels": ["de-scattered", "widefield"],
                "unit": "um" if self.pixel_um else "pixel",
            }
            metadata["Info"] = "simulated" if self.microscope.rig.simulated else ""
            pair = np.array([descattered, widefield], np.float32)
            tifffile.imwrite(
                path, pair, imagej=True, resolution=(per_um, per_um), metadata=metadata
            )
            self.message = f"Saved {path.name}."

        self._submit(work)

    def export(self, suffix: str) -> None:
        """Export the latest recording, or else the session that is being replayed."""

        def work() -> None:
            paths = self.last_sessions or ([self._replayed.path] if self._replayed else [])
            if not paths or (self.last_sessions and not open_session(paths[0]).info.ended):
                raise InputError("There is no finished recording to export. Record one first.")
            self.message = "Exporting…"
            for path in paths:
                export(open_session(path), self.folder / (path.stem + suffix))
            self.message = f"Exported {', '.join(path.stem + suffix for path in paths)}."

        self._submit(work)

    def calibrate(self) -> None:
        self._stop_calibrating = stop = threading.Event()

        def work() -> None:
            path = self._new_path("calibration", ".zarr")
            calibrate.require_free_paths(path)
            self._end_run()
            try:
                measured = self.microscope.recalibrate(
                    lambda step: setattr(self, "message", f"{step}…"), stop
                )
            finally:
                self._stop_calibrating = None
            self.report = measured.save(path)
            self.microscope.prepare()
            self.message = f"Calibrated. {measured.quality}"

        self._submit(work)

    def close(self) -> None:
        """Light off first; then wait for the data."""
        self.stop()
        self._worker.shutdown(cancel_futures=True)
        self._end_run()

    def _new_path(self, kind: str, suffix: str) -> Path:
        stem = f"{kind}-{datetime.now():%Y%m%d-%H%M%S}"
        taken = len(list(self.folder.glob(f"{stem}*")))
        return self.folder / (f"{stem}-{taken + 1}{suffix}" if taken else stem + suffix)

    def _require_unlocked(self) -> None:
        if self.locked:
            raise InputError("Settings are locked while recording. Stop the recording first.")

    def _start(self, halts: int, limit: Limit = _ENDLESS, output: Path | None = None) -> None:
        self._end_run()
        arguments = limit.bursts, limit.duration_s, output, limit.plan
        self.microscope.prepare(*arguments)
        if halts == self._halts:  # Stop may have been pressed while this was waiting
            self.run = self.microscope.start(*arguments)
            self.last_sessions = self.run.sessions or self.last_sessions
            if halts != self._halts:
                self.run.stop()

    def _end_run(self) -> None:
        if self.run is not None:
            self.run.finish()
            self.failed |= self.run.error is not None

    def _read_settings(self) -> None:
        rig = self.microscope.rig
        self.exposure_ms, self.em_gain = rig.camera.exposure_ms, rig.camera.em_gain
        self.pixel_um, self.region = rig.pixel_um, rig.camera.region
        if rig.is_replay:  # its camera has no gain or binning of its own
            recorded = rig.settings()
            self.em_gain = recorded.get("em_gain")
            self.region = Region.model_validate(recorded.get("region", self.region))

    def _submit(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            self._error, self.message = None, ""
            try:
                work()
            except Exception as error:
                self._error, self.message = error, ""

        self._last = self._worker.submit(guarded)
