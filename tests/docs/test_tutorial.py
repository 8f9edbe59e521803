"""The tutorial's own commands and program find the cells that the mock's stimulus excites."""

import runpy

import pytest

from deep2live import open_analysis
from deep2live.hardware.mock.imager import Imager, Scene

from helpers import ROOT

TOOL = runpy.run_path(str(ROOT / "tools/follow_tutorial.py"))


@pytest.mark.slow
def test_the_tutorial_finds_the_responding_cells_and_no_others(tmp_path, monkeypatch):
    # Its window must not become the last rig of other tests.
    monkeypatch.setenv("DEEP2LIVE_CACHE", str(tmp_path / "cache"))
    printed = TOOL["follow"](tmp_path)
    said_to_respond = {int(name) for name in printed.partition("respond:")[2].split()}

    labels = open_analysis(tmp_path / "mouse1").regions.labels()
    somata = Imager(Scene(specimen="somata")).cells_px()  # those that are wholly in view
    found = {cell: int(labels[round(y), round(x)]) for cell, (y, x, _) in somata.items()}
    responding, spontaneous, silent = (
        {label for cell, label in found.items() if cell % 3 == kind and label} for kind in range(3)
    )
    assert all([responding, spontaneous, silent])
    assert said_to_respond & set(found.values()) == responding
    assert all((tmp_path / picture).is_file() for picture in TOOL["PICTURES"])
