"""The rig profile: what a Micro-Manager .cfg does not say about a rig."""

from pathlib import Path, PureWindowsPath
from typing import Annotated, Literal, Self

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


def _beside_profile(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str) and info.context:
        return info.context["folder"] / Path(PureWindowsPath(value).as_posix()).expanduser()
    return value


ProfilePath = Annotated[Path, BeforeValidator(_beside_profile)]
Properties = dict[str, str | int | float]


class _Section(BaseModel, frozen=True, extra="forbid"):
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


class DmdProfile(_Section):
    mode: Literal["slm-sequence", "property-sequence", "external", "software", "none"] = (
        "slm-sequence"
    )
    device: str | None = None
    properties: Properties = {}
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


class StageProfile(_Section):
    focus: str | None = None
    xy: str | None = None
    x_um: tuple[float, float] | None = None
    y_um: tuple[float, float] | None = None
    z_um: tuple[float, float] | None = None
    deeper: Literal["+z", "-z"] = "+z"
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
    pixel_um: PositiveFloat | None = None  # of one unbinned pixel, at the sample
    connection: Connection = Connection()
    camera: CameraProfile = CameraProfile()
    dmd: DmdProfile = DmdProfile()
    shutter: ShutterProfile = ShutterProfile()
    stages: StageProfile = StageProfile()
    patterns: PatternProfile | None = None

    @model_validator(mode="after")
    def _has_devices(self) -> Self:
        if self.config is None and self.connection.kind == "pymmcore":
            raise ValueError("`config` must name the Micro-Manager .cfg")
        return self


def load_profile(path: Path | None) -> Profile:
    """Read a TOML profile, or wrap a bare .cfg. None gives the mock rig."""
    path = path or MOCK_PROFILE
    if not path.is_file():
        raise InputError(f"The rig {path} does not exist. Give a .toml profile or a .cfg file.")
    if path.suffix.lower() == ".cfg":
        return Profile(config=path)
    return read_toml(path, Profile)
