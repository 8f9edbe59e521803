"""The laws of a living specimen: how it moves, and what its other planes and its sensor add."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage

from deep2live.physics import anatomy
from deep2live.physics.emccd import Emccd, SensorFlaws
from deep2live.physics.life import Life, Motion
from deep2live.physics.living import LivingSpecimen, axial_response, bend, cut_sections
from deep2live.physics.specimens import Spheres, View

SHAPE, PIXEL_UM = (96, 128), 0.33
VIEW = View(SHAPE, PIXEL_UM, slab_um=5)
AT_REST = np.zeros(3)


def living(spheres, life):
    sections = cut_sections(Spheres(np.array(spheres, float)), VIEW, life, focal_weight=1)
    return LivingSpecimen(sections, SHAPE, PIXEL_UM, life, seed=1)


def bead(z_um=0, cell=-1):
    return [[z_um, 0, 0, 1, 1, cell]]


def light(specimen, pattern):
    return specimen.emission(specimen.at(0, AT_REST), pattern[None].astype(np.float32))[0]


@given(st.integers(0, 2**31))
def test_motion_has_the_stated_size_and_needs_no_past(seed):
    motion, times_s = Motion(Life(motion_um=1.5, axial_motion_um=0.3), seed), np.arange(1120) / 56
    path_um = motion.displacement_um(times_s)
    assert np.sqrt(path_um[:, 1:].var(axis=0).sum()) == pytest.approx(1.5, rel=0.1)
    assert path_um[:, 0].std() == pytest.approx(0.3, rel=0.1)
    assert np.allclose(motion.displacement_um(times_s[700:701]), path_um[700], atol=1e-4)


def test_motion_holds_the_breath_and_the_heartbeat():
    life = Life(motion_um=1, breaths_per_s=2, beats_per_s=9.5, twitches_per_s=0)
    path_um = Motion(life, 3).displacement_um(np.arange(5600) / 56)[:, 1:]
    power, per_s = (abs(np.fft.rfft(path_um, axis=0)) ** 2).sum(axis=1), np.arange(2801) / 100
    assert per_s[power.argmax()] == pytest.approx(2, abs=0.25)
    assert per_s[900 + power[900:].argmax()] == pytest.approx(9.5, abs=0.02)


def test_the_specimen_is_where_its_displacement_says():
    specimen = living(bead(), Life(motion_um=2))
    rest, moved = (specimen.at(0, np.array(d)).focal[0] for d in ([0, 0, 0], [0, 3.5, -6.25]))
    shift_px = np.subtract(ndimage.center_of_mass(moved), ndimage.center_of_mass(rest))
    assert shift_px == pytest.approx([3.5, -6.25], abs=0.05)


def test_strain_moves_parts_of_the_field_by_different_amounts():
    specimen = living(
        [[0, -10, -16, 1, 1, -1], [0, 10, 16, 1, 1, -1]], Life(motion_um=2, strain=0.2)
    )
    halves = np.indices(SHAPE)[1] // 64 + 1
    rest, moved = (
        np.array(ndimage.center_of_mass(specimen.at(0, np.array(d)).focal[0], halves, [1, 2]))
        for d in ([0, 0, 0], [0, 5, 5])
    )
    assert 0.1 < abs(np.diff(moved - rest, axis=0)).max() < 4


def test_tissue_that_sinks_takes_a_deep_bead_out_of_focus():
    specimen = living(bead(z_um=2.6), Life(axial_motion_um=0.5))
    risen, rest, sunk = (specimen.at(0, np.array([z, 0, 0])).focal.sum() for z in (-2, 0, 2))
    assert risen > 1.3 * rest > 2 * sunk


def test_the_axial_response_is_temporal_focusings_and_half_at_half_its_width():
    def response(z_um):
        return 1 / np.sqrt(1 + 3 * (z_um / 1.5) ** 2)

    for low_um, high_um in [(0, 0.01), (1.495, 1.505), (2, 9), (-7, 1)]:
        expected, _ = integrate.quad(response, low_um, high_um)
        assert axial_response(low_um, high_um, fwhm_um=3) == pytest.approx(expected)


def test_other_planes_are_wider_and_see_fainter_patterns_the_further_they_are():
    spot = np.zeros(SHAPE)
    spot[44:52, 60:68] = 1
    widths, contrasts = [], []
    for z_um in (0, 3.7, 12):
        specimen = living(bead(z_um), Life(other_planes_um=18))
        lit = light(specimen, np.ones(SHAPE))
        widths.append(lit.sum() / lit.max())
        contrasts.append(light(specimen, spot).sum() / lit.sum())
    assert widths[0] < widths[1] / 2 < widths[2] / 4
    assert contrasts[0] > 1.3 * contrasts[1] > 2 * contrasts[2] > 0
    assert not light(living(bead(12), Life()), np.ones(SHAPE)).any()


def test_cells_fire_and_dye_fades_within_a_burst():
    times_s = np.arange(0, 10, 0.1)
    firing = living(bead(cell=0), Life(firing=True))
    totals = np.array([firing.at(time_s, AT_REST).focal.sum() for time_s in times_s])
    gains = np.array([anatomy.calcium_gain(1, time_s, 1)[0] for time_s in times_s])
    assert np.ptp(gains) > 0.5
    assert totals / totals[0] == pytest.approx(gains / gains[0], rel=1e-4)
    fading = living(bead(), Life(bleaching_s=0.5))
    assert fading.at(0.5, AT_REST).focal.sum() == pytest.approx(
        fading.at(0, AT_REST).focal.sum() / np.e, rel=1e-4
    )


def test_tissue_moves_and_softens_the_patterns():
    pattern = np.zeros((1, *SHAPE), np.float32)
    pattern[0, 40:44, 50:54] = 1
    bent = bend(pattern, Life(pattern_shift_um=0.66, pattern_blur_um=0.5), PIXEL_UM, np.pi / 2)
    assert ndimage.center_of_mass(bent[0]) == pytest.approx((43.5, 51.5), abs=0.05)
    assert bent.sum() == pytest.approx(16, rel=1e-3)
    assert bent.max() < 0.7


def test_cortex_is_labelled_everywhere_and_crowded_with_cells():
    cortex = anatomy.draw("cortex", (4, 85, 85), np.random.default_rng(1))
    image = cortex.render(View((256, 256), PIXEL_UM, slab_um=5))[0]
    assert np.mean(image > 0.05 * image.max()) > 0.95
    assert cortex.cell_count > 10


def test_the_sensor_has_hot_pixels_column_offsets_and_clock_induced_charge():
    rng, camera = np.random.default_rng(0), Emccd(dark_electrons_per_s=0)
    dark = np.zeros((200, 64, 200), np.float32)
    events = np.mean(camera.expose(dark, rng) > camera.bias_counts + 5)
    assert events == pytest.approx(camera.clock_induced_electrons, rel=0.3)
    mean = SensorFlaws((64, 200), 0.005, 30, rng).expose(camera, dark, rng).mean(axis=0)
    columns = np.median(mean, axis=0)
    assert columns.std() == pytest.approx(30, rel=0.15)
    assert np.mean(mean - columns > 30) == pytest.approx(0.005, rel=0.35)
