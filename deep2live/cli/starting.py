"""Saying what is being done between the command and its first image."""

import gc
import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from deep2live.cli.common import has_display, needs_qt, say

if TYPE_CHECKING:
    from deep2live.gui.splash import Splash

_COMPILING = "Compiling for this PC. Only the first start does this"


class Starting(AbstractContextManager["Starting"]):
    """Messages in the terminal, and in a small window unless the run is headless."""

    def __init__(self, headless: bool) -> None:
        say("Starting.")
        gc.disable()  # importing and compiling make many objects and little garbage
        self._splash: Splash | None = None
        self._has_compiled = False
        if not headless and has_display():
            with needs_qt(", or add --headless"):
                from deep2live.gui import splash
            self._splash = splash.Splash()
        self._show("Starting…")

    def load_libraries(self) -> None:
        from deep2live.imaging.preparation import load_libraries

        self._show("Loading…")
        load_libraries(self._show_compiling)
        gc.freeze()
        gc.enable()
        self._show("Preparing the run…")

    def close(self) -> None:
        gc.enable()
        if self._splash is not None:
            self._splash.close()
            self._splash = None

    def __exit__(self, *_: object) -> None:
        self.close()

    def _show(self, text: str) -> None:
        if self._splash is not None:
            self._splash.show(text)

    def _show_compiling(self, ready: int, total: int) -> None:
        text = f"{_COMPILING}: {ready} of {total} steps."
        self._show(text)
        if sys.stderr is not None and sys.stderr.isatty():
            say(f"\r{text}", end="\n" * (ready == total))
        elif not self._has_compiled:
            say(f"{_COMPILING}.")
        self._has_compiled = True
