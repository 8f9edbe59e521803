"""Seeded faults on simulated bursts. DEEP2LIVE_THOROUGH=1 runs the counts that the docs quote."""

import itertools
from functools import cache

import numpy as np
import pytest

from deep2live import Reconstructor
from deep2live.calibration.order import OrderTracker, PatternMatcher, Verdict
from deep2live.calibration.patterns import PatternDesign
from deep2live.physics import anatomy
from deep2live.physics.life import Life
from deep2live.simulation.evaluation import score
from deep2live.simulation.experiment import Experiment
from deep2live.simulation.rig import FRAME_S

from helpers import THOROUGH

COUNTED = np.arange(32)
FAULTS = ["wrong start", "lost", "doubled", "dark first", "stopped"]
STILL, AWAKE = Life(), Life.awake()
still_and_awake = pytest.mark.parametrize("life", [STILL, AWAKE], ids=["still", "awake"])


@cache
def tools(depth_sl, life):
    # The rates in the docs are for 192 pixels. A still specimen keeps them on a quarter of that.
    side_px = 96 if life is STILL and not THOROUGH else 192
    experiment = Experiment(depth_sl, shape=(side_px, side_px), life=life)
    return experiment, PatternMatcher(experiment.calibration), Reconstructor(experiment.calibration)


class Camera:
    """Fresh noise on any sequence of patterns; -1 is a dark frame."""

    def __init__(self, depth_sl, seed, kind=None, life=STILL):
        experiment, self.matcher, self.reconstruct = tools(depth_sl, life)
        self.rng, self._rig = np.random.default_rng(seed), experiment.rig
        kind = kind or list(anatomy.KINDS)[seed // 5 % len(anatomy.KINDS)]
        self._specimen = experiment.bring_to_life(experiment.draw(kind, self.rng), seed)
        self._times_s = FRAME_S * COUNTED
        self._first = self._rig.expected_light(self._specimen, self._times_s, COUNTED)
        self._power = experiment.brightest_photons / self._first.max()

    def burst(self, order):
        specimen, life = self._specimen, self._specimen.life
        self._times_s = times_s = self._times_s + 32 * FRAME_S
        if life is STILL:
            light = self._first[order]
        else:
            light = self._rig.expected_light(specimen, times_s, order)
        laser = self._power * (order >= 0) * (1 + life.flicker * self.rng.standard_normal(32))
        return self._rig.flaws.expose(self._rig.camera, light * laser[:, None, None], self.rng)

    @property
    def truth(self):
        path_px = self._specimen.displacement_px(self._times_s)
        return self._rig.model.truth(self._specimen.mean(self._times_s, path_px))

    def check(self, tracker, burst):
        return tracker.check(COUNTED, self.matcher.weigh(burst, tracker.expected(COUNTED)))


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


def run_fault(depth_sl, seed, life):
    """Whether the slip was flagged, whether in its own burst, and the next burst's loss in dB."""
    camera, tracker = Camera(depth_sl, seed, life=life), OrderTracker()
    orders = true_orders(FAULTS[seed % 5], camera.rng)
    bursts = [camera.burst(order) for order in orders]
    checks = [camera.check(tracker, burst) for burst in bursts]
    after = score(camera.reconstruct.detailed(bursts[1], checks[1].order).image, camera.truth)
    clean = score(camera.reconstruct.detailed(bursts[1], orders[1]).image, camera.truth)
    flags = [check.verdict is Verdict.SLIPPED for check in checks]
    return any(flags), flags[0], clean.psnr_db - after.psnr_db


def clean_verdicts(depths_sl, count, life):
    verdicts = []
    for seed, depth_sl in zip(range(count // 10), itertools.cycle(depths_sl)):
        camera, tracker = Camera(depth_sl, 5 * seed, life=life), OrderTracker()
        verdicts += [camera.check(tracker, camera.burst(COUNTED)).verdict for _ in range(10)]
    return verdicts


@pytest.mark.slow_after(1)
@still_and_awake
def test_every_slip_is_flagged_and_the_next_burst_is_right(life):
    results = np.array(
        [run_fault(2 + seed % 3, seed, life) for seed in range(200 if THOROUGH else 25)]
    )
    print(
        "flagged, flagged at once:", results[:, :2].sum(axis=0), "worst loss:", results[:, 2].max()
    )
    # A DMD that stops within a few frames can hide on faint twigs under other planes' light.
    assert results[:, 0].mean() >= (1 if life is STILL else 0.995)
    assert results[:, 2].max() < 1


@pytest.mark.slow_after(1)
@still_and_awake
def test_clean_bursts_raise_no_flag(life):
    verdicts = clean_verdicts([2, 3, 4], 1000 if THOROUGH else 100, life)
    print("verified:", verdicts.count(Verdict.VERIFIED), "of", len(verdicts))
    assert Verdict.SLIPPED not in verdicts
    assert verdicts.count(Verdict.VERIFIED) >= 0.9 * len(verdicts)  # a lone bead gives "unknown"


@pytest.mark.slow
@pytest.mark.thorough_after(1)
@still_and_awake
def test_at_six_scattering_lengths(life):
    results = np.array([run_fault(6, seed, life) for seed in range(100 if THOROUGH else 10)])
    verdicts = clean_verdicts([6], 500 if THOROUGH else 50, life)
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


@pytest.mark.slow_after(1)
@pytest.mark.thorough_after(4)
@pytest.mark.parametrize("count", [8, 16, 32])
@pytest.mark.parametrize("photons", [20, 0])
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


@pytest.mark.parametrize("shift_px", [3, 7])
@pytest.mark.parametrize("fault", ["lost", "doubled"])
def test_slips_are_seen_under_patterns_that_have_moved_far(shift_px, fault):
    life = AWAKE.model_copy(update={"pattern_shift_um": 0.33 * shift_px})
    camera, tracker = Camera(4, 10, "vessels", life), OrderTracker()
    orders = true_orders(fault, camera.rng)
    checks = [camera.check(tracker, camera.burst(order)) for order in orders]
    assert [check.verdict for check in checks] == [Verdict.SLIPPED, Verdict.VERIFIED]
    assert np.array_equal(checks[1].order, orders[1])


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
