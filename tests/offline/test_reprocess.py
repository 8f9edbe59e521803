import itertools
import sys

import numpy as np
import pytest
import tifffile

from deep2live import Reconstructor, open_session, save_calibration
from deep2live.errors import InputError
from deep2live.files import exclusive
from deep2live.offline.bursts import BurstJob
from deep2live.offline.driver import carry_out

from helpers import interrupt_at


@pytest.fixture(scope="module")
def archive(experiment, tmp_path_factory):
    """Twenty bursts as one long stack, from which frame 300 was lost; and their true images."""
    folder = tmp_path_factory.mktemp("archive")
    frames = np.concatenate(
        [s.burst for s in itertools.islice(experiment.time_series("vessels", 1), 21)]
    )
    kept = np.delete(np.arange(641), 300)
    tifffile.imwrite(folder / "frames.tif", frames[kept])
    save_calibration(experiment.calibration, folder / "cal.zarr")
    reconstruct = Reconstructor(experiment.calibration)
    images = [
        reconstruct.detailed(frames[burst], burst % 32).image for burst in kept.reshape(20, 32)
    ]
    return BurstJob(folder / "frames.tif", folder / "cal.zarr"), np.array(images)


def test_imported_bursts_get_the_order_check(archive, tmp_path):
    job, expected = archive
    assert carry_out(job, tmp_path / "out.tif").flagged == [9]
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["out.tif"]


def test_an_interrupted_job_resumes_where_it_was(archive, tmp_path):
    job, expected = archive
    with pytest.raises(KeyboardInterrupt):
        carry_out(job, tmp_path / "out.zarr", on_progress=interrupt_at(16))
    assert not (tmp_path / "out.zarr").exists()
    with pytest.raises(InputError, match="other files or options"):
        carry_out(BurstJob(job.input, job.calibration, method="deep"), tmp_path / "out.zarr")
    outcome = carry_out(job, tmp_path / "out.zarr")
    assert (outcome.resumed_from, outcome.flagged) == (16, [9])
    assert np.array_equal(open_session(tmp_path / "out.zarr").reconstruction[:, 0, 0], expected)


def test_offline_results_equal_the_live_ones(recorded, tmp_path):
    carry_out(BurstJob(recorded), tmp_path / "out.zarr")
    assert np.array_equal(
        open_session(tmp_path / "out.zarr").reconstruction, open_session(recorded).reconstruction
    )


def test_nothing_is_overwritten_or_written_twice(archive, tmp_path):
    (tmp_path / "old.tif").write_text("precious")
    with pytest.raises(InputError, match="already exists"):
        carry_out(archive[0], tmp_path / "old.tif")
    assert (tmp_path / "old.tif").read_text() == "precious"
    with exclusive(tmp_path / "new.tif"), pytest.raises(InputError, match="Another run"):
        carry_out(archive[0], tmp_path / "new.tif")


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_cluster_that_loses_a_worker_gives_the_same_images(archive, tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("deep2live.offline.driver._BLOCK_BURSTS", 1)
    job, expected = archive
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        victim = cluster.workers[0].process.process._process

        def kill_one(done, _):
            if done == 3:
                victim.kill()

        carry_out(job, tmp_path / "out.tif", cluster.scheduler_address, kill_one)
        assert victim.exitcode == (-15 if sys.platform == "win32" else -9)  # as `kill` ends it
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), expected)
