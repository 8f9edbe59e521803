"""The small window that says what is being done until the real one opens.

It comes before anything else is loaded, so it imports nothing slow.
"""

from qtpy.QtCore import QCoreApplication, QEvent, Qt
from qtpy.QtWidgets import QApplication, QLabel

from deep2live.gui.style import dress


class Splash:
    def __init__(self) -> None:
        self._application = QApplication.instance() or QApplication(["deep2live"])
        self._label = QLabel()
        self._label.setWindowFlags(Qt.WindowType.SplashScreen)
        self._label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._label.setWordWrap(True)
        self._label.setMargin(20)
        self._label.setFixedSize(460, 160)
        dress(self._label)
        centre = QApplication.primaryScreen().availableGeometry().center()
        self._label.move(centre - self._label.rect().center())

    def show(self, text: str) -> None:
        """Paint it now, since no event loop runs yet."""
        self._label.setText(f"<h2>deep2live</h2>{text}")
        self._label.show()
        self._application.processEvents()
        self._label.repaint()

    def close(self) -> None:
        """Free it here too, because Qt objects must not be left to another thread's collector."""
        self._label.close()
        self._label.deleteLater()
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
