"""From other people's files to an output that keeps their axes, sizes and times."""

import itertools
import os
import shutil

import file_writers as writers
import h5py
import numpy as np
import pytest
import tifffile
from file_writers import PERIOD_S, PIXEL_UM, STEP_UM, Acquisition

from deep2live import Reconstructor, open_session, save_calibration
from deep2live.errors import InputError
from deep2live.offline.bursts import BurstJob
from deep2live.offline.driver import carry_out
from deep2live.offline.saved_bursts import BurstInput, open_bursts
from deep2live.offline.stacks import StackJob
from deep2live.simulation.experiment import Experiment

from helpers import cli, flip_a_bit, interrupt_at, recorded_by, start

FRAMES = np.random.default_rng(0).integers(300, 4000, (3, 2, 2, 2, 8, 16, 18), np.uint16)


def means(path, **options):
    return BurstJob(path, method="mean", burst_frames=4, **options)


@pytest.fixture
def everything(tmp_path):
    """Two positions, channels and planes, each with three bursts of four along time."""
    data = FRAMES.reshape(-1, 16, 18)[:96].reshape(12, 2, 2, 2, 16, 18)
    (folder := tmp_path / "in").mkdir()
    writers.micro_manager_stack(folder, Acquisition("TPZC", data, frames_per_file=37))
    return folder, data.reshape(3, 4, 2, 2, 2, 16, 18).mean(axis=1)


def test_a_tiff_keeps_positions_times_planes_and_channels_apart(everything, tmp_path):
    folder, expected = everything
    carry_out(means(folder), tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert [series.axes for series in file.series] == ["TZCYX"] * 2
        assert np.allclose(np.stack([series.asarray() for series in file.series], 1), expected)
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"][1]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeZ"]) == (PIXEL_UM, STEP_UM)
    assert pixels["TimeIncrement"] == 32 * PERIOD_S
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.tif"]


def test_each_position_and_channel_gets_a_zarr_also_after_an_interruption(everything, tmp_path):
    folder, expected = everything
    with pytest.raises(KeyboardInterrupt):
        carry_out(means(folder), tmp_path / "out.zarr", on_progress=interrupt_at(12))
    outcome = carry_out(means(folder), tmp_path / "out.zarr")
    assert (outcome.resumed_from, outcome.named([0, 1, 13])) == (12, "0-1 of p0-c0; 1 of p1-c0")
    for p, c in np.ndindex(2, 2):
        result = open_session(tmp_path / f"out-p{p}-c{c}.zarr")
        assert np.allclose(result.reconstruction[:, 0], expected[:, p, :, c])
        assert result.damage() == {}


def test_a_series_is_one_place_over_time(everything):
    folder, expected = everything
    with open_bursts(BurstInput(folder, burst_frames=4), needs_calibration=False) as saved:
        series = {one.label: one for one in saved.series}["p1-c0-z1"]
        assert (len(saved.series), series.burst_count, series.order(0)) == (8, 3, None)
        assert np.allclose(series.frames(2).mean(axis=0), expected[2, 1, 1, 0])
        assert np.allclose(series.times_s(0), PERIOD_S * np.array([6, 14, 22, 30]))


@pytest.mark.parametrize("shape", [(64, 64), (48, 80)])
def test_frames_that_matlab_left_transposed_give_the_right_image(tmp_path, shape):
    experiment = Experiment(depth_sl=2, shape=shape)
    bursts = [shot.burst for shot in itertools.islice(experiment.time_series("vessels", 1), 2)]
    save_calibration(experiment.calibration, tmp_path / "cal.zarr")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = np.concatenate(bursts).swapaxes(1, 2)
    notes = []
    job = BurstJob(tmp_path / "a.h5", tmp_path / "cal.zarr")
    carry_out(job, tmp_path / "out.tif", on_note=notes.append)
    assert "transposed" in notes[0]
    expected = Reconstructor(experiment.calibration)(bursts[1])
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif")[1], expected)


@pytest.mark.slow
def test_a_stopped_recording_needs_no_option_and_floods_nothing(tmp_path):
    one = Acquisition("TZ", FRAMES.reshape(-1, 8, 16, 18), 8 * 9 + 3, 20, crashed=True)
    writers.micro_manager_stack(tmp_path, one)
    said = cli("reconstruct", ".", "--method", "mean", "-o", "out.tif", cwd=tmp_path).stderr
    assert np.allclose(tifffile.imread(tmp_path / "out.tif"), one.planned[:9].mean(axis=1))
    assert "75 of the 192 frames" in " ".join(said.split())
    assert "tifffile" not in said


@pytest.mark.parametrize("job", [means, lambda path: StackJob(path, stack_planes=4)])
def test_a_job_does_not_resume_on_files_that_were_overwritten(tmp_path, job):
    (folder := tmp_path / "in").mkdir()
    for n, frame in enumerate(FRAMES.reshape(-1, 16, 18)[:48]):
        tifffile.imwrite(folder / f"frame{n}.tif", frame)
    with pytest.raises(KeyboardInterrupt):
        carry_out(job(folder), tmp_path / "out.tif", on_progress=interrupt_at(8))
    tifffile.imwrite(folder / "frame1.tif", FRAMES[-1, -1, -1, -1, -1])
    os.utime(folder / "frame1.tif", (1e9, 1e9))  # as a copy from an archive would be
    with pytest.raises(InputError, match="input has changed"):
        carry_out(job(folder), tmp_path / "out.tif")


@pytest.mark.parametrize("content", ["notes.txt", "zarr.json", "0/frames.tif"])
def test_a_folder_that_is_merely_named_partial_is_left_alone(tmp_path, content):
    np.save(tmp_path / "in.npy", FRAMES[0, 0, 0, 0])
    precious = tmp_path / "out.tif.partial" / content
    precious.parent.mkdir(parents=True)
    precious.write_text("precious")
    with pytest.raises(InputError, match="Move it away"):
        carry_out(means(tmp_path / "in.npy"), tmp_path / "out.tif")
    assert precious.read_text() == "precious"


@pytest.mark.slow
def test_a_damaged_session_gives_all_that_is_intact(recorded, tmp_path):
    expected = open_session(recorded).reconstruction[:, 0, 0]
    session = shutil.copytree(recorded, tmp_path / "s.zarr")
    shutil.rmtree(session / "reconstruction")
    said = cli("reconstruct", session, "-o", tmp_path / "whole.tif").stderr
    assert "reconstruction" in said
    assert np.array_equal(tifffile.imread(tmp_path / "whole.tif"), expected)

    flip_a_bit(sorted((session / "raw/0").glob("c*"))[0])
    said = cli("reconstruct", session, "-o", tmp_path / "rest.tif", status=1).stderr
    images = tifffile.imread(tmp_path / "rest.tif")
    (lost,) = np.flatnonzero(np.isnan(images).all(axis=(1, 2)))
    assert f"frames of bursts {lost} are lost" in " ".join(said.split())
    assert np.array_equal(np.delete(images, lost, 0), np.delete(expected, lost, 0))


@pytest.mark.slow
def test_the_bursts_of_a_step_are_pooled_as_they_were_live(rig, tmp_path):
    plan = "z_plan: {range: 2, step: 2}\nbursts_per_step: 3"
    session = recorded_by(start(rig, plan=plan, output=tmp_path / "s.zarr"))
    carry_out(BurstJob(session.path), tmp_path / "out.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), session.reconstruction[0, 0])
    with open_bursts(BurstInput(session.path)) as saved:
        assert [series.bursts for series in saved.series] == [[0, 1, 2], [3, 4, 5]]
