"""A saved recording as the viewer works with it. It holds no Qt, and never blocks."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import reduce
from pathlib import Path

import numpy as np

from deep2live.analysis import motion
from deep2live.analysis.traces import RegionMeans, Roi
from deep2live.analysis.vessels import Line
from deep2live.arrays import Array, Floats
from deep2live.errors import Deep2LiveError, InputError, StorageError
from deep2live.gui.exports import Exports, Format, export_path
from deep2live.gui.kymograph import Kymograph
from deep2live.gui.notebook import free_name
from deep2live.gui.region_editor import RegionEditor
from deep2live.gui.tasks import Lane, Notices
from deep2live.gui.titles import method_title
from deep2live.gui.trace_rows import PLANE, TIME, TraceRows
from deep2live.gui.traced_cells import TracedCells
from deep2live.methods.interface import bursts_of
from deep2live.offline.amended import Remake, export_amended
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.sources.movies import Movie, mean_of
from deep2live.storage.additions import read_additions, write_additions
from deep2live.storage.analysis_folder import Analysis, analysis_in, open_analysis
from deep2live.storage.annotations import (
    Annotations,
    Event,
    read_annotations,
    read_measurement_table,
    read_reference,
)
from deep2live.words import counted


class Summary(StrEnum):
    ONE = "One image"
    TIME_MEAN = "Mean over time"
    PLANE_MAXIMUM = "Maximum over planes"
    PLANE_MEAN = "Mean over planes"


@dataclass(frozen=True)
class Choice:
    """What is to be shown."""

    time_point: int = 0
    plane: int = 0
    summary: Summary = Summary.ONE
    method: str | None = None  # None for the stored images
    with_widefield: bool = True


@dataclass(frozen=True, eq=False)
class Picture:
    choice: Choice
    index: int
    image: Floats | None  # None if it cannot be read
    widefield: Floats | None
    advice: str = ""  # why it should not be believed


@dataclass(frozen=True)
class _Question:
    """All that the traces and the kymograph depend on."""

    rois: tuple[Roi, ...]
    line: Line | None
    plane: int
    method: str | None
    analysis: Path | None


class _OutdatedError(Deep2LiveError):
    """Something else is wanted by now."""


class Review:
    def __init__(self, movie: Movie, notices: Notices) -> None:
        self.movie = movie
        self.notices = notices
        self.recorded = Annotations()
        self.damage = ""  # what could not be read, which does not keep the images from being seen
        self._estimator: motion.MotionEstimator | None = None
        self._read_annotations()
        self.additions = self._saved = read_additions(movie.path)
        self.regions = RegionEditor(self, lambda: movie.shape, notices)
        self.choice = Choice(plane=len(movie.stack_at(0)) // 2)
        self.line: Line | None = None
        self.picture: Picture | None = None
        self.traces: TraceRows | None = None
        self.kymograph: Kymograph | None = None
        self.measured_share = 0.0
        self._analysis = self._own_analysis()
        self._analysed_rois = tuple(self._analysis.regions.as_rois()) if self._analysis else ()
        self._engines: dict[str, Reconstructor] = {}
        self._engines_lock = threading.Lock()
        self._saving_lock = threading.Lock()
        self._asked_choice: Choice | None = None
        self._asked: _Question | None = None
        self._closing = threading.Event()
        self._pictures, self._measuring, self._saving, self._finding = (
            Lane(name, notices) for name in ("pictures", "traces", "additions", "cells")
        )
        self.exports = Exports(notices)

    @property
    def rois(self) -> tuple[Roi, ...]:
        if self.additions.rois is not None:
            return self.additions.rois
        return self.recorded.rois or self._analysed_rois

    @property
    def events(self) -> tuple[Event, ...]:
        return self.movie.analysis.info.events if self.movie.analysis else self.recorded.events

    @property
    def folder(self) -> Path:
        """Where new files go."""
        return self.movie.path.resolve().parent

    @property
    def has_frames(self) -> bool:
        return self.movie.session is not None and self.movie.session.info.kind == "session"

    @property
    def has_patterned_frames(self) -> bool:
        session = self.movie.session
        return self.has_frames and session is not None and session.info.pattern_count > 1

    @property
    def is_finding(self) -> bool:
        return self._finding.busy

    @property
    def is_measuring(self) -> bool:
        return self._measuring.busy

    def set_rois(self, rois: Iterable[Roi]) -> None:
        self.additions = self.additions.model_copy(update={"rois": tuple(rois)})

    def set_notes(self, notes: str) -> None:
        self.additions = self.additions.model_copy(update={"notes": notes})

    def title_of(self, method: str | None) -> str:
        if (session := self.movie.session) is None:
            return "Pooled from all frames" if self.movie.analysis else "Image"
        return method_title(method or session.info.method, session.info.images_are_frames)

    def series(self, plane: int) -> tuple[range, Array, str]:
        """One plane over time, or a lone stack's planes: the images, their places and the axis."""
        movie = self.movie
        if movie.time_count == 1:
            planes = movie.stack_at(0)
            return planes, np.arange(len(planes)) + 1.0, PLANE
        indices = movie.series_of(plane)
        return indices, *_timed(movie.times_s[indices], "image")

    def place_of(self, index: int) -> float | None:
        """Where an image lies on the traces' axis."""
        indices, places, _ = self.series(index % self.movie.plane_count)
        return None if self.movie.analysis else float(places[indices.index(index)])

    def load_regions(self, path: Path) -> None:
        """Moved onto this recording's mean image."""
        indices = self.movie.series_of(self.choice.plane)
        self._finding.submit(
            lambda: self.regions.load(path, mean_of(lambda one: self._image(one, None), indices))
        )

    def attend(self) -> None:
        """Call this often, to start whatever the latest changes call for."""
        choice = self.choice
        if choice != self._asked_choice and not self._pictures.busy:
            self._asked_choice = choice
            self._pictures.submit(lambda: self._draw(choice))
        if (question := self._question()) != self._asked and not self._measuring.busy:
            self._asked, self.traces, self.kymograph = question, None, None
            self._measuring.submit(lambda: self._measure(question))
        if self.additions is not self._saved and not self._saving.busy:
            self._saving.submit(self.save)

    def save(self) -> None:
        with self._saving_lock:
            if (additions := self.additions) is not self._saved:
                self._saved = additions
                write_additions(self.movie.path, additions)

    def find_cells(self) -> None:
        """By `analyse`, into a folder beside the session. They replace the present regions."""
        path, plane = self.movie.path.resolve(), self.choice.plane
        show_progress = self.notices.progress("Finding cells")

        def on_progress(done: int, total: int) -> None:
            if self._closing.is_set():
                raise _OutdatedError("")
            show_progress(done, total)

        def work() -> None:
            from deep2live.offline.analyse import analyse  # matplotlib is slow to load

            self.notices.say("Finding cells…")
            output = free_name(path.parent, f"{path.stem}-cells", "")
            found = analyse(path, output, find_cells=True, on_progress=on_progress)[plane]
            self._analysed_rois, self._analysis = tuple(found.regions.as_rois()), found
            folder = found.path.relative_to(path.parent).as_posix()
            news = {"rois": self._analysed_rois, "analysis": folder, "analysed_plane": plane}
            self.additions = self.additions.model_copy(update=news)
            self.notices.say(f"Found {counted(len(found.regions), 'cell')}: see {output.name}.")

        self._finding.submit(work)

    def export(self, kind: Format) -> None:
        """With the regions, the notes and the method that are shown."""
        session, method = self.movie.session, self.choice.method
        assert session is not None
        annotations = self.additions.applied_to(self.recorded).model_copy(
            update={"rois": self.rois}
        )
        cells = self._traced_cells(self._question())
        analysis = cells.analysis.path if cells and cells.is_whole else None
        reference = self._estimator.reference if self._estimator else None
        remake = Remake(method, None, reference) if method and not kind.linear else None

        def work() -> None:
            output = export_path(self.folder, session.path.resolve(), kind)
            notes = []
            if cells is not None and kind.suffix == ".csv":
                cells.write_csv(output)
            else:
                notes = export_amended(
                    session,
                    annotations,
                    remake,
                    output,
                    linear=kind.linear,
                    analysis=analysis if kind.suffix == ".nwb" else None,
                    on_progress=self.notices.progress(f"Exporting {output.name}"),
                )
            self.notices.say(" ".join([f"Exported {output.name}.", *notes]))

        self.exports.lane.submit(work)

    def close(self) -> None:
        """It waits for the additions and the exports. A search for cells resumes next time."""
        self._closing.set()
        for lane in (self._pictures, self._measuring, self._finding):
            lane.close()
        self._saving.submit(self.save)
        self._saving.close(drop_waiting=False)
        self.exports.close()
        self.movie.close()

    def _read_annotations(self) -> None:
        if (session := self.movie.session) is None:
            return
        try:
            self.recorded = read_annotations(session)
            if (reference := read_reference(session)) is not None:
                self._estimator = motion.MotionEstimator(reference)
        except InputError, StorageError:
            self.damage = (
                "This session's notes, regions or motion correction are damaged, and are left out. "
                "`deep2live inspect` names the files."
            )

    def _own_analysis(self) -> Analysis | None:
        movie, added = self.movie, self.additions.analysis
        if added is not None and (folder := movie.path.resolve().parent / added).exists():
            return open_analysis(folder)
        return movie.analysis or (analysis_in(movie.session) if movie.session else None)

    def _question(self) -> _Question:
        choice, analysis = self.choice, self._analysis
        plane = choice.plane if self.movie.time_count > 1 else self.additions.analysed_plane
        return _Question(
            self.rois, self.line, plane, choice.method, analysis.path if analysis else None
        )

    def _image(self, index: int, method: str | None) -> Floats:
        """Held still, as it was while recording, so that the regions lie on their cells."""
        if method is None:
            image = self.movie.read(index)
        else:
            assert self.movie.session is not None
            burst = bursts_of(self.movie.session)(self.movie.burst_of(index))
            image = self._engine(method).detailed(burst.frames, burst.patterns).image
        if self._estimator is None or not np.isfinite(image).all():
            return image
        return motion.undo(image, self._estimator.shift(image))

    def _engine(self, method: str) -> Reconstructor:
        assert self.movie.session is not None
        with self._engines_lock:
            if method not in self._engines:
                self._engines[method] = Reconstructor(self.movie.session.calibration, method)
            return self._engines[method]

    def _draw(self, choice: Choice) -> None:
        stack = self.movie.stack_at(choice.time_point)
        index = stack[min(choice.plane, len(stack) - 1)]
        try:
            self.picture = self._picture(choice, index)
        except Deep2LiveError as error:  # a blank, rather than the last image under a new title
            self.picture = Picture(choice, index, None, None, str(error))

    def _picture(self, choice: Choice, index: int) -> Picture:
        movie, session = self.movie, self.movie.session
        is_raw_wanted = choice.with_widefield and self.has_frames

        def summed_up(read: Callable[[int], Floats]) -> Floats:
            if choice.summary is Summary.ONE:
                return read(index)
            if choice.summary is Summary.TIME_MEAN:
                return mean_of(read, movie.series_of(index % movie.plane_count))
            stack = movie.stack_at(choice.time_point)
            if choice.summary is Summary.PLANE_MEAN:
                return np.asarray(sum(map(read, stack)) / len(stack), np.float32)
            return reduce(np.fmax, map(read, stack))

        image = summed_up(lambda one: self._image(one, choice.method))
        widefield = summed_up(movie.widefield) if is_raw_wanted else None
        is_judged = session and choice.method is None and choice.summary is Summary.ONE
        advice = (
            session.image_log.trust[movie.burst_of(index)].advice if session and is_judged else ""
        )
        return Picture(choice, index, np.nan_to_num(image), widefield, advice)

    def _traced_cells(self, question: _Question) -> TracedCells | None:
        """If an analysis has traced all of these regions in every frame."""
        is_own = question.method is None and question.plane == self.additions.analysed_plane
        if self._analysis is None or not is_own:
            return None
        is_recorded = self.additions.analysis is None and self.recorded.trace_frames
        known = self.recorded.rois if is_recorded else self._analysed_rois
        return TracedCells.among(self._analysis, known, question.rois)

    def _measure(self, question: _Question) -> None:
        names = tuple(roi.name for roi in question.rois)
        traces = self._stored_traces(question, names) if names else None
        self.traces = traces
        if self.movie.analysis is not None and names and traces is None:
            raise InputError("An analysis has no movie. Open its session to trace other regions.")
        if question.line is None and (traces is not None or not names):
            return
        indices, places, axis = self.series(question.plane)
        means, values = RegionMeans(question.rois), np.full((len(names), len(indices)), np.nan)
        kymograph = question.line and Kymograph(question.line, self.movie.pixel_um, axis=axis)
        for column, index in enumerate(indices):
            if self._closing.is_set() or question != self._question():
                self._asked = None
                return
            self.measured_share = column / len(indices)
            with suppress(Deep2LiveError):  # an image that is lost leaves a gap
                image = self._image(index, question.method)
                values[:, column] = means(image)
                if kymograph is not None:
                    kymograph.add(places[column], image)
        self.traces = traces or TraceRows(names, places, values, axis, self._title(question))
        self.kymograph = kymograph

    def _stored_traces(self, question: _Question, names: tuple[str, ...]) -> TraceRows | None:
        if (cells := self._traced_cells(question)) is not None:
            analysis, columns = cells.analysis, cells.columns
            places, axis = _timed(analysis.times_s, "frame")
            values, resting = analysis.fluorescence.T[columns], analysis.resting[columns]
            return TraceRows(names, places, values, axis, "every frame", resting)
        movie, session = self.movie, self.movie.session
        is_as_recorded = question.method is None and question.rois == self.recorded.rois
        if session is None or not is_as_recorded or session.info.bursts_per_time_point > 1:
            return None
        table = read_measurement_table(session)
        if table is None or table.shape != (movie.time_count, 2 + len(names)):
            return None
        places, axis = _timed(movie.times_s, "image")
        return TraceRows(names, places, np.ascontiguousarray(table[:, 2:].T), axis)

    def _title(self, question: _Question) -> str:
        has_both = self.movie.plane_count > 1 and self.movie.time_count > 1
        return f"plane {question.plane + 1}" * has_both


def _timed(times_s: Array, unit: str) -> tuple[Array, str]:
    """The places along the axis, and its title. Without times, things are counted from 1."""
    known = np.flatnonzero(np.isfinite(times_s))
    if not known.size:
        return np.arange(len(times_s)) + 1.0, unit
    return np.interp(np.arange(len(times_s)), known, times_s[known]), TIME
