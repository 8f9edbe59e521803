"""How each architecture is trained."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from deep2live.errors import InputError
from deep2live.reconstruction import features
from deep2live.reconstruction.model_file import Architecture
from deep2live.reconstruction.volume import front_end as volume_front_end
from deep2live.simulation.variety import Conditions
from deep2live.training.burst_lessons import BurstLessons
from deep2live.training.lessons import Lessons
from deep2live.training.volume_lessons import VolumeLessons, VolumePaperLessons

type _Side = Annotated[int, Field(ge=16, multiple_of=16)]
# Where an architecture departs from the defaults below. The papers' networks follow the papers.
_USUAL: dict[str, dict[str, Any]] = {
    "live": {"reuse": 20},
    "paper": {"loss": "kl"},
    "plain": {"loss": "kl"},
    "volume": {"loss": "faint-and-bright", "batch_px": 4 * 16 * 80 * 80, "reuse": 24},
    "volume-paper": {"loss": "mse", "learning_rate": 1e-4, "batch_px": 3 * 64 * 128 * 128},
}


class Recipe(BaseModel, frozen=True, extra="forbid"):
    architecture: Architecture = "live"
    loss: Literal["psnr-ssim", "faint-and-bright", "kl", "mse", "rmsle", "smooth-l1"] = "psnr-ssim"
    minutes: PositiveFloat = 30
    learning_rate: PositiveFloat = 1e-3
    batch_px: PositiveInt = 8 * 128 * 128
    cube: tuple[_Side, _Side, _Side] = (64, 128, 128)  # for volume-paper only
    reuse: float = Field(12, ge=1)
    seed: int = Field(0, ge=0)

    @classmethod
    def usual(cls, architecture: str, fine_tuning: bool = False, **options: object) -> Self:
        """The architecture's own recipe, with the options that are not None laid over it."""
        fields = {"architecture": architecture, **_USUAL.get(architecture, {})}
        if fine_tuning:
            fields["learning_rate"] = fields.get("learning_rate", cls().learning_rate) / 5
        try:
            return cls(**fields | {name: v for name, v in options.items() if v is not None})
        except ValidationError as error:
            raise InputError.from_validation("An option needs correcting", error) from error

    def input_channels(self, conditions: Conditions) -> int:
        match self.architecture:
            case "live":
                return features.FEATURE_COUNT
            case "volume":
                return volume_front_end.FEATURE_COUNT
            case "volume-paper":
                return 1
        if conditions.calibration is None:
            raise InputError("The paper's network learns one pattern set. Give its calibration.")
        return conditions.calibration.count

    def lessons(self, conditions: Conditions) -> Lessons:
        match self.architecture:
            case "volume":
                return VolumeLessons(conditions)
            case "volume-paper":
                return VolumePaperLessons(conditions, self.cube)
        return BurstLessons(conditions, raw_frames=self.architecture != "live")
