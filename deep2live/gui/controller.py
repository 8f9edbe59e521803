"""What the window's buttons do. It holds no Qt, and does slow work on a thread of its own."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from deep2live.acquisition import calibrate
from deep2live.acquisition.microscope import Microscope
from deep2live.acquisition.run import Run
from deep2live.errors import Deep2LiveError, InputError
from deep2live.hardware.rig import device_errors


class Controller:
    def __init__(self, microscope: Microscope) -> None:
        microscope.prepare()
        self.microscope = microscope
        self.run: Run | None = None
        self.message = ""
        self.report: Path | None = None  # of a calibration that has not been shown yet
        self.failed = False  # whether any run ended in an error
        self._error: Exception | None = None
        self._worker = ThreadPoolExecutor(1, "window-commands")
        self._last: Future[None] | None = None
        self._halts = 0
        self._read_settings()

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    @property
    def live(self) -> bool:
        return self.run is not None and self.run.capturing

    @property
    def recording(self) -> Path | None:
        return self.run.recording if self.run else None

    @property
    def error(self) -> str:
        error = self._error or (self.run and self.run.error)
        if error is None:
            return ""
        return str(error) if isinstance(error, Deep2LiveError) else f"Unexpected error: {error!r}"

    def start(
        self, bursts: int | None = None, duration_s: float | None = None, output: Path | None = None
    ) -> None:
        halts = self._halts

        def work() -> None:
            if self.run is not None and self.live and output is not None:
                self.microscope.require_room(output)
                self.run.record(output)
            elif not self.live:
                self._start(halts, bursts, duration_s, output)

        self._submit(work)

    def stop_recording(self) -> None:
        if self.run is not None:
            self.run.stop_recording()

    def stop(self) -> None:
        """Acts at once, ahead of any command that is waiting."""
        self._halts += 1
        if self.run is not None:
            self.run.stop()

    def change_camera(self, exposure_ms: float | None = None, em_gain: int | None = None) -> None:
        """Settings change only between sequences, so a live preview restarts."""
        halts = self._halts

        def work() -> None:
            if self.recording:
                raise InputError("Settings are locked while recording. Stop the recording first.")
            was_live, camera = self.live, self.microscope.rig.camera
            self._end_run()
            try:
                with device_errors():
                    if exposure_ms is not None:
                        camera.set_exposure_ms(exposure_ms)
                    if em_gain is not None:
                        camera.set_em_gain(em_gain)
            finally:
                self._read_settings()
                if was_live:
                    self._start(halts)

        self._submit(work)

    def calibrate(self, path: Path) -> None:
        def work() -> None:
            calibrate.require_free_paths(path)
            self._end_run()
            measured = self.microscope.recalibrate(
                lambda step: setattr(self, "message", f"{step}…")
            )
            self.report = measured.save(path)
            self.microscope.prepare()
            self.message = f"Calibrated. {measured.quality}"

        self._submit(work)

    def close(self) -> None:
        """Light off first; then wait for the data."""
        self.stop()
        self._worker.shutdown(cancel_futures=True)
        self._end_run()

    def _start(
        self,
        halts: int,
        bursts: int | None = None,
        duration_s: float | None = None,
        output: Path | None = None,
    ) -> None:
        self._end_run()
        self.microscope.prepare(bursts, duration_s, output)
        if halts == self._halts:  # Stop may have been pressed while this was waiting
            self.run = self.microscope.start(bursts, duration_s, output)
            if halts != self._halts:
                self.run.stop()

    def _end_run(self) -> None:
        if self.run is not None:
            self.run.finish()
            self.failed |= self.run.error is not None

    def _read_settings(self) -> None:
        rig = self.microscope.rig
        self.exposure_ms, self.em_gain = rig.camera.exposure_ms, rig.camera.em_gain
        self.pixel_um = rig.pixel_um

    def _submit(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            self._error, self.message = None, ""
            try:
                work()
            except Exception as error:
                self._error, self.message = error, ""

        self._last = self._worker.submit(guarded)
