"""Steering the stage by the image: back to an earlier field, and holding the focus there."""

import threading
from collections.abc import Callable

import numpy as np

from deep2live.analysis.field_match import Match, match_stack, peak_of
from deep2live.arrays import Array, Floats
from deep2live.errors import Deep2LiveError, InputError
from deep2live.imaging.reference import Reference
from deep2live.imaging.run import Run

SEARCH_UM = 12.0  # above and below the focus
MOST_DRIFT_UM = 20.0
_COARSE_UM = np.linspace(-SEARCH_UM, SEARCH_UM, 9)
_FINE_UM = np.linspace(-2, 2, 5)
_PROBE_UM = 10.0
_NEAR_ENOUGH_UM = 2.0  # for the last step to take over
_MOST_APPROACHES = 4
_LARGEST_CORRECTION_UM = 2.0
_SMALLEST_CORRECTION_UM = 0.6
_GLANCE_S = 0.5
STEADY_LOOK_S = 2.0  # several breaths
_LAST_LOOK_S = 8.0  # one twitch can move the mean of two seconds by over 1 µm
_POLL_S = 0.02


class InterruptedLookError(Deep2LiveError):
    """The light went off, or the user took over."""


class Eye:
    """Mean images of a run. Each is made only of frames from after it was asked for."""

    def __init__(self, run: Run, settle_s: float, halt: threading.Event) -> None:
        self.run = run
        self._settle_s = settle_s
        self._halt = halt

    def require_attention(self, wait_s: float = 0) -> None:
        if self._halt.wait(wait_s) or not self.run.capturing:
            raise InterruptedLookError("The search was stopped, and the stage stays where it is.")

    def look(self, duration_s: float) -> Floats:
        """The images are not moved, so that this shows the tissue's mean position."""
        run = self.run
        burst_s = run.prepared.extent.burst_s
        first_s = run.time_s + self._settle_s + 0.6 * burst_s  # an image's time is its middle
        total, count, seen = np.zeros(run.prepared.camera.shape, np.float32), 0, None
        while seen is None or seen.time_s < first_s + duration_s - burst_s:
            self.require_attention(_POLL_S)
            image = run.latest
            if image is not None and image is not seen and image.time_s >= first_s:
                total += image.result.image
                count, seen = count + 1, image
        return total / np.float32(count)


class Homing:
    """It learns how the stage moves the image, so the camera may be turned or mirrored."""

    def __init__(self, eye: Eye, reference: Reference, say: Callable[[str], None]) -> None:
        self._eye = eye
        self._reference = reference
        self._say = say

    def go(self, *, moves_xy: bool, moves_z: bool) -> None:
        """If the field is not found, the stage is put back."""
        pixels_per_um = None
        if moves_z:
            self._say("Searching through the focus…")
            self._focus(self._guess_um() + _COARSE_UM, _GLANCE_S)
        if moves_xy:
            self._say("Learning how the stage moves the image…")
            pixels_per_um = self._pixels_per_um()
            for _ in range(_MOST_APPROACHES):
                if self._centre(pixels_per_um, STEADY_LOOK_S / 2) < _NEAR_ENOUGH_UM:
                    break
        if moves_z:
            self._say("Refining the focus…")
            self._focus(_FINE_UM, STEADY_LOOK_S / 2)
        if pixels_per_um is None:
            self._found(self._eye.look(STEADY_LOOK_S))
        else:
            self._say("Waiting for the tissue's mean position…")
            self._centre(pixels_per_um, _LAST_LOOK_S)

    def _jog(self, axis: str, step_um: float) -> None:
        self._eye.require_attention()
        if self._eye.run.recording:
            raise InterruptedLookError("The search has stopped, since a recording began.")
        self._eye.run.jog(axis, float(step_um))

    def _guess_um(self) -> float:
        """A stack tells the depth from farther away than the search reaches."""
        reference = self._reference
        if reference.step_um is None:
            return 0
        match = reference.match(self._eye.look(_GLANCE_S))
        return (reference.plane - match.plane) * reference.step_um if match.found else 0

    def _focus(self, offsets_um: Array, look_s: float) -> None:
        matches = []
        for step_um in np.diff(offsets_um, prepend=0):
            self._jog("z", step_um)
            matches.append(self._reference.match_plane(self._eye.look(look_s)))
        if not any(match.found for match in matches):
            self._jog("z", -offsets_um[-1])
            raise self._not_found()
        best = peak_of(np.array([match.score for match in matches]))
        self._jog("z", np.interp(best, range(len(offsets_um)), offsets_um) - offsets_um[-1])

    def _pixels_per_um(self) -> Array:
        """Rows are the image's y and x, and columns the stage's x and y."""
        before = self._eye.look(STEADY_LOOK_S / 2)
        self._found(before)
        field_um = min(before.shape) * (self._eye.run.prepared.camera.pixel_um or np.inf)
        probe_um, columns = min(_PROBE_UM, field_um / 5), []
        for axis in "xy":
            self._jog(axis, probe_um)
            match = match_stack(before[None], self._eye.look(STEADY_LOOK_S / 2))
            self._jog(axis, -probe_um)
            columns.append(np.divide(match.shift_px, probe_um) * match.found)
        matrix = np.column_stack(columns)
        largest, smallest = np.linalg.svd(matrix, compute_uv=False)
        if not smallest > largest / 2 or smallest * probe_um < 2:
            raise InputError(
                f"Moving the stage by {probe_um:.0f} µm in x and in y did not move the image "
                "alike. Check the stage, or move it by hand and watch the offset."
            )
        return matrix

    def _centre(self, pixels_per_um: Array, look_s: float) -> float:
        """Take one step to where the field is seen. Returns its length in µm."""
        match = self._found(self._eye.look(look_s))
        steps_um = -np.linalg.solve(pixels_per_um, match.shift_px)
        for axis, step_um in zip("xy", steps_um, strict=True):
            self._jog(axis, step_um)
        return float(np.hypot(*steps_um))

    def _found(self, image: Floats) -> Match:
        if not (match := self._reference.match_plane(image)).found:
            raise self._not_found()
        return match

    def _not_found(self) -> InputError:
        return InputError(
            f"The field of {self._reference.path.name} was not found within {SEARCH_UM:g} µm of "
            "this focus. Move by the overlay until about half of it is in view, and try again."
        )


class FocusHold:
    """It keeps a recording at the plane of a reference stack that it is first shown."""

    def __init__(self, step_um: float) -> None:
        self._step_um = step_um
        self._held_plane: float | None = None
        self._moved_um = 0.0

    def correction_um(self, match: Match) -> float:
        """The move that is due now: none for an image that is not recognised."""
        if not match.found:
            return 0
        if self._held_plane is None:
            self._held_plane = match.plane
        error_um = (self._held_plane - match.plane) * self._step_um
        if abs(error_um) < _SMALLEST_CORRECTION_UM:
            return 0
        step_um = float(np.clip(error_um, -_LARGEST_CORRECTION_UM, _LARGEST_CORRECTION_UM))
        if abs(self._moved_um + step_um) > MOST_DRIFT_UM:
            raise InputError(
                f"The focus is no longer held, since it has drifted by {MOST_DRIFT_UM:g} µm. "
                "Check the animal and the immersion."
            )
        self._moved_um += step_um
        return step_um
