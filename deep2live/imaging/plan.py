"""A useq-schema sequence as a list of bursts: time-lapse, z-stack and positions."""

import math
import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import yaml
from pydantic import BaseModel, ValidationError

from deep2live.errors import InputError
from deep2live.hardware.state import Position, Step

if TYPE_CHECKING:
    import useq

MAX_STEPS = 100_000
_SUPPORTED = ("time_plan", "z_plan", "stage_positions", "axis_order", "metadata")


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    position_names: list[str]
    plane_count: int
    step_um: float | None
    interval_s: float | None
    text: str

    @classmethod
    def from_text(cls, text: str, here: Position) -> Self:
        """YAML or JSON. Relative z-stacks are centred on `here`, unless a position gives a z."""
        sequence = _parse(text)
        if not sequence.stage_positions and "z" in here and sequence.z_plan:
            sequence = sequence.replace(stage_positions=[{"z": here["z"]}])
        steps: list[Step] = []
        seen, planes = dict[int, int](), max(sequence.sizes.get("z", 1), 1)
        relative = sequence.z_plan is not None and sequence.z_plan.is_relative
        timer_s = last_s = 0.0
        for event in sequence:
            index = event.index.get("p", 0)
            if event.index.get("t", 0) * planes + event.index.get("z", 0) != seen.get(index, 0):
                raise InputError(
                    "The plan's axis_order must finish each z-stack in turn. Use tpz or ptz."
                )
            seen[index] = seen.get(index, 0) + 1
            timer_s = last_s if event.reset_event_timer and steps else timer_s
            last_s = timer_s + (event.min_start_time or 0)
            target = {"x": event.x_pos, "y": event.y_pos, "z": event.z_pos}
            if relative and sequence.stage_positions and sequence.stage_positions[index].z is None:
                target["z"] = here.get("z", 0) + (event.z_pos or 0)
            steps.append(
                Step(index, last_s, {axis: um for axis, um in target.items() if um is not None})
            )
        if not steps:
            raise InputError("The plan has no steps. Give a time_plan, z_plan or stage_positions.")
        # An axis that any step moves is set by every step, so that no place depends on the last.
        home = {axis: um for axis, um in here.items() if any(axis in step.target for step in steps)}
        steps = [replace(step, target=home | step.target) for step in steps]
        own = [step for step in steps if step.position_index == 0]
        names = [position.name or "" for position in sequence.stage_positions] or [""]
        z_um = [step.target.get("z", 0) for step in own[:planes]]
        return cls(
            steps,
            names,
            planes,
            _even_step(z_um),
            _even_step([s.start_s for s in own[::planes]]),
            text,
        )

    def bursts_of(self, position_index: int) -> list[int]:
        return [
            burst for burst, step in enumerate(self.steps) if step.position_index == position_index
        ]

    def outputs(self, output: Path) -> list[Path]:
        """One session for each position."""
        if len(self.position_names) == 1:
            return [output]
        labels = (
            f"p{i}-{re.sub(r'[^A-Za-z0-9]+', '-', name)}".strip("-")
            for i, name in enumerate(self.position_names)
        )
        return [output.with_name(f"{output.stem}-{label}{output.suffix}") for label in labels]

    def duration_s(self, step_s: float) -> float:
        elapsed_s = 0.0
        for step in self.steps:
            elapsed_s = max(elapsed_s, step.start_s) + step_s
        return elapsed_s


def read_plan_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _parse(text: str) -> "useq.MDASequence":
    import useq  # slow to load, and most runs have no plan

    try:
        # JSON may be indented with tabs, which YAML forbids.
        fields = yaml.safe_load(text.expandtabs() if text.lstrip().startswith("{") else text)
    except yaml.YAMLError as error:
        raise InputError(
            f"The plan is not valid YAML or JSON: {' '.join(str(error).split())}"
        ) from error
    if not isinstance(fields, dict):
        raise InputError("The plan must be a mapping, such as `z_plan: {range: 10, step: 2}`.")
    if unsupported := [
        str(key) for key, value in fields.items() if value and key not in _SUPPORTED
    ]:
        raise InputError(
            f"deep2live does not support {', '.join(unsupported)} in a plan. "
            f"Use {', '.join(_SUPPORTED)}."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # what it warns of is refused below
            sequence = useq.MDASequence(**{key: value for key, value in fields.items() if value})
        if not isinstance(sequence.stage_positions, tuple) or any(
            p.sequence for p in sequence.stage_positions
        ):
            raise InputError(
                "deep2live does not support plates or sub-sequences. List plain positions."
            )
        for key in ("time_plan", "z_plan", "stage_positions"):
            _refuse_ignored(key, fields.get(key), getattr(sequence, key))
        time_count = sequence.time_plan.num_timepoints() if sequence.time_plan else 1
        plane_count = sequence.z_plan.num_positions() if sequence.z_plan else 1
    except ValidationError as error:
        raise InputError.from_validation("The plan needs correcting", error) from error
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InputError(
            f"The plan has a step or interval that cannot work ({error}). Correct it."
        ) from error
    if time_count * plane_count * max(len(sequence.stage_positions), 1) > MAX_STEPS:
        raise InputError(f"The plan has over {MAX_STEPS} bursts. Shorten it, or use --duration.")
    return sequence


def _refuse_ignored(where: str, given: Any, parsed: Any) -> None:
    """useq drops a misspelt key without a word."""
    if isinstance(given, list):
        for one, other in zip(given, getattr(parsed, "phases", parsed) or (), strict=False):
            _refuse_ignored(where, one, other)
    elif isinstance(given, dict) and isinstance(parsed, BaseModel):
        for key, value in given.items():
            if key not in type(parsed).model_fields or (key == "properties" and value):
                raise InputError(
                    f"deep2live does not know {where}.{key} in this plan. Correct or remove it."
                )
            _refuse_ignored(f"{where}.{key}", value, getattr(parsed, key))


def _even_step(values: list[float]) -> float | None:
    steps = np.diff(values)
    even = len(steps) > 0 and all(math.isclose(step, steps[0], rel_tol=1e-4) for step in steps)
    return float(steps[0]) or None if even else None
