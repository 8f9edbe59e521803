"""The mock DMD, shutter and stages. A .cfg must load the mock camera before them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from deep2live.arrays import Array, Shape
from deep2live.hardware.mock.table import OpticalTable
from deep2live.hardware.python_devices import ShutterDevice, SLMDevice, StageDevice, XYStageDevice


class MockDmd(SLMDevice):
    def __init__(self) -> None:
        super().__init__()
        self._table = OpticalTable.latest
        self._pending = self._table.mirrors = np.zeros((1, 1), np.uint8)

    def shape(self) -> Shape:
        return self._table.scene.dmd_shape

    def dtype(self) -> DTypeLike:
        return np.uint8

    def set_image(self, pixels: Array) -> None:
        self._pending = pixels.copy()

    def display_image(self) -> None:
        self._table.mirrors = self._pending

    def set_exposure(self, interval_ms: float) -> None:
        raise RuntimeError("the mock DMD holds each pattern until the next trigger")

    def get_exposure(self) -> float:
        return 0.0

    def get_sequence_max_length(self) -> int:
        return 256

    def send_sequence(self, sequence: Sequence[Array]) -> None:
        self._table.sequence = list(sequence)

    def start_sequence(self) -> None:
        self._table.position, self._table.stalled = self._table.faults.start_pattern, False

    def stop_sequence(self) -> None:
        self._table.position = None


class MockShutter(ShutterDevice):
    def __init__(self) -> None:
        super().__init__()
        self._table = OpticalTable.latest

    def get_open(self) -> bool:
        return self._table.shutter_open

    def set_open(self, open: bool) -> None:
        self._table.shutter_open = open


class _Stage:
    """Moves are instant, and the origin is fixed at the specimen's centre."""

    def __init__(self) -> None:
        super().__init__()
        self._table = OpticalTable.latest

    def _move(self, z_um: float, y_um: float, x_um: float) -> None:
        self._table.scene = replace(self._table.scene, stage_um=(z_um, y_um, x_um))

    def stop(self) -> None:
        pass

    def set_origin(self) -> None:
        raise RuntimeError("the mock stage's origin is fixed")

    set_origin_x = set_origin_y = set_origin


class MockFocus(_Stage, StageDevice):
    def set_position_um(self, val: float) -> None:
        self._move(val, *self._table.scene.stage_um[1:])

    def get_position_um(self) -> float:
        return self._table.scene.stage_um[0]

    def home(self) -> None:
        self.set_position_um(0)


class MockXYStage(_Stage, XYStageDevice):
    def set_position_um(self, x: float, y: float) -> None:
        self._move(self._table.scene.stage_um[0], y, x)

    def get_position_um(self) -> tuple[float, float]:
        _, y_um, x_um = self._table.scene.stage_um
        return x_um, y_um

    def home(self) -> None:
        self.set_position_um(0, 0)
