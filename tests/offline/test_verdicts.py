"""An image that must not be believed says so alike live, offline, in `inspect` and in exports."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import yaozarrs
from pynwb import NWBHDF5IO

from deep2live import Reconstructor, Trust, VolumeReconstructor, open_session
from deep2live.imaging import status
from deep2live.imaging.preparation import prepare
from deep2live.imaging.settings import Settings
from deep2live.offline.bursts import BurstJob
from deep2live.offline.driver import carry_out
from deep2live.offline.export import export
from deep2live.storage.summary import summarise
from deep2live.storage.zarr_io import GrowingArray

from helpers import ROOT, Table, cli, read_csv, recorded_by, start


def saturate(rig, calibration):
    Table(rig).scene = replace(Table(rig).scene, peak_photons=26_000)
    return calibration


def flip(rig, calibration):
    return replace(calibration, patterns=calibration.patterns[:, ::-1].copy())


def give_a_specimen(rig, calibration):
    rig.call("lab:keep_frames")
    start(rig, calibration=calibration, bursts=1, method="mean").wait()
    return replace(calibration, patterns=rig.call("lab:read_kept")[:32] - calibration.dark)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (saturate, Trust.SATURATED),
        (flip, Trust.WRONG_PATTERNS),
        (give_a_specimen, Trust.BAD_CALIBRATION),
    ],
)
def test_a_fault_is_named_everywhere(rig, tmp_path, spoil, expected):
    calibration = spoil(rig, prepare(rig, Settings()).settings.calibration)
    run = start(rig, calibration=calibration, bursts=2, output=tmp_path / "s.zarr")
    session = recorded_by(run)
    shown = " ".join(status.warnings(run.latest))
    assert run.latest.result.trust is expected
    assert "saturate" in shown if expected is Trust.SATURATED else expected.advice in shown
    assert session.image_log.trust == [expected] * 2

    tifffile.imwrite(tmp_path / "raw.tif", np.array([session.burst(0), session.burst(1)]))
    tifffile.imwrite(tmp_path / "patterns.tif", calibration.patterns + calibration.dark)
    tifffile.imwrite(tmp_path / "dark.tif", calibration.dark)
    job = BurstJob(
        tmp_path / "raw.tif", patterns=tmp_path / "patterns.tif", dark=tmp_path / "dark.tif"
    )
    assert carry_out(job, tmp_path / "again.zarr").faults == {expected: [0, 1]}

    (fault,) = summarise(session.path)["untrusted"]
    assert (fault["verdict"], fault["bursts"]) == (expected.label, [0, 1])
    for suffix in ("csv", "ome.tif", "nwb"):
        export(session, tmp_path / f"s.{suffix}")
    rows = read_csv(tmp_path / "s.csv")
    assert [row["trust"] for row in rows] == [expected.label] * 2
    with tifffile.TiffFile(tmp_path / "s.ome.tif") as tiff:
        description = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Description"]
    assert json.loads(description)["trust"] == [expected.label] * 2
    with NWBHDF5IO(tmp_path / "s.nwb") as file:
        assert [list(tags) for tags in file.read().invalid_times["tags"][:]] == [
            [expected.label]
        ] * 2


@pytest.mark.slow
def test_the_command_line_gives_the_advice_and_the_uncertainty(recorded, tmp_path):
    session = open_session(recorded)
    flipped = session.calibration.patterns[:, ::-1] + session.calibration.dark
    tifffile.imwrite(tmp_path / "flipped.tif", flipped)
    tifffile.imwrite(tmp_path / "dark.tif", session.calibration.dark)
    wrong = ["--patterns", "flipped.tif", "--dark", "dark.tif"]
    said = cli("reconstruct", recorded, "-o", "wrong.zarr", *wrong, cwd=tmp_path).stderr
    listed = cli("inspect", "wrong.zarr", cwd=tmp_path).stdout
    for text in (said, listed):
        assert f"ursts 0-4: {Trust.WRONG_PATTERNS.advice}" in " ".join(text.split())

    cli("reconstruct", recorded, "-o", "a.tif", "--uncertainty", cwd=tmp_path)
    carry_out(BurstJob(recorded, uncertainty=True), tmp_path / "a.zarr")
    expected = Reconstructor(session.calibration).detailed(session.burst(1)).uncertainty
    assert np.array_equal(tifffile.imread(tmp_path / "uncertainty-a.tif")[1], expected)
    assert np.array_equal(open_session(tmp_path / "a.zarr").uncertainty(1), expected)
    yaozarrs.validate_zarr_store(tmp_path / "a.zarr/uncertainty")
    refused = cli(
        "reconstruct",
        recorded,
        "-o",
        "b.tif",
        "--uncertainty",
        "--method",
        "deep",
        cwd=tmp_path,
        status=1,
    )
    assert "gives no uncertainty" in refused.stderr


@pytest.mark.slow
def test_a_z_stack_is_written_with_its_uncertainty(tmp_path):
    stack = np.random.default_rng(0).poisson(20, (6, 40, 56)).astype(np.uint16) + 100
    tifffile.imwrite(tmp_path / "stack.tif", stack)
    cli("volume", "stack.tif", "-o", "out.tif", "--uncertainty", cwd=tmp_path)
    expected = VolumeReconstructor().detailed(stack)
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), expected.image)
    assert np.array_equal(tifffile.imread(tmp_path / "uncertainty-out.tif"), expected.uncertainty)


def test_a_first_release_session_has_verdicts_from_its_support(tmp_path):
    path = shutil.copytree(ROOT / "tests/fixtures/v1/session.zarr", tmp_path / "s.zarr")
    GrowingArray(path / "log/support").data[:3] = np.array([0.9, 0.05, 0.6])
    log = open_session(path).image_log
    assert log.trust == [Trust.UNKNOWN, Trust.DOUBTFUL, Trust.UNKNOWN]
    assert log.frame_shifts_px.shape == (3, 8, 2)
    assert np.isnan(log.frame_shifts_px).all()
