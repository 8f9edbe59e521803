"""The sliders through a saved recording's time points and planes."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QGridLayout, QSlider, QWidget

from deep2live.clock import now_s
from deep2live.gui.widgets import button, label
from deep2live.sources.movies import Movie

_SLOWEST_STEP_S = 1.0  # a time-lapse plays faster than it was taken
_UNTIMED_STEP_S = 0.1


class Scrubbers(QWidget):
    def __init__(self, movie: Movie) -> None:
        super().__init__()
        self._movie = movie
        steps_s = np.diff(movie.times_s[:: movie.plane_count])
        steps_s = np.nan_to_num(steps_s, nan=_UNTIMED_STEP_S).clip(0, _SLOWEST_STEP_S)
        self._play_times_s = np.concatenate([[0], steps_s.cumsum()])
        self._origin_s = 0.0  # on the clock: when playing would have begun at the first image
        self._played = 0
        self.play = button("Play", "At the recorded speed", self._begin, "Space")
        self.play.setCheckable(True)
        self.time = self._slider(movie.time_count, "Left", "Right")
        self.plane = self._slider(len(movie.stack_at(0)), "PgUp", "PgDown")
        self.time_text, self.plane_text = label(), label()
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        rows: list[tuple[QWidget, QSlider, QWidget]] = [
            (self.play, self.time, self.time_text),
            (label("Plane"), self.plane, self.plane_text),
        ]
        for number, widgets in enumerate(rows):
            for place, widget in enumerate(widgets):
                grid.addWidget(widget, number, place)
                widget.setVisible(widgets[1].maximum() > 0)
        grid.setColumnMinimumWidth(2, 170)
        self._describe()

    def advance(self) -> None:
        """Call this often. While playing, it goes on from wherever the user has moved to."""
        if not self.play.isChecked() or self.time.isSliderDown():
            return
        if self.time.value() != self._played:
            self._anchor()
        self._played = (
            int(np.searchsorted(self._play_times_s, now_s() - self._origin_s, "right")) - 1
        )
        self.time.setValue(self._played)
        self.play.setChecked(self._played < self.time.maximum())

    def _slider(self, count: int, back: str, forth: str) -> QSlider:
        slider = QSlider(Qt.Orientation.Horizontal)
        slider.setMaximum(count - 1)
        slider.setPageStep(max(count // 20, 1))
        slider.setToolTip(f"{back} and {forth} take one step")
        slider.valueChanged.connect(self._describe)
        for key, step in [(back, -1), (forth, 1)]:
            shortcut = QShortcut(QKeySequence(key), self)
            shortcut.activated.connect(lambda step=step: slider.setValue(slider.value() + step))
        return slider

    def _begin(self) -> None:
        if self.play.isChecked() and self.time.value() == self.time.maximum():
            self.time.setValue(0)
        self._anchor()

    def _anchor(self) -> None:
        self._played = self.time.value()
        self._origin_s = now_s() - self._play_times_s[self._played]

    def _describe(self) -> None:
        movie, time_point = self._movie, self.time.value()
        stack = movie.stack_at(time_point)
        plane = min(self.plane.value(), len(stack) - 1)
        time_s = movie.times_s[stack[plane]]
        timing = f" · {time_s:.2f} s" if np.isfinite(time_s) else ""
        self.time_text.setText(f"{time_point + 1} / {movie.time_count}{timing}")
        z_um = movie.session.stage_um[movie.burst_of(stack[plane]), 0] if movie.session else np.nan
        offset = f" · {plane * movie.step_um:+.1f} µm" if movie.step_um else ""
        depth = f" · z {z_um:z.1f} µm" if np.isfinite(z_um) else offset
        self.plane_text.setText(f"{plane + 1} / {len(stack)}{depth}")
