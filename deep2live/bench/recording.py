"""Recording flat out, against pymmcore-plus's own engine on the same camera."""

import statistics
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from deep2live.bench.mock_rig import load_rig, set_frame_rate
from deep2live.bench.rows import Row
from deep2live.clock import now_s
from deep2live.hardware.rig import Rig
from deep2live.imaging.preparation import prepare
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings

_CHUNK_FRAMES = (1, 32)  # its default, and one burst like ours, which is quicker
_BACKENDS = {"tensorstore": "tensorstore", "acquire-zarr": "acquire_zarr"}  # and their modules
_NAME = "bench.ome.zarr"
_IN_RIG = "deep2live.bench.in_rig:"


class Race:
    """Ways to record one camera, which waits for its reader. Each gives its frames per second.

    The time runs from the first exposure until the last frame is on disk.
    """

    def __init__(self, rig: Rig, folder: Path) -> None:
        self._rig = rig
        self._folder = folder
        self._first = prepare(rig, Settings(method="mean", bursts=1))
        set_frame_rate(rig, 1e5)
        rig.call(f"{_IN_RIG}make_camera_wait")
        self._warm_up()

    def _warm_up(self) -> None:
        """The mock draws its frames anew after a fresh dark frame, and that must not be timed."""
        self._first = prepare(self._rig, self._first.settings, self._first)
        Run(self._first).wait()

    def ours(self, bursts: int) -> float:
        self._warm_up()
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            settings = self._first.settings.but(bursts=bursts, output=Path(scratch) / _NAME)
            with Run(prepare(self._rig, settings, self._first)) as run:
                while run.recording:
                    time.sleep(0.01)
                end_s = now_s()
        return self._frames_per_s(bursts, end_s)

    def mda(self, bursts: int, backend: str, chunk_frames: int) -> float:
        return self._in_rig(bursts, "record_with_mda", backend, chunk_frames)

    def bare(self, bursts: int) -> float:
        return self._in_rig(bursts, "write_bare", self._first.pattern_count, None)

    def bare_and_checked(self, bursts: int) -> float:
        calibration = self._first.reconstructor.calibration
        return self._in_rig(bursts, "write_bare", self._first.pattern_count, calibration)

    def _in_rig(self, bursts: int, function: str, *options: object) -> float:
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            job = *options, bursts * self._first.pattern_count, Path(scratch) / _NAME
            end_s = self._rig.call(f"{_IN_RIG}{function}", self._rig.ticket(), *job)
        return self._frames_per_s(bursts, end_s)

    def _frames_per_s(self, bursts: int, end_s: float) -> float:
        start_s = float(self._rig.call(f"{_IN_RIG}sequence_start_s"))
        return bursts * self._first.pattern_count / (end_s - start_s)


def recording(folder: Path, side_px: int, burst_count: int, rounds: int) -> list[Row]:
    """The MDA engine gets whichever of its back ends is quicker in a short trial."""
    backends = [
        name for name, module in _BACKENDS.items() if find_spec("ome_writers") and find_spec(module)
    ]
    trial_bursts = max(burst_count // 20, 1)
    with load_rig(side_px) as rig:
        race = Race(rig, folder)
        rivals = {
            chunk: max(backends, key=partial(race.mda, trial_bursts, chunk_frames=chunk))
            for chunk in (_CHUNK_FRAMES if backends else ())
        }
        ways = [race.ours, race.bare, race.bare_and_checked]
        ways += [partial(race.mda, backend=name, chunk_frames=c) for c, name in rivals.items()]
        rates = [[way(burst_count) for way in ways] for _ in range(rounds)]
    ours, bare, checked, *theirs = map(statistics.median, zip(*rates, strict=True))
    work = f"Recording {side_px} x {side_px}, order check on"
    rows = [
        Row(work, ours, "frames/s", rate, f"MDA engine on {backend}, {chunk} per chunk.")
        for (chunk, backend), rate in zip(rivals.items(), theirs, strict=True)
    ] or [Row(work, ours, "frames/s", note="The alternative needs the `bench` extra.")]
    limits = {
        "Its limit: the camera and the raw writes alone": (bare, "No buffer, check, log or image."),
        "The same with the order check": (checked, "No buffer, log or image."),
    }
    best = theirs[-1] if theirs else None
    return rows + [Row(name, rate, "frames/s", best, note) for name, (rate, note) in limits.items()]
