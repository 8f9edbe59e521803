"""All that the live window works with, and what is kept of it until the next day. No Qt."""

from pathlib import Path
from typing import Any

from deep2live.analysis import motion
from deep2live.clock import now_s
from deep2live.errors import InputError
from deep2live.gui.controller import Controller
from deep2live.gui.exports import Exports, Format, export_path
from deep2live.gui.memory import Launch, remember_rig
from deep2live.gui.navigator import Navigator
from deep2live.gui.rig_memory import RigMemory, memorise, profile_sha256, recall
from deep2live.gui.tasks import Lane
from deep2live.hardware.state import CameraChange
from deep2live.imaging.settings import Settings
from deep2live.offline.amended import Remake, export_amended
from deep2live.offline.export import export
from deep2live.sources.replay import Replay
from deep2live.storage.annotations import read_annotations
from deep2live.storage.session import open_session

_TIDY_EVERY_S = 1.0


class Desk:
    def __init__(self, controller: Controller, launch: Launch | None = None) -> None:
        self.controller = controller
        self.launch = launch or Launch()
        self.navigator = Navigator(controller)
        self.exports = Exports(controller.notices)
        controller.calibration_path = self.launch.calibration
        self._chores = Lane("chores", controller.notices)
        self._errands = Lane("errands", controller.notices)
        self._forecast: tuple[object, str | InputError] = None, ""
        self._tidy_due_s = 0.0
        self._profile_sha256 = profile_sha256(self.launch.profile)  # as the rig was opened with it
        self._memorised: RigMemory | None = None  # None while nothing is to be remembered

    def recall(self) -> None:
        """Go on as last time on this rig, but for what the command line has given."""
        controller, memory = self.controller, recall(self.launch.profile)
        asked = self.launch.asked or Settings()
        remember_rig(self.launch.profile)
        controller.notebook.animal = memory.animal
        self.navigator.places = memory.places
        changes = _changes(memory, asked, self._memory())
        if asked.calibration is None and memory.calibration is not None:
            controller.use_calibration(memory.calibration, **changes)
        elif changes:
            controller.change(**changes)

        def finish() -> None:
            if not controller.analysis.rois:
                controller.place_regions(list(memory.rois))
            self._memorised = self._memory()  # so that a rig left untouched keeps its memory

        controller.after_commands(finish)

    def attend(self) -> None:
        """Call this often. It does nothing slow itself."""
        self.navigator.keep_watching()
        if now_s() > self._tidy_due_s and not self._chores.busy:
            self._tidy_due_s = now_s() + _TIDY_EVERY_S
            self._chores.submit(self._tidy)

    def forecast(self, plan_text: str) -> str | None:
        """A plan's duration and disk use, or None until they are worked out. Raises its fault."""
        question = plan_text, self.controller.prepared
        if self._forecast[0] == question:
            if isinstance(answer := self._forecast[1], InputError):
                raise InputError(str(answer))
            return answer

        def work() -> None:
            try:
                self._forecast = question, self.controller.forecast(plan_text)
            except InputError as error:
                self._forecast = question, error

        if not self._errands.busy:
            self._errands.submit(work)
        return None

    def load_regions(self, path: Path) -> None:
        """Moved onto the live image. That is then held still, or they would slip off again."""
        controller, analysis = self.controller, self.controller.analysis

        def work() -> None:
            run, image = controller.run, None
            if run is not None and run.capturing and run.prepared.one_plane and run.latest:
                image = run.latest.result.image
                if analysis.correct_motion or not run.recording:
                    image = motion.undo(image, analysis.hold_to(image))
            controller.regions.load(path, image)

        self._errands.submit(work)

    def export(self, kind: Format) -> None:
        """The latest recording as it was made; or a replay as it is shown."""
        controller, notices = self.controller, self.controller.notices
        notebook = controller.notebook
        sessions, folder = notebook.sessions, notebook.folder
        if controller.replay is not None and not sessions:
            self._export_replay(controller.replay, kind)
            return

        def work() -> None:
            if not sessions or not all(open_session(path).info.ended for path in sessions):
                raise InputError("There is no finished recording to export. Record one first.")
            notices.say("Exporting…")
            notebook.save_notes()
            if kind.suffix == ".nwb":  # which holds the traces of every frame
                controller.analysis.stored_cells.wait()
            outputs, notes = [export_path(folder, path, kind) for path in sessions], []
            for path, output in zip(sessions, outputs, strict=True):
                progress = notices.progress(f"Exporting {output.name}")
                notes += export(
                    open_session(path), output, linear=kind.linear, on_progress=progress
                )
            names = ", ".join(output.name for output in outputs)
            notices.say(" ".join([f"Exported {names}.", *dict.fromkeys(notes)]))

        self.exports.lane.submit(work)

    def close(self) -> None:
        """Light off first; then wait for the data, the notes and the exports."""
        self.controller.stop()
        self.navigator.close()
        self.controller.close()
        self._chores.submit(self._tidy)
        self._chores.close(drop_waiting=False)
        self._errands.close()
        self.exports.close()

    def _export_replay(self, replay: Replay, kind: Format) -> None:
        controller, session = self.controller, replay.session
        analysis, settings, notices = controller.analysis, controller.settings, controller.notices
        annotations = analysis.annotations(read_annotations(session).events)
        estimator = analysis.estimator if analysis.correct_motion else None
        engine = controller.prepared.method.engine
        remake = Remake(
            engine.method, settings.calibration, estimator.reference if estimator else None
        )
        keeps_images = controller.prepared.unpatterned and settings.volume_model is None

        def work() -> None:
            output = export_path(controller.notebook.folder, session.path, kind)
            progress = notices.progress(f"Exporting {output.name}")
            how = None if keeps_images or kind.linear else remake
            notes = export_amended(
                session, annotations, how, output, linear=kind.linear, on_progress=progress
            )
            notices.say(" ".join([f"Exported {output.name}.", *notes]))

        self.exports.lane.submit(work)

    def _tidy(self) -> None:
        if self._memorised is not None and (memory := self._memory()) != self._memorised:
            self._memorised = memory
            memorise(self.launch.profile, memory)
        self.controller.notebook.tidy()

    def _memory(self) -> RigMemory:
        controller = self.controller
        camera, path = controller.prepared.camera, controller.calibration_path
        region = camera.region
        return RigMemory(
            calibration=path and Path(path).resolve(),
            camera=CameraChange(
                exposure_ms=camera.exposure_ms or None,
                em_gain=camera.em_gain or None,
                binning=region.binning,
                roi=(region.x, region.y, region.width, region.height),
            ),
            pattern_count=controller.settings.pattern_count,
            pre_trigger_s=controller.settings.pre_trigger_s,
            rois=tuple(controller.regions_on_sensor),
            places=self.navigator.places,
            animal=controller.notebook.animal,
            profile_sha256=self._profile_sha256,
        )


def _changes(memory: RigMemory, asked: Settings, present: RigMemory) -> dict[str, Any]:
    """The remembered settings that were not asked for otherwise, and do not hold already."""
    camera = {
        name: value
        for name, value in memory.camera
        if getattr(asked.camera, name) is None
        and value not in (None, getattr(present.camera, name))
    }
    changes: dict[str, Any] = {"camera": CameraChange(**camera)} if camera else {}
    for name in ("pattern_count", "pre_trigger_s"):
        if getattr(memory, name) and not getattr(present, name):
            changes[name] = getattr(memory, name)
    return changes
