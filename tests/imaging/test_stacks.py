"""Unpatterned z-stacks: acquiring them, and de-scattering saved ones."""

import json

import numpy as np
import pytest
import zarr

import deep2live
from deep2live import VolumeReconstructor, open_session
from deep2live.errors import Deep2LiveError, RigError
from deep2live.hardware.profile import DEVICE_CONFIGS
from deep2live.simulation.evaluation import score
from deep2live.sources.replay import Replay
from deep2live.storage.summary import summarise

from helpers import Table, cli, small_profile, start, wait_until

SHALLOW = {"Specimen": "twigs", "DepthSL": 1.5, "PeakPhotons": 100}
STACK = "z_plan: {range: 10, step: 1}"


def acquire(rig, folder, text=STACK):
    return start(rig, pattern_count=1, depth_um=70, output=folder / "s.zarr", plan=text)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("mode", ["slm-sequence", "software"])
def test_a_stack_is_stored_raw_and_descattered(mock_rig, tmp_path, mode):
    rig = mock_rig(f"dmd.mode = '{mode}'\nstages.settle_ms = 0", **SHALLOW)
    run = acquire(rig, tmp_path)
    run.wait()
    session, truth = open_session(tmp_path / "s.zarr"), Table(rig).imager.truth(5 * 0.002)
    assert session.raw.shape == session.reconstruction.shape == (1, 1, 11, 96, 128)
    assert (session.info.method, session.info.complete) == ("volume", True)
    assert run.status().flagged_bursts == 0
    raw, stored = session.raw[0, 0], zarr.open_array(session.path / "reconstruction/0")[0, 0]
    expected = VolumeReconstructor()(raw, pixel_um=0.33, step_um=1, depth_um=70)
    assert np.array_equal(stored, expected)
    assert np.array_equal(run.volume.descattered, expected)
    detailed = VolumeReconstructor().detailed(raw, pixel_um=0.33, step_um=1, depth_um=70)
    assert np.array_equal(session.uncertainty(5), detailed.uncertainty[5])
    assert np.array_equal(run.volume.uncertainty, detailed.uncertainty)
    assert score(stored[5], truth).psnr_db > score(raw[5] - 300.0, truth).psnr_db + 4


@pytest.mark.slow
def test_a_rig_without_a_dmd_records_stacks_unasked_and_refuses_patterns(tmp_path):
    lines = (DEVICE_CONFIGS / "mock.cfg").read_text().splitlines()
    config, plan = tmp_path / "plain.cfg", tmp_path / "plan.yaml"
    config.write_text("\n".join(line for line in lines if "DMD" not in line))
    plan.write_text("z_plan: {range: 3, step: 1}\ntime_plan: {interval: 0, loops: 2}")
    with pytest.raises(RigError, match="--unpatterned"), deep2live.live(config):
        pass
    options = "--rig", config, "--plan", plan, "--unpatterned", "--depth-sl", 0.5
    (name,) = json.loads(cli("live", *options, "--json", cwd=tmp_path).stdout)["sessions"]
    assert name.startswith("plan-")
    summary = summarise(tmp_path / name)
    assert (summary["bursts"], summary["reconstructed"], summary["plane_count"]) == (8, 8, 4)
    assert open_session(tmp_path / name).raw[1].max() > 1000


@pytest.mark.slow
def test_each_stack_of_a_time_lapse_is_ready_before_the_next(mock_rig, tmp_path):
    text = "z_plan: {range: 2, step: 1}\ntime_plan: {interval: 600, loops: 2}"
    rig = mock_rig("stages.deeper = '-z'", **SHALLOW)
    with acquire(rig, tmp_path, text) as run:
        wait_until(lambda: run.volume)
        assert run.capturing
        assert not Table(rig).shutter_open
        assert run.volume.geometry.step_um == -1
        assert len(open_session(tmp_path / "s.zarr").reconstruction) == 1


@pytest.mark.slow
def test_a_stack_that_was_cut_short_keeps_its_planes(mock_rig, tmp_path):
    with acquire(mock_rig(**SHALLOW), tmp_path, "z_plan: {range: 100, step: 1}") as run:
        wait_until(lambda: run.status().bursts >= 3)
    session = open_session(tmp_path / "s.zarr")
    assert 3 <= session.burst_count == len(session.support) == len(run.volume.raw) < 101
    assert not session.damage()


@pytest.mark.slow
def test_replaying_and_reprocessing_repeat_the_volume(tmp_path):
    (plan := tmp_path / "plan.yaml").write_text("z_plan: {range: 4, step: 1}")
    rig, path = small_profile(tmp_path, **SHALLOW), tmp_path / "s.zarr"
    with deep2live.live(rig, output=path, plan=plan, unpatterned=True, depth_um=20) as run:
        run.wait()
    start(Replay(open_session(path), np.inf), output=tmp_path / "again.zarr").wait()
    cli("volume", path, "-o", tmp_path / "out.zarr")
    for name in ("again.zarr", "out.zarr"):
        copy = open_session(tmp_path / name)
        assert np.array_equal(copy.reconstruction[0, 0], run.volume.descattered)
        assert (copy.info.pixel_um, copy.info.step_um, copy.info.simulated) == (0.33, 1, True)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("extra", "text", "message"),
    [
        ("", "z_plan: {relative: [0, 1, 5]}", "even steps"),
        ("dmd.mode = 'external'", STACK, "every mirror"),
    ],
)
def test_what_cannot_work_is_refused_in_the_dark(mock_rig, tmp_path, extra, text, message):
    with pytest.raises(Deep2LiveError, match=message):
        acquire(mock_rig(extra), tmp_path, text)
    assert not (tmp_path / "s.zarr").exists()
