"""Options and output that several commands share."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deep2live.errors import InputError
from deep2live.streams import say as say

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
STOP_SIGNALS = [number for number in signal.Signals if number.name in _STOP_NAMES]

RigOption = Annotated[
    Path | None,
    Option(
        help="A TOML profile or a Micro-Manager .cfg, or a simulated rig: mock (the default) or "
        "mock-behaviour."
    ),
]
CalibrationOption = Annotated[
    Path | None, Option(help="A calibration, or a session that holds one.")
]
PatternsOption = Annotated[
    Path | None, Option(help="The patterns as the camera saw them, in counts.")
]
DarkOption = Annotated[Path | None, Option(help="Dark frames, in counts.")]
VariableOption = Annotated[
    str | None, Option(help="Which array to read, if the file holds several.")
]
BurstsArgument = Annotated[
    Path, Argument(metavar="INPUT", help="A session, or a file or folder of camera frames.")
]
PatternAxisOption = Annotated[
    int | None, Option(help="Which frame axis the patterns run along, from 0.")
]
MethodOption = Annotated[
    str | None, Option(help="deep2live (default), mean, deep, deep-wavelet, or a model file.")
]
BackendOption = Annotated[str, Option(help="auto, tensorrt, torch-cuda or onnxruntime.")]
DepthOption = Annotated[
    float | None, Option(help="The depth of a z-stack's first plane, if you know it.")
]
ScatteringLengthOption = Annotated[
    float | None, Option(help="Of the tissue, for z-stacks. Default: 64.5, as in mouse cortex.")
]
ResultOption = Annotated[Path, Option("--output", "-o", help="A new .tif or .zarr.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON on standard output.")]


def has_display() -> bool:
    settings = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    return sys.platform != "linux" or any(map(os.environ.get, settings))


@contextmanager
def needs_qt(other_remedy: str = "") -> Iterator[None]:
    """Import a window's modules inside this block."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"Qt did not load ({error}). Install the system libraries that the README "
            f"names{other_remedy}."
        ) from error


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields `update(done, total, detail="")`."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[detail]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(title, total=None, detail="")

        def update(done: float, total: float, detail: str = "") -> None:
            progress.update(task, completed=done, total=total, detail=detail)

        yield update
