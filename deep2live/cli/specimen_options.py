"""The options that `simulate`, `evaluate` and `train` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from deep2live.calibration.calibration import Calibration
    from deep2live.physics.specimens import Stack

SPECIMENS = (
    "beads, dendrites, twigs, vessels, somata, cortex, organelles, or a point-scanned stack's file."
)
SpecimensOption = Annotated[list[str] | None, Option("--specimen", help=f"{SPECIMENS} Repeatable.")]
PhysicsOption = Annotated[
    Path | None, Option(help="A TOML file with [optics], [tissue] and [life].")
]
StackVoxelOption = Annotated[
    tuple[float, float] | None,
    Option(min=0.001, help="A stack's pixel size and z step in micrometres."),
]
SeedOption = Annotated[int, Option(min=0, help="Another seed gives other specimens and noise.")]


def optional_calibration(path: Path | None) -> Calibration | None:
    from deep2live.storage.calibration_file import load_calibration

    return load_calibration(path) if path else None


def load_specimens(
    names: list[str], voxel_um: tuple[float, float] | None
) -> dict[str, str | Stack]:
    from deep2live.simulation.dataset import load_specimen

    return {name: load_specimen(name, voxel_um) for name in names}
