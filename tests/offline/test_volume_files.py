"""De-scattering saved z-stacks."""

import numpy as np
import pytest
import tifffile

from deep2live import VolumeReconstructor, open_session
from deep2live.errors import InputError
from deep2live.offline.driver import carry_out
from deep2live.offline.stacks import StackJob
from deep2live.sources.files import open_source

from helpers import cli, flip_a_bit, interrupt_at, start


@pytest.fixture(scope="module")
def stack():
    y, x = np.ogrid[:40, :52]
    light = 40 * np.exp(-((y - x / 2 - np.arange(6)[:, None, None]) ** 2) / 8) + 3
    return (np.random.default_rng(0).poisson(light) + 100).astype(np.uint16)


def run_job(path, output, plane_axis=None):
    carry_out(StackJob(path, plane_axis=plane_axis), output)
    with open_source(output) as source:
        return source.frames(), (source.pixel_um, source.step_um)


IMAGEJ = {"imagej": True, "resolution": (4, 4)}
NANOMETRES = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 2}


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif"])
@pytest.mark.parametrize(
    ("options", "metadata", "voxel_um"),
    [
        (IMAGEJ, {"unit": "micron", "spacing": 2}, (0.25, 2)),
        (IMAGEJ, {"unit": "um"}, (0.25, 1)),
        ({"ome": True}, NANOMETRES, (0.25, 2)),
        ({"ome": True}, {"PhysicalSizeX": 0.25}, (0.25, None)),
        ({"compression": "zlib", "byteorder": ">"}, {}, (None, None)),
    ],
)
def test_the_voxel_size_is_used_and_carried(stack, tmp_path, name, options, metadata, voxel_um):
    tifffile.imwrite(tmp_path / "é in.tif", stack, metadata={"axes": "ZYX"} | metadata, **options)
    result, written_um = run_job(tmp_path / "é in.tif", tmp_path / name)
    assert written_um == voxel_um
    expected = VolumeReconstructor()(stack, pixel_um=voxel_um[0], step_um=voxel_um[1])
    assert np.array_equal(result, expected)


def test_several_stacks_are_kept_apart(stack, tmp_path):
    pair = np.stack([stack, stack[:, ::-1]], axis=1)
    expected = np.concatenate([VolumeReconstructor()(pair[:, channel]) for channel in (0, 1)])
    tifffile.imwrite(tmp_path / "in.tif", pair, imagej=True, metadata={"axes": "ZCYX"})
    carry_out(StackJob(tmp_path / "in.tif"), tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert (file.is_imagej, file.series[0].axes) == (True, "ZCYX")
        assert np.array_equal(np.concatenate(file.asarray().swapaxes(0, 1)), expected)
    np.save(tmp_path / "in.npy", pair)
    with pytest.raises(InputError, match="--plane-axis"):
        run_job(tmp_path / "in.npy", tmp_path / "b.tif")
    assert np.array_equal(run_job(tmp_path / "in.npy", tmp_path / "b.tif", 0)[0], expected)


def test_an_interrupted_volume_resumes_after_its_last_whole_stack(stack, tmp_path):
    stacks = np.stack([stack, stack[:, ::-1], stack[:, :, ::-1]])
    np.save(tmp_path / "in.npy", stacks)
    job, output = StackJob(tmp_path / "in.npy", plane_axis=1), tmp_path / "out.zarr"
    with pytest.raises(KeyboardInterrupt):
        carry_out(job, output, on_progress=interrupt_at(8))
    assert carry_out(job, output).resumed_from == 6
    expected = list(map(VolumeReconstructor(), stacks))
    assert np.array_equal(open_session(output).reconstruction[:, 0], expected)


def test_the_progress_through_deep_stacks_never_goes_back(stack, tmp_path):
    np.save(tmp_path / "in.npy", np.stack([np.concatenate([stack, stack])] * 2))
    job, counts = StackJob(tmp_path / "in.npy", plane_axis=1), []
    carry_out(job, tmp_path / "out.zarr", on_progress=lambda done, _: counts.append(done))
    assert (counts, counts[-1]) == (sorted(counts), 24)


def test_the_command_says_what_it_assumed_and_overwrites_nothing(stack, tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", stack)
    arguments = "volume", source, "-o", tmp_path / "out.tif", "--step-um", -2, "--depth-um", 50
    assert "0.17 µm is assumed" in cli(*arguments).stderr
    expected = VolumeReconstructor()(stack, step_um=-2, depth_um=50)
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), expected)
    assert "already exists" in cli(*arguments, status=1).stderr


@pytest.mark.parametrize(("faulty", "kept"), [(0, []), (1, ["out.zarr.partial"])])
def test_a_failure_leaves_no_output_and_keeps_only_finished_stacks(stack, tmp_path, faulty, kept):
    broken = np.stack([stack, stack]).astype(float)
    broken[faulty, 2, 3, 4] = np.nan
    np.save(tmp_path / "in.npy", broken)
    with pytest.raises(InputError, match="NaN"):
        run_job(tmp_path / "in.npy", tmp_path / "out.zarr", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npy", *kept]


@pytest.mark.slow
def test_a_session_that_lost_a_plane_gives_the_others(rig, tmp_path):
    plan = "z_plan: {range: 3, step: 1}"
    start(rig, plan=plan, pattern_count=1, output=tmp_path / "s.zarr").wait()
    flip_a_bit(min((tmp_path / "s.zarr/raw/0").glob("c*")))
    outcome = carry_out(StackJob(tmp_path / "s.zarr"), tmp_path / "out.tif")
    is_intact = np.isfinite(tifffile.imread(tmp_path / "out.tif")).all(axis=(1, 2))
    assert np.flatnonzero(~is_intact).tolist() == outcome.lost
    assert is_intact.sum() == 3
