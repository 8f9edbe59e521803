"""The uncertainty, and the verdict that tells a user what to change."""

from dataclasses import replace

import numpy as np
import pytest

from deep2live import Calibration, Reconstructor, Trust
from deep2live.calibration import quality
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import CalibrationError
from deep2live.physics.life import Life
from deep2live.physics.optics import Optics
from deep2live.simulation.experiment import Experiment

AWAKE = Experiment(shape=(160, 160), life=Life.awake())


@pytest.fixture(scope="module")
def reconstruct():
    return Reconstructor(AWAKE.calibration)


def burst_of(kind="somata", **changes):
    return next(replace(AWAKE, **changes).fresh_specimens(kind, 5)).burst


@pytest.mark.parametrize("method", ["deep2live", "mean", "deep"])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"life": Life()}, Trust.GOOD),
        ({"peak_photons": 0}, Trust.DIM),
        ({"peak_photons": 0.3}, Trust.DIM),
        ({"peak_photons": 4000}, Trust.SATURATED),
        ({"depth_sl": 10}, Trust.NO_PATTERNS),
        ({"depth_sl": 2, "design": PatternDesign(seed=9)}, Trust.WRONG_PATTERNS),
        ({"depth_sl": 2, "life": Life(pattern_shift_um=6)}, Trust.WRONG_PATTERNS),
    ],
)
def test_each_fault_gets_its_own_verdict(method, changes, expected):
    result = Reconstructor(AWAKE.calibration, method).detailed(burst_of(**changes))
    assert result.trust is expected
    assert result.supported == (expected is Trust.GOOD)


def test_an_image_that_is_mostly_a_guess_is_doubtful(reconstruct):
    assert reconstruct.detailed(burst_of("cortex", depth_sl=2)).trust is Trust.GOOD
    deep = reconstruct.detailed(burst_of("cortex", depth_sl=5.5))
    assert deep.trust is Trust.DOUBTFUL
    assert deep.relative_error > 0.4


def test_a_method_that_cannot_follow_the_patterns_says_so(reconstruct):
    burst = burst_of(life=Life(pattern_shift_um=1))
    assert reconstruct.detailed(burst).trust is Trust.GOOD
    assert Reconstructor(AWAKE.calibration, "deep").detailed(burst).trust is Trust.SHIFTED_PATTERNS


@pytest.mark.parametrize("full_scale", [4095, 16383])
def test_saturation_is_seen_at_any_bit_depth_and_scale(reconstruct, full_scale):
    burst = burst_of(peak_photons=full_scale / 25)
    clipped = np.minimum(burst, full_scale)
    assert reconstruct.detailed(burst).trust is Trust.GOOD
    assert reconstruct.detailed(clipped).trust is Trust.SATURATED
    assert reconstruct.detailed(clipped / full_scale).trust is Trust.SATURATED


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("turn", [np.flip, lambda a: a[..., ::-1], lambda a: a.swapaxes(1, 2)])
@pytest.mark.parametrize(
    ("kind", "depth_sl", "photons"), [("dendrites", 2, None), ("cortex", 6, None), ("beads", 2, 5)]
)
def test_a_flipped_calibration_never_gets_the_advice_to_use_more_light(
    turn, kind, depth_sl, photons
):
    flipped = Calibration(turn(AWAKE.calibration.patterns).copy(), AWAKE.calibration.dark)
    burst = burst_of(kind, depth_sl=depth_sl, peak_photons=photons)
    verdict = Reconstructor(flipped).detailed(burst).trust
    assert verdict in (Trust.WRONG_PATTERNS, Trust.NO_PATTERNS)
    assert "calibration" in verdict.advice
    assert "more light" not in verdict.advice


@pytest.mark.slow_after(5)
@pytest.mark.parametrize("depth_sl", [0.5, 2, 5])
@pytest.mark.parametrize("kind", ["beads", "dendrites", "vessels", "somata", "cortex"])
def test_a_specimen_given_as_the_patterns_is_caught(kind, depth_sl):
    burst = burst_of(kind, depth_sl=depth_sl)
    mistaken = Calibration.from_stacks(burst, AWAKE.calibration.dark)
    assert Reconstructor(mistaken, "mean").detailed(burst).trust is Trust.BAD_CALIBRATION
    with pytest.raises(CalibrationError, match=r"look like a specimen|do not modulate"):
        quality.judge(mistaken, 0)


@pytest.mark.parametrize("count", [8, 32])
@pytest.mark.parametrize("kind", ["balanced", "random", "hadamard"])
@pytest.mark.parametrize(
    ("cell_px", "fill", "blur_um"), [(2, 0.5, 0.3), (4, 0.125, 0), (12, 0.5, 0)]
)
def test_no_real_layer_is_taken_for_a_specimen(count, kind, cell_px, fill, blur_um):
    design = PatternDesign(kind=kind, count=count, fill=fill)
    optics = Optics(emission_blur_um=blur_um)
    layer = Experiment(shape=(96, 96), design=design, cell_px=cell_px, optics=optics).calibration
    patterns = layer.patterns * np.linspace(0.2, 1, 96, dtype=np.float32)
    patterns[:, :30] = 0  # the DMD does not fill the camera
    assert quality.shows_an_even_layer(Calibration(patterns, layer.dark))
