"""Regions on an image: outlined, numbered, and drawn, moved and sized with the mouse."""

from typing import Any

import cv2
import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QPainter, QPainterPath, QPolygonF

from deep2live.analysis.traces import Roi
from deep2live.gui.region_editor import RegionEditor, short_name
from deep2live.gui.style import REGION_COLOURS

_HANDLE_PX = 5  # on the screen
_EVERYWHERE = QRectF(-1e4, -1e4, 3e4, 3e4)
_CORNER_TOLERANCE_PX = 0.3


class RegionLayer(pg.GraphicsObject):  # type: ignore[misc]
    """One item draws them all, since an item for each would be slow with hundreds.

    A view's pixel (0, 0) is centred on (0.5, 0.5), and a region's on (0, 0).
    """

    def __init__(self, editor: RegionEditor, view: pg.ViewBox) -> None:
        super().__init__()
        self._editor = editor
        self._view = view
        self._outlines: dict[Roi, QPainterPath] = {}
        self._shown: object = None
        self._stroke: list[QPointF] = []
        self._grabbed: Roi | None = None
        self._dragged: Roi | None = None  # what it would become
        self._is_sizing = False
        self.setZValue(10)
        # Or every new image would have all of the outlines drawn again.
        self.setCacheMode(self.CacheMode.DeviceCoordinateCache)
        view.addItem(self, ignoreBounds=True)

    def refresh(self) -> None:
        editor = self._editor
        if (state := (editor.rois, editor.selected_name, editor.is_drawing)) != self._shown:
            self._shown = state
            self._outlines = {roi: self._outlines.get(roi) or _outline(roi) for roi in editor.rois}
            shapes = Qt.CursorShape
            self._view.setCursor(shapes.CrossCursor if editor.is_drawing else shapes.ArrowCursor)
            self.update()

    def reveal(self, roi: Roi) -> None:
        """Pan to a region that is out of view."""
        centre, seen = QPointF(roi.x + 0.5, roi.y + 0.5), self._view.viewRect()
        if not seen.contains(centre):
            self._view.translateBy(centre - seen.center())

    def boundingRect(self) -> QRectF:  # noqa: N802
        return _EVERYWHERE

    def paint(self, painter: QPainter, *_: object) -> None:
        to_screen = painter.transform()
        painter.resetTransform()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, len(self._outlines) < 200)
        pens = [pg.mkPen(colour) for colour in REGION_COLOURS]
        for index, (roi, path) in enumerate(self._outlines.items()):
            is_selected = roi.name == self._editor.selected_name
            is_dragged = roi == self._grabbed and self._dragged is not None
            outline = to_screen.map(
                _outline(self._dragged) if self._dragged and is_dragged else path
            )
            box = outline.boundingRect()
            painter.setPen(pg.mkPen("w", width=2) if is_selected else pens[index % len(pens)])
            painter.drawPath(outline)
            painter.drawText(
                QPointF(box.right() - box.width() / 8, box.top() + 4), short_name(roi.name)
            )
            if is_selected:
                reach = QPointF(_HANDLE_PX, _HANDLE_PX) * 0.7
                painter.fillRect(
                    QRectF(box.bottomRight() - reach, box.bottomRight() + reach), "white"
                )
        painter.setPen(pg.mkPen("w"))
        painter.drawPolyline(to_screen.map(QPolygonF(self._stroke)))

    def mouseClickEvent(self, event: Any) -> None:  # noqa: N802
        if event.button() == Qt.MouseButton.LeftButton:
            event.accept()
            roi = self._region_at(event.pos())
            self._editor.selected_name = roi.name if roi else None
            self.refresh()

    def mouseDragEvent(self, event: Any) -> None:  # noqa: N802
        """A drag that is not taken here pans the view."""
        if event.button() != Qt.MouseButton.LeftButton:
            return
        if event.isStart():
            self._begin(event.buttonDownPos())
        if self._stroke:
            self._stroke.append(QPointF(event.pos()))
        elif self._grabbed is not None:
            self._dragged = self._after(self._grabbed, event.pos() - event.buttonDownPos())
        else:
            return
        event.accept()
        if event.isFinish():
            self._end()
        self.update()

    def _begin(self, point: QPointF) -> None:
        selected = self._editor.selected
        if self._editor.is_drawing:
            self._stroke = [QPointF(point)]
            return
        self._is_sizing = False
        if selected is not None:
            away = point - _outline(selected).boundingRect().bottomRight()
            self._is_sizing = away.manhattanLength() < 2 * _HANDLE_PX * self.pixelWidth()
        self._grabbed = selected if self._is_sizing else self._region_at(point)

    def _after(self, roi: Roi, pulled: QPointF) -> Roi:
        if not self._is_sizing:
            return roi.model_copy(update={"y": roi.y + pulled.y(), "x": roi.x + pulled.x()})
        height, width = max(roi.height + 2 * pulled.y(), 2), max(roi.width + 2 * pulled.x(), 2)
        return roi.model_copy(update={"height": height, "width": width})

    def _end(self) -> None:
        if self._stroke:
            points = np.array([(point.y(), point.x()) for point in self._stroke], np.float32) - 0.5
            self._editor.add_outline(cv2.approxPolyDP(points, _CORNER_TOLERANCE_PX, True)[:, 0])
        elif self._grabbed is not None and self._dragged is not None:
            self._editor.change(self._grabbed, **dict(self._dragged))
        self._stroke, self._grabbed, self._dragged = [], None, None
        self.refresh()

    def _region_at(self, point: QPointF) -> Roi | None:
        """The smallest, so that one inside another can be reached."""
        under = [roi for roi, path in self._outlines.items() if path.contains(QPointF(point))]
        return min(under, key=lambda roi: roi.height * roi.width, default=None)


def _outline(roi: Roi) -> QPainterPath:
    path = QPainterPath()
    if roi.outline:
        path.addPolygon(QPolygonF([QPointF(x + 0.5, y + 0.5) for y, x in roi.corners_px.tolist()]))
        path.closeSubpath()
    else:
        path.addEllipse(QPointF(roi.x + 0.5, roi.y + 0.5), roi.width / 2, roi.height / 2)
    return path
