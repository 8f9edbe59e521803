"""Camera, stage, display and recording settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QRectF
from qtpy.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QPlainTextEdit, QWidget

from deep2live.calibration.calibration import MIN_SIZE_PX
from deep2live.gui.controller import Controller
from deep2live.gui.widgets import button, choice, label, number, row, show_value
from deep2live.hardware.state import CameraChange

LEFT_VIEWS = ("Widefield", "Raw frame", "Pattern")


class SidePanel(QWidget):
    def __init__(self, controller: Controller, visible_px: Callable[[], QRectF]) -> None:
        super().__init__()
        self._controller, self._visible_px = controller, visible_px
        self._form = QFormLayout(self)
        self._form.setVerticalSpacing(3)
        self._lockable: list[QWidget] = []
        self._build_camera()
        self._build_stage()
        self._build_display()
        self._build_recording()

    def _add(self, title: str, widget: QWidget, *, lockable: bool = False) -> None:
        if title:
            self._form.addRow(title, widget)
        else:
            self._form.addRow(widget)
        self._lockable += [widget] * lockable

    def _build_camera(self) -> None:
        controller, prepared = self._controller, self._controller.prepared
        camera, change = prepared.camera, self._change_camera
        self.exposure = number(0.01, max(1000, camera.exposure_ms), 2, " ms")
        self.exposure.valueChanged.connect(lambda ms: change(exposure_ms=ms))
        self.em_gain = number(1, max(camera.max_em_gain, camera.em_gain or 1), 0)
        self.em_gain.setSingleStep(10)
        self.em_gain.setEnabled(camera.em_gain is not None)
        self.em_gain.valueChanged.connect(lambda gain: change(em_gain=int(gain)))
        most = prepared.available_patterns
        self.patterns = choice(())
        for count in sorted(
            {most, prepared.pattern_count, 1, *(n for n in (8, 16, 32) if n < most)}
        ):
            self.patterns.addItem(str(count) if count > 1 else "none", count)
        self.patterns.setToolTip(
            "Patterns per burst. Fewer are quicker, and noisier. With none, only z-stacks are "
            "de-scattered."
        )
        self.patterns.currentIndexChanged.connect(
            lambda: controller.change(pattern_count=self.patterns.currentData())
        )
        self.binning = choice(sorted({1, 2, 4, camera.region.binning}))
        self.binning.currentTextChanged.connect(lambda n: change(binning=int(n)))
        self.crop = button("Crop to view", "Read out only what you have zoomed in on", self._crop)
        self.uncrop = button("Whole sensor", "Undo cropping", lambda: change(roi="whole"))
        self._add("", label("Camera", "heading"))
        self._add("Exposure", self.exposure, lockable=True)
        self._add("EM gain", row(self.em_gain), lockable=True)
        self._add("Patterns", self.patterns, lockable=True)
        self._add("Binning", self.binning, lockable=True)
        self._add("", row(self.crop, self.uncrop), lockable=True)

    def _change_camera(self, **values: Any) -> None:
        self._controller.change_camera(CameraChange(**values))

    def _crop(self) -> None:
        region = self._controller.prepared.camera.region
        whole = QRectF(0, 0, region.width / region.binning, region.height / region.binning)
        seen = self._visible_px().intersected(whole).toRect()
        x, y, width, height = (
            size * region.binning for size in (seen.x(), seen.y(), seen.width(), seen.height())
        )
        if min(seen.width(), seen.height()) >= MIN_SIZE_PX:
            width, height = min(width, region.width - x), min(height, region.height - y)
            self._change_camera(roi=(region.x + x, region.y + y, width, height))

    def _build_stage(self) -> None:
        self.step = number(0.1, 100, 1, " µm", 2)
        self.position = label()
        axes = self._controller.rig.position if self._controller.rig else {}
        keys = {
            "z-": "PgUp",
            "z+": "PgDown",
            "x-": "Ctrl+Left",
            "x+": "Ctrl+Right",
            "y-": "Ctrl+Up",
            "y+": "Ctrl+Down",
        }
        self.jogs = {
            name: button(name, "Move one step", partial(self._jog, name), key)
            for name, key in keys.items()
        }
        for name, jog in self.jogs.items():
            jog.setEnabled(name[0] in axes)
            jog.setMinimumWidth(34)
        self._add("", label("Stage", "heading"))
        self._add("", self.position)
        self._add("", row(*self.jogs.values()), lockable=True)
        self._add("Step", self.step, lockable=True)

    def _jog(self, name: str) -> None:
        self._controller.jog(name[0], self.step.value() * (1 if name[1] == "+" else -1))

    def _build_display(self) -> None:
        analysis = self._controller.analysis
        self.left_view, self.colours = (
            choice(LEFT_VIEWS),
            choice(("grey", "inferno", "viridis", "green")),
        )
        self.average = number(1, 100, 0, " burst(s)", analysis.average_bursts)
        self.average.setToolTip("A running average, for the display only")
        self.average.valueChanged.connect(lambda n: setattr(analysis, "average_bursts", int(n)))
        self.auto_contrast, self.motion = QCheckBox("Auto contrast"), QCheckBox("Correct motion")
        self.auto_contrast.setChecked(True)
        self.motion.setChecked(analysis.correct_motion)
        self.motion.setToolTip("Also hold the view still from burst to burst")
        self.motion.toggled.connect(self._set_motion)
        self._add("", label("Display", "heading"))
        self._add("Left view", self.left_view)
        self._add("Colours", self.colours)
        self._add("Average", self.average)
        self._add("", row(self.auto_contrast, self.motion))
        self.shade_doubt = QCheckBox("Shade what is doubtful")
        self.shade_doubt.setToolTip("Tint the pixels whose expected error is large")
        self._add("", self.shade_doubt)

    def _set_motion(self, wanted: bool) -> None:
        analysis = self._controller.analysis
        analysis.forget_reference()
        analysis.correct_motion = wanted

    def _build_recording(self) -> None:
        controller = self._controller
        self.pre_trigger = number(0, 600, 1, " s", controller.settings.pre_trigger_s)
        self.pre_trigger.setToolTip("Record also keeps this much from before you press it")
        self.pre_trigger.valueChanged.connect(
            lambda seconds: controller.change(pre_trigger_s=seconds)
        )
        self.event_label = QLineEdit()
        self.event_label.setPlaceholderText("event")
        self.mark = button(
            "Mark",
            "Note an event",
            lambda: controller.mark(self.event_label.text() or "event"),
            "Ctrl+M",
        )
        self.notes = QPlainTextEdit(controller.analysis.notes)
        self.notes.setPlaceholderText("Notes on the animal and the preparation")
        self.notes.setMinimumHeight(36)
        self.notes.textChanged.connect(
            lambda: setattr(controller.analysis, "notes", self.notes.toPlainText())
        )
        self._add("", label("Recording", "heading"))
        self._add("Pre-trigger", self.pre_trigger, lockable=True)
        self._add("", row(self.event_label, self.mark))
        self._add("", self.notes)

    def refresh(self) -> None:
        controller, prepared = self._controller, self._controller.prepared
        for widget in self._lockable:
            widget.setEnabled(not controller.locked)
        self.mark.setEnabled(controller.recording)
        self.motion.setEnabled(not controller.recording)  # a session has one reference
        position = sorted(controller.rig.position.items() if controller.rig else ())
        self.position.setText(
            "  ".join(f"{axis} {um:.1f}" for axis, um in position) + " µm"
            if position
            else "No stage"
        )
        if not controller.busy:
            show_value(self.exposure, prepared.camera.exposure_ms)
            show_value(self.em_gain, prepared.camera.em_gain or 1)
            show_value(self.patterns, prepared.pattern_count)
            show_value(self.binning, prepared.camera.region.binning)
            show_value(self.pre_trigger, controller.settings.pre_trigger_s)
