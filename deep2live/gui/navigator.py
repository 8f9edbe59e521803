"""Finding the same field again: a list of places, a reference, and holding the focus to it."""

import math
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from deep2live.analysis.field_match import Match
from deep2live.errors import InputError
from deep2live.gui.controller import Controller
from deep2live.gui.tasks import Lane
from deep2live.imaging.homing import STEADY_LOOK_S, Eye, FocusHold, Homing, InterruptedLookError
from deep2live.imaging.reference import Reference
from deep2live.imaging.run import Run
from deep2live.sources.positions import Place, read_position_list
from deep2live.words import counted


class Navigator:
    """One lane measures, steers and holds in turn, so that two never move the stage at once."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._notices = controller.notices
        self.places: tuple[Place, ...] = ()
        self.reference: Reference | None = None  # at today's pixel size
        self.match: Match | None = None  # of the live image with the reference
        self.is_homing = False
        self.holds_focus = False
        self._loaded: Reference | None = None
        self._hold: FocusHold | None = None
        self._halt = threading.Event()
        self._lane = Lane("navigator", self._notices)

    def add_here(self) -> None:
        rig, taken = self._controller.rig, {place.name for place in self.places}
        if rig is not None and rig.position:
            name = next(name for n in count(1) if (name := f"position {n}") not in taken)
            here = {axis: round(um, 3) for axis, um in rig.position.items()}
            self.places += (Place(name=name, **here),)

    def rename(self, index: int, name: str) -> None:
        places = list(self.places)
        places[index] = places[index].model_copy(
            update={"name": name.strip() or places[index].name}
        )
        self.places = tuple(places)

    def remove(self, index: int) -> None:
        self.places = self.places[:index] + self.places[index + 1 :]

    def import_places(self, path: Path) -> None:
        def work() -> None:
            listed = read_position_list(path)
            self.places += tuple(place for place in listed if place not in self.places)
            self._notices.say(f"Imported {counted(len(listed), 'position')}.")

        self._controller.command(work)

    def load_reference(self, path: Path) -> None:
        """Its place joins the list. The stage does not go there unasked."""

        def work() -> None:
            self._loaded = reference = Reference.load(path)
            self._fit_reference()
            if reference.place is not None and reference.place not in self.places:
                self.places += (reference.place,)
            self._notices.say("")

        self.forget_reference()
        self._lane.submit(work)

    def forget_reference(self) -> None:
        self.let_go()
        self._loaded = self.reference = None
        self.holds_focus = False

    def choose_plane(self, plane: int) -> None:
        if self._loaded is not None and self.reference is not None:
            self._loaded = replace(self._loaded, plane=plane)
            self.reference = replace(self.reference, plane=plane)

    def let_go(self) -> None:
        """The user steers: a search ends, and a held focus is held where the user leaves it."""
        self._halt.set()
        self._halt = threading.Event()
        self._hold = self.match = None

    def go_there(self) -> None:
        controller = self._controller
        self.let_go()
        halt, self.is_homing = self._halt, True

        def work() -> None:
            try:
                run, rig = controller.run, controller.rig
                if run is None or rig is None or controller.locked or not controller.live:
                    raise InputError("The field is found in a preview. Press Live first.")
                if (reference := self._fit_reference()) is not None:
                    homing = Homing(self._eye(run, halt), reference, self._notices.say)
                    homing.go(moves_xy="x" in rig.position, moves_z="z" in rig.position)
                    self._notices.say(f"This is the field of {reference.path.name}.")
            except InterruptedLookError as stopped:
                self._notices.say(str(stopped))
            finally:
                self.is_homing = False

        self._lane.submit(work)

    def keep_watching(self) -> None:
        """Measure the offset once more, unless that is under way."""
        run, halt = self._controller.run, self._halt
        if not self._controller.recording or not self.holds_focus:
            self._hold = None
        if run is None or not run.capturing or run.plan is not None:
            self.match = None
        elif self._loaded is not None and not self._lane.busy:
            self._lane.submit(lambda: self._watch(run, halt))

    @property
    def offset_text(self) -> str:
        """Where the reference's field lies, as it would be seen in the image."""
        reference, match = self.reference, self.match
        if reference is None or match is None:
            return "The offset is measured in the live image."
        if not match.found:
            return "Not recognised at this focus."
        scale, unit = (reference.pixel_um, "µm") if reference.pixel_um else (1.0, "pixels")
        y, x = (scale * px for px in match.shift_px)
        z_um = (reference.plane - match.plane) * (reference.step_um or math.nan)
        depth = "; z needs a stack" if math.isnan(z_um) else f"  z {z_um:+z.1f} µm"
        return f"Off by x {x:+z.1f}  y {y:+z.1f} {unit}{depth}"

    def close(self) -> None:
        self.let_go()
        self._lane.close()

    def _fit_reference(self) -> Reference | None:
        loaded, pixel_um = self._loaded, self._controller.prepared.camera.pixel_um
        self.reference = reference = loaded and loaded.at_scale(pixel_um)
        return reference

    def _eye(self, run: Run, halt: threading.Event) -> Eye:
        rig = self._controller.rig
        return Eye(run, rig.profile.stages.settle_ms / 1000 if rig else 0, halt)

    def _watch(self, run: Run, halt: threading.Event) -> None:
        with suppress(InterruptedLookError):
            eye = self._eye(run, halt)
            image = eye.look(STEADY_LOOK_S)
            if (reference := self._fit_reference()) is None:
                return
            match = reference.match(image)
            eye.require_attention()
            self.match = match
            if self.holds_focus and run.recording and reference.step_um:
                self._hold = self._hold or FocusHold(reference.step_um)
                self._correct(run, self._hold, match)

    def _correct(self, run: Run, hold: FocusHold, match: Match) -> None:
        try:
            if step_um := hold.correction_um(match):
                run.jog("z", step_um)
        except Exception:
            self.holds_focus = False
            raise
