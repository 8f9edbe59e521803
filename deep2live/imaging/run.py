"""One run, as a user's program and the window work it."""

import logging
import math
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import Path
from typing import Self

from deep2live.analysis.cell_finder import USUAL_CELL_UM
from deep2live.analysis.traces import Roi
from deep2live.clock import now_s
from deep2live.errors import InputError, ShutterError
from deep2live.imaging.feeds import RIG_SOURCE
from deep2live.imaging.follower import LiveImage
from deep2live.imaging.journal import Journal
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.live_cells import FrameSample
from deep2live.imaging.prepared import Prepared
from deep2live.imaging.session_images import Volume
from deep2live.imaging.status import Status
from deep2live.imaging.supervisor import Supervisor
from deep2live.storage.annotations import Event

MAX_CORRECTION_UM = 5.0
_FURTHEST_AHEAD_S = 86_400


class State(Enum):
    """What a run is doing. While it is closing, the light is off and sessions are completed."""

    PREVIEWING = "previewing"
    RECORDING = "recording"
    CLOSING = "closing"
    ENDED = "ended"


class Run:
    """The microscope while it is imaging, as `deep2live.live` gives it.

    Iterate over it for its images, and use its methods to record, to mark events and to work the
    rig. Leaving its `with` block turns the light off, closes its sessions and raises any error.
    """

    def __init__(self, prepared: Prepared, analysis: LiveAnalysis | None = None) -> None:
        self.prepared = prepared
        self.plan = prepared.plan
        self.analysis = analysis or LiveAnalysis()
        journal = Journal()
        journal.note(f"Starting: {prepared.info.model_dump_json(exclude={'started'})}")
        try:
            self._supervisor = supervisor = Supervisor(prepared, self.analysis, journal)
            self._ring = supervisor.ring
            self._feed = supervisor.feed
            self._recordings = supervisor.recordings
            self.cells = supervisor.cells
            if prepared.settings.output is not None:
                self.record(prepared.settings.output)
        except BaseException as error:
            journal.log(logging.INFO, f"The run did not start. {error}", error)
            raise
        supervisor.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.finish()
        if kind is None or isinstance(self.error, ShutterError):
            self.wait()

    def __iter__(self) -> Iterator[LiveImage]:
        """Give each image until the run ends. A loop that falls behind skips to recent ones."""
        return iter(self._supervisor.inbox)

    def subscribe(self, callback: Callable[[LiveImage], object]) -> None:
        """Have a function called with each image, on a thread of its own.

        Args:
            callback: It takes a `LiveImage`. If it falls behind, it skips to the recent ones.

        No call begins after a stop or the end of the run. An exception in it is logged, and the
        run goes on.
        """
        self._supervisor.subscribers.add(callback)

    def find_cells(self, cell_um: float = USUAL_CELL_UM) -> list[Roi]:
        """Watch for about ten seconds, find the cells, and from then on trace them in each frame.

        Args:
            cell_um: The usual diameter of a cell, in micrometres.

        Returns:
            The cells. They replace any that were found before; regions that you gave are kept.
        """
        return self.cells.find(cell_um).result()

    def subscribe_to_frames(self, callback: Callable[[FrameSample], object]) -> None:
        """Have a function called with the cells' fluorescence in each camera frame.

        Args:
            callback: It takes a `FrameSample`, and is treated like one given to `subscribe`.

        The calls begin once cells are traced, through `find_cells` or `trace_frames=True`.
        """
        self.cells.subscribers.add(callback)

    @property
    def latest(self) -> LiveImage | None:
        """The newest image, or None before the first."""
        return self._supervisor.latest

    @property
    def error(self) -> Exception | None:
        """What ended the run, if that was an error."""
        return self._supervisor.error

    @property
    def warning(self) -> str:
        """The latest fault that the run has outlived, or an empty text."""
        return self._supervisor.warning

    @property
    def journal(self) -> Journal:
        """The run's log, whose file is `journal.path`."""
        return self._supervisor.journal

    @property
    def state(self) -> State:
        """Whether the run is previewing, recording, closing or ended."""
        if self._supervisor.done.is_set():
            return State.ENDED
        if self._ring.writing_ended:
            return State.CLOSING
        return State.RECORDING if self.recording else State.PREVIEWING

    @property
    def running(self) -> bool:
        """True until the light is off and every session is closed."""
        return self.state is not State.ENDED

    @property
    def capturing(self) -> bool:
        """True while frames are being taken."""
        return self.state in (State.PREVIEWING, State.RECORDING)

    @property
    def recording(self) -> bool:
        """True from the start of a recording until its last burst has been written."""
        return self._recordings.active

    @property
    def sessions(self) -> list[Path]:
        """The folders of the latest recording: one, or one for each position and colour."""
        return self._recordings.paths

    @property
    def volume(self) -> Volume | None:
        """The latest unpatterned z-stack, raw and de-scattered, or None before the first."""
        return self._recordings.volume

    @property
    def reached_limit(self) -> bool:
        """Whether the run has taken all the bursts, or lasted as long, as was asked for."""
        return self._supervisor.limits.is_reached(self._ring.burst_count)

    @property
    def time_s(self) -> float:
        """The present, in seconds from the start of the run, as frames and events count it."""
        return self._feed.time_s()

    @property
    def events(self) -> tuple[Event, ...]:
        """The recent events: marks, and what the rig has reported."""
        return *self._feed.events, *self._recordings.recent_events()

    @property
    def awaited_trial(self) -> int | None:
        """The number of the trial whose trigger the rig is ready for, if it is waiting."""
        return self._feed.awaited_trial

    def record(self, path: str | Path) -> None:
        """Start recording a session, with the bursts of any pre-trigger from before this moment.

        Args:
            path: The Zarr folder to make, such as "mouse7.zarr". It must not exist yet.
        """
        self._recordings.begin(Path(path))
        self._feed.show_recording(True)

    def stop_recording(self) -> None:
        """End the recording with the burst that is being taken. The light stays on."""
        self._recordings.finish()

    def mark(self, label: str = "event", time_s: float | None = None) -> None:
        """Note an event in the session that is being recorded.

        Args:
            label: What happened.
            time_s: When, in the run's time, such as an image's `time_s`. The default is now.
        """
        self._recordings.mark(Event(time_s=self._checked(time_s), label=label))

    def set_power(self, power: float) -> None:
        """Set the laser's power. The change is an event in any session that is being recorded.

        Args:
            power: In the unit of the rig's profile. A refused power changes nothing.
        """
        if self.plan:
            raise InputError("The laser's power is locked while following a plan.")
        label = f"power {self._feed.set_power(power)}"
        self._note_change(label)
        self._supervisor.limits.notice_use()
        self.journal.note(f"Set the laser's {label}.")

    def set_output(self, name: str, on: bool, time_s: float | None = None) -> None:
        """Switch one of the rig's outputs on or off. The end of the run turns it off.

        Args:
            name: The output's name in the rig profile.
            on: Whether to turn it on.
            time_s: When, in the run's time. The default is now.
        """
        self._feed.switch(name, bool(on), self._checked(time_s), None)

    def pulse(self, name: str, duration_s: float, time_s: float | None = None) -> None:
        """Turn one of the rig's outputs on for a while. This does not wait for the pulse.

        Args:
            name: The output's name in the rig profile.
            duration_s: How long it stays on.
            time_s: When it goes on, in the run's time. The default is now.
        """
        if not 0 < duration_s < math.inf:
            raise InputError(f"A pulse cannot last {duration_s} s. Give a duration above 0.")
        self._feed.switch(name, True, self._checked(time_s), float(duration_s))

    def _checked(self, time_s: float | None) -> float:
        """One from another clock, such as time.time(), shows by being far from the present."""
        present_s = self.time_s
        if time_s is None:
            return present_s
        if not 0 <= time_s <= present_s + _FURTHEST_AHEAD_S:
            raise InputError(
                f"{time_s} is no time in this run, which is at {present_s:.1f} s. Count from its "
                "start, as `run.time_s` and `image.time_s` do."
            )
        return float(time_s)

    def jog(self, axis: str, step_um: float) -> None:
        """Move the stage or the focus by a step. A refused move changes nothing.

        Args:
            axis: "x", "y" or "z".
            step_um: How far, in micrometres and with a sign.

        While recording only the focus moves, by up to 5 µm a step, and each move is an event.
        """
        if self.plan:
            raise InputError("The stages are locked while following a plan.")
        correcting = self.recording
        if correcting and not (axis == "z" and abs(step_um) <= MAX_CORRECTION_UM):
            raise InputError(
                f"While recording, only the focus can move, by up to {MAX_CORRECTION_UM:g} µm a "
                "step. Take a smaller step, or end the recording."
            )
        self._feed.jog(axis, step_um)
        self._supervisor.limits.notice_use()
        self.journal.note(f"Moved {axis} by {step_um:g} µm.")
        if correcting:
            self._note_change(f"focus {step_um:+.2f} µm")
        else:
            self.analysis.forget_reference(moving=True)

    def _note_change(self, label: str) -> None:
        self._recordings.note(Event(time_s=self.time_s, label=label, source=RIG_SOURCE))

    def stop(self) -> None:
        """Close the shutter now, and end the run. Any thread or signal handler may call this."""
        self._supervisor.stop()

    def finish(self) -> None:
        """Stop, and wait until every session is closed. Ctrl-C takes effect only after that."""
        self._supervisor.finish()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Wait for the run to end, and raise the error that ended it, if there was one.

        Args:
            timeout_s: How long to wait at most. The default is for as long as it takes.

        Returns:
            Whether the run has ended.
        """
        deadline_s = math.inf if timeout_s is None else now_s() + timeout_s
        # In steps, because Windows delivers Ctrl-C only between waits.
        while self.running and (left_s := deadline_s - now_s()) > 0:
            self._supervisor.done.wait(min(left_s, 0.1))
        ended = not self.running
        if ended and self.error is not None:
            raise self.error
        return ended

    def status(self) -> Status:
        """Say how the run is going: its frame rate, its buffer, and what was lost or flagged."""
        return self._supervisor.status()

    def fail(self, error: Exception) -> None:
        """End the run with an error, which `wait` and the end of its `with` block then raise."""
        self._supervisor.fail(error)
