"""Saved bursts, from a session or from other people's files, with their calibration."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deep2live.arrays import Array
from deep2live.calibration.calibration import Calibration, Region
from deep2live.calibration.order import PatternMatcher
from deep2live.errors import InputError
from deep2live.offline.fingerprint import WholePaths, fingerprint_of
from deep2live.offline.recording import Recording, of_files, of_session
from deep2live.sources.files import open_source, read_calibration
from deep2live.sources.files.cutting import Cut, into_bursts
from deep2live.sources.files.source import Source
from deep2live.storage.calibration_file import load_calibration
from deep2live.storage.rescue import RescuedSession
from deep2live.storage.session import Session, is_session

_SAMPLED_BURSTS = 3
_CLEAR_MATCH_SIGMAS = 7.0


@dataclass(frozen=True)
class BurstInput(WholePaths):
    """What a user says of the input. Only paths, names and numbers, so that it can be sent."""

    input: Path
    calibration: Path | None = None
    patterns: Path | None = None
    dark: Path | None = None
    variable: str | None = None
    patterns_variable: str | None = None
    dark_variable: str | None = None
    pattern_axis: int | None = None
    burst_frames: int | None = None  # without a calibration


@dataclass(frozen=True)
class Series:
    """One position, channel and plane over time. Any thread may read it.

    Its bursts count from 0. One that is damaged in a session raises `StorageError`.
    """

    label: str  # fit for a folder's name; empty if there is no other series
    recording: Recording
    bursts: Sequence[int]  # which of the recording's, and so of the session's, these are

    @property
    def burst_count(self) -> int:
        return len(self.bursts)

    @property
    def session(self) -> Session | None:
        return self.recording.session

    def frames(self, burst: int) -> Array:
        """Counts (frame, y, x) in arrival order, as integers or floats."""
        return self.recording.frames(self.bursts[burst])

    def order(self, burst: int) -> Array | None:
        """The pattern that lit each frame, or None if that must be read from the images."""
        return self.session.record(self.bursts[burst]).order if self.session else None

    def times_s(self, burst: int) -> Array | None:
        """The time of each frame, if it is known. Some files have only one for a whole burst."""
        times_s = self.recording.record(self.bursts[burst]).time_s
        return times_s if np.isfinite(times_s).all() and times_s[-1] > times_s[0] else None


@dataclass(frozen=True)
class SavedBursts:
    calibration: Calibration | None
    pattern_count: int
    shape: tuple[int, int]
    pixel_um: float | None
    step_um: float | None
    notes: list[str]  # for the user
    fingerprint: str  # of the files and the options: work resumes only while it is the same
    recordings: list[Recording]

    @property
    def series(self) -> list[Series]:
        found = []
        for recording in self.recordings:
            per_step = recording.session.info.bursts_per_step if recording.session else 1
            planes = np.arange(recording.burst_count) // per_step % recording.plane_count
            for plane in np.unique(planes):
                parts = [recording.label, f"z{plane}" if recording.plane_count > 1 else ""]
                bursts = np.flatnonzero(planes == plane).tolist()
                found.append(Series("-".join(filter(None, parts)), recording, bursts))
        return found


@contextmanager
def open_bursts(given: BurstInput, needs_calibration: bool = True) -> Iterator[SavedBursts]:
    """Open the input, and check that it holds a burst and that the calibration fits it."""
    with ExitStack() as files:
        if is_session(given.input):
            saved = _from_session(given, needs_calibration)
        else:
            saved = _from_files(given, needs_calibration, files)
        if saved.calibration is not None:
            saved.calibration.require_fit((saved.pattern_count, *saved.shape))
        if not saved.series:
            raise InputError(f"{given.input} holds no whole burst, so there is nothing to work on.")
        yield saved


def _from_session(given: BurstInput, needs_calibration: bool) -> SavedBursts:
    session = RescuedSession(given.input)
    info = session.info
    if info.pattern_count == 1:
        raise InputError(f"{given.input} holds unpatterned frames. Use `deep2live volume`.")
    return SavedBursts(
        calibration=_calibration(given, session, needs_calibration),
        pattern_count=info.pattern_count,
        shape=info.shape,
        pixel_um=info.pixel_um,
        step_um=info.step_um,
        notes=session.notes(),
        fingerprint=_fingerprint(given, [given.input]),
        recordings=[of_session(session)],
    )


def _from_files(given: BurstInput, needs_calibration: bool, files: ExitStack) -> SavedBursts:
    calibration = _calibration(given, None, needs_calibration)
    source = files.enter_context(open_source(given.input, given.variable))
    length = calibration.count if calibration else given.burst_frames
    cut = into_bursts(source, length, given.pattern_axis)
    if calibration is not None and _is_transposed(cut, calibration):
        note = (
            f"The frames of {given.input} are transposed against the patterns, as MATLAB's "
            "h5write leaves them. They are read with x and y swapped, so the images lie as the "
            "patterns do."
        )
        cut = replace(cut, source=cut.source.transposed(), notes=[*cut.notes, note])
    recordings = of_files(cut)
    return SavedBursts(
        calibration=calibration,
        pattern_count=cut.views[0].numbers.shape[-1],
        shape=cut.source.frame_shape,
        pixel_um=source.pixel_um,
        step_um=source.step_um if recordings[0].plane_count > 1 else None,
        notes=cut.notes,
        fingerprint=_fingerprint(given, source.files),
        recordings=recordings,
    )


def _is_transposed(cut: Cut, calibration: Calibration) -> bool:
    """Whether the patterns show clearly with x and y swapped, and not without."""
    if cut.source.frame_shape != calibration.shape[::-1]:
        return False
    matcher, count = PatternMatcher(calibration), calibration.count
    bursts = cut.views[0].numbers.reshape(-1, count)[:_SAMPLED_BURSTS]
    orders = (np.arange(count) + np.arange(count)[:, None]) % count

    def match_sigmas(frames: Array) -> Array:
        """For each pattern that the burst may have started with."""
        sigmas = matcher.weigh(frames).sigmas
        return np.asarray(sigmas[np.arange(count), orders].sum(axis=1) / np.sqrt(count))

    def best_sigmas(source: Source) -> float:
        total = np.zeros(count)
        for seen, numbers in enumerate(bursts, 1):
            total += match_sigmas(source.frames(numbers))
            if (best := float(total.max() / np.sqrt(seen))) > _CLEAR_MATCH_SIGMAS:
                break
        return best

    as_saved = best_sigmas(cut.source) if cut.source.frame_shape == calibration.shape else 0
    if as_saved > _CLEAR_MATCH_SIGMAS:
        return False
    swapped = best_sigmas(cut.source.transposed())
    if cut.source.frame_shape != calibration.shape and swapped <= _CLEAR_MATCH_SIGMAS:
        raise InputError(
            f"The frames of {cut.source.path} have the patterns' size with x and y swapped, but "
            "do not show the patterns when transposed. Save both the same way round."
        )
    return swapped > _CLEAR_MATCH_SIGMAS


def _fingerprint(given: BurstInput, files: Sequence[Path]) -> str:
    paths = *files, given.calibration, given.patterns, given.dark
    return fingerprint_of(given, filter(None, paths))


def _calibration(
    given: BurstInput, session: RescuedSession | None, needed: bool
) -> Calibration | None:
    if (given.patterns is None) != (given.dark is None) or (given.calibration and given.patterns):
        raise InputError("Give either --calibration, or --patterns together with --dark.")
    if given.patterns and given.dark:
        return read_calibration(
            given.patterns, given.dark, given.patterns_variable, given.dark_variable
        )
    if given.calibration is None:
        if needed and not (session and session.calibration):
            damage = "".join(f"{note} " for note in session.notes()) if session else ""
            raise InputError(
                f"{damage}{given.input} comes with no calibration. Give --calibration, or "
                "--patterns and --dark. Only `reconstruct --method mean` needs none."
            )
        return session.calibration if session else None
    calibration = load_calibration(given.calibration)
    if session is not None:  # it may have used only the first patterns
        calibration = calibration.first(session.info.pattern_count)
    region = session and session.info.settings.get("region")
    return calibration.following(Region.model_validate(region)) if region else calibration
