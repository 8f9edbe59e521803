import shutil

import numpy as np
import pytest
import roifile
import tifffile
from scipy import ndimage

import deep2live
from deep2live import Deep2LiveError
from deep2live.analysis import alignment
from deep2live.offline.series_passes import Passes
from deep2live.sources.regions import read_regions

import cortex
from cortex import FIRING, correlations
from helpers import cli, read_csv, recorded_by, start


@pytest.fixture(scope="module")
def shallow():
    return cortex.film(2, 32, seed=1)


@pytest.fixture(scope="module")
def found(shallow, tmp_path_factory):
    return shallow.analysed(tmp_path_factory.mktemp("found"))


def test_a_cell_that_is_dark_at_rest_is_found_by_its_activity():
    from deep2live.analysis.cell_finder import find_cells

    rng = np.random.default_rng(0)
    image, activity = 1 + ndimage.gaussian_filter(rng.normal(0, 1, (2, 128, 128)), (0, 2, 2))
    image, activity = image.astype("f4"), activity.astype("f4")
    assert len(find_cells(image, 0 * image + 0.1, activity, 18)) == 0
    disc = np.hypot(*np.mgrid[-40:88, -70:58]) < 9
    regions = find_cells(image, 0 * image + 0.1, activity + disc, 18)
    assert regions.centres_px() == pytest.approx(np.array([[40, 70]]), abs=1.5)


@pytest.mark.slow
def test_the_command_writes_what_python_reads(shallow, found, tmp_path):
    shallow.save(tmp_path)
    words = "analyse movie.tif --calibration calibration.zarr --pixel-um 0.65 --frames-per-s 56"
    done = cli(*words.split(), "--movie", "-o", "out", cwd=tmp_path)
    assert f"{found.info.cell_count} cells over 1,024 frames" in done.stderr
    rows = read_csv(tmp_path / "out/traces.csv")
    assert list(rows[0])[:5] == ["time_s", "shift_y_px", "shift_x_px", "F 1", "dF/F 1"]
    for title, values in [
        ("time_s", np.arange(1024) / 56),
        ("shift_x_px", found.shifts_px[:, 1]),
        ("F 2", found.fluorescence[:, 1]),
        ("dF/F 2", found.df_over_f[:, 1]),
    ]:
        assert [float(row[title]) for row in rows] == pytest.approx(values, rel=1e-3, abs=1e-3)
    unsmoothed = [float(row["F 2"]) for row in read_csv(tmp_path / "out/unsmoothed.csv")]
    assert unsmoothed == pytest.approx(found.unsmoothed[:, 1], rel=1e-3, abs=1e-2)
    spikes = read_csv(tmp_path / "out/spikes.csv")
    assert len(spikes) == sum(map(len, found.spike_frames)) > 0
    assert [int(row["frame"]) for row in spikes if row["cell"] == "2"] == [*found.spike_frames[1]]
    assert all(float(row["time_s"]) == pytest.approx(int(row["frame"]) / 56) for row in spikes)
    assert tifffile.imread(tmp_path / "out/mean.tif").dtype == np.float32
    assert (tmp_path / "out/report.png").stat().st_size > 50_000
    assert tifffile.imread(tmp_path / "out/movie.ome.tif").shape == (32, 128, 128)
    assert "already exists" in cli(*words.split(), "-o", "out", cwd=tmp_path, status=1).stderr
    assert not [path for path in tmp_path.iterdir() if path.name.startswith((".out", "out."))]


def moved_with_patterns(film, shift_px):
    """As if the camera had been knocked: frames and patterns move, and the edge is repeated."""

    def move(images):
        return ndimage.shift(images, (0,) * (images.ndim - 2) + shift_px, order=0, mode="nearest")

    calibration = deep2live.Calibration(move(film.calibration.patterns), film.calibration.dark)
    frames = move(film.frames[:256])
    return cortex.Cortex(frames, calibration, move(film.labels), None, None, None)


def test_an_earlier_days_cells_are_moved_onto_this_one(shallow, found, tmp_path):
    today = moved_with_patterns(shallow, (-19, 11))
    result = today.analysed(tmp_path, rois=found.path)
    whole = [
        len(now) == len(before)
        for now, before in zip(result.regions.pixels, found.regions.pixels, strict=True)
    ]
    moved_px = (result.regions.centres_px() - found.regions.centres_px())[whole]
    assert sum(whole) > 5
    assert abs(moved_px - (-19, 11) - shallow.path_px[:256].mean(axis=0)).max() < 1.1
    stranger = cortex.film(2, 4, seed=7)
    with pytest.raises(Deep2LiveError, match="does not match this one"):
        stranger.analysed(tmp_path / "out", rois=found.path)


def test_imagej_regions_cover_the_pixels_that_imagej_would(tmp_path):
    kinds = roifile.ROI_TYPE
    square = roifile.ImagejRoi.frompoints([[2, 3], [6, 3], [6, 8], [2, 8]], name="=cmd|a")
    oval = roifile.ImagejRoi(roitype=kinds.OVAL, left=10, top=12, right=21, bottom=19, name="b")
    box = roifile.ImagejRoi(roitype=kinds.RECT, left=-3, top=30, right=4, bottom=35, name="c")
    roifile.roiwrite(tmp_path / "RoiSet.zip", [square, oval, box])
    regions = read_regions(tmp_path / "RoiSet.zip", (32, 40)).regions
    assert regions.names == ("=cmd|a", "b", "c")
    labels = regions.labels()
    assert ndimage.find_objects(labels) == [np.s_[3:8, 2:6], np.s_[12:19, 10:21], np.s_[30:32, 0:4]]
    assert list(map(len, regions.pixels)) == [20, pytest.approx(np.pi * 5.5 * 3.5, abs=3), 8]
    roifile.roiwrite(tmp_path / "line.roi", roifile.ImagejRoi(roitype=kinds.LINE, x2=9, y2=9))
    with pytest.raises(Deep2LiveError, match="has no area"):
        read_regions(tmp_path / "line.roi", (32, 40))


@pytest.mark.parametrize(
    ("labels", "complaint"),
    [
        (np.zeros((128, 128), "u2"), "holds 0 regions"),
        (np.ones((64, 128), "u2"), "for frames of 64 x 128"),
        (np.full((128, 128), 0.5, "f4"), "not a label image"),
        (np.arange(128 * 128, dtype="u2").reshape(128, 128), "1 to 3000 can be traced"),
    ],
)
def test_bad_regions_are_refused_before_any_work(shallow, tmp_path, labels, complaint):
    tifffile.imwrite(tmp_path / "given.tif", labels)
    with pytest.raises(Deep2LiveError, match=complaint):
        shallow.analysed(tmp_path, shallow.frames[:32], rois=tmp_path / "given.tif")
    assert not list(tmp_path.glob("*out*"))


def test_labels_keep_their_numbers_and_an_empty_region_gets_no_df_over_f(experiment, tmp_path):
    shots = experiment.time_series("beads", 0)
    first = next(shots)
    frames = np.concatenate([first.burst, *(next(shots).burst for _ in range(3))])
    nearby = ndimage.uniform_filter(first.truth, 21)[12:-12, 12:-12]
    labels = np.zeros(first.truth.shape, "u2")
    for number, place in [(7, nearby.argmin()), (300, first.truth[12:-12, 12:-12].argmax())]:
        y, x = np.add(np.unravel_index(place, nearby.shape), 12)
        labels[y - 3 : y + 4, x - 3 : x + 4] = number
    beads = cortex.Cortex(frames, experiment.calibration, labels, None, None, None)
    rows = read_csv(beads.analysed(tmp_path, rois=tmp_path / "labels.tif").path / "traces.csv")
    assert {row["dF/F 7"] for row in rows} == {""}
    assert max(abs(float(row["F 7"])) for row in rows) < 0.05 * float(rows[0]["F 300"])
    assert np.std([float(row["dF/F 300"]) for row in rows]) < 0.05


@pytest.mark.slow
def test_a_lost_frame_in_a_file_does_not_spoil_the_rest(shallow, tmp_path):
    kept = np.delete(np.arange(993), 100)
    result = shallow.analysed(tmp_path, shallow.frames[kept], rois=tmp_path / "labels.tif")
    assert (
        np.median(correlations(result.fluorescence[:, FIRING], shallow.traces[kept, FIRING])) > 0.95
    )


@pytest.mark.slow
def test_an_interrupted_analysis_resumes_to_the_same_result(shallow, tmp_path, monkeypatch):
    monkeypatch.setattr(alignment, "_STRETCH_PIXELS", 128 * 128 * 128)
    frames = shallow.frames[np.delete(np.arange(513), 40)]  # the slip must be carried on too
    options = shallow.save(tmp_path, frames)
    (whole,) = deep2live.analyse(tmp_path / "movie.tif", tmp_path / "whole", **options)
    read, ordered = [], Passes._ordered
    monkeypatch.setattr(Passes, "_ordered", lambda *a: read.append(a[1]) or ordered(*a))

    for share in (0.1, 0.5, 0.9):

        def interrupt(done, total, share=share):
            if done > share * total:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            deep2live.analyse(
                tmp_path / "movie.tif", tmp_path / "o", on_progress=interrupt, **options
            )
        assert not (tmp_path / "o").exists()
    read.clear()
    (resumed,) = deep2live.analyse(tmp_path / "movie.tif", tmp_path / "o", **options)
    assert len(read) == 16  # for the reference alone
    assert np.array_equal(resumed.mean, whole.mean)
    assert np.array_equal(resumed.unsmoothed, whole.unsmoothed)


@pytest.mark.slow
def test_a_long_recording_has_no_seams(shallow, found, tmp_path, monkeypatch):
    monkeypatch.setattr("deep2live.analysis.cell_traces._BLOCK_FRAMES", 300)
    monkeypatch.setattr("deep2live.analysis.cell_traces._OVERLAP_FRAMES", 200)
    in_blocks = shallow.analysed(tmp_path)
    assert abs(in_blocks.unsmoothed - found.unsmoothed).std() < 0.3 * np.median(found.noise)
    assert np.median(correlations(in_blocks.fluorescence, found.fluorescence)) > 0.98


def test_one_burst_without_times_or_sizes_is_analysed_with_notes(shallow, tmp_path):
    notes = []
    unknown = {"pixel_um": None, "frames_per_s": None, "on_note": notes.append}
    result = shallow.analysed(tmp_path, shallow.frames[:32], **unknown)
    assert all(option in " ".join(notes) for option in ("--pixel-um", "--frames-per-s"))
    assert {row["time_s"] for row in read_csv(result.path / "traces.csv")} == {""}
    assert np.isfinite(result.fluorescence).all()


def test_darkness_gives_no_cells_and_says_why(shallow, tmp_path):
    notes = []
    dark = np.random.default_rng(0).normal(shallow.calibration.dark, 4, (64, 128, 128)).astype("u2")
    result = shallow.analysed(tmp_path, dark, on_note=notes.append)
    assert (result.info.cell_count, len(read_csv(result.path / "traces.csv"))) == (0, 64)
    assert "Too little light" in " ".join(notes)


@pytest.mark.slow
def test_each_plane_of_a_session_has_its_own_folder_and_traces(rig, tmp_path):
    from deep2live.imaging.live_analysis import LiveAnalysis
    from deep2live.offline.export import export

    plan = "{z_plan: {range: 8, step: 8}, time_plan: {interval: 0.01, loops: 3}}"
    analysis = LiveAnalysis([deep2live.Roi(name="a", y=48, x=64, height=60, width=80)])
    session = recorded_by(start(rig, analysis, plan=plan, output=tmp_path / "s.zarr"))
    planes = deep2live.analyse(session.path, tmp_path / "out", rois=session.path)
    assert [plane.path.name for plane in planes] == ["z0", "z1"]
    for z, plane in enumerate(planes):
        assert np.array_equal(plane.times_s, session.frame_times_s[z::2].ravel())
        own, other = (session.image(i).ravel() for i in (z, 1 - z))
        assert (
            np.corrcoef(plane.mean.ravel(), own)[0, 1]
            > np.corrcoef(plane.mean.ravel(), other)[0, 1]
        )
    export(session, tmp_path / "s.csv")
    assert [bool(row["F a z1"]) for row in read_csv(tmp_path / "s.csv")] == [False, True] * 3


@pytest.mark.slow
def test_a_damaged_burst_leaves_its_rows_empty_and_is_named(recorded, tmp_path):
    copy = shutil.copytree(recorded, tmp_path / "s.zarr")
    sorted((copy / "raw/0").glob("c.*"))[-1].write_bytes(b"cut")
    with pytest.raises(Deep2LiveError, match="holds all that is intact, but bursts"):
        deep2live.analyse(copy, tmp_path / "out")
    result = deep2live.open_analysis(tmp_path / "out")
    is_lost = np.isnan(result.shifts_px[::32, 0])
    assert 0 < is_lost.sum() < len(is_lost)
    assert np.flatnonzero(is_lost).tolist() == result.info.lost_bursts
