"""The main window. It polls the run on a timer, so it can never hold up capture."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import QSettings, Qt, QTimer
from qtpy.QtGui import QCloseEvent, QKeySequence, QPixmap, QShortcut
from qtpy.QtWidgets import (
    QApplication,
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

from deep2live.gui import preferences
from deep2live.gui.controller import Controller
from deep2live.gui.plan_dialog import PlanDialog
from deep2live.gui.plots import Plots
from deep2live.gui.side_panel import SidePanel
from deep2live.gui.transport import Transport
from deep2live.gui.views import Views
from deep2live.gui.widgets import STYLE, button, file_chooser, label, row
from deep2live.imaging.status import status_line, warnings
from deep2live.setup import calibrate

_IMAGE_POLL_MS = 4
_CONTROLS_POLL_MS = 150


class MainWindow(QMainWindow):
    def __init__(self, controller: Controller, settings: QSettings) -> None:
        super().__init__()
        self.controller, self._settings = controller, settings
        replay, simulated = controller.replay, controller.prepared.info.simulated
        self.setWindowTitle("deep2live" + " (replay)" * bool(replay) + " (simulated)" * simulated)
        self.setStyleSheet(STYLE)
        self.resize(1300, 700)

        self.side = SidePanel(controller, lambda: self.views.widefield.view.viewRect())
        self.views: Views = Views(controller, self.side)
        self.plots = Plots(self.views.descattered, controller.analysis)
        self.plan = PlanDialog(controller, self)
        self.transport = Transport(replay, controller.start) if replay else None
        self.notice, self.status, self.destination = label(), label(), label()
        self.notice.setWordWrap(True)
        self._lay_out()
        self._remembered: dict[str, QWidget] = {
            "window": self,
            "split": self._splitter,
            "colours": self.side.colours,
            "auto_contrast": self.side.auto_contrast,
            "shade_doubt": self.side.shade_doubt,
            "step_um": self.side.step,
            "quantity": self.plots.quantity,
            "plan": self.plan.editor,
        }
        preferences.restore(settings, self._remembered)

        self._timers = [QTimer(self), QTimer(self)]
        for timer, work, period_ms in zip(
            self._timers,
            (self.views.poll, self.refresh),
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
        self._splitter.addWidget(self.views)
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
        for widget in filter(None, (self.transport, self.notice)):
            layout.addWidget(widget)
        self.statusBar().addWidget(self.status, 1)
        self.statusBar().addPermanentWidget(self.destination)

    def _build_buttons(self) -> QHBoxLayout:
        controller = self.controller
        self.live = button(
            "Play" if controller.replay else "Live", "Show images", self._go_live, "Ctrl+L"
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
            self.views.snapshot,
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
        fit = button("Fit", "Show the whole image", self.views.widefield.fit)
        self.folder = button("Folder…", "Choose where recordings go", self._choose_folder)
        badges = [label("simulated", "badge")] if controller.prepared.info.simulated else []
        for widget in (
            *badges,
            fit,
            self.snapshot,
            self.open_plan,
            self.export,
            self.folder,
            self.calibrate,
        ):
            layout.addWidget(widget)
        return layout

    def refresh(self) -> None:
        controller, run = self.controller, self.controller.run
        prepared, rig = controller.prepared, controller.rig
        self.live.setChecked(controller.live)
        self.record.setChecked(controller.recording)
        if rig is not None:
            rig.attend()
            # Qt's own dialogs can open one, which would disable Stop and Esc.
            if rig.lit and (modal := QApplication.activeModalWidget()) is not None:
                modal.close()
        if rig is None or rig.state.shutter is None:
            _set_text(self.shutter, "No shutter", "#9aa0a8")
        elif rig.lit:
            _set_text(self.shutter, "● Shutter open", "#ff8a80")
        else:
            _set_text(self.shutter, "○ Shutter closed", "#9aa0a8")
        self.open_plan.setEnabled(not controller.locked)
        self.calibrate.setEnabled(not (controller.locked or controller.busy))
        for part in (self.side, self.plots, self.plan):
            part.refresh()
        if self.transport is not None:
            self.transport.refresh(
                self.views.shown.source_burst if self.views.shown else None,
                locked=controller.recording,
            )

        self.views.set_titles()
        cautions, saved = (
            list(prepared.notes),
            f"Recordings go to {controller.folder.resolve().name}",
        )
        self.status.setText(prepared.method.engine.backend)
        if run is not None:
            status = run.status()
            cautions = [*warnings(self.views.shown), run.warning, *cautions]
            self.status.setText(
                status_line(status, prepared.method.engine.backend, self.views.delay_ms)
            )
            if run.sessions:
                total = f" of {len(run.plan.steps)}" if run.plan else ""
                doing = "Recording" if run.recording else "Saved"
                saved = f"{doing} {run.sessions[0].name}: {status.recorded_bursts}{total} bursts"
        self.destination.setText(saved)
        error = controller.error
        _set_text(
            self.notice,
            error or " ".join(filter(None, [*cautions, controller.message])),
            "#ff8a80" if error else "#ffd166",
        )
        if controller.report is not None:
            report, controller.report = controller.report, None
            self.dialog = QMessageBox(self)
            self.dialog.setWindowTitle(report.name)
            self.dialog.setIconPixmap(QPixmap(str(report)))
            self.dialog.setModal(False)  # Stop and Esc must always work
            self.dialog.show()

    def _go_live(self) -> None:
        replay = self.controller.replay
        if replay is not None:
            replay.paused = False
            if not self.controller.live and replay.position >= replay.session.burst_count:
                replay.seek(0)
        self.controller.start()

    def _choose_folder(self) -> None:
        self.chooser = file_chooser(self, "Folder for recordings", self._take_folder)
        self.chooser.setFileMode(QFileDialog.FileMode.Directory)
        self.chooser.setOption(QFileDialog.Option.ShowDirsOnly)
        self.chooser.setDirectory(str(self.controller.folder))
        self.chooser.show()

    def _take_folder(self, chosen: str) -> None:
        self.controller.folder = Path(chosen)
        self._settings.setValue("folder", chosen)

    def _ask_to_calibrate(self) -> None:
        self.controller.stop()  # hands are about to go under the objective
        choices = QMessageBox.StandardButton.Ok | QMessageBox.StandardButton.Cancel
        self.dialog = QMessageBox(
            QMessageBox.Icon.Information, "Calibrate", calibrate.INSTRUCTIONS, choices, self
        )
        self.dialog.button(QMessageBox.StandardButton.Ok).clicked.connect(self.controller.calibrate)
        self.dialog.setModal(False)  # Stop and Esc must always work
        self.dialog.show()

    def closeEvent(self, event: QCloseEvent) -> None:  # noqa: N802
        self.controller.stop()
        for timer in self._timers:
            timer.stop()
        if self.controller.rig is not None:
            self.controller.rig.leave_unattended()
        preferences.save(self._settings, self._remembered)
        super().closeEvent(event)


def _set_text(target: QLabel, text: str, colour: str) -> None:
    if text != target.text():  # restyling is slow
        target.setText(text)
        target.setStyleSheet(f"color: {colour}")
