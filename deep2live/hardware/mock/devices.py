"""The mock DMD, light path and stages. A .cfg must load the mock camera before them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from deep2live.arrays import Array, Shape
from deep2live.calibration.patterns import PackedMask
from deep2live.clock import now_s
from deep2live.hardware.mock.table import OpticalTable
from deep2live.hardware.python_devices import (
    GenericDevice,
    ShutterDevice,
    SLMDevice,
    StageDevice,
    XYStageDevice,
)

_DARK_VOLTS, _BRIGHTEST_VOLTS = 0.2, 2.0
_WHEEL_MOVE_S = 0.05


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
        self._table.sequence = list(map(PackedMask, sequence))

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


class MockPockelsCell(GenericDevice):
    """It is biased, so 0 V is not dark. It passes up to 100 mW; the scene's brightness is at 50."""

    def __init__(self) -> None:
        super().__init__()
        self._table = OpticalTable.latest
        self._volts = (_DARK_VOLTS + _BRIGHTEST_VOLTS) / 2
        self.register_property(
            "Volts", getter=lambda _: self._volts, setter=MockPockelsCell._set, limits=(0, 2)
        )

    def _set(self, volts: float) -> None:
        self._volts = float(volts)
        phase = (self._volts - _DARK_VOLTS) / (_BRIGHTEST_VOLTS - _DARK_VOLTS)
        self._table.laser_share = round(2 * math.sin(phase * math.pi / 2) ** 2, 9)


class MockFilterWheel(GenericDevice):
    """Green shows the specimen, and Red a dye in its blood vessels."""

    def __init__(self) -> None:
        super().__init__()
        self._table = OpticalTable.latest
        self.register_property(
            "Label",
            getter=lambda _: self._table.colour,
            setter=MockFilterWheel._turn,
            allowed_values=["Green", "Red"],
        )

    def _turn(self, colour: str) -> None:
        table = self._table
        if colour != table.colour:
            table.colour = colour
            table.imager.photons(table.mirrors, 0, 1)  # its first image is too slow for a run
            table.filter_in_place_s = now_s() + _WHEEL_MOVE_S

    def busy(self) -> bool:
        return now_s() < self._table.filter_in_place_s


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
