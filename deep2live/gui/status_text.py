"""The lines in which the live window says how things stand."""

from deep2live.gui.controller import Controller
from deep2live.gui.desk import Desk
from deep2live.gui.progress import clock, disk_time_left
from deep2live.imaging.follower import LiveImage
from deep2live.imaging.status import status_line, warnings
from deep2live.words import counted

_LONGEST_NAME = 34


def light(controller: Controller) -> str:
    rig = controller.rig
    if rig is None:
        return ""
    if not rig.state.can_darken:
        return "No shutter"
    if rig.state.shutter is None:
        return "● Laser on" if rig.lit else "○ Laser off"
    return "● Shutter open" if rig.lit else "○ Shutter closed"


def progress(controller: Controller) -> str:
    """What is being recorded; or what was, and what will be next."""
    run, notebook = controller.run, controller.notebook
    name = notebook.latest.stem if notebook.latest else ""
    if run is not None and run.recording:
        status = run.status()
        timer = controller.timer
        elapsed_s = timer.elapsed_s if timer else 0
        if (trial := run.awaited_trial) is not None:
            return f"{name} · waiting for the trigger of trial {trial}"
        if controller.plan_progress is not None:
            return f"{name} · {controller.plan_progress.line(status.bursts, elapsed_s)}"
        length_s = (timer.length_s if timer else None) or run.prepared.settings.duration_s
        timing = clock(elapsed_s) + (f" of {clock(length_s)}" if length_s else "")
        return f"Recording {name} · {timing} · {counted(status.recorded_bursts, 'burst')}"
    words = []
    if name:
        is_closing = run is not None and run.running and not run.capturing
        words.append(f"{'Saving' if is_closing and run and run.sessions else 'Saved'} {name}")
        if len(notebook.sessions) > 1:
            words[0] += f" as {len(notebook.sessions)} sessions"
    if run is not None and run.capturing and controller.rig is not None:
        words.insert(0, f"Live for {clock(run.time_s)}")
    elif controller.busy:
        words.insert(0, "Preparing…")
    folder = (notebook.next_output.parent if notebook.next_output else notebook.folder).absolute()
    following = f"Next: {notebook.next_name} in" if notebook.next_name else "Recordings go to"
    return " · ".join([*words, f"{following} {folder.name}"])


def rates(controller: Controller, images_per_s: float, delay_ms: float) -> str:
    backend = controller.prepared.method.engine.backend
    if controller.run is None:
        return backend
    line = status_line(controller.run.status(), backend, delay_ms)
    return f"{images_per_s:.1f} images/s · {line}"


def setup(desk: Desk) -> str:
    """The rig, the calibration and the time left on the disk."""
    controller, profile = desk.controller, desk.launch.profile
    if controller.replay is not None:
        return controller.replay.session.path.name[-_LONGEST_NAME:]
    path, free_bytes = controller.calibration_path, controller.notebook.free_bytes
    unnamed = "self-calibrated" if controller.settings.calibration else "not calibrated"
    words = [
        profile.stem if profile else "mock",
        path.stem if path else unnamed,
        "" if free_bytes is None else disk_time_left(free_bytes, controller.prepared.extent),
    ]
    return " · ".join(word[-_LONGEST_NAME:] for word in words if word)


def cautions(controller: Controller, shown: LiveImage | None) -> list[str]:
    run = controller.run
    return [*warnings(shown), run.warning if run else "", *controller.prepared.notes]
