import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if sys.platform == "linux" and "DISPLAY" not in os.environ:
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

import pytest
from hypothesis import settings

from deep2live import open_session
from deep2live.acquisition.microscope import Microscope
from deep2live.hardware.mock.bench import Bench, Faults
from deep2live.hardware.rig import Rig
from deep2live.simulation.experiment import Experiment

from helpers import small_profile

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DEEP2LIVE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def mock_rig(tmp_path):
    """Opens small, quick mock rigs. No test may end with the light on."""
    opened = []

    def open_rig(extra="", **properties):
        rig = Rig.open(small_profile(tmp_path, extra, **properties))
        opened.append((rig, Bench.latest))
        return rig

    yield open_rig
    left_on = [bench.shutter_open for _, bench in opened]
    for rig, _ in opened:
        rig.close()
    assert not any(left_on)


@pytest.fixture
def microscope(mock_rig):
    return Microscope(mock_rig())


@pytest.fixture
def record(tmp_path):
    def run(microscope, bursts, name="run.zarr", **faults):
        Bench.latest.faults = Faults(**faults)
        microscope.start(bursts, output=tmp_path / name).wait()
        return open_session(tmp_path / name)

    return run


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Five bursts, of which the third lost a frame. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("recorded")
    with Rig.open(small_profile(folder)) as rig:
        microscope = Microscope(rig)
        Bench.latest.faults = Faults(lose_frames={80})
        microscope.start(5, output=folder / "s.zarr").wait()
    return folder / "s.zarr"


@pytest.fixture(scope="session")
def experiment():
    return Experiment(depth_sl=4, shape=(96, 128))


@pytest.fixture(scope="session")
def shot(experiment):
    return next(experiment.fresh_specimens("vessels", seed=1))
