"""One image with its histogram, contrast handles and scale bar."""

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget

from deep2live.arrays import Floats


class _LogHistogramImage(pg.ImageItem):  # type: ignore[misc]
    """On a linear scale, a black background would flatten the rest of the histogram."""

    def getHistogram(self, *arguments: Any, **options: Any) -> tuple[Any, Any]:  # noqa: N802
        edges, counts = super().getHistogram(*arguments, **options)
        return edges, None if counts is None else np.log1p(counts)


class ImagePanel(QWidget):
    def __init__(self, title: str, pixel_um: float | None, *, black_is_zero: bool) -> None:
        super().__init__()
        self._pixel_um, self._black_is_zero = pixel_um, black_is_zero
        self.title = QLabel(title)
        self.title.setObjectName("panelTitle")
        self.canvas = pg.GraphicsLayoutWidget()
        self.view = self.canvas.addViewBox(
            lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0.01
        )
        self.item = _LogHistogramImage(axisOrder="row-major")
        self.view.addItem(self.item)
        self.histogram = pg.HistogramLUTItem(
            self.item, orientation="horizontal", gradientPosition="bottom"
        )
        self.histogram.gradient.showTicks(False)
        self.histogram.setMaximumHeight(95)
        self.canvas.addItem(self.histogram, row=1, col=0)
        self.scale_bar = pg.ScaleBar(size=1, width=4, offset=(-24, -24))
        self.scale_bar.text.setColor("w")
        self.scale_bar.setParentItem(self.view)
        self.scale_bar.hide()
        self.view.sigRangeChanged.connect(self._fit_scale_bar)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.title)
        layout.addWidget(self.canvas)

    def show_image(self, image: Floats, *, auto_contrast: bool) -> None:
        resized = self.item.image is None or self.item.image.shape != image.shape
        if auto_contrast or resized:
            step = max(min(image.shape) // 128, 1)
            low, high = np.percentile(image[::step, ::step], (0.5, 99.9))
            low = 0 if self._black_is_zero else low
            levels = float(low), float(max(high, low + 1e-3))
            self.item.setImage(image, levels=levels)
            self.histogram.setLevels(*levels)
        else:
            self.item.setImage(image, autoLevels=False)
        if resized:
            self.fit()
            self.scale_bar.show()

    def fit(self) -> None:
        self.view.autoRange(items=[self.item])

    def _fit_scale_bar(self) -> None:
        """The longest round length within a fifth of the view."""
        per_px, unit = (self._pixel_um, "µm") if self._pixel_um else (1.0, "pixels")
        room = self.view.viewRect().width() * per_px / 5
        decade = 10 ** math.floor(math.log10(room))
        length = max(step * decade for step in (1, 2, 5) if step == 1 or step * decade <= room)
        self.scale_bar.size = length / per_px
        self.scale_bar.text.setText(f"{length:g} {unit}")
        self.scale_bar.updateBar()
