"""The state that the mock devices share, and the faults that tests can give it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from deep2live.arrays import Array
from deep2live.hardware.mock.behaviour import BehaviourRig
from deep2live.hardware.mock.imager import Imager, Mirrors, Scene


@dataclass
class Faults:
    """What tests can make go wrong. Frames count from the start of a sequence."""

    start_pattern: int = 0
    lose_frames: set[int] = field(default_factory=set)
    double_frames: set[int] = field(default_factory=set)
    dark_first_frame: bool = False
    dmd_stops_at: int | None = None  # until it is armed again
    dmd_unplugged: bool = False
    dmd_holds_last: bool = False  # rather than wrapping round
    camera_fails_at: int | None = None
    trigger_stops_at: int | None = None
    late_frames_s: dict[int, float] = field(default_factory=dict)  # held up on the way to the PC
    jolts_px: dict[int, tuple[float, float]] = field(default_factory=dict)  # y and x from then on


class OpticalTable:
    """A .cfg has no way to join devices, so they all use the table that its camera made."""

    latest: ClassVar[OpticalTable]

    def __init__(self) -> None:
        OpticalTable.latest = self
        self.scene, self.faults = Scene(), Faults()
        self.shutter_open = False
        self.laser_share = 1.0  # of the power at which the scene's brightness holds
        self.colour = "Green"
        self.filter_in_place_s = 0.0  # on the clock; until then the wheel blocks the light
        self.behaviour = BehaviourRig()
        self.mirrors: Array = np.ones((1, 1), np.uint8)  # even light, unless a DMD joins
        self.sequence: list[Mirrors] = []
        self.position: int | None = None  # in the sequence, while it is armed
        self.stalled = False
        self.lit_s = 0.0  # how long the specimen has been under light
        # For benchmarks: a camera that waits for its reader shows how fast the reader is.
        self.reader_is_behind: Callable[[], bool] = lambda: False
        self.sequence_start_s = 0.0
        self._imager: Imager | None = None

    @property
    def imager(self) -> Imager:
        scene = self.scene
        if self.colour == "Red":
            scene = replace(scene, specimen="vessels", seed=scene.seed + 1)
        if self._imager is None or self._imager.scene != scene:
            self._imager = Imager(scene)
        return self._imager

    def trigger(self) -> None:
        """The camera's exposure signal, which moves an armed DMD to its next pattern."""
        if self.position is not None and not (self.stalled or self.faults.dmd_unplugged):
            self.position += 1

    def showing(self) -> Mirrors:
        if self.position is None:
            return self.mirrors
        if self.faults.dmd_holds_last:
            return self.sequence[min(self.position, len(self.sequence) - 1)]
        return self.sequence[self.position % len(self.sequence)]
