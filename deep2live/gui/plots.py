"""Regions with their traces, and a line profile, drawn on the de-scattered image."""

import html
import itertools

import numpy as np
import pyqtgraph as pg
from qtpy.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from deep2live.analysis.traces import Roi, df_over_f
from deep2live.gui.image_panel import ImagePanel
from deep2live.gui.widgets import button, choice
from deep2live.imaging.live_analysis import LiveAnalysis

_COLOURS = ("#ffd166", "#4cc9f0", "#f472b6", "#7ae582", "#ff924c", "#b79ced")


class Plots(QWidget):
    def __init__(self, panel: ImagePanel, analysis: LiveAnalysis) -> None:
        super().__init__()
        self._panel, self._analysis = panel, analysis
        self.regions: dict[str, tuple[pg.EllipseROI, pg.PlotDataItem]] = {}
        self.add = button(
            "Add region",
            "Drag it onto a cell; right-click it to remove it",
            self._add_new,
            "Ctrl+T",
        )
        self.quantity = choice(("dF/F", "F"))
        self.profile = button("Line profile", "Drag the line's ends", self._toggle_line)
        self.profile.setCheckable(True)
        self.traces, self._profile_plot = pg.PlotWidget(), pg.PlotWidget()
        self.traces.setLabel("bottom", "seconds")
        self.traces.addLegend(offset=(-4, 1), colCount=6, brush="#000000c0")
        self.profile_curve = self._profile_plot.plot(pen="w")
        self._profile_plot.hide()
        self._line: pg.LineSegmentROI | None = None
        layout, controls = QHBoxLayout(self), QVBoxLayout()
        layout.setContentsMargins(6, 0, 6, 0)
        for widget in (self.add, self.quantity, self.profile):
            controls.addWidget(widget)
        controls.addStretch()
        layout.addLayout(controls)
        layout.addWidget(self.traces, 2)
        layout.addWidget(self._profile_plot, 1)
        for roi in analysis.rois:
            self._draw(roi)

    def _add_new(self) -> None:
        name = next(name for n in itertools.count(1) if (name := f"region {n}") not in self.regions)
        seen = self._panel.view.viewRect()
        size, centre = max(min(seen.width(), seen.height()) / 10, 3), seen.center()
        x = centre.x() + size * (len(self.regions) % 4)
        self._draw(Roi(name=name, y=centre.y(), x=x, height=size, width=size))
        self._publish()

    def _draw(self, roi: Roi) -> None:
        pen = pg.mkPen(_COLOURS[len(self.regions) % len(_COLOURS)])
        corner = roi.x + 0.5 - roi.width / 2, roi.y + 0.5 - roi.height / 2
        shape = pg.EllipseROI(
            corner, (roi.width, roi.height), pen=pen, removable=True, rotatable=False
        )
        shape.removeHandle(0)  # the one that rotates
        shape.sigRegionChangeFinished.connect(self._publish)
        shape.sigRemoveRequested.connect(lambda: self._remove(roi.name))
        self._panel.view.addItem(shape)
        self.regions[roi.name] = shape, self.traces.plot(pen=pen, name=html.escape(roi.name))

    def _remove(self, name: str) -> None:
        shape, curve = self.regions.pop(name)
        self._panel.view.removeItem(shape)
        self.traces.removeItem(curve)
        self._publish()

    def _publish(self) -> None:
        rois = []
        for name, (shape, _) in self.regions.items():
            (width, height), (x, y) = shape.size(), shape.pos() + shape.size() / 2
            rois.append(
                Roi(
                    name=name,
                    y=y - 0.5,
                    x=x - 0.5,
                    height=max(abs(height), 1),
                    width=max(abs(width), 1),
                )
            )
        self._analysis.set_rois(rois)

    def _toggle_line(self) -> None:
        view = self._panel.view
        if self._line is None:
            seen = view.viewRect()
            centre, reach = seen.center(), min(seen.width(), seen.height()) / 4
            self._line = pg.LineSegmentROI(
                [(centre.x() + end, centre.y()) for end in (-reach, reach)], pen="w"
            )
            view.addItem(self._line)
        else:
            view.removeItem(self._line)
            self._line = None
        self._profile_plot.setVisible(self._line is not None)

    def refresh(self) -> None:
        relative = self.quantity.currentText() == "dF/F"
        for roi in self._analysis.rois:
            times_s, values = self._analysis.trace(roi).T
            values = df_over_f(values) if relative else values
            known = np.isfinite(values)
            if roi.name in self.regions:
                self.regions[roi.name][1].setData(times_s[known], values[known])
        image, pixel_um = self._panel.item.image, self._panel.pixel_um
        if self._line is not None and image is not None:
            from scipy import ndimage  # not at start-up, which it would slow

            start, end = (
                np.array(self._line.mapToParent(point).toTuple())
                for point in self._line.listPoints()
            )
            length_px = float(np.linalg.norm(end - start))
            points = np.linspace(start, end, int(length_px) + 2) - 0.5
            values = ndimage.map_coordinates(image, points.T[::-1], order=1)
            self.profile_curve.setData(
                np.linspace(0, length_px * (pixel_um or 1), len(values)), values
            )
            self._profile_plot.setLabel("bottom", "µm" if pixel_um else "pixels")
