import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec

import numpy as np
import pytest
import tifffile

from deep2live import open_session, read_annotations
from deep2live.bench.rows import Row
from deep2live.imaging.plan import Plan
from deep2live.physics.life import Life
from deep2live.simulation.evaluation import score
from deep2live.simulation.experiment import Physics

from helpers import ROOT, THOROUGH, cli, small_profile


@pytest.mark.slow
def test_live_without_a_display_says_so_and_records(tmp_path):
    done = cli("live", "--bursts", 2, "-o", tmp_path / "s.zarr", "--json")
    assert "no display" in done.stderr
    assert "frames/s" in done.stderr
    assert json.loads(done.stdout)["recorded_bursts"] == 2
    assert open_session(tmp_path / "s.zarr").raw.shape == (2, 32, 1, 256, 256)
    assert (
        "already exists" in cli("live", "--bursts", 1, "-o", tmp_path / "s.zarr", status=1).stderr
    )


@pytest.mark.slow
def test_a_window_run_with_a_limit_ends_by_itself(tmp_path):
    command = [
        sys.executable,
        "-m",
        "deep2live",
        "live",
        "--rig",
        small_profile(tmp_path),
        "--bursts=3",
        "--json",
    ]
    output = subprocess.check_output(
        command, env=os.environ | {"QT_QPA_PLATFORM": "offscreen"}, timeout=60
    )
    assert json.loads(output)["bursts"] == 3


@pytest.mark.slow
def test_a_failed_run_exits_non_zero_with_its_data(tmp_path):
    profile = small_profile(tmp_path, PeakPhotons=1e5)
    assert "saturated" in cli("live", "--rig", profile, "-o", tmp_path / "s.zarr", status=1).stderr
    assert "did not end normally" in cli("inspect", tmp_path / "s.zarr", status=1).stdout


def test_simulate_reconstruct_and_evaluate_a_users_stack(tmp_path):
    stack = np.zeros((5, 80, 80), np.uint16) + 100
    stack[:, 20:40, 30:70] = 900
    tifffile.imwrite(tmp_path / "stack.tif", stack)
    (tmp_path / "physics.toml").write_text("optics.pixel_um = 0.4\ntissue.law = 'two-gaussian'")
    shared = [
        "--specimen",
        "stack.tif",
        "--stack-voxel-um",
        0.4,
        1,
        "--physics",
        "physics.toml",
        "--depth-sl",
        2,
    ]
    cli("simulate", "-o", "sim", "--size", 64, 80, "--bursts", 2, *shared, cwd=tmp_path)
    cli(
        "reconstruct",
        "sim/bursts.tif",
        "--patterns",
        "sim/patterns.tif",
        "--dark",
        "sim/dark.tif",
        "-o",
        "out.tif",
        cwd=tmp_path,
    )
    truth = tifffile.imread(tmp_path / "sim/truth.tif")
    assert truth[0, 20, 50] > 100 * truth[0, 50, 10]
    assert score(tifffile.imread(tmp_path / "out.tif")[1], truth[1]).psnr_db > 25

    options = [
        "--calibration",
        "sim/calibration.zarr",
        "--figure",
        "panels.png",
        "--bursts",
        1,
        "--json",
    ]
    rows = json.loads(cli("evaluate", *options, *shared, cwd=tmp_path).stdout)
    assert max(rows, key=lambda row: row["psnr_db"])["method"] == "deep2live"
    assert (tmp_path / "panels.png").stat().st_size > 10_000


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["live", "--rig", "absent.toml"], "does not exist"),
        (["live", "--bursts", 1, "--duration", 1], "Give one of them"),
        (["replay", ".", "--speed", "fast"], "not a speed"),
        (["inspect", "."], "not a Zarr folder"),
        (["reconstruct", "a.tif", "-o", "b.png"], "Use .tif or .zarr"),
        (["simulate", "-o", "sim", "--specimen", "mouse"], "beads, dendrites"),
    ],
)
def test_bad_input_gets_a_remedy_and_leaves_nothing(tmp_path, arguments, message):
    assert message in cli(*arguments, status=1, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_examples_in_the_docs_work(recorded, tmp_path, monkeypatch):
    def blocks(page, language):
        return re.findall(
            f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S
        )

    monkeypatch.chdir(tmp_path)
    shutil.copytree(recorded, "s.zarr")
    names = {}
    exec(blocks("reprocessing.md", "python")[0], names)
    assert np.allclose(names["image"], names["session"].image(0), atol=1e-3 * names["image"].max())
    exec(blocks("experiments.md", "python")[0], names)
    assert names["measured"].fluorescence.shape == (4, 1)
    assert len(Plan.from_text(blocks("experiments.md", "yaml")[0], {"z": 0}).steps) == 120
    tifffile.imwrite("stack.tif", np.random.default_rng(0).poisson(9, (5, 20, 24)).astype("u2"))
    exec(blocks("volumes.md", "python")[0], names)
    assert names["volume"].shape == (5, 20, 24)
    assert names["run"].volume.descattered.shape == (5, 256, 256)
    exec(blocks("trust.md", "python")[0], names)
    assert names["log"].frame_shifts_px.shape == (2, 32, 2)
    stated = Physics(**tomllib.loads(blocks("training.md", "toml")[0]))
    assert stated == Physics(life=Life.awake())


@pytest.mark.slow
def test_headless_pre_trigger_events_regions_and_notes(tmp_path):
    options = [
        "--rig",
        small_profile(tmp_path),
        "--duration=1.5",
        "--pre-trigger=1",
        "--correct-motion",
    ]
    options += [
        "--roi",
        "cell, left,40,50,12",
        "--notes",
        "souris é",
        "--pattern-count=16",
        "-o",
        "s.zarr",
    ]
    cli("live", *options, input="\nreward\n", cwd=tmp_path)
    session = open_session(tmp_path / "s.zarr")
    annotations = read_annotations(session)
    assert (annotations.notes, annotations.rois[0].name, annotations.events[0].label) == (
        "souris é",
        "cell, left",
        "reward",
    )
    assert session.raw.shape[1] == 16


@pytest.mark.slow
def test_bench_measures_each_part_and_leaves_nothing(tmp_path):
    parts = [] if THOROUGH else ["bursts", "volume", "recording", "load", "startup"]
    only = [f"--only={part}" for part in parts]
    report = json.loads(cli("bench", "--quick", "--json", "--folder", tmp_path, *only).stdout)
    rows = {row["work"].split(",")[0]: row for row in reversed(report["rows"])}
    assert {"Burst to image", "Z-stack", "Everything at once", "First start", "--help"} <= set(rows)
    timed = rows["Burst to image"]
    assert timed["value"] > 0
    if find_spec("torch"):
        assert timed["alternative"] > 0
    if find_spec("ome_writers"):
        assert rows["Recording 256 x 256"]["alternative"] > 0
    assert all(row["note"] for row in report["rows"] if row["value"] is None)
    assert list(tmp_path.iterdir()) == []


def test_a_ratio_over_one_means_that_deep2live_is_quicker():
    assert Row("A burst", 5, "ms", alternative=200).ratio == 40
    assert Row("Recording", 900, "frames/s", alternative=300).ratio == 3
    assert Row("Recording", 900, "frames/s").ratio is None
