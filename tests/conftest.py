import os
import sys
import tempfile
from collections import Counter

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process compiles deep2live again
if sys.platform == "linux" and "DISPLAY" not in os.environ:
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

import pytest
from hypothesis import settings

from deep2live.hardware.rig import Rig
from deep2live.simulation.experiment import Experiment

from helpers import THOROUGH, Table, recorded_by, small_profile, start

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Plain `pytest` leaves the slow tests out. With a path, such as `tests`, it runs them too."""
    config.addinivalue_line("markers", "slow: a longer test of a feature that a quick one covers")
    config.addinivalue_line("markers", "slow_after(count): the cases after that many are slow")
    config.addinivalue_line("markers", "thorough_after(count): later cases need DEEP2LIVE_THOROUGH")
    if config.args_source is config.ArgsSource.TESTPATHS and not config.option.markexpr:
        config.option.markexpr = "not slow"


def later_cases(items, marker_name):
    """Those that come after the number of a test's cases that its marker states."""
    cases_seen = Counter()
    for item in items:
        if marker := item.get_closest_marker(marker_name):
            cases_seen[item.function] += 1
            if cases_seen[item.function] > marker.args[0]:
                yield item


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in later_cases(items, "slow_after"):
        item.add_marker("slow")
    for item in later_cases(items, "thorough_after"):
        item.add_marker(pytest.mark.skipif(not THOROUGH, reason="set DEEP2LIVE_THOROUGH to 1"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DEEP2LIVE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # Rigs are locked there, and tests that run side by side load the same adapters.
    os.environ["TMPDIR"] = tempfile.tempdir = str(tmp_path_factory.mktemp("locks"))
    os.environ["WIN_PD_OVERRIDE_COMMON_APPDATA"] = tempfile.tempdir  # their place on Windows


@pytest.fixture
def mock_rig(tmp_path):
    """Opens small, quick mock rigs. No test may end with the light on."""
    opened = []

    def open_rig(extra="", **properties):
        rig = Rig.open(small_profile(tmp_path, extra, **properties))
        opened.append(rig)
        return rig

    yield open_rig
    left_on = [Table(rig).shutter_open for rig in opened]
    for rig in opened:
        rig.close()
    assert not any(left_on)


@pytest.fixture
def rig(mock_rig):
    return mock_rig()


@pytest.fixture
def record(tmp_path):
    def run(rig, bursts, name="run.zarr", analysis=None, **faults):
        return recorded_by(start(rig, analysis, faults, bursts=bursts, output=tmp_path / name))

    return run


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Five bursts, of which the third lost a frame. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("recorded")
    with Rig.open(small_profile(folder)) as rig:
        start(rig, faults={"lose_frames": {80}}, bursts=5, output=folder / "s.zarr").wait()
    return folder / "s.zarr"


@pytest.fixture(scope="session")
def experiment():
    return Experiment(depth_sl=4, shape=(96, 128))


@pytest.fixture(scope="session")
def shot(experiment):
    return next(experiment.fresh_specimens("vessels", seed=1))
