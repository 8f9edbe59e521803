"""The mock EMCCD. It images whatever the mock DMD shows at the moment of each exposure."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from deep2live.arrays import Array, Counts, Shape, bin_mean
from deep2live.clock import now_s
from deep2live.hardware.mock.sensor_clock import SensorClock
from deep2live.hardware.mock.table import OpticalTable
from deep2live.hardware.python_devices import CameraDevice, sequence_was_stopped
from deep2live.physics import anatomy
from deep2live.physics.emccd import Emccd

_READOUT_PX_PER_S = 4e7
# Micro-Manager property: the scene's field, how to read it from text, and its allowed values.
_SCENE_PROPERTIES: dict[str, tuple[str, Callable[[Any], Any], Sequence[str] | None]] = {
    "Specimen": ("specimen", str, list(anatomy.KINDS)),
    "Slide": ("slide", str, ["specimen", "thin-layer"]),
    "DepthSL": ("depth_sl", float, None),
    "PeakPhotons": ("peak_photons", float, None),
    "Seed": ("seed", int, None),
    "DmdRotationDeg": ("rotation_deg", float, None),
    "DmdMirrored": ("mirrored", lambda text: str(text) == "1", ["0", "1"]),
    "BreathingUm": ("breathing_um", float, None),
    "OtherPlanesUm": ("other_planes_um", float, None),
    "PatternShiftUm": ("pattern_shift_um", float, None),
    "PatternBlurUm": ("pattern_blur_um", float, None),
    "Flicker": ("flicker", float, None),
    "HotPixelShare": ("hot_pixel_share", float, None),
    "ColumnOffsetCounts": ("column_offset_counts", float, None),
    "BleachingS": ("bleaching_s", float, None),
    "Vignetting": ("vignetting", float, None),
}


class MockCamera(CameraDevice):
    def __init__(self) -> None:
        super().__init__()
        self._table, self._sensor = OpticalTable(), Emccd()
        self._rng = np.random.default_rng(0)
        self._exposure_ms, self._binning = 17.8, 1
        self._roi: tuple[int, int, int, int] | None = None
        self._rendered: dict[int, tuple[object, Counts]] = {}
        self._rendered_with: object = None
        self._next_single_s = 0.0
        for name, (field, parse, allowed) in _SCENE_PROPERTIES.items():
            self._register_scene_property(name, field, parse, allowed)
        self.register_property(
            "SensorSize",
            getter=lambda _: "{1}x{0}".format(*self._table.scene.sensor_shape),
            setter=lambda _, size: self._change(
                sensor_shape=tuple(map(int, size.split("x")[::-1]))
            ),
        )
        self.register_property(
            "SpecimenOffsetUm",
            getter=lambda _: "{2},{1},{0}".format(*self._table.scene.offset_um),
            setter=lambda _, xyz: self._change(offset_um=tuple(map(float, xyz.split(",")[::-1]))),
        )
        self.register_property(
            "EMGain", getter=lambda _: str(int(self._sensor.em_gain)), setter=MockCamera._set_gain
        )
        self.register_property(
            "Mode", default_value="simulate", allowed_values=["simulate", "prerendered"]
        )
        self.register_property("ReadoutMs", default_value="0")  # after each exposure
        self.register_property("FrameCounter", default_value="off", allowed_values=["off", "on"])
        self.register_property(
            "Trigger", default_value="Internal", allowed_values=["Internal", "External Start"]
        )

    def initialize(self) -> None:
        """The first frame ever traces photons and compiles code, which is too slow for a run."""
        self.expose(lit=True, time_s=0, prerendered=False)

    def _register_scene_property(
        self, name: str, field: str, parse: Callable[[Any], Any], allowed: Sequence[str] | None
    ) -> None:
        def read(_: MockCamera) -> str:
            value = getattr(self._table.scene, field)
            return str(int(value) if isinstance(value, bool) else value)

        self.register_property(
            name,
            getter=read,
            setter=lambda _, text: self._change(**{field: parse(text)}),
            allowed_values=allowed,
        )

    def _change(self, **fields: Any) -> None:
        self._table.scene = replace(self._table.scene, **fields)

    def _set_gain(self, gain: str) -> None:
        self._sensor = Emccd(em_gain=min(max(float(gain), 1), 1000))

    def get_exposure(self) -> float:
        return self._exposure_ms

    def set_exposure(self, exposure: float) -> None:
        self._exposure_ms = float(exposure)  # it is text when it comes from a .cfg

    def get_binning(self) -> int:
        return self._binning

    def set_binning(self, binning: int) -> None:
        self._binning, self._roi = int(binning), None

    def get_roi(self) -> tuple[int, int, int, int]:
        height, width = self._table.scene.sensor_shape
        return self._roi or (0, 0, width // self._binning, height // self._binning)

    def set_roi(self, x: int, y: int, width: int, height: int) -> None:
        sensor_height, sensor_width = (
            size // self._binning for size in self._table.scene.sensor_shape
        )
        if min(x, y) < 0 or x + width > sensor_width or y + height > sensor_height:
            raise ValueError(
                f"it reaches past the sensor's {sensor_width} x {sensor_height} pixels"
            )
        self._roi = x, y, width, height

    def clear_roi(self) -> None:
        self._roi = None

    def shape(self) -> Shape:
        _, _, width, height = self.get_roi()
        return height, width

    def dtype(self) -> DTypeLike:
        return np.uint16

    def start_sequence(
        self, n: int | None, get_buffer: Callable[[Sequence[int], DTypeLike], Array]
    ) -> Iterator[Mapping[str, Any]]:
        table, faults = self._table, self._table.faults
        prerendered = self.get_property_value("Mode") == "prerendered"
        counted = self.get_property_value("FrameCounter") == "on"
        light = table.scene, table.colour, table.laser_share
        settings = light, self._sensor, self._exposure_ms, self._binning, self._roi
        if settings != self._rendered_with or not prerendered:
            self._rendered, self._rendered_with = {}, settings
        # Calibrating should not keep anyone waiting, so the thin layer is read out at once; but
        # pre-rendered frames take no time to make, and would overflow the buffer.
        period_s = (self._exposure_ms + float(self.get_property_value("ReadoutMs"))) / 1000
        if table.scene.slide == "thin-layer":
            period_s = math.prod(self.shape()) / _READOUT_PX_PER_S if prerendered else 0
        start_s, exposure_number = now_s(), 0
        if self.get_property_value("Trigger") == "External Start":
            start_s = table.behaviour.pulse_s(table.behaviour.last_pulse(start_s) + 1)
            while now_s() < start_s:
                if sequence_was_stopped():
                    return
                time.sleep(0.001)
        clock = SensorClock(start_s, period_s)
        table.sequence_start_s = start_s
        # Each sequence meets the animal afresh, so runs can be repeated. Single frames follow on.
        first_s = self._next_single_s if n == 1 else 0.0
        self._next_single_s = first_s + period_s if n == 1 and table.shutter_open else 0.0
        for index in itertools.islice(itertools.count(), n):
            if index == faults.camera_fails_at:
                return
            if index == faults.trigger_stops_at:
                time.sleep(20)
                return
            if index in faults.jolts_px:
                self._change(jolt_px=faults.jolts_px[index])
            table.stalled |= index == faults.dmd_stops_at
            if index in faults.lose_frames:
                table.trigger()
                exposure_number += 1
            lit = table.shutter_open and not (index == 0 and faults.dark_first_frame)
            lit = lit and now_s() >= table.filter_in_place_s
            rendered_count, began_s = len(self._rendered), now_s()
            frame = self.expose(lit, first_s + index * period_s, prerendered)
            if index + 1 not in faults.double_frames:
                table.trigger()
            exposure_number += 1
            ready_s = clock.next_s(now_s() - began_s)
            if len(self._rendered) > rendered_count:  # no camera would make this up in a rush
                clock.postpone_from(ready_s)
            if (wait_s := ready_s - now_s()) > 0:
                time.sleep(wait_s)
            if index in faults.late_frames_s:
                time.sleep(faults.late_frames_s[index])
            while table.reader_is_behind():
                time.sleep(0.005)
            if table.behaviour.stimulus_counts:
                glare = table.behaviour.counts_between(ready_s - self._exposure_ms / 1000, ready_s)
                frame = np.minimum(frame, 65535 - glare) + np.uint16(glare)
            get_buffer(frame.shape, np.uint16)[:] = frame
            tags = {"SensorTime-ms": 1000 * (ready_s - start_s)}
            yield tags | {"FrameNr": exposure_number} if counted else tags

    def expose(self, lit: bool, time_s: float, prerendered: bool) -> Counts:
        """A pre-rendered frame is drawn once for each pattern, noise and all."""
        if not lit:
            return self._read_out(np.zeros(self.shape()))
        mirrors = self._table.showing()
        if id(mirrors) in self._rendered:
            return self._rendered[id(mirrors)][1]
        table = self._table
        stimulus_ages_s = table.behaviour.stimulus_ages_s(now_s() + self._exposure_ms / 2000)
        photons = table.imager.photons(mirrors, time_s, self._exposure_ms, stimulus_ages_s)
        if table.laser_share != 1:  # two photons excite the dye
            photons = photons * np.float32(table.laser_share**2)
        if table.scene.bleaching_s and table.scene.slide == "specimen":
            photons = photons * np.exp(-table.lit_s / table.scene.bleaching_s)
            table.lit_s += self._exposure_ms / 1000
        if self._binning > 1:
            photons = bin_mean(photons, self._binning) * self._binning**2
        x, y, width, height = self.get_roi()
        frame = self._read_out(photons[y : y + height, x : x + width])
        if prerendered:
            self._rendered[id(mirrors)] = mirrors, frame
            table.imager.forget(mirrors)
        return frame

    def _read_out(self, photons: Array) -> Counts:
        x, y, _, _ = self.get_roi()
        flaws = self._table.imager.flaws
        return flaws.expose(self._sensor, photons, self._rng, self._exposure_ms / 1000, (y, x))
