"""The rig profile: what a Micro-Manager .cfg does not say about a rig."""

from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import InputError
from deep2live.toml_file import read_toml

# The wheel carries the folder inside the package; a checkout has it beside the package.
_PACKAGE = Path(__file__).parents[1]
DEVICE_CONFIGS = next(
    folder for base in (_PACKAGE, _PACKAGE.parent) if (folder := base / "device_configs").is_dir()
)
MOCK_PROFILE = DEVICE_CONFIGS / "mock.toml"
CAMERA_TRIGGER = "camera"  # the camera's own trigger input, as opposed to a digital input


def _beside_profile(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str) and info.context:
        return info.context["folder"] / Path(PureWindowsPath(value).as_posix()).expanduser()
    return value


type ProfilePath = Annotated[Path, BeforeValidator(_beside_profile)]
type Value = str | int | float
type Properties = dict[str, Value]


class _Section(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass


class Connection(_Section):
    kind: Literal["pymmcore", "pycromanager"] = "pymmcore"
    adapter_folders: list[ProfilePath] = []
    port: PositiveInt = 4827
    timeout_s: PositiveFloat = 10


class CameraProfile(_Section):
    device: str | None = None
    properties: Properties = {}
    exposure_ms: PositiveFloat | None = None
    roi: tuple[int, int, PositiveInt, PositiveInt] | None = None
    binning: PositiveInt | None = None
    em_gain_property: str | None = None
    em_gain: PositiveInt | None = None
    max_em_gain: PositiveInt = 300
    gain_settle_s: float | None = Field(None, ge=0)
    lead_frames: int = Field(0, ge=0)
    frame_counter: str | None = None
    clock_tag: str | None = None
    clock_tick_s: PositiveFloat = 1e-3
    readout_ms: float = Field(0, ge=0)
    saturation_counts: PositiveInt | None = None
    stop_on_saturation: bool = True
    frame_timeout_s: PositiveFloat = 3
    series_frames: int = Field(100_000, ge=1, le=1_000_000)
    start_properties: Properties = {}  # that make a series wait for the camera's trigger input
    cooling_tolerance_c: PositiveFloat = 2
    cooling_patience_s: PositiveFloat = 120  # how long it may take to get one degree nearer


class DmdProfile(_Section):
    mode: Literal["slm-sequence", "property-sequence", "external", "software", "none"] = (
        "slm-sequence"
    )
    device: str | None = None
    properties: Properties = {}
    image_properties: Properties = {}  # for single images, where sequences need others
    display_properties: Properties = {}  # set to show an image, in place of the core's call
    settle_ms: float = Field(0, ge=0)  # after showing a single image
    wraps: bool | None = None  # from its last pattern to its first; None for as calibrated
    padded_length: PositiveInt = 512  # of the sequence for a DMD that does not wrap
    on_value: int | None = Field(None, ge=1, le=255)
    sequence_property: str | None = None
    states: list[str | int] | None = None
    all_on_state: str | int | None = None
    mirrors: tuple[PositiveInt, PositiveInt] | None = None  # width, height
    min_period_ms: float = Field(0, ge=0)

    @model_validator(mode="after")
    def _names_its_property(self) -> Self:
        if self.mode == "property-sequence" and not (self.device and self.sequence_property):
            raise ValueError("property-sequence mode needs `device` and `sequence_property`")
        return self


class ShutterProfile(_Section):
    device: str | None = None
    opening_ms: float = Field(20, ge=0)
    max_preview_s: PositiveFloat = 600


class LaserProfile(_Section):
    """A power is in the table's unit; without a table it is the property's own value."""

    device: str
    property: str
    off_value: float
    max_power: float
    power: float  # until another is set
    unit: str = ""
    table: list[tuple[float, float]] = []  # the property's value, and the power measured at it

    @model_validator(mode="after")
    def _can_be_followed(self) -> Self:
        if self.table:
            values, powers = self._curve()
            steady = sorted(values) in (values, values[::-1]) and len(set(values)) == len(values)
            rising = powers[0] >= 0 and all(low < high for low, high in pairwise(powers))
            if not (steady and rising and values[0] == self.off_value):
                raise ValueError(
                    "the powers in `table` must grow with each step away from `off_value`, so end "
                    "the table at its highest power"
                )
            if self.max_power > powers[-1]:
                raise ValueError(f"`max_power` is above the table's highest power, {powers[-1]:g}")
        low, high = self.power_range()
        if not low <= self.power <= high:
            raise ValueError(f"`power` must lie between off, {low:g}, and `max_power`, {high:g}")
        return self

    def power_range(self) -> tuple[float, float]:
        """From off to the cap."""
        return 0 if self.table else self.off_value, self.max_power

    def value_for(self, power: float) -> float:
        """What the property is set to. A power outside the range is refused."""
        low, high = self.power_range()
        if not low <= power <= high:
            raise InputError(
                f"A laser power of {self.describe(power)} is outside {low:g} to "
                f"{self.describe(high)}. Choose one inside, or raise laser.max_power."
            )
        if not self.table:
            return float(power)
        values, powers = self._curve()
        return float(np.interp(power, powers, values))

    def describe(self, power: float) -> str:
        return f"{power:.4g} {self.unit}".strip()

    def _curve(self) -> tuple[list[float], list[float]]:
        rows = list(self.table)
        if self.off_value not in dict(rows):
            rows.append((self.off_value, 0))
        rows.sort(key=lambda row: row[1])
        return [value for value, _ in rows], [power for _, power in rows]


class _LineProfile(_Section):
    device: str
    property: str
    bit: int | None = Field(None, ge=0, lt=32)  # if the property is a mask of several lines


class InputProfile(_LineProfile):
    threshold: float = 0.5  # above which the property counts as high, unless it is a mask
    poll_ms: PositiveFloat = 1  # the pause between two reads


class OutputProfile(_LineProfile):
    on_value: Value = 1  # these two, unless the property is a mask
    off_value: Value = 0
    while_recording: bool = False


class StageProfile(_Section):
    focus: str | None = None
    xy: str | None = None
    x_um: tuple[float, float] | None = None
    y_um: tuple[float, float] | None = None
    z_um: tuple[float, float] | None = None
    deeper: Literal["+z", "-z"] | None = None  # None for the .cfg's FocusDirection
    settle_ms: float = Field(100, ge=0)


class PatternProfile(PatternDesign):
    cell_um: PositiveFloat | None = None
    cell_mirrors: PositiveInt | None = None
    file: ProfilePath | None = None

    @property
    def design(self) -> PatternDesign:
        return PatternDesign(**self.model_dump(include=set(PatternDesign.model_fields)))


class Profile(_Section):
    config: ProfilePath | None = None
    pixel_um: PositiveFloat | None = None  # of one unbinned pixel, if the .cfg does not give it
    connection: Connection = Connection()
    camera: CameraProfile = CameraProfile()
    dmd: DmdProfile = DmdProfile()
    shutter: ShutterProfile = ShutterProfile()
    stages: StageProfile = StageProfile()
    patterns: PatternProfile | None = None
    laser: LaserProfile | None = None
    inputs: dict[str, InputProfile] = {}
    outputs: dict[str, OutputProfile] = {}

    @model_validator(mode="after")
    def _has_devices(self) -> Self:
        if self.config is None and self.connection.kind == "pymmcore":
            raise ValueError("`config` must name the Micro-Manager .cfg")
        return self

    @model_validator(mode="after")
    def _lines_are_distinct(self) -> Self:
        if CAMERA_TRIGGER in self.inputs or self.inputs.keys() & self.outputs.keys():
            raise ValueError(
                f"each input and output needs a name of its own, and not {CAMERA_TRIGGER!r}"
            )
        bits: dict[tuple[str, str], set[int | None]] = {}
        if self.laser is not None:
            bits[self.laser.device, self.laser.property] = {None}
        for name, line in self.outputs.items():
            taken = bits.setdefault((line.device, line.property), set())
            if taken and (line.bit is None or taken & {None, line.bit}):
                raise ValueError(f"outputs.{name} drives the same line as the laser or an output")
            taken.add(line.bit)
        return self


def file_of(rig: Path | None) -> Path:
    """The file that describes a rig. A mock rig may go by its name, and None is "mock"."""
    if rig is None:
        return MOCK_PROFILE
    return DEVICE_CONFIGS / f"{rig}.toml" if str(rig) in ("mock", "mock-behaviour") else rig


def load_profile(rig: Path | None) -> Profile:
    """Read a rig's TOML profile, or wrap its bare .cfg."""
    path = file_of(rig)
    if not path.is_file():
        raise InputError(f"The rig {path} does not exist. Give a .toml profile or a .cfg file.")
    if path.suffix.lower() == ".cfg":
        return Profile(config=path)
    return read_toml(path, Profile)
