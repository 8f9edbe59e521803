import numpy as np
import ome_types
import pynwb
import pytest
import tifffile
from nwbinspector import Importance, inspect_nwbfile, load_config

import deep2live
from deep2live import Deep2LiveError, Roi, open_session
from deep2live.hardware.rig import Rig
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.offline.export import export

from helpers import Table, cli, recorded_by, small_profile, start

ABOUT = """
indicator = "GCaMP8m"
location = "VISp"
excitation_nm = 920
emission_nm = 510
experimenter = "Müller, A"

[subject]
id = 107
sex = "F"
age_days = 96
"""


@pytest.fixture(scope="module")
def mouse(tmp_path_factory):
    """A session of firing cells with an event, and the mock's table as it was."""
    folder = tmp_path_factory.mktemp("mouse")
    profile = small_profile(folder, exposure_ms=8, Specimen="somata", SensorSize="192x160")
    analysis = LiveAnalysis([Roi(name="a", y=80, x=96, height=90, width=90)], correct_motion=True)
    with Rig.open(profile) as rig:
        run = start(rig, analysis, bursts=8, output=folder / "s.zarr")
        run.mark("puff")
        return recorded_by(run), Table(rig).imager


@pytest.mark.slow_after(1)
@pytest.mark.thorough_after(2)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(("has_about", "raw"), [(True, True), (False, True), (True, False)])
def test_nwb_holds_the_cells_and_passes_dandis_rules(mouse, tmp_path, has_about, raw):
    session, _ = mouse
    (cells,) = deep2live.analyse(session.path, tmp_path / "cells")
    (tmp_path / "about.toml").write_text(ABOUT, "utf-8")
    about = tmp_path / "about.toml" if has_about else None  # the mock describes itself
    assert export(session, tmp_path / "s.nwb", raw=raw, about=about, analysis=cells.path) == []
    grave = inspect_nwbfile(
        tmp_path / "s.nwb",
        config=load_config("dandi"),
        importance_threshold=Importance.BEST_PRACTICE_VIOLATION,
    )
    # It takes any movie with fewer time points than columns for a transposed one: here, 8 images.
    assert [found.check_function_name for found in grave] == ["check_data_orientation"] * (not raw)
    with pynwb.NWBHDF5IO(tmp_path / "s.nwb") as io:
        file = io.read()
        ophys = file.processing["ophys"]
        frames = ophys["Fluorescence"]["Frames"]
        assert cells.info.cell_count > 1
        assert np.array_equal(frames.data[:], cells.fluorescence)
        assert np.array_equal(frames.timestamps[:], session.frame_times_s.ravel())
        assert np.array_equal(ophys["frame_xy_translation"].data[:, 0], cells.shifts_px[:, 1])
        masks = ophys["ImageSegmentation"]["Cells"]["image_mask"][:]
        assert np.array_equal(masks[1].T, cells.regions.labels() == 2)
        assert file.intervals["markers"]["label"][0] == "puff"
        named = file.subject.subject_id, file.imaging_planes["ImagingPlane"].indicator
        assert named == (("107", "GCaMP8m") if has_about else ("simulated", "simulated"))


@pytest.mark.slow
def test_the_facts_beside_a_session_are_used_and_checked(mouse, tmp_path):
    session, _ = mouse
    beside = session.path.parent / "about.toml"
    beside.write_text(ABOUT.replace('"F"', '"female"'), "utf-8")
    try:
        done = cli("export", session.path, "-o", tmp_path / "s.nwb", status=1)
    finally:
        beside.unlink()
    assert "subject.sex" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_another_recordings_analysis_is_refused(mouse, recorded, tmp_path):
    deep2live.analyse(recorded, tmp_path / "other")
    with pytest.raises(Deep2LiveError, match="is not an analysis of"):
        export(mouse[0], tmp_path / "s.nwb", analysis=tmp_path / "other")


def test_the_linear_movie_is_steady_and_keeps_its_own_noise(mouse, tmp_path):
    session, imager = mouse
    for name in ("a", "b"):
        export(session, tmp_path / f"{name}.ome.tif", linear=True)
    movie = tifffile.imread(tmp_path / "a.ome.tif")
    assert np.array_equal(movie, tifffile.imread(tmp_path / "b.ome.tif"))  # none is made up
    truth = imager.truth(0.008 * np.arange(0, 256, 5))
    assert np.corrcoef(movie.mean(axis=0).ravel(), truth.ravel())[0, 1] > 0.7
    is_empty = truth < 0.01 * truth.max()
    smooth = np.array([session.image(burst) for burst in range(8)])
    assert (
        np.diff(movie, axis=0)[:, is_empty].std() > 5 * np.diff(smooth, axis=0)[:, is_empty].std()
    )


@pytest.mark.slow
@pytest.mark.parametrize("raw", [False, True])
def test_ome_tiff_tells_the_stages_place_and_which_way_z_goes(rig, tmp_path, raw):
    plan = "{z_plan: {range: 4, step: 2, go_up: false}, stage_positions: [{x: 7, y: -3, z: 1}]}"
    start(rig, plan=plan, output=tmp_path / "s.zarr").wait()
    export(open_session(tmp_path / "s.zarr"), tmp_path / "s.ome.tif", raw=raw)
    planes = ome_types.from_tiff(tmp_path / "s.ome.tif").images[0].pixels.planes
    places = {(p.the_z, p.position_z, p.position_y, p.position_x) for p in planes}
    assert places == {(0, 3, -3, 7), (1, 1, -3, 7), (2, -1, -3, 7)}
    assert planes[0].position_z_unit.value == "µm"
