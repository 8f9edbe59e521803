"""One saved recording: its images, traces, events and notes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from qtpy.QtWidgets import QDialog, QTabWidget, QVBoxLayout, QWidget

from deep2live.analysis.traces import dark_level
from deep2live.gui.cells_page import REGION_FILES, CellsPage
from deep2live.gui.exports import FORMATS
from deep2live.gui.image_pair import HIDDEN, DisplayPage, ImagePair
from deep2live.gui.line_plots import LinePlots
from deep2live.gui.review import Picture, Review, Summary
from deep2live.gui.scrubbers import Scrubbers
from deep2live.gui.session_list import SessionPicker
from deep2live.gui.trace_plot import TracePlot
from deep2live.gui.trace_rows import NO_TRACES
from deep2live.gui.widgets import (
    TextBox,
    bind_keys,
    button,
    choice,
    column,
    every,
    label,
    menu_button,
    row,
    scrolling,
    side_width_px,
    slim_label,
    split,
    tell,
)
from deep2live.reconstruction.reconstructor import METHODS
from deep2live.sources.catalogue import facts_of

_POLL_MS = 8
_REFRESH_MS = 60


class ReviewPage(QWidget):
    def __init__(self, review: Review, on_back: Callable[[], None]) -> None:
        super().__init__()
        self.review = review
        self.shown: Picture | None = None
        self._plotted: object = None
        self._coursed: object = None
        self.display = DisplayPage(["Widefield"] * review.has_frames)
        self.pair = ImagePair(self.display)
        self._add_choices()
        self.cells = CellsPage(review.regions, self.pair.descattered, review.find_cells, self._load)
        self.scrubbers = Scrubbers(review.movie)
        self.scrubbers.plane.setValue(review.choice.plane)
        self.traces = TracePlot(review.regions, self._go_to)
        self.lines = LinePlots(self.pair.descattered)
        self.cells.line.toggled.connect(self.lines.use_line)
        self.notice = slim_label(wraps=True)
        work = split(
            column(self.pair, self.scrubbers, stretching=self.pair), self.traces, self.lines
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 6, 6, 4)
        layout.addWidget(self._top_bar(on_back))
        layout.addWidget(row(self._side(), work, stretching=work), 1)
        layout.addWidget(self.notice)
        bind_keys(self)
        self._timers = [every(_POLL_MS, self.poll, self), every(_REFRESH_MS, self.refresh, self)]
        self.poll()
        self.refresh()

    def _add_choices(self) -> None:
        review, movie = self.review, self.review.movie
        summaries = [Summary.ONE] + [Summary.TIME_MEAN] * (movie.time_count > 1)
        summaries += [Summary.PLANE_MAXIMUM, Summary.PLANE_MEAN] * (movie.plane_count > 1)
        self.summary = choice(summary.value for summary in summaries)
        self.method = choice(["As recorded", *METHODS])
        self.method.setToolTip("Make the images again from the raw frames")
        rows = self.display.rows
        rows.insertRow(0, "Show", self.summary)
        rows.insertRow(1, "Method", self.method)
        rows.setRowVisible(self.summary, len(summaries) > 1)
        rows.setRowVisible(self.method, review.has_patterned_frames)
        rows.setRowVisible(self.display.left_view, review.has_frames)

    def _top_bar(self, on_back: Callable[[], None]) -> QWidget:
        review = self.review
        self.back = button("Sessions", "Back to the list", on_back, "Ctrl+O")
        self.facts = slim_label("quiet")
        self.facts.setText(facts_of(review.movie))
        self.snapshot = button("Snapshot", "Save the views as a TIFF", self._snapshot, "Ctrl+S")
        self.export, menu = menu_button("Export")
        for kind in FORMATS if review.movie.session else ():
            action = menu.addAction(kind.title, partial(review.export, kind))
            action.setEnabled(review.has_patterned_frames or not kind.linear)
        self._export_line = menu.addAction("The line's diameter and kymograph", self._save_line)
        name = label(review.movie.path.resolve().name, "heading")
        name.setMaximumWidth(500)
        return row(self.back, name, self.facts, self.snapshot, self.export, stretching=self.facts)

    def _side(self) -> QWidget:
        review = self.review
        self.tabs = QTabWidget()
        self.tabs.addTab(scrolling(self.display), "View")
        self.tabs.addTab(self.cells, "Cells")
        recorded = TextBox(review.recorded.notes)
        recorded.setReadOnly(True)
        recorded.setMaximumHeight(90)
        self.notes = TextBox(review.additions.notes)
        self.notes.setPlaceholderText("They are kept beside the recording, which never changes.")
        self.notes.setMaximumHeight(140)
        self.notes.textChanged.connect(lambda: review.set_notes(self.notes.toPlainText()))
        earlier = [label("Notes from the day", "quiet"), recorded] if review.recorded.notes else []
        added = label("Added notes", "quiet"), self.notes
        side = column(self.tabs, *earlier, *added, stretching=self.tabs)
        side.setFixedWidth(side_width_px(self))
        return side

    def poll(self) -> None:
        review = self.review
        self.scrubbers.advance()
        review.choice = replace(
            review.choice,
            time_point=self.scrubbers.time.value(),
            plane=self.scrubbers.plane.value(),
            summary=Summary(self.summary.currentText()),
            method=self.method.currentText() if self.method.currentIndex() else None,
            with_widefield=self.display.left_view.currentText() != HIDDEN,
        )
        review.attend()
        if (picture := review.picture) is not None and picture is not self.shown:
            self._show(picture)

    def refresh(self) -> None:
        review, picture = self.review, self.shown
        review.line = self.lines.line
        self.cells.refresh()
        self.cells.find_cells.setEnabled(review.has_patterned_frames and not review.is_finding)
        self._export_line.setEnabled(bool(review.kymograph))
        self.traces.setVisible(bool(review.rois))
        if (rows := review.traces) is not self._plotted and picture is not None:
            self._plotted = rows
            dark = 0 if picture.image is None else dark_level(picture.image)
            self.traces.take(rows or NO_TRACES, review.events, dark)
        self.traces.refresh()
        self.traces.plot.show_moment(review.place_of(picture.index) if picture else None)
        self.lines.show_profile()
        if review.kymograph is not self._coursed:
            self._coursed = review.kymograph
            self.lines.show_course(review.kymograph, review.events)
        measuring = f"Measuring… {review.measured_share:.0%}" * review.is_measuring
        cautions = [review.damage, picture.advice if picture else ""]
        tell(self.notice, review.notices.error, cautions, [review.notices.message, measuring])

    def stop(self) -> None:
        for timer in self._timers:
            timer.stop()
        for dialog in self.findChildren(QDialog):
            dialog.close()

    def _show(self, picture: Picture) -> None:
        """Planes keep the contrast that the stack opened with, so that they can be compared."""
        earlier, self.shown = self.shown, picture
        choice = picture.choice
        is_other_kind = earlier is None or replace(
            earlier.choice, time_point=0, plane=0
        ) != replace(choice, time_point=0, plane=0)
        if picture.image is None:
            self.pair.widefield.show_nothing("")
            self.pair.descattered.show_nothing("No image")
        else:
            if is_other_kind:
                self.pair.rescale_next()
            rescale = is_other_kind or self.review.movie.plane_count == 1
            pixel_um = self.review.movie.pixel_um
            self.pair.show_images(picture.widefield, picture.image, pixel_um, rescale=rescale)
        summary = "" if choice.summary is Summary.ONE else f" · {choice.summary.lower()}"
        self.pair.widefield.title.setText(f"Widefield{summary}")
        self.pair.descattered.title.setText(self.review.title_of(choice.method) + summary)

    def _go_to(self, place: float) -> None:
        review, movie = self.review, self.review.movie
        if movie.time_count == 1:
            self.scrubbers.plane.setValue(round(place) - 1)
        else:
            places = review.series(review.choice.plane)[1]
            self.scrubbers.time.setValue(int(np.abs(places - place).argmin()))

    def _load(self) -> None:
        folder, take = self.review.folder, self.review.load_regions
        self.picker = SessionPicker(self, "Load regions", folder, take, REGION_FILES)

    def _snapshot(self) -> None:
        movie = self.review.movie
        simulated = bool(movie.session and movie.session.info.simulated)
        self.review.exports.snapshot(
            self.review.folder, self.pair.images, movie.pixel_um, simulated
        )

    def _save_line(self) -> None:
        review = self.review
        if review.kymograph:
            review.exports.line(review.kymograph, review.folder, review.movie.path.stem)
