import shutil
import threading

import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtWidgets import QApplication, QTabWidget

from deep2live.files import cache_folder
from deep2live.gui.app import open_window
from deep2live.gui.controller import Controller
from deep2live.gui.desk import Desk
from deep2live.gui.memory import Launch
from deep2live.gui.preferences import stored
from deep2live.gui.qt_thread import qt_on_this_thread
from deep2live.gui.viewer import Viewer
from deep2live.gui.window import MainWindow
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings
from deep2live.sources.replay import Replay

from helpers import LASER, wait_until

PATIENCE_S = 60
LEFT = Qt.MouseButton.LeftButton


class User:
    """Someone at the real windows, with a mouse and a keyboard."""

    def __init__(self, qtbot, folder):
        self.qtbot, self.folder = qtbot, folder
        self.windows = []

    def open(self, source, **settings):
        """Idle, and with nothing recalled."""
        prepared = prepare(source, Settings(every_frame=True, **settings))
        replayed = isinstance(source, Replay)
        analysis = LiveAnalysis.of_session(source.session) if replayed else LiveAnalysis()
        desk = Desk(Controller(source, prepared, analysis, self.folder))
        return self.keep(MainWindow(desk, stored()))

    def launch(self, rig, **settings):
        """As `deep2live live --rig rig.toml` does."""
        asked = Settings(every_frame=True, **settings)
        launch = Launch(self.folder / "rig.toml", None, asked)
        return self.keep(open_window(rig, prepare(rig, asked), LiveAnalysis(), None, launch))

    def view(self, path):
        viewer = self.keep(Viewer(path.parent))
        viewer.open(path)
        self.sees(lambda: viewer.page and viewer.page.shown)
        return viewer.page

    def browse(self, folder):
        viewer = self.keep(Viewer(folder))
        viewer.show_list()
        return viewer

    def keep(self, window):
        self.windows.append(window)
        window.show()
        return window

    def reach(self, widget):
        """Open its tab, and wait until it can be used."""
        for tabs in widget.window().findChildren(QTabWidget):
            for index in range(tabs.count()):
                if tabs.widget(index).isAncestorOf(widget):
                    tabs.setCurrentIndex(index)
        self.sees(lambda: widget.isEnabled() and widget.isVisible())

    def click(self, button):
        self.reach(button)
        self.qtbot.mouseClick(button, LEFT, pos=QPoint(8, button.height() // 2))

    def type(self, box, text):
        self.reach(box)
        box.selectAll()
        self.qtbot.keyClicks(box, text)
        self.qtbot.keyClick(box, Qt.Key.Key_Return)

    def press(self, widget, key, modifier=Qt.KeyboardModifier.NoModifier):
        """With the focus in that widget."""
        widget.window().activateWindow()
        widget.setFocus()
        self.sees(lambda: QApplication.focusWidget() is widget)
        self.qtbot.keyClick(widget, key, modifier)

    def point(self, panel, x, y):
        """At the middle of an image's pixel."""
        self.qtbot.wait(15)  # pyqtgraph drops moves that come faster than 100 a second
        panel.window().grab()  # which settles a layout that is due, so that the image stays put
        point = panel.canvas.mapFromScene(panel.view.mapViewToScene(QPointF(x + 0.5, y + 0.5)))
        self.qtbot.mouseMove(panel.canvas.viewport(), point)
        return point

    def drag(self, panel, *points_px):
        """Points are (x, y) in image pixels."""
        viewport = panel.canvas.viewport()
        self.qtbot.mousePress(viewport, LEFT, pos=self.point(panel, *points_px[0]))
        for x, y in points_px[1:]:
            end = self.point(panel, x, y)
        self.qtbot.mouseRelease(viewport, LEFT, pos=end)

    def choose(self, sessions, name):
        """From a list with thumbnails."""
        self.sees(lambda: sessions.entries.findItems(name, Qt.MatchFlag.MatchStartsWith))
        (item,) = sessions.entries.findItems(name, Qt.MatchFlag.MatchStartsWith)
        sessions.entries.setCurrentItem(item)
        self.click(sessions.open)

    def export(self, owner, title):
        """Returns the notice that ends it."""
        (action,) = (one for one in owner.export.menu().actions() if title in one.text())
        self.sees(action.isEnabled)
        exports = (getattr(owner, "desk", None) or owner.review).exports
        action.trigger()
        self.sees(lambda: not exports.lane.busy)
        owner.refresh()
        return owner.notice.text()

    def sees(self, condition, timeout_s=PATIENCE_S):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=1000 * timeout_s)


@pytest.fixture
def laser_rig(mock_rig):
    return mock_rig(LASER)


@pytest.fixture
def user(qtbot, tmp_path, mock_rig):
    """It asks for `mock_rig` so that its windows are shut before their rigs are."""
    with qt_on_this_thread():
        made = User(qtbot, tmp_path)
        stored().clear()
        stored().setValue("folder", str(tmp_path))
        yield made
        while made.windows:
            made.windows.pop().shut()
    stored().clear()  # Qt keeps a copy of the file
    shutil.rmtree(cache_folder("window"))
    wait_until(lambda: not any(one.name.startswith("window-") for one in threading.enumerate()))
