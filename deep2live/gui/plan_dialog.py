"""Editing a plan, and seeing its duration and disk use before it runs."""

from pathlib import Path

from qtpy.QtGui import QFontDatabase
from qtpy.QtWidgets import QDialog, QPlainTextEdit, QVBoxLayout, QWidget

from deep2live.errors import InputError
from deep2live.gui.controller import Controller
from deep2live.gui.widgets import button, file_chooser, label, number, row
from deep2live.imaging.plan import read_plan_text

EXAMPLE = """# Micrometres and seconds. Remove the # from the lines that you want.
z_plan: {range: 10, step: 2}  # around the present focus
# time_plan: {interval: 30, loops: 10}
# stage_positions:
#   - {name: first, x: 0, y: 0}
#   - {name: second, x: 40, y: 0}
"""


class PlanDialog(QDialog):
    def __init__(self, controller: Controller, parent: QWidget) -> None:
        super().__init__(parent)
        self._controller, self._checked = controller, ""
        self.setWindowTitle("Plan")
        self.resize(600, 320)
        self.editor = QPlainTextEdit(EXAMPLE)
        self.editor.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        known_um = controller.settings.depth_um
        self.first_depth = number(-1, 2000, 0, " µm", -1 if known_um is None else known_um)
        self.first_depth.setSpecialValueText("not known")
        self._depth_row = row(label("Depth of the first plane"), self.first_depth)
        self.verdict = label()
        self.verdict.setWordWrap(True)
        self.check = button("Check", "Work out the duration and the disk use", self._check)
        self.run = button("Run and record", "Check the plan first", self._run)
        layout = QVBoxLayout(self)
        for widget in (
            self.editor,
            self._depth_row,
            self.verdict,
            row(button("Open…", "Load a file", self._open), self.check, self.run),
        ):
            layout.addWidget(widget)

    @property
    def _depth_um(self) -> float | None:
        return self.first_depth.value() if self.first_depth.value() >= 0 else None

    def _open(self) -> None:
        self.chooser = file_chooser(self, "Plan", self._load)
        self.chooser.setNameFilter("Plans (*.yaml *.yml *.json)")
        self.chooser.show()

    def _load(self, name: str) -> None:
        try:
            self.editor.setPlainText(read_plan_text(Path(name)))
        except (InputError, OSError) as error:
            self.editor.appendPlainText(f"# {error}")

    def _check(self) -> None:
        self._checked = self.editor.toPlainText()
        self._controller.check_plan(self._checked, self._depth_um)

    def _run(self) -> None:
        self._controller.run_plan(self._checked, self._depth_um)
        self._checked = ""
        self.hide()

    def refresh(self) -> None:
        controller = self._controller
        self._depth_row.setVisible(controller.prepared.unpatterned)
        current = self._checked == self.editor.toPlainText() and not controller.busy
        self.verdict.setText(controller.forecast or controller.error if current else "Press Check.")
        self.run.setEnabled(current and bool(controller.forecast))
