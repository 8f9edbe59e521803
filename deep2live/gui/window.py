"""The main window. It polls the run on a timer, so it can never hold up capture."""

import time
from datetime import datetime
from pathlib import Path

from qtpy.QtCore import QSignalBlocker, Qt, QTimer
from qtpy.QtGui import QCloseEvent, QKeySequence, QPixmap
from qtpy.QtWidgets import (
    QCheckBox,
    QDoubleSpinBox,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QMainWindow,
    QMessageBox,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from deep2live.acquisition import calibrate, status_text
from deep2live.acquisition.follower import LiveImage
from deep2live.gui.controller import Controller
from deep2live.gui.image_panel import ImagePanel
from deep2live.gui.transport import Transport
from deep2live.hardware.replay import ReplayRig

_REFRESH_MS = 15
_STYLE = """
QWidget { background: #1c1e21; color: #e4e6e9; }
QPushButton { background: #33373d; border: 1px solid #4a5058; }
QPushButton { border-radius: 4px; padding: 5px 14px; }
QPushButton:hover { background: #40454d; }
QPushButton:checked { background: #1f6f43; }
QPushButton#record:checked { background: #b3261e; }
QAbstractSpinBox { background: #2a2d32; padding: 3px; }
QCheckBox::indicator { border: 1px solid #777c84; width: 12px; height: 12px; }
QCheckBox::indicator:checked { background: #4c9be8; }
QStatusBar QLabel { padding: 0 6px; }
QWidget:disabled { color: #777c84; }
QLabel#panelTitle { font-weight: bold; }
QLabel#badge { background: #7a5c00; border-radius: 4px; padding: 4px 8px; font-weight: bold; }
"""


def _label(text: str = "") -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)  # paths and driver messages are not markup
    return label


class MainWindow(QMainWindow):
    def __init__(self, controller: Controller, folder: Path) -> None:
        """Recordings and calibrations go in `folder`, under names made from the time."""
        super().__init__()
        self.controller, self._folder = controller, folder
        self.shown: LiveImage | None = None
        self._delay_ms = 0.0
        rig = controller.microscope.rig
        self._playhead = rig.playhead if isinstance(rig, ReplayRig) else None
        self.setWindowTitle(
            "deep2live" + " (replay)" * rig.is_replay + " (simulated)" * rig.simulated
        )
        self.setStyleSheet(_STYLE)
        self.resize(1200, 720)

        self.widefield = ImagePanel("Widefield", controller.pixel_um, black_is_zero=False)
        self.descattered = ImagePanel("De-scattered", controller.pixel_um, black_is_zero=True)
        self.descattered.title.setTextFormat(Qt.TextFormat.PlainText)
        self.descattered.title.setSizePolicy(
            QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred
        )
        self.descattered.view.setXLink(self.widefield.view)
        self.descattered.view.setYLink(self.widefield.view)
        panels = QHBoxLayout()
        panels.addWidget(self.widefield, 1)
        panels.addWidget(self.descattered, 1)
        self.notice, self.status, self.destination = _label(), _label(), _label()
        self.notice.setWordWrap(True)
        self.statusBar().addWidget(self.status, 1)
        self.statusBar().addPermanentWidget(self.destination)

        self.setCentralWidget(central := QWidget())
        layout = QVBoxLayout(central)
        layout.addLayout(self._build_controls())
        layout.addLayout(panels, 1)
        self.transport = Transport(self._playhead, controller.start) if self._playhead else None
        if self.transport is not None:
            layout.addWidget(self.transport)
        layout.addWidget(self.notice)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self.refresh)
        self._timer.start(_REFRESH_MS)

    def _build_controls(self) -> QHBoxLayout:
        controller, rig = self.controller, self.controller.microscope.rig
        row = QHBoxLayout()

        def button(
            text: str, tip: str, key: str | None = None, *, checkable: bool = False
        ) -> QPushButton:
            made = QPushButton(text)
            made.setToolTip(f"{tip} ({key})" if key else tip)
            made.setCheckable(checkable)
            if key:
                made.setShortcut(QKeySequence(key))
            row.addWidget(made)
            return made

        self.live = button(
            "Play" if rig.is_replay else "Live", "Show images", "Ctrl+L", checkable=True
        )
        self.live.clicked.connect(self._go_live)
        self.record = button("Record", "Start or end a recording", "Ctrl+R", checkable=True)
        self.record.setObjectName("record")
        self.record.clicked.connect(self._toggle_recording)
        self.stop = button("Stop", "Close the shutter and stop", "Esc")
        self.stop.clicked.connect(controller.stop)

        self.exposure, self.em_gain = QDoubleSpinBox(), QSpinBox()
        self.exposure.setRange(0.01, max(1000, controller.exposure_ms))
        self.exposure.setSuffix(" ms")
        self.em_gain.setRange(1, max(rig.camera.max_em_gain, controller.em_gain or 1))
        self.em_gain.setSingleStep(10)
        for text, box in (("Exposure", self.exposure), ("EM gain", self.em_gain)):
            box.setKeyboardTracking(False)  # or typing 300 would set 3, then 30
            row.addSpacing(12)
            row.addWidget(QLabel(text))
            row.addWidget(box)
        self._show_settings()
        self.exposure.valueChanged.connect(
            lambda value: controller.change_camera(exposure_ms=value)
        )
        self.em_gain.valueChanged.connect(lambda value: controller.change_camera(em_gain=value))

        row.addSpacing(12)
        self.auto_contrast = QCheckBox("Auto contrast")
        self.auto_contrast.setChecked(True)
        row.addWidget(self.auto_contrast)
        for panel in (self.widefield, self.descattered):
            for handle in panel.histogram.region.lines:
                handle.sigDragged.connect(lambda: self.auto_contrast.setChecked(False))
        button("Fit", "Show the whole image").clicked.connect(self.widefield.fit)
        row.addStretch()
        if rig.simulated:
            row.addWidget(badge := QLabel("simulated"))
            badge.setObjectName("badge")
        button("Folder…", "Choose where recordings go").clicked.connect(self._choose_folder)
        self.calibrate = button("Calibrate…", "Measure the patterns on a thin layer")
        self.calibrate.clicked.connect(self._ask_to_calibrate)
        return row

    def refresh(self) -> None:
        controller, run = self.controller, self.controller.run
        microscope, recording = controller.microscope, controller.recording
        if run is not None and (image := run.latest) is not None and image is not self.shown:
            self._show(image)
        self.live.setChecked(controller.live)
        self.record.setChecked(recording is not None)
        adjustable = recording is None and self._playhead is None
        self.exposure.setEnabled(adjustable)
        self.em_gain.setEnabled(adjustable and controller.em_gain is not None)
        self.calibrate.setEnabled(adjustable and not controller.busy)
        if not controller.busy:
            self._show_settings()
        if self.transport is not None:
            self.transport.refresh(
                self.shown.source_burst if self.shown else None, locked=recording is not None
            )

        cautions, saved = microscope.notes, f"Recordings go to {self._folder.resolve().name}"
        if run is not None:
            status = run.status()
            cautions = status_text.warnings(status, self.shown) + cautions
            self.status.setText(
                status_text.status_line(status, microscope.reconstructor.backend, self._delay_ms)
            )
            if run.last_session is not None:
                doing = "Recording" if recording else "Saved"
                saved = f"{doing} {run.last_session.name}: {status.recorded_bursts} bursts"
        self.destination.setText(saved)
        error = controller.error
        self._set_notice(
            error or controller.message or " ".join(cautions), "#ff8a80" if error else "#ffd166"
        )
        if controller.report is not None:
            report, controller.report = controller.report, None
            self._show_report(report)

    def _show(self, image: LiveImage) -> None:
        self.shown, automatic = image, self.auto_contrast.isChecked()
        self.widefield.show_image(image.result.widefield, auto_contrast=automatic)
        self.descattered.show_image(image.result.image, auto_contrast=automatic)
        method = Path(self.controller.microscope.reconstructor.method).name
        name = "Mean, not de-scattered" if method == "mean" else f"De-scattered ({method})"
        self.descattered.title.setText(f"{name} · {status_text.burst_line(image)}")
        self._delay_ms = 1000 * (time.monotonic() - image.captured_s)

    def _show_settings(self) -> None:
        """Show what the camera really took. Text that is being typed is left alone."""
        exposure_ms, em_gain = self.controller.exposure_ms, self.controller.em_gain or 1
        with QSignalBlocker(self.exposure), QSignalBlocker(self.em_gain):
            if abs(self.exposure.value() - exposure_ms) > 0.0051:
                self.exposure.setValue(exposure_ms)
            if self.em_gain.value() != em_gain:
                self.em_gain.setValue(em_gain)

    def _set_notice(self, text: str, colour: str) -> None:
        if text != self.notice.text():
            self.notice.setText(text)
            self.notice.setStyleSheet(f"color: {colour}")

    def _go_live(self) -> None:
        playhead = self._playhead
        if playhead is not None:
            playhead.paused = False
            if not self.controller.live and playhead.position >= playhead.session.burst_count:
                playhead.seek(0)
        self.controller.start()

    def _toggle_recording(self) -> None:
        if self.controller.recording:
            self.controller.stop_recording()
        else:
            self.controller.start(output=self._new_path("session"))

    def _new_path(self, stem: str) -> Path:
        return self._folder / f"{stem}-{datetime.now():%Y%m%d-%H%M%S}.zarr"

    def _choose_folder(self) -> None:
        chosen = QFileDialog.getExistingDirectory(self, "Folder for recordings", str(self._folder))
        self._folder = Path(chosen or self._folder)

    def _ask_to_calibrate(self) -> None:
        self.controller.stop()  # hands are about to go under the objective
        choices = QMessageBox.StandardButton.Ok | QMessageBox.StandardButton.Cancel
        self.dialog = QMessageBox(
            QMessageBox.Icon.Information, "Calibrate", calibrate.INSTRUCTIONS, choices, self
        )
        self.dialog.button(QMessageBox.StandardButton.Ok).clicked.connect(
            lambda: self.controller.calibrate(self._new_path("calibration"))
        )
        self.dialog.open()

    def _show_report(self, report: Path) -> None:
        self.dialog = QMessageBox(self)
        self.dialog.setWindowTitle(report.name)
        self.dialog.setIconPixmap(QPixmap(str(report)))
        self.dialog.open()

    def closeEvent(self, event: QCloseEvent) -> None:  # noqa: N802
        self.controller.stop()
        self._timer.stop()
        super().closeEvent(event)
