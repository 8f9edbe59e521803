"""The main window. It polls the run on a timer, so it can never hold up capture."""

import time
from functools import partial
from pathlib import Path

from qtpy.QtCore import QSettings, Qt, QTimer
from qtpy.QtGui import QCloseEvent, QKeySequence, QPixmap, QShortcut
from qtpy.QtWidgets import (
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QMainWindow,
    QMenu,
    QMessageBox,
    QPushButton,
    QScrollArea,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

from deep2live.acquisition import calibrate
from deep2live.acquisition.follower import LiveImage
from deep2live.acquisition.status import burst_line, status_line, warnings
from deep2live.gui import preferences
from deep2live.gui.controller import Controller
from deep2live.gui.image_panel import ImagePanel
from deep2live.gui.plan_dialog import PlanDialog
from deep2live.gui.plots import Plots
from deep2live.gui.side_panel import SidePanel
from deep2live.gui.transport import Transport
from deep2live.gui.volume_bar import VolumeBar
from deep2live.gui.widgets import STYLE, button, label, row
from deep2live.hardware.replay import ReplayRig

_IMAGE_POLL_MS = 4
_CONTROLS_POLL_MS = 150


class MainWindow(QMainWindow):
    def __init__(self, controller: Controller, settings: QSettings) -> None:
        super().__init__()
        self.controller, self._settings = controller, settings
        self.shown: LiveImage | None = None
        self.delay_ms, self._volume_due = 0.0, False
        rig = controller.microscope.rig
        self._playhead = rig.playhead if isinstance(rig, ReplayRig) else None
        self.setWindowTitle(
            "deep2live" + " (replay)" * rig.is_replay + " (simulated)" * rig.simulated
        )
        self.setStyleSheet(STYLE)
        self.resize(1300, 700)

        self.widefield, self.descattered = (
            ImagePanel(black_is_zero=False),
            ImagePanel(black_is_zero=True),
        )
        self.descattered.view.setXLink(self.widefield.view)
        self.descattered.view.setYLink(self.widefield.view)
        self.side = SidePanel(controller, self.widefield.view.viewRect)
        self.plots = Plots(self.descattered, controller.microscope.analysis)
        self.plan = PlanDialog(controller, self)
        self.transport = Transport(self._playhead, controller.start) if self._playhead else None
        self.volume_bar, self._showing_volume = VolumeBar(self._show_volume), False
        self.notice, self.status, self.destination = label(), label(), label()
        self.notice.setWordWrap(True)
        self._lay_out()
        for panel in (self.widefield, self.descattered):
            self.side.colours.currentTextChanged.connect(panel.set_colours)
            for handle in panel.histogram.region.lines:
                handle.sigDragged.connect(lambda: self.side.auto_contrast.setChecked(False))
        self.side.left_view.currentTextChanged.connect(
            lambda: self.shown and self._show(self.shown)
        )
        self._remembered: dict[str, QWidget] = {
            "window": self,
            "split": self._splitter,
            "colours": self.side.colours,
            "auto_contrast": self.side.auto_contrast,
            "step_um": self.side.step,
            "quantity": self.plots.quantity,
            "plan": self.plan.editor,
        }
        preferences.restore(settings, self._remembered)

        self._timers = [QTimer(self), QTimer(self)]
        for timer, work, period_ms in zip(
            self._timers,
            (self._poll_image, self.refresh),
            (_IMAGE_POLL_MS, _CONTROLS_POLL_MS),
            strict=True,
        ):
            timer.timeout.connect(work)
            timer.start(period_ms)
        # Application-wide, so that it also works from the plan dialog.
        light_off = QShortcut(QKeySequence("Esc"), self)
        light_off.setContext(Qt.ShortcutContext.ApplicationShortcut)
        light_off.activated.connect(controller.stop)
        self.refresh()

    def _lay_out(self) -> None:
        self._splitter = QSplitter(Qt.Orientation.Vertical)
        self._splitter.addWidget(row(self.widefield, self.descattered))
        self._splitter.addWidget(self.plots)
        self._splitter.setSizes([500, 130])
        self._splitter.setStretchFactor(0, 1)
        scroller = QScrollArea()
        scroller.setWidget(self.side)
        scroller.setWidgetResizable(True)
        scroller.setFixedWidth(self.side.minimumSizeHint().width() + 20)
        self.setCentralWidget(central := QWidget())
        layout = QVBoxLayout(central)
        layout.setContentsMargins(6, 6, 6, 0)
        layout.addLayout(self._build_buttons())
        layout.addWidget(row(scroller, self._splitter), 1)
        for widget in filter(None, (self.volume_bar, self.transport, self.notice)):
            layout.addWidget(widget)
        self.statusBar().addWidget(self.status, 1)
        self.statusBar().addPermanentWidget(self.destination)

    def _build_buttons(self) -> QHBoxLayout:
        controller, rig = self.controller, self.controller.microscope.rig
        self.live = button(
            "Play" if rig.is_replay else "Live", "Show images", self._go_live, "Ctrl+L"
        )
        self.record = button(
            "Record", "Start or end a recording", controller.toggle_recording, "Ctrl+R"
        )
        self.record.setObjectName("record")
        self.live.setCheckable(True)
        self.record.setCheckable(True)
        self.stop = button("Stop (Esc)", "Close the shutter at once, and stop", controller.stop)
        self.shutter = label()
        self.snapshot = button(
            "Snapshot",
            "Save both views as a TIFF",
            self._snapshot,
            "Ctrl+S",
        )
        self.open_plan = button("Plan…", "Time-lapse, z-stack and positions", self.plan.show)
        self.calibrate = button(
            "Calibrate…", "Measure the patterns on a thin layer", self._ask_to_calibrate
        )
        self.export = QPushButton("Export")
        self.export.setMenu(menu := QMenu(self))
        for text, suffix in [
            ("Traces as CSV", ".csv"),
            ("Images as OME-TIFF", ".ome.tif"),
            ("Both as NWB", ".nwb"),
        ]:
            menu.addAction(text, partial(controller.export, suffix))
        layout = QHBoxLayout()
        widget: QWidget
        for widget in (self.live, self.record, self.stop, self.shutter):
            layout.addWidget(widget)
        layout.addStretch()
        fit = button("Fit", "Show the whole image", self.widefield.fit)
        folder = button("Folder…", "Choose where recordings go", self._choose_folder)
        badges = [label("simulated", "badge")] if rig.simulated else []
        for widget in (
            *badges,
            fit,
            self.snapshot,
            self.open_plan,
            self.export,
            folder,
            self.calibrate,
        ):
            layout.addWidget(widget)
        return layout

    def _poll_image(self) -> None:
        run = self.controller.run
        if run is not None and (image := run.latest) is not None and image is not self.shown:
            self._show(image)
            self.delay_ms = 1000 * (time.monotonic() - image.captured_s)
            self._volume_due = self._playhead is not None
        volume = self.controller.volume
        if volume is not None and (volume is not self.volume_bar.volume or self._volume_due):
            self._volume_due = False
            self.volume_bar.take(volume)
        self.volume_bar.setVisible(volume is not None)

    def _show_volume(self, rescale: bool) -> None:
        self._showing_volume, automatic = True, rescale and self.side.auto_contrast.isChecked()
        panels = self.widefield, self.descattered
        for panel, pixels in zip(panels, self.volume_bar.view, strict=True):
            panel.refresh_histogram_next()
            panel.show_image(
                pixels.astype("float32"), self.controller.pixel_um, auto_contrast=automatic
            )
        self.widefield.show_saturation(None)

    def _snapshot(self) -> None:
        if self._showing_volume:
            self.controller.snapshot(*self.volume_bar.view)
        elif self.shown is not None:
            self.controller.snapshot(self.shown.result.widefield, self.shown.displayed)

    def _show(self, image: LiveImage) -> None:
        self.shown, automatic = image, self.side.auto_contrast.isChecked()
        self._showing_volume = False
        name, left = self.side.left_view.currentText(), image.result.widefield
        calibration = self.controller.microscope.reconstructor.calibration
        if name == "Raw frame":
            left = image.last_frame.astype("float32")
        elif name == "Pattern" and calibration and calibration.shape == left.shape:
            left = calibration.patterns[image.last_pattern % calibration.count]
        for panel, pixels in [(self.widefield, left), (self.descattered, image.displayed)]:
            panel.show_image(pixels, self.controller.pixel_um, auto_contrast=automatic)
        self.widefield.show_saturation(image.saturated)

    def refresh(self) -> None:
        controller, run = self.controller, self.controller.run
        microscope, shutter = controller.microscope, controller.microscope.rig.shutter
        self.live.setChecked(controller.live)
        self.record.setChecked(controller.recording)
        state = (
            "No shutter"
            if shutter.label is None
            else "● Shutter open"
            if shutter.is_open
            else "○ Shutter closed"
        )
        _set_text(self.shutter, state, "#ff8a80" if shutter.is_open else "#9aa0a8")
        self.open_plan.setEnabled(not controller.locked)
        self.calibrate.setEnabled(not (controller.locked or controller.busy))
        for part in (self.side, self.plots, self.plan):
            part.refresh()
        if self.transport is not None:
            self.transport.refresh(
                self.shown.source_burst if self.shown else None, locked=controller.recording
            )

        self._set_titles()
        cautions, saved = microscope.notes, f"Recordings go to {controller.folder.resolve().name}"
        self.status.setText(microscope.reconstructor.backend)
        if run is not None:
            status = run.status()
            cautions = warnings(status, self.shown) + cautions
            self.status.setText(
                status_line(status, microscope.reconstructor.backend, self.delay_ms)
            )
            if run.sessions:
                total = f" of {len(run.plan.steps)}" if run.plan else ""
                doing = "Recording" if run.recording else "Saved"
                saved = f"{doing} {run.sessions[0].name}: {status.recorded_bursts}{total} bursts"
        self.destination.setText(saved)
        error = controller.error
        _set_text(
            self.notice,
            error or " ".join([*cautions, controller.message]).strip(),
            "#ff8a80" if error else "#ffd166",
        )
        if controller.report is not None:
            report, controller.report = controller.report, None
            self.dialog = QMessageBox(self)
            self.dialog.setWindowTitle(report.name)
            self.dialog.setIconPixmap(QPixmap(str(report)))
            self.dialog.open()

    def _set_titles(self) -> None:
        microscope, left = self.controller.microscope, self.side.left_view.currentText()
        method = Path(microscope.reconstructor.method).name
        plain = "Not de-scattered" if microscope.unpatterned else "Mean, not de-scattered"
        title = {"mean": plain, "deep2live": "De-scattered"}.get(method, f"De-scattered ({method})")
        if self._showing_volume:
            left, title = "Raw", f"De-scattered · {self.volume_bar.title}"
        elif self.shown:
            title += f" · {burst_line(self.shown)}"
        self.widefield.title.setText(left)
        self.descattered.title.setText(title)

    def _go_live(self) -> None:
        playhead = self._playhead
        if playhead is not None:
            playhead.paused = False
            if not self.controller.live and playhead.position >= playhead.session.burst_count:
                playhead.seek(0)
        self.controller.start()

    def _choose_folder(self) -> None:
        chosen = QFileDialog.getExistingDirectory(
            self, "Folder for recordings", str(self.controller.folder)
        )
        if chosen:
            self.controller.folder = Path(chosen)
            self._settings.setValue("folder", chosen)

    def _ask_to_calibrate(self) -> None:
        self.controller.stop()  # hands are about to go under the objective
        choices = QMessageBox.StandardButton.Ok | QMessageBox.StandardButton.Cancel
        self.dialog = QMessageBox(
            QMessageBox.Icon.Information, "Calibrate", calibrate.INSTRUCTIONS, choices, self
        )
        self.dialog.button(QMessageBox.StandardButton.Ok).clicked.connect(self.controller.calibrate)
        self.dialog.open()

    def closeEvent(self, event: QCloseEvent) -> None:  # noqa: N802
        self.controller.stop()
        for timer in self._timers:
            timer.stop()
        preferences.save(self._settings, self._remembered)
        super().closeEvent(event)


def _set_text(target: QLabel, text: str, colour: str) -> None:
    if text != target.text():  # restyling is slow
        target.setText(text)
        target.setStyleSheet(f"color: {colour}")
