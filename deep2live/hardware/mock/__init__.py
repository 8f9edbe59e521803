"""Simulated devices that load from a Micro-Manager .cfg like real ones."""

from deep2live.hardware.mock.camera import MockCamera
from deep2live.hardware.mock.devices import MockDmd, MockFocus, MockShutter, MockXYStage

__all__ = ["MockCamera", "MockDmd", "MockFocus", "MockShutter", "MockXYStage"]
