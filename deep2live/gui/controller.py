"""What the window's buttons do to a rig or a replay. It holds no Qt, and never blocks."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from deep2live.analysis.placement import in_frame, is_inside, on_sensor
from deep2live.analysis.traces import Roi
from deep2live.errors import InputError, RigError
from deep2live.files import dated_path
from deep2live.gui.notebook import Notebook
from deep2live.gui.progress import PlanProgress
from deep2live.gui.recording_timer import RecordingTimer
from deep2live.gui.region_editor import RegionEditor
from deep2live.gui.tasks import Lane, Notices, sentence_for
from deep2live.gui.trace_rows import PlanTraces, TraceRows, live_rows
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import CameraChange, Position
from deep2live.imaging import preflight
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.plan import Plan
from deep2live.imaging.preparation import prepare
from deep2live.imaging.prepared import Prepared
from deep2live.imaging.run import Run
from deep2live.imaging.session_images import Volume
from deep2live.imaging.settings import Settings
from deep2live.setup import calibrate
from deep2live.sources.replay import Replay
from deep2live.storage.calibration_file import load_calibration
from deep2live.words import counted


class Controller:
    """Its thread replaces `settings` and `prepared` whole, so the window never sees half of one."""

    def __init__(
        self, source: Rig | Replay, prepared: Prepared, analysis: LiveAnalysis, folder: Path
    ) -> None:
        """New files go in `folder`."""
        self._source = source
        self.rig = source if isinstance(source, Rig) else None
        self.replay = source if isinstance(source, Replay) else None
        self.prepared = prepared
        self.settings = prepared.settings.as_preview()
        self.analysis = analysis
        self.notices = Notices()
        self.notebook = Notebook(analysis, folder)
        self.regions = RegionEditor(analysis, lambda: self.prepared.camera.shape, self.notices)
        self.run: Run | None = None
        self.armed: Path | None = None  # the recording that the command line asked for
        self.calibration_path: Path | None = None
        self.report: Path | None = None  # of a calibration that has not been shown yet
        self.failed = False  # whether any run ended in an error
        self.length_s: float | None = None  # of the next recording; None until it is stopped
        self.timer: RecordingTimer | None = None  # of the latest recording
        self.plan_progress: PlanProgress | None = None
        self._plan_traces: PlanTraces | None = None
        self._pulses = prepared.settings.pulses
        self._cropped_away: list[Roi] = []  # in the sensor's pixels
        self._commands = Lane("commands", self.notices)
        self._timers = Lane("timers", self.notices)
        self._halts = 0
        self._stored_volume = Volume.last_of(self.replay.session) if self.replay else None

    @property
    def volume(self) -> Volume | None:
        """The latest unpatterned z-stack; or a replayed session's, once it has played."""
        return (self.run and self.run.volume) or (None if self.live else self._stored_volume)

    @property
    def busy(self) -> bool:
        return self._commands.busy

    @property
    def live(self) -> bool:
        return self.run is not None and self.run.capturing

    @property
    def recording(self) -> bool:
        return self.run is not None and self.run.recording

    @property
    def following_plan(self) -> bool:
        return self.live and self.run is not None and self.run.plan is not None

    @property
    def locked(self) -> bool:
        return self.recording or self.following_plan or self.rig is None

    @property
    def error(self) -> str:
        if self.rig is not None and (alarm := self.rig.link.alarm):
            return alarm
        ending = self.run.error if self.run else None
        return self.notices.error or (sentence_for(ending) if ending else "")

    @property
    def laser_power(self) -> float:
        """0 for a rig that cannot set it."""
        power = self.rig.power if self.rig else None
        return power if isinstance(power, int | float) else 0

    @property
    def regions_on_sensor(self) -> list[Roi]:
        """With those that cropping has left outside the frame."""
        region = self.prepared.camera.region
        shown = [on_sensor(roi, region) for roi in self.analysis.rois]
        names = {roi.name for roi in shown}
        return shown + [roi for roi in self._cropped_away if roi.name not in names]

    def place_regions(self, rois_on_sensor: list[Roi]) -> None:
        camera = self.prepared.camera
        placed = {roi: in_frame(roi, camera.region) for roi in rois_on_sensor}
        self._cropped_away = [roi for roi in placed if not is_inside(placed[roi], camera.shape)]
        self.analysis.set_rois(roi for roi in placed.values() if is_inside(roi, camera.shape))

    def traces(self) -> TraceRows:
        if self._plan_traces is not None:
            return self._plan_traces.rows(tuple(roi.name for roi in self.analysis.rois))
        return live_rows(self.analysis)

    def start(self, settings: Settings | None = None) -> None:
        """A preview, unless `settings` ask for more."""
        halts = self._halts
        self.command(lambda: None if self.live else self._start(halts, settings or self.settings))

    def toggle_recording(self) -> None:
        halts, length_s = self._halts, self.length_s

        def work() -> None:
            if (run := self.run) is not None and run.recording:
                # A plan that is not recorded would only spend light.
                (run.stop_recording if run.plan is None else run.stop)()
                return
            output = self.notebook.next_path()
            # Pulses count from the start of a run, so a recording with them has one of its own.
            if run is not None and run.capturing and not self._pulses:
                replace(run.prepared.extent, duration_s=length_s).require_room(output)
                with self.notebook.beginning(output) as sessions:
                    run.record(output)
                    sessions += run.sessions
                self._time_recording(run, length_s)
            else:
                replace(self.prepared.extent, duration_s=length_s).require_room(output)
                self._start(halts, self.settings.but(output=output, pulses=self._pulses), length_s)

        self.command(work)

    def forecast(self, plan_text: str) -> str:
        """A plan's duration and disk use. It asks no device, so a preview goes on."""
        assert self.rig is not None
        plan = Plan.from_text(plan_text, self.rig.position, self.rig.state.deeper_sign)
        camera = self.prepared.camera
        cameras = {
            channel: replace(camera, exposure_ms=channel.exposure_ms or camera.exposure_ms)
            for channel in plan.channels
        }
        extent = replace(self.prepared.extent, plan=plan, burst_count=plan.burst_count)
        return extent.forecast(self._step_overhead_s(plan), cameras)[0]

    def run_plan(self, text: str, depth_um: float | None) -> None:
        halts = self._halts

        def work() -> None:
            self._require_unlocked()
            output = self.notebook.next_path("plan")
            self._start(halts, self.settings.but(plan=text, depth_um=depth_um, output=output))

        self.command(work)

    def stop(self) -> None:
        """Acts at once, ahead of any command that is waiting."""
        self._halts += 1
        if self.run is not None:
            self.run.stop()
        if self.rig is not None:
            self.rig.stop()

    def mark(self, label: str) -> None:
        """Acts at once, since the time is what matters."""
        if self.run is not None and self.recording:
            self.run.mark(label)
            self.notices.say(f"Marked “{label}”.")

    def find_cells(self) -> None:
        """The run does the work on a thread of its own, so nothing waits for it."""

        def report(search: Future[list[Roi]]) -> None:
            if isinstance(error := search.exception(), Exception):
                self.notices.fail(error)
            else:
                self.notices.say(f"Found {counted(len(search.result()), 'cell')}.")

        def work() -> None:
            if self.run is None or not self.live:
                raise InputError("Cells are found in the live image. Press Live first.")
            self.run.cells.find().add_done_callback(report)

        self.command(work)

    def change(self, **changes: Any) -> None:
        """New values for some of the `settings`. If they are refused, nothing changes."""
        self._between_previews(lambda: self._prepare(self.settings.but(**changes)))

    def change_camera(self, wanted: CameraChange) -> None:
        problems = []
        if self.rig is not None and wanted.exposure_ms and not self.prepared.unpatterned:
            problems = preflight.exposure_problems(self.rig.profile, wanted.exposure_ms)
        if problems:  # known without asking the camera, so the preview need not even pause
            self.notices.fail(RigError(problems[0]))
        else:
            self.change(camera=wanted)

    def use_calibration(self, path: Path, **changes: Any) -> None:
        def apply() -> None:
            self._prepare(self.settings.but(calibration=load_calibration(path), **changes))
            self.calibration_path = path

        self._between_previews(apply)

    def set_power(self, power: float) -> None:
        def work() -> None:
            if self.run is not None and self.live:
                self.run.set_power(power)
            elif self.rig is not None:
                self.rig.set_power(power)

        self.command(work)

    def jog(self, axis: str, step_um: float) -> None:
        self.command(lambda: self._jog(axis, step_um))

    def move_to(self, target: Position) -> None:
        """The focus goes first if it leaves the tissue, and last if it goes deeper."""

        def work() -> None:
            self._require_unlocked()
            assert self.rig is not None
            self.rig.require_reachable([target])
            here = self.rig.read_position()
            steps_um = {axis: um - here[axis] for axis, um in target.items() if um != here[axis]}
            goes_deeper = steps_um.get("z", 0) * self.rig.state.deeper_sign > 0
            for axis in sorted(steps_um, reverse=not goes_deeper):
                self._jog(axis, steps_um[axis])

        self.command(work)

    def calibrate(self) -> None:
        if (rig := self.rig) is None:
            return
        ticket = rig.ticket()  # now, so that Stop also cancels it while it waits its turn

        def work() -> None:
            path = dated_path(self.notebook.folder, "calibration", ".zarr")
            calibrate.require_free_paths(path)
            self._end_run()
            measured = calibrate.measure(
                rig, on_step=lambda step: self.notices.say(f"{step}…"), ticket=ticket
            )
            self.report = measured.save(path)
            self._prepare(self.settings.but(calibration=measured.calibration))
            self.calibration_path = path
            self.notices.say(f"Calibrated. {measured.quality}")

        self.command(work)

    def command(self, work: Callable[[], None]) -> None:
        """After those before it. Starting, it clears the last one's message."""

        def afresh() -> None:
            self.notices.say("")
            work()

        self._commands.submit(afresh)

    def after_commands(self, work: Callable[[], None]) -> None:
        """Like a command, but it leaves their message in view."""
        self._commands.submit(work)

    def close(self) -> None:
        """Light off first; then wait for the data."""
        self.stop()
        self._commands.close()
        self._end_run()
        self._timers.close()

    def _jog(self, axis: str, step_um: float) -> None:
        if self.run is not None and self.live:
            self.run.jog(axis, step_um)
        elif self.rig is not None:
            self.rig.jog(axis, step_um)

    def _require_unlocked(self) -> None:
        if self.locked:
            raise InputError("Settings are locked while recording. Stop the recording first.")

    def _between_previews(self, apply: Callable[[], None]) -> None:
        """Devices are set only between sequences, so a preview stops and then starts again."""
        halts = self._halts

        def work() -> None:
            self._require_unlocked()
            was_live = self.live
            self._end_run()
            try:
                apply()
            finally:
                if was_live:
                    self._start(halts, self.settings)

        self.command(work)

    def _prepare(self, settings: Settings) -> None:
        prepared = prepare(self._source, settings, self.prepared)
        rois, region = self.regions_on_sensor, self.prepared.camera.region
        self.prepared, self.settings = prepared, prepared.settings.as_preview()
        if prepared.camera.region != region:
            self.place_regions(rois)

    def _start(self, halts: int, settings: Settings, length_s: float | None = None) -> None:
        self._end_run()
        self._prepare(settings)
        if halts != self._halts:  # Stop was pressed while this was waiting
            return
        if settings.output is None:
            run = Run(self.prepared, self.analysis)
        else:
            with self.notebook.beginning(settings.output) as sessions:
                run = Run(self.prepared, self.analysis)
                sessions += run.sessions
            self._time_recording(run, length_s)
        self._follow(run)
        self.run = run
        if halts != self._halts:
            run.stop()

    def _follow(self, run: Run) -> None:
        self.plan_progress = self._plan_traces = None
        if (plan := run.plan) is not None:
            self._plan_traces = PlanTraces(plan)
            run.subscribe(self._plan_traces.take)
            exposing_s = plan.bursts_per_step * run.prepared.extent.burst_s
            self.plan_progress = PlanProgress(plan, exposing_s + self._step_overhead_s(plan))

    def _step_overhead_s(self, plan: Plan) -> float:
        assert self.rig is not None
        moves = any(step.target for step in plan.steps)
        return self.rig.state.step_overhead_s + moves * self.rig.profile.stages.settle_ms / 1000

    def _time_recording(self, run: Run, length_s: float | None) -> None:
        self.timer = RecordingTimer(run, length_s)
        if length_s is not None:
            self._timers.submit(self.timer.end_in_time)

    def _end_run(self) -> None:
        if self.run is not None:
            self.run.finish()
            self.failed |= self.run.error is not None
