import numpy as np
import pytest

import deep2live
from deep2live import Deep2LiveError, Roi
from deep2live.analysis import alignment
from deep2live.analysis.causal import CausalFit, LearntField
from deep2live.analysis.regions import Regions
from deep2live.storage.summary import summarise

import cortex
from helpers import recorded_by, small_profile, start, wait_until


@pytest.mark.slow
@pytest.mark.parametrize("frames_at_once", [1, 32])
def test_the_causal_fit_follows_cells_and_motion_that_it_has_not_seen(frames_at_once):
    film = cortex.film(2, 36, seed=1)
    bursts = [alignment.RawBurst(f, np.arange(32)) for f in np.split(film.frames[:384], 12)]
    learnt = LearntField(deep2live.Reconstructor(film.calibration), bursts, 18)
    start_px = film.path_px[:384].mean(axis=0)
    fit = CausalFit(learnt, Regions.from_labels(film.labels).moved(start_px))
    parts = np.arange(384, len(film.frames)).reshape(-1, frames_at_once)
    steps = [fit.step(film.frames[part], part % 32) for part in parts]
    traces, shifts_px = map(np.concatenate, zip(*steps, strict=True))
    firing = cortex.FIRING
    assert np.median(cortex.correlations(traces[:, firing], film.traces[384:, firing])) > 0.9
    assert cortex.rms_px(shifts_px + start_px - film.path_px[384:]) < 0.8
    risen = traces[-300:, cortex.STEPPING].mean() / traces[:190, cortex.STEPPING].mean()
    assert risen == pytest.approx(1.5, abs=0.12)


def test_cells_found_in_a_preview_are_traced_live_and_stored_as_analyse_would(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(alignment, "_STRETCH_FRAMES", 192)
    profile = small_profile(tmp_path, exposure_ms=12, Specimen="somata", SensorSize="160x160")
    drawn, samples = Roi(name="mine", y=30, x=30, height=20, width=20), []
    with deep2live.live(profile, rois=[drawn]) as run:
        run.subscribe_to_frames(samples.append)
        cells = run.find_cells()
        assert run.analysis.rois == (*cells, drawn)
        run.record(tmp_path / "s.zarr")
        wait_until(lambda: run.status().recorded_bursts >= 10)
        assert np.isfinite(run.analysis.traces()[2][0]).sum() > 100
    assert len(cells) >= 2
    assert samples[0].names == (*map(str, range(1, len(cells) + 1)), "mine")

    stored = deep2live.open_analysis(tmp_path / "s.zarr")
    (again,) = deep2live.analyse(tmp_path / "s.zarr", tmp_path / "again")
    assert stored.regions.names == samples[0].names
    for name in ("traces.csv", "cells.tif", "mean.tif", "spikes.csv"):
        assert (stored.path / name).read_bytes() == (again.path / name).read_bytes()
    assert not summarise(tmp_path / "s.zarr")["damaged"]

    live = {sample.time_s: sample.fluorescence for sample in samples}
    both = np.isin(stored.times_s, list(live))
    causal = np.array([live[time_s] for time_s in stored.times_s[both]])[:, :-1]
    assert both.mean() > 0.5
    offline = stored.fluorescence[both, :-1]
    assert np.median(abs(causal - offline)) < 0.1 * np.median(offline)
    busiest = offline.std(axis=0).argmax()
    assert cortex.correlations(causal, offline)[busiest] > 0.8


@pytest.mark.slow
def test_finding_cells_says_why_it_cannot(rig):
    with start(rig, method="mean") as run, pytest.raises(Deep2LiveError, match="deep2live method"):
        run.find_cells()
    with start(rig, bursts=3) as run, pytest.raises(Deep2LiveError, match=r"Run for longer|going"):
        run.find_cells()


@pytest.mark.slow
def test_a_step_of_several_bursts_stores_the_image_that_analyse_pools(rig, tmp_path):
    plan = "{z_plan: {range: 2, step: 2}, bursts_per_step: 3}"
    session = recorded_by(start(rig, plan=plan, output=tmp_path / "s.zarr"))
    planes = deep2live.analyse(session.path, tmp_path / "out")
    assert session.reconstruction.shape[:3] == (1, 1, 2)
    for z, plane in enumerate(planes):
        assert plane.info.frame_count == 96
        assert np.allclose(session.image(3 * z), plane.mean, atol=0.01 * plane.mean.max())
