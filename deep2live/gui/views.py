"""The two images side by side, showing the run's latest burst or a de-scattered z-stack."""

from pathlib import Path

from qtpy.QtWidgets import QVBoxLayout, QWidget

from deep2live.analysis import motion
from deep2live.arrays import Floats
from deep2live.clock import now_s
from deep2live.gui.controller import Controller
from deep2live.gui.image_panel import ImagePanel
from deep2live.gui.side_panel import SidePanel
from deep2live.gui.volume_bar import VolumeBar
from deep2live.gui.widgets import row
from deep2live.imaging.follower import LiveImage
from deep2live.imaging.status import burst_line
from deep2live.reconstruction import trust


class Views(QWidget):
    def __init__(self, controller: Controller, side: SidePanel) -> None:
        super().__init__()
        self._controller, self._side = controller, side
        self.shown: LiveImage | None = None
        self.delay_ms = 0.0
        self._showing_volume = self._volume_due = False
        self.widefield = ImagePanel(black_is_zero=False)
        self.descattered = ImagePanel(black_is_zero=True)
        self.descattered.view.setXLink(self.widefield.view)
        self.descattered.view.setYLink(self.widefield.view)
        self.volume_bar = VolumeBar(self._show_volume)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(row(self.widefield, self.descattered), 1)
        layout.addWidget(self.volume_bar)
        for panel in (self.widefield, self.descattered):
            side.colours.currentTextChanged.connect(panel.set_colours)
            for handle in panel.histogram.region.lines:
                handle.sigDragged.connect(lambda: side.auto_contrast.setChecked(False))
        side.left_view.currentTextChanged.connect(lambda: self.shown and self._show(self.shown))
        side.shade_doubt.toggled.connect(self._shade)

    def poll(self) -> None:
        run = self._controller.run
        if run is not None and (image := run.latest) is not None and image is not self.shown:
            self._show(image)
            self.delay_ms = 1000 * (now_s() - image.captured_s)
            self._volume_due = self._controller.replay is not None  # it ends on its stack
        volume = self._controller.volume
        if volume is not None and (volume is not self.volume_bar.volume or self._volume_due):
            self._volume_due = False
            self.volume_bar.take(volume)
        self.volume_bar.setVisible(volume is not None)

    def _show_volume(self, rescale: bool) -> None:
        self._showing_volume, automatic = True, rescale and self._side.auto_contrast.isChecked()
        panels = self.widefield, self.descattered
        for panel, pixels in zip(panels, self.volume_bar.view, strict=True):
            panel.refresh_histogram_next()
            panel.show_image(
                pixels.astype("float32"),
                self._controller.prepared.camera.pixel_um,
                auto_contrast=automatic,
            )
        self.widefield.show_saturation(None)
        self._shade()

    def _shade(self) -> None:
        doubt = None
        if self._side.shade_doubt.isChecked():
            doubt = self.volume_bar.doubt if self._showing_volume else _doubt_of(self.shown)
        self.descattered.show_doubt(doubt)

    def snapshot(self) -> None:
        if self._showing_volume:
            self._controller.snapshot(*self.volume_bar.view)
        elif self.shown is not None:
            self._controller.snapshot(self.shown.result.widefield, self.shown.displayed)

    def _show(self, image: LiveImage) -> None:
        self.shown, automatic = image, self._side.auto_contrast.isChecked()
        self._showing_volume = False
        name, left = self._side.left_view.currentText(), image.result.widefield
        calibration = self._controller.prepared.reconstructor.calibration
        if name == "Raw frame":
            left = image.last_frame.astype("float32")
        elif name == "Pattern" and calibration and calibration.shape == left.shape:
            left = calibration.patterns[image.last_pattern % calibration.count]
        for panel, pixels in [(self.widefield, left), (self.descattered, image.displayed)]:
            panel.show_image(
                pixels, self._controller.prepared.camera.pixel_um, auto_contrast=automatic
            )
        self.widefield.show_saturation(image.saturated)
        self._shade()

    def set_titles(self) -> None:
        prepared, left = self._controller.prepared, self._side.left_view.currentText()
        method = Path(prepared.reconstructor.method).name
        plain = "Not de-scattered" if prepared.unpatterned else "Mean, not de-scattered"
        title = {"mean": plain, "deep2live": "De-scattered"}.get(method, f"De-scattered ({method})")
        if self._showing_volume:
            left, title = "Raw", f"De-scattered · {self.volume_bar.title}"
        elif self.shown:
            title += f" · {burst_line(self.shown)}"
        self.widefield.title.setText(left)
        self.descattered.title.setText(title)


def _doubt_of(image: LiveImage | None) -> Floats | None:
    if image is None or image.result.uncertainty is None:
        return None
    pixels = image.result.image
    doubt = trust.doubt(pixels, image.result.uncertainty, float(pixels.max()))
    return motion.undo(doubt, image.shift_px)
