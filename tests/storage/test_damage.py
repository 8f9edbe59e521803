"""Faulty copies of a session: each fault is named, and all that is intact can still be had."""

import json
import shutil

import numpy as np
import pytest
import tifffile

from deep2live import Reconstruction, Roi, load_calibration, open_session
from deep2live.calibration.order import Verdict
from deep2live.errors import StorageError
from deep2live.offline.measure import store_measurements
from deep2live.storage.additions import Additions, write_additions
from deep2live.storage.annotations import Annotations, Event, write_annotations, write_reference
from deep2live.storage.parts import relist
from deep2live.storage.rescue import RescuedSession
from deep2live.storage.session_format import BurstRecord, SessionInfo
from deep2live.storage.session_writer import SessionWriter

from helpers import ROOT, cli_here, flip_a_bit

FIXTURES = ROOT / "tests/fixtures"
BURST_COUNT = 10  # four to a file
NOTES = Annotations(
    notes="Maus 7, ΔF/F",
    events=(Event(time_s=0.5, label="puff"),),
    rois=(Roi(name="cell", y=16, x=20, height=8, width=8),),
)


def write_session(path, seed=0, midway=lambda: None):
    """One with every kind of part, the last of them unknown to the storage layer."""
    rng, calibration = (
        np.random.default_rng(seed),
        load_calibration(FIXTURES / "v1/calibration.zarr"),
    )
    info = SessionInfo(
        pattern_count=8,
        shape=(32, 48),
        pixel_um=0.33,
        channel="GFP",
        software="test",
        method="deep",
        backend="numpy",
        model_sha256=None,
        settings={"exposure_ms": 10, "em_gain": 300, "laser_unit": "mW"},
    )
    writer = SessionWriter.create(path, info, calibration)
    for index in range(BURST_COUNT):
        times_s = [0.005 + 0.01 * (8 * index + np.arange(8))] * 3
        record = BurstRecord(np.arange(8), Verdict.VERIFIED, 0, *times_s, (5, 6, 7), 20 + index)
        burst = rng.poisson(calibration.patterns + calibration.dark).astype(np.uint16)
        writer.append([record], [burst])
        image = burst.mean(axis=0, dtype=np.float32)
        writer.store({index: Reconstruction(image, image, 1)})
        if index == 5:
            write_annotations(path, Annotations(notes="early"))
            midway()
    writer.keep_leftover(burst[:3], np.arange(3))
    write_annotations(path, NOTES)
    write_reference(path, image)
    store_measurements(open_session(path))
    (path / "log/run.log").write_text("The light is off.\n")
    (path / "later").mkdir()
    (path / "later/table.csv").write_text("a,b\n1,2\n")
    writer.close()
    return path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A session, beside `early.zarr`, which is a copy of it from the middle of the recording."""
    path = tmp_path_factory.mktemp("original") / "s.zarr"
    return write_session(path, midway=lambda: shutil.copytree(path, path.with_name("early.zarr")))


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy.zarr")


def files_of(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def each_file_harmed(session, harm):
    """Yields the name of each file in turn, while that one is harmed."""
    rng = np.random.default_rng(0)
    for name in files_of(session):
        content = (session / name).read_bytes()
        if harm == "removed":
            (session / name).unlink()
        else:
            (session / name).write_bytes(content[: rng.integers(len(content))])
        yield name
        (session / name).write_bytes(content)


def test_inspect_tells_what_was_recorded(copy):
    write_additions(copy, Additions(notes="it woke up"))
    status, text = cli_here("inspect", copy)
    assert status == 0
    for line in [
        "10 bursts of 8 x 32 x 48 in 0.8 s",
        "Settings: channel GFP, exposure 10 ms, EM gain 300, laser 20 to 29 mW, pixels of 0.33 um",
        "Stage: x 7, y 6, z 5 um",
        "Notes: Maus 7, ΔF/F",
        "Added later: it woke up",
        "Events: puff at 0.500 s",
        "Complete, and every checksum is right.",
    ]:
        assert line in text


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("harm", ["removed", "truncated"])
def test_any_harmed_file_is_named_and_every_intact_burst_exports(original, copy, tmp_path, harm):
    frames, rescued_from_cut_files = open_session(original).raw[:, :, 0], 0
    for number, name in enumerate(each_file_harmed(copy, harm)):
        status, text = cli_here("inspect", copy)
        assert (status, "Complete" in text) == (1, False), name
        assert f"Problem: {name} is" in text

        output = tmp_path / f"{number}.ome.tif"
        status, text = cli_here("export", copy, "--raw", "-o", output)
        exported = tifffile.imread(output)
        lost = [i for i in range(BURST_COUNT) if not np.array_equal(exported[i], frames[i])]
        assert not exported[lost].any()
        assert name in text
        if name.startswith("raw/0/c."):
            in_file = [i for i in range(BURST_COUNT) if i // 4 == int(name.split(".")[1])]
            assert (status, lost) == (1, in_file[-len(lost) :])
            assert lost == open_session(copy).damage()["raw"]
            rescued_from_cut_files += len(in_file) - len(lost)
        else:
            assert (status, lost) == (0, []), name
    assert number > 30
    assert (rescued_from_cut_files > 0) == (harm == "truncated")


def test_an_export_of_the_images_leaves_the_lost_ones_blank(original, copy, tmp_path):
    (copy / "reconstruction/0/c.1.0.0.0.0").unlink()
    status, text = cli_here("export", copy, "-o", tmp_path / "images.ome.tif")
    assert (status, "images of bursts 4-7 are lost" in text) == (1, True)
    expected = open_session(original).reconstruction[:, 0, 0]
    expected[4:8] = np.nan
    assert np.array_equal(tifffile.imread(tmp_path / "images.ome.tif"), expected, equal_nan=True)


def test_every_stale_file_is_named(original, copy):
    early = original.with_name("early.zarr")
    stale = [n for n in files_of(early) if (early / n).read_bytes() != (copy / n).read_bytes()]
    assert {"analysis/zarr.json", "log/frames/c.0.0.0", "raw/0/c.1.0.0.0.0"} < set(stale)
    for name in stale:
        shutil.copy(early / name, copy / name)
        status, text = cli_here("inspect", copy)
        assert status == 1
        assert ("did not end normally" if name == "zarr.json" else f"Problem: {name} is") in text
        rescued = RescuedSession(copy)
        assert rescued.burst_count == BURST_COUNT
        assert all(sorted(rescued.record(i).order) == [*range(8)] for i in range(BURST_COUNT))
        shutil.copy(original / name, copy / name)


def test_a_flipped_bit_in_any_file_is_noticed(original, copy):
    for name in files_of(copy):
        flip_a_bit(copy / name)
        assert cli_here("inspect", copy)[0] == 1, name
        shutil.copy(original / name, copy / name)


def test_another_sessions_frames_are_not_taken_for_this_ones(copy, tmp_path):
    other = write_session(tmp_path / "other.zarr", seed=1)
    shutil.copy(other / "raw/0/c.1.0.0.0.0", copy / "raw/0")
    assert "raw/0/c.1.0.0.0.0 is" in cli_here("inspect", copy)[1]
    rescued = RescuedSession(copy)
    assert [i for i in range(BURST_COUNT) if not rescued.burst(i).any()] == [4, 5, 6, 7]
    with pytest.raises(StorageError, match="frames of bursts 4-7 are lost"):
        rescued.require_nothing_lost(tmp_path / "out.tif")


def test_a_lost_part_is_never_read_as_one_that_was_not_recorded(copy):
    shutil.rmtree(copy / "calibration")
    with pytest.raises(StorageError, match="missing"):
        open_session(copy).calibration  # noqa: B018
    assert open_session(copy).burst(9).any()


def test_a_deliberate_change_is_listed_without_hiding_other_faults(copy):
    (copy / ".DS_Store").write_text("from a file browser")
    (copy / "later/table.csv").unlink()
    write_annotations(copy, Annotations(notes="added afterwards"))
    assert open_session(copy).faulty_files() == {"later/table.csv": "missing"}
    relist(copy, "later")
    assert open_session(copy).damage() == {}


def test_reconstruct_makes_every_image_that_it_can_and_names_the_rest(original, copy, tmp_path):
    def reconstruct(session, name):
        status, text = cli_here("reconstruct", session, "--method", "deep", "-o", tmp_path / name)
        return status, text, open_session(tmp_path / name).reconstruction[:, 0, 0]

    *_, expected = reconstruct(original, "whole.zarr")
    for part in ("analysis", "reconstruction", "log/support", "log/images"):
        shutil.rmtree(copy / part)
    (copy / "zarr.json").unlink()
    status, text, images = reconstruct(copy, "derived.zarr")
    assert (status, "analysis/zarr.json" in text) == (0, True)
    assert np.array_equal(images, expected)

    shutil.copytree(original / "analysis", copy / "analysis")
    flip_a_bit(copy / "raw/0/c.1.0.0.0.0")
    (lost,) = open_session(copy).damage()["raw"]
    status, text, images = reconstruct(copy, "raw.zarr")
    assert (status, f"bursts {lost} are lost" in text) == (1, True)
    expected[lost] = np.nan
    assert np.array_equal(images, expected, equal_nan=True)
    assert cli_here("inspect", tmp_path / "raw.zarr")[0] == 1


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_older_sessions_give_away_what_they_can(version, tmp_path):
    session = shutil.copytree(FIXTURES / version / "session.zarr", tmp_path / "s.zarr")
    status, text = cli_here("inspect", session)
    assert (status, "Complete" in text, "lists no parts" in text) == (0, False, True)
    for harm in ("removed", "truncated"):
        unnoticed = [
            n for n in each_file_harmed(session, harm) if cli_here("inspect", session)[0] == 0
        ]
        assert unnoticed == ["log/run.log"] * (version == "v2" and harm == "truncated")
    for part in ("calibration", "analysis/measurements"):
        (session / part).rename(tmp_path / "aside")
        assert f"Problem: {part}/" in cli_here("inspect", session)[1]
        (tmp_path / "aside").rename(session / part)
    lengths = session / "log/bursts/zarr.json"
    lengths.write_text(json.dumps(json.loads(lengths.read_text()) | {"shape": [2, 5]}))
    assert "log/bursts/zarr.json is stale" in cli_here("inspect", session)[1]
