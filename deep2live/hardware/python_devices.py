"""The one place that imports pymmcore-plus's experimental API for Python devices."""

from pymmcore_plus.experimental.unicore import (
    CameraDevice,
    ShutterDevice,
    SLMDevice,
    StageDevice,
    UniMMCore,
    XYStageDevice,
)

__all__ = [
    "CameraDevice",
    "SLMDevice",
    "ShutterDevice",
    "StageDevice",
    "UniMMCore",
    "XYStageDevice",
]
