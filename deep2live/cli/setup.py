"""`doctor`, `calibrate` and `patterns`: getting a rig ready."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Exit, Option

from deep2live.cli.common import (
    BackendOption,
    CalibrationOption,
    DarkOption,
    JsonOption,
    PatternsOption,
    RigOption,
    VariableOption,
    say,
)
from deep2live.cli.imaging import PowerOption
from deep2live.errors import InputError


def doctor(
    rig: RigOption = None,
    backend: BackendOption = "auto",
    folder: Annotated[Path, Option(help="Where recordings will go; its disk is timed.")] = Path(),
    draft: Annotated[
        Path | None, Option(help="Write a profile for the .cfg to this new file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check the rig, the disk and the GPU. It never opens the shutter."""
    from deep2live.files import require_new
    from deep2live.setup.doctor import draft_profile, examine

    config = rig if rig and rig.suffix.lower() == ".cfg" else None
    if draft is not None:
        require_new(draft)
        if config is None:
            raise InputError(
                "--draft starts from a Micro-Manager configuration. Give --rig FILE.cfg."
            )
    found = examine(rig, folder, backend)
    if draft and config:
        draft.write_text(draft_profile(config, found), "utf-8")
        say(f"Drafted {draft}.")
    elif config:
        say("Add --draft rig.toml to start a profile from this configuration.")
    if as_json:
        print(json.dumps(found))
    else:
        for device in found["devices"]:
            print("{label:16} {type:14} {adapter}".format(**device))
        if details := found.get("rig"):
            print(details["interface"])
            print(
                f"DMD: {'runs' if details['dmd_sequences'] else 'does not run'} a hardware sequence"
            )
            if None not in (details["temperature_c"], details["cooling_to_c"]):
                print("Camera: {temperature_c:g} °C, set to {cooling_to_c:g} °C".format(**details))
            for name, is_high in details["inputs"].items():
                print(f"Input {name}: {'high' if is_high else 'low'}")
        if "disk_mb_per_s" in found:
            print(f"Disk: {found['disk_mb_per_s']:.0f} MB/s, synced")
        print(f"GPU: {found['gpu'] or 'none found'}")
        if "backend" in found:
            print(f"Back end: {found['backend']} runs the network in {found['network_ms']:.1f} ms")
        print(
            "\n".join(f"Problem: {problem}" for problem in found["problems"]) or "No problem found."
        )
    raise Exit(1 if found["problems"] else 0)


def calibrate(
    output: Annotated[
        Path, Option("--output", "-o", help="The new calibration, such as cal.zarr.")
    ],
    rig: RigOption = None,
    yes: Annotated[bool, Option("--yes", help="Ask nothing: the thin layer is in focus.")] = False,
    repeats: Annotated[int, Option(min=2, max=64, help="How often the set is averaged.")] = 8,
    power: PowerOption = None,
    find_map: Annotated[
        bool, Option("--map/--no-map", help="Find where the mirrors land, from single images.")
    ] = True,
    patterns: PatternsOption = None,
    dark: DarkOption = None,
    patterns_variable: VariableOption = None,
    dark_variable: VariableOption = None,
) -> None:
    """Measure the patterns on a thin fluorescent layer, or take them from existing stacks."""
    from deep2live.hardware.rig import Rig
    from deep2live.hardware.state import NO_SHUTTER
    from deep2live.setup import calibrate as procedure
    from deep2live.sources.files import read_stack

    procedure.require_free_paths(output)
    if patterns or dark:
        if not (patterns and dark) or rig:
            raise InputError("Give --patterns together with --dark, and without --rig.")
        measured = procedure.from_stacks(
            read_stack(patterns, patterns_variable, "--patterns-variable", repeats=False),
            read_stack(dark, dark_variable, "--dark-variable"),
        )
    else:
        with Rig.open(rig) as opened:
            if not opened.state.can_darken:
                say(NO_SHUTTER)
            if power is not None:
                opened.set_power(power)
            if not yes:
                say(procedure.INSTRUCTIONS)
                typer.confirm("Ready?", abort=True, err=True)
            measured = procedure.measure(
                opened, repeats, find_map=find_map, on_step=lambda step: say(f"{step}...")
            )
    report = measured.save(output)
    say(f"{measured.quality}\nWrote {output} and {report}.")


def patterns(
    output: Annotated[Path, Option("--output", "-o", help="A new folder for the images.")],
    rig: RigOption = None,
    calibration: CalibrationOption = None,
) -> None:
    """Write the patterns as 1-bit BMP images, for a DMD that is loaded with its vendor's tool."""
    import numpy as np
    from PIL import Image

    from deep2live.files import require_new
    from deep2live.hardware.profile import load_profile
    from deep2live.hardware.rig import Rig
    from deep2live.setup import pattern_choice
    from deep2live.storage.calibration_file import load_calibration

    require_new(output)
    profile = load_profile(rig)
    shape = profile.dmd.mirrors and profile.dmd.mirrors[::-1]
    if shape is None:
        with Rig.open(rig) as opened:
            shape = opened.state.dmd_shape
    shown = calibration and load_calibration(calibration).provenance.shown
    wanted = profile.patterns
    chosen = (
        pattern_choice.from_calibration(shown, wanted)
        if shown
        else pattern_choice.from_profile(wanted)
    )
    masks = pattern_choice.masks_of(chosen, wanted, shape)
    if masks is None:
        raise InputError(
            "The DMD's size is not known. Set dmd.mirrors = [width, height] in the profile."
        )
    output.mkdir()
    for index, mask in enumerate(masks):
        Image.fromarray(np.asarray(mask)).save(output / f"pattern-{index:03}.bmp")
    say(f"Wrote {len(masks)} patterns to {output}. Load them in this order.")
