"""A useq-schema sequence as a list of steps: time-lapse, z-stack, positions and colours."""

import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from deep2live.errors import InputError
from deep2live.hardware.state import Channel, Position, Step
from deep2live.imaging.plan_fields import plan_fields
from deep2live.imaging.plan_fields import read_plan_text as read_plan_text
from deep2live.imaging.power_ramp import PowerRamp

if TYPE_CHECKING:
    import useq

MAX_STEPS = 100_000
_USEQ_KEYS = ("time_plan", "z_plan", "stage_positions", "channels", "axis_order", "metadata")
# The light is off between all steps, whatever the last of these asks.
_OTHER_KEYS = ("bursts_per_step", "power", "keep_shutter_open_across")


@dataclass(frozen=True)
class Plan:
    """It gives a session for each colour at each position, with the colours counted first."""

    steps: list[Step]
    position_names: list[str]
    channels: list[Channel]
    bursts_per_step: int
    plane_count: int
    step_um: float | None
    interval_s: float | None
    text: str

    @classmethod
    def from_text(cls, text: str, here: Position, deeper_sign: int = 1) -> Self:
        """YAML or JSON. Relative z-stacks are centred on `here`, unless a position gives a z."""
        fields = plan_fields(text)
        _refuse_unsupported(fields)
        channels, ramps = _take_channels(fields)
        sequence = _sequence_of(fields)
        bursts_per_step = _bursts_per_step(fields, sequence)
        planes = max(sequence.sizes.get("z", 1), 1)
        steps = _steps_of(sequence, channels, planes, here)
        steps = _with_powers(steps, ramps, planes, deeper_sign)
        first = [step for step in steps if step.session_index == 0]
        return cls(
            steps=steps,
            position_names=[position.name or "" for position in sequence.stage_positions] or [""],
            channels=channels,
            bursts_per_step=bursts_per_step,
            plane_count=planes,
            step_um=_even_step([step.target.get("z", 0) for step in first[:planes]]),
            interval_s=_even_step([step.start_s for step in first[::planes]]),
            text=text,
        )

    @property
    def burst_count(self) -> int:
        return len(self.steps) * self.bursts_per_step

    @property
    def session_count(self) -> int:
        return len(self.position_names) * max(len(self.channels), 1)

    def bursts_of(self, session_index: int) -> list[int]:
        count = self.bursts_per_step
        own = (i for i, step in enumerate(self.steps) if step.session_index == session_index)
        return [count * index + within for index in own for within in range(count)]

    def outputs(self, output: Path) -> list[Path]:
        """In the order of the sessions' indices."""
        colours = _suffixes("c", [channel.preset for channel in self.channels])
        return [
            output.with_name(output.stem + position + colour + output.suffix)
            for position in _suffixes("p", self.position_names)
            for colour in colours
        ]

    def timing(self, step_s: Callable[[Step], float]) -> tuple[float, str]:
        """The least duration, and a warning if the time points cannot begin when they should."""
        elapsed_s = began_s = due_s = 0.0
        warning = ""
        for step in self.steps:
            if step.start_s > due_s:
                if elapsed_s > step.start_s and not warning:
                    warning = (
                        f"The interval of {step.start_s - due_s:.3g} s cannot be kept, since a "
                        f"time point takes at least {elapsed_s - began_s:.3g} s. Each will follow "
                        "the last without a pause, and their true times are stored."
                    )
                due_s, began_s = step.start_s, max(elapsed_s, step.start_s)
            elapsed_s = max(elapsed_s, step.start_s) + step_s(step)
        return elapsed_s, warning


def _suffixes(letter: str, names: list[str]) -> list[str]:
    if len(names) < 2:
        return [""]
    plain = (re.sub(r"[^A-Za-z0-9]+", "-", name) for name in names)
    return [f"-{letter}{index}-{name}".rstrip("-") for index, name in enumerate(plain)]


def _refuse_unsupported(fields: dict[str, Any]) -> None:
    supported = (*_USEQ_KEYS, *_OTHER_KEYS)
    if unsupported := [str(key) for key, value in fields.items() if value and key not in supported]:
        raise InputError(
            f"deep2live does not support {', '.join(unsupported)} in a plan. "
            f"Use {', '.join(supported)}."
        )


def _take_channels(fields: dict[str, Any]) -> tuple[list[Channel], list[PowerRamp | None]]:
    """The colours and the power of each. What useq does not know is taken out of `fields`."""
    usual = PowerRamp.from_plan(fields.get("power"), "power")
    given = fields.get("channels") or []
    listed = given if isinstance(given, list) else [given]
    fields["channels"] = [dict(one) if isinstance(one, dict) else {"config": one} for one in listed]
    channels, ramps = [], []
    for one in fields["channels"]:
        if not isinstance(one.get("config"), str):
            raise InputError("Each of the plan's channels needs a preset's name as its `config`.")
        if one.get("camera") or (one.get("do_stack") is False and fields.get("z_plan")):
            raise InputError(
                "The colours of a plan share one camera and one z_plan. Remove the channel's "
                "`camera` or `do_stack`, and give that colour a plan of its own."
            )
        channels.append(Channel(one["config"], one.get("group"), one.get("exposure")))
        ramps.append(PowerRamp.from_plan(one.pop("power", None), "channels.power") or usual)
    return channels, ramps or [usual]


def _sequence_of(fields: dict[str, Any]) -> useq.MDASequence:
    import useq  # slow to load, and most runs have no plan

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # what it warns of is refused below
            sequence = useq.MDASequence(
                **{key: fields[key] for key in _USEQ_KEYS if fields.get(key)}
            )
        if not isinstance(sequence.stage_positions, tuple) or any(
            p.sequence for p in sequence.stage_positions
        ):
            raise InputError(
                "deep2live does not support plates or sub-sequences. List plain positions."
            )
        for key in ("time_plan", "z_plan", "stage_positions", "channels"):
            _refuse_ignored(key, fields.get(key), getattr(sequence, key))
        _step_count(sequence)
    except ValidationError as error:
        raise InputError.from_validation("The plan needs correcting", error) from error
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InputError(
            f"The plan has a step or interval that cannot work ({error}). Correct it."
        ) from error
    return sequence


def _step_count(sequence: useq.MDASequence) -> int:
    """Without going through them, since there may be billions."""
    time_count = sequence.time_plan.num_timepoints() if sequence.time_plan else 1
    plane_count = sequence.z_plan.num_positions() if sequence.z_plan else 1
    places = max(len(sequence.stage_positions), 1) * max(len(sequence.channels), 1)
    return int(time_count * plane_count * places)


def _bursts_per_step(fields: dict[str, Any], sequence: useq.MDASequence) -> int:
    count = fields.get("bursts_per_step", 1)
    if type(count) is not int or count < 1:
        raise InputError(f"The plan's bursts_per_step is {count!r}. Give a whole number from 1.")
    if count * _step_count(sequence) > MAX_STEPS:
        raise InputError(f"The plan has over {MAX_STEPS} bursts. Shorten it, or use --duration.")
    return count


def _steps_of(
    sequence: useq.MDASequence, channels: list[Channel], planes: int, here: Position
) -> list[Step]:
    steps: list[Step] = []
    seen: dict[int, int] = {}
    timer_s = last_s = 0.0
    trial, last_time = 0, None
    for event in sequence:
        colour = event.index.get("c", 0)
        session = event.index.get("p", 0) * max(len(channels), 1) + colour
        if event.index.get("z", 0) != seen.get(session, 0) % planes:
            raise InputError(
                "The plan's axis_order must finish each z-stack in turn. Use tpcz, tpzc or ptcz."
            )
        seen[session] = seen.get(session, 0) + 1
        timer_s = last_s if event.reset_event_timer and steps else timer_s
        last_s = timer_s + (event.min_start_time or 0)
        begins_trial = event.index.get("t", 0) != last_time
        trial, last_time = trial + begins_trial, event.index.get("t", 0)
        steps.append(
            Step(
                session_index=session,
                start_s=last_s,
                target=_target_of(event, sequence, here),
                channel=channels[colour] if channels else None,
                trial=trial if begins_trial else None,
            )
        )
    if not steps:
        raise InputError(
            "The plan has no steps. Give a time_plan, z_plan, stage_positions or channels."
        )
    # An axis that any step moves is set by every step, so that no place depends on the last.
    home = {axis: um for axis, um in here.items() if any(axis in step.target for step in steps)}
    return [replace(step, target=home | step.target) for step in steps]


def _target_of(event: useq.MDAEvent, sequence: useq.MDASequence, here: Position) -> Position:
    z_um, positions = event.z_pos, sequence.stage_positions
    has_own_z = bool(positions) and positions[event.index.get("p", 0)].z is not None
    if sequence.z_plan is None:  # useq then leaves a channel's offset out
        offset_um = sequence.channels[event.index["c"]].z_offset if sequence.channels else 0
        if offset_um:
            z_um = (here.get("z", 0) if z_um is None else z_um) + offset_um
    elif sequence.z_plan.is_relative and not has_own_z:
        z_um = here.get("z", 0) + (z_um or 0)
    target = {"x": event.x_pos, "y": event.y_pos, "z": z_um}
    return {axis: um for axis, um in target.items() if um is not None}


def _with_powers(
    steps: list[Step], ramps: list[PowerRamp | None], planes: int, deeper_sign: int
) -> list[Step]:
    """Every stack of a session is at the same place, so its first gives the powers of all."""
    own: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        own.setdefault(step.session_index, []).append(index)
    steps = list(steps)
    for session, indices in own.items():
        if (ramp := ramps[session % len(ramps)]) is not None:
            powers = ramp.at([deeper_sign * steps[i].target.get("z", 0) for i in indices[:planes]])
            for number, index in enumerate(indices):
                steps[index] = replace(steps[index], power=powers[number % planes])
    return steps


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
