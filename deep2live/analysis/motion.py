"""Rigid motion against a reference image."""

import cv2
import numpy as np

from deep2live.arrays import Array, Floats, blur

type Shift = tuple[float, float]  # (y, x) in pixels: where the specimen has moved to
_MAX_SHIFT_PX = 24
_MIN_MATCH = 0.3


class MotionEstimator:
    def __init__(self, reference: Floats, reach_px: int | None = None) -> None:
        self.reference = reference
        self._margin = margin = reach_px or min(_MAX_SHIFT_PX, min(reference.shape) // 6)
        # Matching an inner part keeps the overlap constant, so small shifts are not favoured.
        self._template = _detail(reference)[margin:-margin, margin:-margin]

    def shift(self, image: Floats) -> Shift:
        """NaN where the image does not resemble the reference within the search range."""
        match = cv2.matchTemplate(_detail(image), self._template, cv2.TM_CCOEFF_NORMED)
        y, x = divmod(int(match.argmax()), len(match))
        if match[y, x] < _MIN_MATCH or not (0 < y < len(match) - 1 and 0 < x < len(match) - 1):
            return np.nan, np.nan
        fine_y, fine_x = _vertex(match[y - 1 : y + 2, x - 1 : x + 2].astype(float))
        return y + fine_y - self._margin, x + fine_x - self._margin


def likeness(image: Floats, other: Floats) -> float:
    """The correlation of two aligned images' fine structure: about 0 for different fields."""
    sigma_px = min(image.shape) / 40
    first, second = ((d - blur(d, sigma_px)).ravel() for d in map(_detail, (image, other)))
    return float((first * second).sum() / np.sqrt((first**2).sum() * (second**2).sum() + 1e-30))


def _detail(image: Floats) -> Floats:
    # The square root stops one cell that fires from outweighing the rest of the picture.
    return blur(np.sqrt(np.maximum(image, 0)), 1)


def _vertex(patch: Array) -> list[float]:
    """The peak of a 3 x 3 patch. The cross term matters for the ridge that a dendrite gives."""
    slope = np.array([patch[2, 1] - patch[0, 1], patch[1, 2] - patch[1, 0]]) / 2
    cross = (patch[0, 0] + patch[2, 2] - patch[0, 2] - patch[2, 0]) / 4
    curvature = [[np.diff(patch[:, 1], 2)[0], cross], [cross, np.diff(patch[1], 2)[0]]]
    return [float(step) for step in np.clip(-np.linalg.pinv(curvature) @ slope, -1.5, 1.5)]


def undo(image: Floats, shift: Shift) -> Floats:
    if np.isnan(shift[0]):
        return image
    back = np.array([[1, 0, -shift[1]], [0, 1, -shift[0]]])
    moved = cv2.warpAffine(image, back, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.float32)
