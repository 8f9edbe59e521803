import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import InputError
from deep2live.files import cache_folder
from deep2live.physics import anatomy, monte_carlo
from deep2live.physics.emccd import Emccd
from deep2live.physics.forward import ForwardModel
from deep2live.physics.optics import Optics, emission_psf, excitation_psf
from deep2live.physics.scattering import Scattering, Tissue
from deep2live.physics.specimens import Spheres, Stack, View

from direct_forward import direct_photons


@pytest.mark.parametrize(
    ("depth_sl", "ballistic", "scattered"),
    [
        (2, 0.01540, (0.0153, 0.0593, 0.133)),
        (4, 0.001502, (0.00218, 0.0145, 0.0726)),
        (6, 0.000156, (0.00036, 0.0036, 0.0311)),
    ],
)
def test_scattering_matches_an_independent_monte_carlo(depth_sl, ballistic, scattered):
    scattering = Scattering(Optics(), Tissue(), depth_sl)
    assert scattering.ballistic_share == pytest.approx(ballistic, rel=2e-3)
    shares, expected = scattering.encircled_share(np.array([4.0, 16, 64])), np.array(scattered)
    counting_noise = np.sqrt(expected * (1 / 1e6 + 1 / monte_carlo.PHOTON_COUNT))
    assert (abs(shares - expected) < 3 * counting_noise + 0.005 * expected).all()


def test_traced_ballistic_photons_follow_the_closed_form():
    traced, _ = monte_carlo.trace_photons(0.9, Optics().aperture_sine, 200_000)
    exact = np.array(
        [Scattering(Optics(), Tissue(), d).ballistic_share for d in monte_carlo.DEPTHS_SL]
    )
    assert (abs(traced - exact) < 4 * np.sqrt(exact / 200_000) + 1e-5).all()


def test_the_shipped_scattering_table_is_what_tracing_gives(monkeypatch):
    default = Tissue().anisotropy, Optics().aperture_sine
    _, traced = monte_carlo.trace_photons(*default, 200_000, seed=1)
    monte_carlo.encircled_shares.cache_clear()
    monkeypatch.delattr(monte_carlo, "trace_photons")
    shipped = monte_carlo.encircled_shares(*default)
    is_well_counted = shipped > 0.01
    assert is_well_counted.mean() > 0.3
    assert traced[is_well_counted] == pytest.approx(shipped[is_well_counted], rel=0.12)


def test_the_scattering_table_is_read_back_from_disk(monkeypatch):
    monkeypatch.setattr(monte_carlo, "PHOTON_COUNT", 1000)
    first = monte_carlo.encircled_shares(0.123, Optics().aperture_sine)
    monte_carlo.encircled_shares.cache_clear()
    monkeypatch.delattr(monte_carlo, "trace_photons")
    assert np.array_equal(monte_carlo.encircled_shares(0.123, Optics().aperture_sine), first)
    assert list(cache_folder("scattering").glob("*.npy"))


def test_a_depth_past_the_table_is_refused():
    with pytest.raises(InputError, match="limit of 12"):
        Scattering(Optics(), Tissue(), 13)


def test_the_emission_psf_has_the_airy_width():
    optics = Optics(pixel_um=0.02, numerical_aperture=0.5)
    psf = emission_psf(optics, 0)
    fwhm_um = (psf[len(psf) // 2] > psf.max() / 2).sum() * optics.pixel_um
    assert fwhm_um == pytest.approx(0.51 * 0.59 / 0.5, rel=0.05)


def test_two_photon_excitation_sections_the_specimen():
    assert excitation_psf(Optics(), 0).sum() == pytest.approx(1, rel=1e-4)
    assert excitation_psf(Optics(), 3).sum() < 0.02


@pytest.mark.parametrize("path", ["register", "camera"])
def test_one_electron_spreads_as_in_the_papers_register(path):
    rng, camera = (
        np.random.default_rng(0),
        Emccd(electrons_per_count=1, bias_counts=0, read_noise_electrons=0),
    )
    if path == "register":
        output = camera.multiply(np.ones(40_000), rng)
    else:  # at this light level, 99% of the pixels that respond got a single electron
        output = camera.expose(np.full(2_000_000, 0.02), rng).astype(float)
        output = output[output > 0]
    assert np.percentile(output, [10, 50, 90]) == pytest.approx([54, 361, 1155], rel=0.06)
    assert 1 + output.var() / output.mean() ** 2 == pytest.approx(1.975, abs=0.04)
    assert 1.97 <= camera.excess_noise_squared <= 1.98


@pytest.mark.parametrize("photons", [0, 0.5, 4.9, 5.5, 47, 1000])
@pytest.mark.parametrize("camera", [Emccd(), Emccd(em_gain=1, electrons_per_count=0.5)])
def test_counts_have_the_right_mean_and_variance(photons, camera):
    counts = camera.expose(np.full(400_000, photons), np.random.default_rng(1))
    photons += camera.clock_induced_electrons + 0.018 * camera.dark_electrons_per_s
    variance = photons * camera.excess_noise_squared * camera.counts_per_photon**2
    variance += (camera.read_noise_electrons / camera.electrons_per_count) ** 2
    assert counts.mean() - 300 == pytest.approx(
        photons * camera.counts_per_photon, rel=0.01, abs=0.05
    )
    assert counts.var() == pytest.approx(variance, rel=0.03, abs=0.3)


@given(
    st.integers(16, 70),
    st.integers(16, 70),
    st.floats(0, 7),
    st.sampled_from(["monte-carlo", "two-gaussian"]),
)
def test_the_adjoint_is_the_transpose(height, width, depth_sl, law):
    rng = np.random.default_rng(0)
    model = ForwardModel((height, width), Optics(), Tissue(law=law), depth_sl, (-1, 0, 2))
    excitation = model.excite(rng.random((4, height, width)) < 0.5)
    volume, frames = (rng.standard_normal((n, height, width), np.float32) for n in (3, 4))
    projected = model.project(excitation, volume)
    scale = np.linalg.norm(projected) * np.linalg.norm(frames)
    assert (
        abs((projected * frames).sum() - (volume * model.adjoint(excitation, frames)).sum())
        < 1e-6 * scale
    )


@pytest.mark.parametrize("law", ["monte-carlo", "two-gaussian"])
@pytest.mark.parametrize("depth_sl", [0.5, 2, 6])
def test_the_fast_model_matches_the_equations(law, depth_sl):
    shape, planes, tissue = (80, 112), (-1.0, 0.0, 1.0), Tissue(law=law)
    patterns = PatternDesign(count=8).masks(shape, 4).astype(np.float32)
    specimen = anatomy.draw("beads", (2, 26, 37), np.random.default_rng(2), crowding=3)
    volume = specimen.render(View(shape, 0.33, defocus_um=planes, slab_um=1))
    model = ForwardModel(shape, Optics(), tissue, depth_sl, planes)
    direct = direct_photons(patterns, volume, Optics(), tissue, depth_sl, planes)
    assert abs(model.project(model.excite(patterns), volume) - direct).max() < 0.01 * direct.max()


@pytest.mark.parametrize("kind", anatomy.KINDS)
def test_drawings_are_seeded(kind):
    def picture(seed):
        return anatomy.draw(kind, (4, 40, 40), np.random.default_rng(seed)).render(
            View((120, 120), 0.33)
        )

    assert picture(1).max() > picture(1).min()
    assert (picture(1).min() > 0) == (kind == "cortex")  # whose neuropil glows everywhere
    assert np.array_equal(picture(1), picture(1))
    assert not np.array_equal(picture(1), picture(2))


def test_a_sphere_and_its_stack_section_alike():
    sphere = Spheres(np.array([[1.0, 2, -3, 4, 1, -1]]))
    stack = Stack(sphere.render(View((81, 81), 0.25, defocus_um=range(-8, 9), slab_um=1)), 0.25, 1)
    view = View((30, 40), 0.5, (3, 1, -1), slab_um=1)
    assert abs(stack.render(view) - sphere.render(view)).mean() < 0.01 < sphere.render(view).mean()


def test_calcium_moves_active_cells_only():
    gains = np.array([anatomy.calcium_gain(6, time_s) for time_s in np.arange(0, 30, 0.05)])
    assert (np.ptp(gains, axis=0) > 0.5).tolist() == [True, True, False] * 2
    assert np.diff(gains, axis=0).min() > -0.2  # transients decay, and never jump down


def test_a_stimulus_excites_every_third_cell_and_the_response_fades():
    at_once, soon, late = (anatomy.evoked_gain(6, [age_s]) for age_s in (0, 0.25, 8))
    assert (soon > 1).tolist() == [True, False, False] * 2
    assert max(at_once.max(), late.max(), anatomy.evoked_gain(6, []).max()) < 0.01
