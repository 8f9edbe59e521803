"""`bench`."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from deep2live.cli.common import JsonOption, has_display, say
from deep2live.errors import InputError

if TYPE_CHECKING:
    from deep2live.bench.rows import Row

_PARTS = ("bursts", "volume", "recording", "load", "delay", "ixon", "cells", "calibrate", "startup")


def bench(
    only: Annotated[
        list[str] | None, Option(help=f"One of {', '.join(_PARTS)}. Repeatable. Default: all.")
    ] = None,
    folder: Annotated[
        Path, Option(help="On the disk that you record to. Nothing is left there.")
    ] = Path(),
    quick: Annotated[bool, Option("--quick", help="Small and short: a rough idea only.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Time this PC on the mock rig, and say which frame rates it holds. No device is touched."""
    from deep2live.bench import rows
    from deep2live.reconstruction.backends import gpu_name

    if unknown := set(only or ()) - set(_PARTS):
        raise InputError(
            f"There is no part called {unknown.pop()}. Choose from {', '.join(_PARTS)}."
        )
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist. Create it, or choose another.")
    if not has_display():
        os.environ["QT_QPA_PLATFORM"] = "offscreen"  # the window is still painted
    machine = {"cores": os.cpu_count(), "gpu": gpu_name()}
    show, measured = say if as_json else print, []
    show(f"{machine['cores']} cores, {machine['gpu'] or 'no NVIDIA GPU'}, simulated frames.")
    show(rows.HEADER)
    for part in only or _PARTS:
        for row in _measure(part, folder, quick):
            measured.append(asdict(row))
            show(str(row))
    if as_json:
        print(json.dumps(machine | {"rows": measured}))


def _measure(part: str, folder: Path, quick: bool) -> Iterator[Row]:
    from deep2live.bench import calibrating, cells, inference, load, recording, startup

    def sized[Size](small: Size, full: Size) -> Size:
        return small if quick else full

    match part:
        case "bursts":
            return inference.bursts(sized([64], [256, 512]), seconds=sized(0.2, 8))
        case "volume":
            stack = sized((16, 128, 128), (64, 800, 800))
            return inference.volume(stack, cube=sized((16, 32, 32), (32, 128, 128)))
        case "recording":
            return recording.recording(folder, 256, burst_count=sized(8, 300), rounds=sized(1, 3))
        case "load":
            sides_px = sized([128], [128, 256, 512])
            return load.frame_rates(folder, sides_px, seconds=sized(1, 5), most_trials=sized(1, 4))
        case "delay":
            return load.image_delay(folder, sized(64, 256), seconds=sized(1, 12))
        case "ixon":
            return load.large_camera(folder, sized(64, 1024), seconds=sized(2, 20))
        case "cells":
            side_px = sized(96, 256)
            return chain(
                cells.live_cells(folder, side_px, sized([10], [100, 1000]), seconds=sized(1, 10)),
                cells.analysing(folder, side_px, burst_count=sized(4, 64)),
            )
        case "calibrate":
            return calibrating.calibrating(folder, sized([64], [1024, 2048]))
    return startup.startup(rounds=sized(1, 3))
