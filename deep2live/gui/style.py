"""The windows' look: dark, for a dark room."""

from qtpy.QtGui import QColor, QPalette
from qtpy.QtWidgets import QApplication, QWidget

QUIET, CAUTION, ALARM = "#9aa0a8", "#ffd166", "#ff8a80"
REGION_COLOURS = ("#ffd166", "#4cc9f0", "#f472b6", "#7ae582", "#ff924c", "#b79ced")

_Role = QPalette.ColorRole
_COLOURS = {
    "#1c1e21": (_Role.Window, _Role.AlternateBase, _Role.Dark, _Role.Shadow),
    "#2a2d32": (_Role.Base, _Role.ToolTipBase, _Role.Mid),
    "#33373d": (_Role.Button, _Role.Midlight),
    "#4a5058": (_Role.Light,),
    "#2f5f8f": (_Role.Highlight,),
    "#8a9098": (_Role.PlaceholderText,),
    "#e4e6e9": (
        _Role.WindowText,
        _Role.Text,
        _Role.ButtonText,
        _Role.ToolTipText,
        _Role.HighlightedText,
    ),
}
_SHEET = f"""
QPushButton {{ background: #33373d; border: 1px solid #4a5058; border-radius: 4px; }}
QPushButton {{ padding: 3px 8px; }}
QPushButton:hover {{ background: #40454d; }}
QPushButton:checked {{ background: #1f6f43; }}
QPushButton#record:checked {{ background: #b3261e; }}
QPushButton#main, QPushButton#record {{ padding: 6px 16px; }}
QPushButton::menu-indicator {{ width: 0; }}
QCheckBox::indicator, QListView::indicator {{ border: 1px solid #777c84; }}
QCheckBox::indicator, QListView::indicator {{ width: 12px; height: 12px; }}
QCheckBox::indicator:checked, QListView::indicator:checked {{ background: #4c9be8; }}
QFileDialog QToolButton {{ background: #8a9098; border-radius: 3px; }} /* its icons are black */
QMenu {{ background: #2a2d32; border: 1px solid #4a5058; }}
QMenu::item {{ padding: 5px 18px; }}
QMenu::item:selected {{ background: #2f5f8f; }}
QMenu::item:disabled {{ color: #777c84; }}
QMenu::separator {{ height: 1px; background: #4a5058; margin: 3px 0; }}
QTabWidget::pane {{ border: solid #4a5058; border-width: 1px 0; }}
QTabBar::tab {{ padding: 5px 7px; color: {QUIET}; border: none; }}
QTabBar::tab:selected {{ color: #e4e6e9; border-bottom: 2px solid #4c9be8; }}
QSlider::groove:horizontal {{ height: 4px; background: #4a5058; }}
QSlider::handle:horizontal {{ background: #4c9be8; width: 12px; margin: -6px 0; }}
QStatusBar QLabel {{ padding: 0 6px; color: {QUIET}; }}
QStatusBar::item {{ border: none; }}
QLabel#heading {{ font-weight: bold; }}
QLabel#quiet {{ color: {QUIET}; }}
QLabel#badge {{ background: #7a5c00; border-radius: 4px; padding: 3px 8px; font-weight: bold; }}
"""


def dress(window: QWidget) -> None:
    """The palette is the application's, so that menus, tips and dialogs are dark too."""
    palette = QPalette()
    for colour, roles in _COLOURS.items():
        for role in roles:
            palette.setColor(role, QColor(colour))
    for role in (_Role.WindowText, _Role.Text, _Role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor("#777c84"))
    if QApplication.palette() != palette:
        QApplication.setStyle("Fusion")  # Windows' own style ignores the palette
        QApplication.setPalette(palette)
    window.setStyleSheet(_SHEET)
    window.setProperty("is_ours", True)
