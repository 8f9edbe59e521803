"""`bench`."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from deep2live.cli.common import JsonOption, has_display, say
from deep2live.errors import Deep2LiveError, InputError, RigError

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
    show = say if as_json else partial(print, flush=True)
    measured, failed = [], []
    show(f"{machine['cores']} cores, {machine['gpu'] or 'no NVIDIA GPU'}, simulated frames.")
    show(rows.HEADER)
    for part in only or _PARTS:
        try:
            for row in _measure(part, folder, quick):
                measured.append(asdict(row))
                show(str(row))
        except Deep2LiveError as error:  # the other parts are still worth their minutes
            failed.append(part)
            say(f"The part {part} failed. {error}")
    if as_json:
        print(json.dumps(machine | {"rows": measured}))
    if failed:
        raise RigError(f"Rows are missing from {', '.join(failed)}. Repeat each with --only.")


def _measure(part: str, folder: Path, quick: bool) -> Iterator[Row]:
    from deep2live.bench import calibrating, cells, inference, load, recording, startup
    from deep2live.bench.apart import apart

    def sized[Size](small: Size, full: Size) -> Size:
        return small if quick else full

    match part:
        case "bursts":
            yield from inference.bursts(sized([64], [256, 512]), seconds=sized(0.2, 8))
        case "volume":
            stack = sized((16, 128, 128), (64, 800, 800))
            yield from inference.volume(stack, cube=sized((16, 32, 32), (32, 128, 128)))
        case "recording":
            yield from apart(
                recording.recording, folder, 256, burst_count=sized(8, 300), rounds=sized(1, 3)
            )
        case "load":
            for side_px in sized([128], [128, 256, 512]):
                yield apart(
                    load.frame_rate, folder, side_px, seconds=sized(1, 5), most_trials=sized(1, 4)
                )
        case "delay":
            yield apart(load.image_delay, folder, sized(64, 256), seconds=sized(1, 12))
        case "ixon":
            yield from apart(load.large_camera, folder, sized(64, 1024), seconds=sized(2, 20))
        case "cells":
            side_px = sized(96, 256)
            for count in sized([10], [100, 1000]):
                yield apart(cells.live_cells, folder, side_px, count, seconds=sized(1, 10))
            yield from cells.analysing(folder, side_px, burst_count=sized(4, 64))
        case "calibrate":
            yield from calibrating.calibrating(folder, sized([64], [1024, 2048]))
        case "startup":
            yield from startup.startup(rounds=sized(1, 3))
