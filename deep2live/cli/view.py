"""`view`: looking at saved recordings, with no rig."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from deep2live.cli.common import STOP_SIGNALS, has_display, needs_qt
from deep2live.errors import InputError


def view(
    session: Annotated[
        Path | None,
        Argument(
            help="A session, a result of reconstruct, volume or analyse, or a folder of them."
        ),
    ] = None,
) -> None:
    """Look through saved recordings, draw or find cells, and export. Nothing recorded changes."""
    if session is not None and not session.exists():
        raise InputError(f"{session} does not exist. Check the path.")
    if not has_display():
        raise InputError("There is no display for a window. Try `deep2live inspect` or `export`.")
    with needs_qt():
        from deep2live.gui.viewer import run_viewer
    run_viewer(session, STOP_SIGNALS)
