"""Seeded faults on simulated bursts. DEEP2LIVE_THOROUGH=1 runs the counts that the docs quote."""

import itertools
from functools import cache

import numpy as np
import pytest

from deep2live import Reconstructor
from deep2live.calibration.order import OrderTracker, PatternMatcher, Verdict
from deep2live.calibration.patterns import PatternDesign
from deep2live.physics import anatomy
from deep2live.simulation.evaluation import score
from deep2live.simulation.experiment import Experiment

from helpers import THOROUGH

COUNTED = np.arange(32)
FAULTS = ["wrong start", "lost", "doubled", "dark first", "stopped"]


@cache
def tools(depth_sl):
    experiment = Experiment(depth_sl, shape=(192, 192) if THOROUGH else (96, 96))
    return experiment, PatternMatcher(experiment.calibration), Reconstructor(experiment.calibration)


class Camera:
    """Fresh noise on any sequence of patterns; -1 is a dark frame."""

    def __init__(self, depth_sl, seed, kind=None):
        experiment, self.matcher, self.reconstruct = tools(depth_sl)
        self.rng, rig = np.random.default_rng(seed), experiment.rig
        kind = kind or list(anatomy.KINDS)[seed // 5 % len(anatomy.KINDS)]
        volume = experiment.draw(kind, self.rng).render(experiment.view)
        photons = rig.model.project(rig.excitation, volume)
        self._photons = np.concatenate(
            [photons * experiment.brightest_photons / photons.max(), 0 * photons[:1]]
        )
        self.truth, self._sensor = rig.model.truth(volume), rig.camera

    def burst(self, order):
        return self._sensor.expose(self._photons[order], self.rng)


def true_orders(fault, rng):
    order, at = np.arange(64), rng.integers(1, 32)
    if fault == "wrong start":
        order += at
    elif fault == "lost":
        order[at:] += 1
    elif fault == "doubled":
        order[at:] -= 1
    elif fault == "stopped":  # and restarted for the next burst
        order[at - 1 : 32] = at - 1
    order %= 32
    if fault == "dark first":
        order[0] = -1
    return order.reshape(2, 32)


def run_fault(depth_sl, seed):
    """Whether the slip was flagged, whether in its own burst, and the next burst's loss in dB."""
    camera, tracker = Camera(depth_sl, seed), OrderTracker()
    orders = true_orders(FAULTS[seed % 5], camera.rng)
    bursts = [camera.burst(order) for order in orders]
    checks = [tracker.check(COUNTED, camera.matcher.weigh(burst)) for burst in bursts]
    after = score(camera.reconstruct.detailed(bursts[1], checks[1].order).image, camera.truth)
    clean = score(camera.reconstruct(bursts[1][np.argsort(orders[1])]), camera.truth)
    flags = [check.verdict is Verdict.SLIPPED for check in checks]
    return any(flags), flags[0], clean.psnr_db - after.psnr_db


def clean_verdicts(depths_sl, count):
    verdicts = []
    for seed, depth_sl in zip(range(count // 10), itertools.cycle(depths_sl)):
        camera, tracker = Camera(depth_sl, 5 * seed), OrderTracker()
        verdicts += [
            tracker.check(COUNTED, camera.matcher.weigh(camera.burst(COUNTED))).verdict
            for _ in range(10)
        ]
    return verdicts


def test_every_slip_is_flagged_and_the_next_burst_is_right():
    results = np.array([run_fault(2 + seed % 3, seed) for seed in range(200 if THOROUGH else 25)])
    print(
        "flagged, flagged at once:", results[:, :2].sum(axis=0), "worst loss:", results[:, 2].max()
    )
    assert results[:, 0].all()
    assert results[:, 2].max() < 1


def test_clean_bursts_raise_no_flag():
    verdicts = clean_verdicts([2, 3, 4], 1000 if THOROUGH else 100)
    print("verified:", verdicts.count(Verdict.VERIFIED), "of", len(verdicts))
    assert Verdict.SLIPPED not in verdicts
    assert verdicts.count(Verdict.VERIFIED) >= 0.9 * len(verdicts)  # a lone bead gives "unknown"


def test_at_six_scattering_lengths():
    results = np.array([run_fault(6, seed) for seed in range(100 if THOROUGH else 10)])
    verdicts = clean_verdicts([6], 500 if THOROUGH else 50)
    print(
        "flagged:",
        results[:, 0].sum(),
        "of",
        len(results),
        "within 1 dB:",
        (results[:, 2] < 1).sum(),
    )
    print({verdict.name: verdicts.count(verdict) for verdict in Verdict})
    assert results[:, 0].mean() >= 0.8
    assert Verdict.SLIPPED not in verdicts


@pytest.mark.parametrize("count", [8, 16, 32])
@pytest.mark.parametrize("photons", [0, 20])
def test_light_without_patterns_is_unknown_and_never_flagged(count, photons):
    experiment = Experiment(shape=(48, 48), design=PatternDesign(count=count))
    matcher, tracker, rng = (
        PatternMatcher(experiment.calibration),
        OrderTracker(),
        np.random.default_rng(0),
    )
    for _ in range(300):
        burst = experiment.rig.camera.expose(np.full((count, 48, 48), photons), rng)
        assert tracker.check(np.arange(count), matcher.weigh(burst)).verdict is Verdict.UNKNOWN


def test_a_dmd_that_never_moves_is_noticed():
    camera = Camera(4, 10, "vessels")
    check = OrderTracker().check(COUNTED, camera.matcher.weigh(camera.burst(np.full(32, 7))))
    assert check.dmd_stopped
    assert (check.order == 7).all()


def test_a_frame_counter_flags_a_loss_without_any_image():
    counted = (COUNTED + (COUNTED >= 9)) % 32
    check = OrderTracker().check(counted, None)
    assert check.verdict is Verdict.SLIPPED
    assert np.array_equal(check.order, counted)


def test_a_burst_that_lost_a_frame_still_gives_a_good_image():
    camera = Camera(4, 10)
    order = (COUNTED + (COUNTED >= 9)) % 32
    repaired = camera.reconstruct.detailed(camera.burst(order), order).image
    clean = camera.reconstruct(camera.burst(COUNTED))
    assert score(repaired, camera.truth).psnr_db > score(clean, camera.truth).psnr_db - 1.5
    assert repaired.sum() == pytest.approx(clean.sum(), rel=0.1)
