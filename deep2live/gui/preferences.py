"""Remembering the layout and the display settings. What affects the light is left to the rig."""

from typing import Any

from qtpy.QtCore import QSettings
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QMainWindow,
    QPlainTextEdit,
    QSplitter,
    QWidget,
)

# How to read each kind of widget, how to set it, and the value's type.
_ACCESS: dict[type[QWidget], tuple[str, str, Any]] = {
    QMainWindow: ("saveGeometry", "restoreGeometry", None),
    QSplitter: ("saveState", "restoreState", None),
    QComboBox: ("currentText", "setCurrentText", str),
    QCheckBox: ("isChecked", "setChecked", bool),
    QDoubleSpinBox: ("value", "setValue", float),
    QPlainTextEdit: ("toPlainText", "setPlainText", str),
}


def _access(widget: QWidget) -> tuple[str, str, Any]:
    return next(how for kind, how in _ACCESS.items() if isinstance(widget, kind))


def save(settings: QSettings, widgets: dict[str, QWidget]) -> None:
    for key, widget in widgets.items():
        settings.setValue(key, getattr(widget, _access(widget)[0])())
    settings.sync()


def restore(settings: QSettings, widgets: dict[str, QWidget]) -> None:
    for key, widget in widgets.items():
        _, setter, kind = _access(widget)
        if settings.contains(key):
            getattr(widget, setter)(settings.value(key, type=kind) if kind else settings.value(key))
