"""Small widgets that the panels share, and the window's look."""

from collections.abc import Callable, Iterable

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import (
    QComboBox,
    QDoubleSpinBox,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QWidget,
)

STYLE = """
QWidget { background: #1c1e21; color: #e4e6e9; }
QPushButton { background: #33373d; border: 1px solid #4a5058; border-radius: 4px; }
QPushButton { padding: 3px 9px; }
QPushButton:hover { background: #40454d; }
QPushButton:checked { background: #1f6f43; }
QPushButton#record:checked { background: #b3261e; }
QAbstractSpinBox, QComboBox, QLineEdit, QPlainTextEdit { background: #2a2d32; }
QCheckBox::indicator { border: 1px solid #777c84; width: 12px; height: 12px; }
QCheckBox::indicator:checked { background: #4c9be8; }
QStatusBar QLabel { padding: 0 6px; }
QWidget:disabled { color: #777c84; }
QLabel#heading { font-weight: bold; }
QLabel#badge { background: #7a5c00; border-radius: 4px; padding: 3px 8px; font-weight: bold; }
"""


def file_chooser(parent: QWidget, title: str, on_choice: Callable[[str], None]) -> QFileDialog:
    """One that is not modal, since a modal or native dialog would disable Stop and Esc."""
    chooser = QFileDialog(parent, title)
    chooser.setOption(QFileDialog.Option.DontUseNativeDialog)
    chooser.setModal(False)
    chooser.fileSelected.connect(on_choice)
    return chooser


def label(text: str = "", name: str = "") -> QLabel:
    made = QLabel(text)
    made.setObjectName(name)
    made.setTextFormat(Qt.TextFormat.PlainText)  # paths and driver messages are not markup
    return made


def button(
    text: str, tip: str, action: Callable[[], object], key: str | None = None
) -> QPushButton:
    made = QPushButton(text)
    made.setAutoDefault(False)  # or Enter in a dialog's field would press it
    made.setToolTip(f"{tip} ({key})" if key else tip)
    made.clicked.connect(lambda: action())
    if key:
        made.setShortcut(QKeySequence(key))
    return made


def number(
    low: float, high: float, decimals: int, suffix: str = "", value: float = 0
) -> QDoubleSpinBox:
    made = QDoubleSpinBox()
    made.setDecimals(decimals)
    made.setRange(low, high)
    made.setSuffix(suffix)
    made.setValue(value)
    made.setKeyboardTracking(False)  # or typing 300 would set 3, then 30
    return made


def choice(options: Iterable[object]) -> QComboBox:
    made = QComboBox()
    for option in options:
        made.addItem(str(option), option)
    return made


def row(*widgets: QWidget) -> QWidget:
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def show_value(widget: QDoubleSpinBox | QComboBox, value: float) -> None:
    """Show what a device really took. Text that is being typed is left alone."""
    with QSignalBlocker(widget):
        if isinstance(widget, QComboBox):
            if not widget.view().isVisible():
                widget.setCurrentIndex(widget.findData(value))
        elif abs(widget.value() - value) > 0.51 * 10 ** -widget.decimals():
            widget.setValue(value)
