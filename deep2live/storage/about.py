"""What only the experimenter knows, and NWB asks for: the animal, the label and the light."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from deep2live.physics.optics import Optics
from deep2live.storage.session import Session
from deep2live.toml_file import read_toml

FILE_NAME = "about.toml"
type _Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
type _Wavelength = Annotated[float, Field(ge=200, le=3000)]


class Subject(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    id: Annotated[_Text, StringConstraints(pattern=r"^[^/\\]+$")]
    species: Annotated[str, StringConstraints(pattern=r"^[A-Z][a-z]+ [a-z]+$")] = "Mus musculus"
    sex: Literal["F", "M", "U", "O"]
    age_days: int = Field(ge=0)
    genotype: _Text | None = None
    description: _Text | None = None


class About(BaseModel, frozen=True, extra="forbid"):
    subject: Subject
    indicator: _Text
    location: _Text
    excitation_nm: _Wavelength
    emission_nm: _Wavelength
    experimenter: _Text | None = None  # as "Last, First"
    institution: _Text | None = None
    experiment: _Text | None = None


def about_for(session: Session, given: Path | None) -> About | None:
    """From the given file, or else from the one in the session's folder."""
    path = given or session.path.parent / FILE_NAME
    if given or path.exists():
        return read_toml(path, About)
    if not session.info.simulated:
        return None
    optics = Optics()
    return About(
        subject=Subject(id="simulated", sex="U", age_days=0, description="There is no animal."),
        indicator="simulated",
        location="Isocortex",
        excitation_nm=optics.excitation_nm,
        emission_nm=optics.emission_nm,
    )
