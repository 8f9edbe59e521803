"""The plane slider and maximum projection for a de-scattered z-stack."""

from collections.abc import Callable

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QHBoxLayout, QSlider, QWidget

from deep2live.arrays import Array, Floats
from deep2live.gui.widgets import label
from deep2live.imaging.session_images import Volume
from deep2live.reconstruction import trust


class VolumeBar(QWidget):
    """`on_view` is called whenever `view` changes, with whether its contrast should follow."""

    def __init__(self, on_view: Callable[[bool], None]) -> None:
        super().__init__()
        self.volume: Volume | None = None
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.projection = QCheckBox("Maximum projection")
        self._place, self._on_view = label(), on_view
        self.slider.actionTriggered.connect(lambda: self.projection.setChecked(False))
        self.slider.valueChanged.connect(lambda: self._changed(rescale=False))
        self.projection.toggled.connect(lambda: self._changed(rescale=False))
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (label("Plane"), self.slider, self._place, self.projection):
            layout.addWidget(widget)
        self.hide()

    def take(self, volume: Volume) -> None:
        """Open on the projection. Its contrast then holds for every plane, so they compare."""
        self.volume = None  # no view is drawn while the controls are being set
        self._projections = volume.raw.max(axis=0), volume.descattered.max(axis=0)
        self.slider.setMaximum(len(volume.raw) - 1)
        self.slider.setValue(len(volume.raw) // 2)
        self.projection.setChecked(True)
        self.volume = volume
        self.show()
        self._changed(rescale=True)

    @property
    def view(self) -> tuple[Array, Array]:
        """The raw and the de-scattered image."""
        assert self.volume is not None
        if self.projection.isChecked():
            return self._projections
        return self.volume.raw[self.slider.value()], self.volume.descattered[self.slider.value()]

    @property
    def doubt(self) -> Floats | None:
        """Of each pixel of the view, against the whole stack's brightness."""
        assert self.volume is not None
        if self.volume.uncertainty is None:
            return None
        image, peak = self.view[1], float(self._projections[1].max())
        if not self.projection.isChecked():
            return trust.doubt(image, self.volume.uncertainty[self.slider.value()], peak)
        shown = self.volume.descattered.argmax(axis=0)[None]
        return trust.doubt(image, np.take_along_axis(self.volume.uncertainty, shown, 0)[0], peak)

    @property
    def title(self) -> str:
        part = "projection" if self.projection.isChecked() else f"plane {self.slider.value() + 1}"
        return f"stack {self.volume.time_index + 1} · {part}" if self.volume else ""

    def _changed(self, *, rescale: bool) -> None:
        if self.volume is not None:
            offset_um = self.slider.value() * self.volume.geometry.step_um
            count = len(self.volume.raw)
            self._place.setText(f"{self.slider.value() + 1} / {count} · {offset_um:+z.1f} µm")
            self._on_view(rescale)
