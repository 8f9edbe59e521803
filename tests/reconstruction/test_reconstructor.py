from dataclasses import replace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from deep2live import Calibration, Reconstructor
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import Deep2LiveError
from deep2live.physics.life import Life
from deep2live.physics.specimens import Spheres
from deep2live.reconstruction.model_file import SHIPPED_MODEL
from deep2live.reconstruction.reconstructor import SlidingBurst
from deep2live.simulation.evaluation import mean_score, score
from deep2live.simulation.experiment import Experiment

from helpers import REFERENCE, needs_reference


@pytest.fixture(scope="module")
def reconstruct(experiment):
    return Reconstructor(experiment.calibration)


@needs_reference
@pytest.mark.parametrize(("count", "psnr_db", "ssim"), [(32, 34.75, 0.90), (8, 30.9, 0.85)])
def test_the_shipped_model_on_the_reference_bursts(count, psnr_db, ssim):
    folder = REFERENCE / "bursts"
    patterns, dark = (tifffile.imread(folder / name) for name in ("patterns.tif", "dark.tif"))
    reconstruct = Reconstructor(Calibration.from_stacks(patterns[:count], dark))
    scores = [
        score(
            reconstruct(tifffile.imread(path)[:count]),
            tifffile.imread(f"{str(path)[:-7]}truth.tif"),
        )
        for path in sorted(folder.glob("*sl.tif"))
    ]
    print(count, "patterns:", mean_score(scores))
    assert len(scores) == 10
    assert mean_score(scores).psnr_db >= psnr_db
    assert mean_score(scores).ssim >= ssim


def test_the_shipped_model_is_small():
    assert SHIPPED_MODEL.stat().st_size < 2e6


def test_methods_rank_as_they_should(experiment, shot):
    images = [
        Reconstructor(experiment.calibration, m)(shot.burst)
        for m in ("mean", "deep", "deep-wavelet", "deep2live")
    ]
    mean, deep, wavelet, network = (score(image, shot.truth).psnr_db for image in images)
    assert all(image.dtype == np.float32 and image.shape == (96, 128) for image in images)
    assert images[2].min() >= 0
    assert mean < deep < wavelet - 2 < network - 4


@pytest.mark.parametrize(
    ("shape", "count", "depth_sl", "photons", "least_db"),
    [
        ((326, 326), 8, 2, 50, 33.9),
        ((75, 141), 256, 7, 30, 37.1),
        ((64, 64), 11, 0, 2, 26.9),
        ((90, 50), 32, 5, 500, 33.4),
    ],
)
def test_one_model_serves_any_size_count_depth_and_brightness(
    shape, count, depth_sl, photons, least_db
):
    experiment = Experiment(depth_sl, photons, shape, PatternDesign(count=count))
    shot = next(experiment.fresh_specimens("somata", 3))
    assert score(Reconstructor(experiment.calibration)(shot.burst), shot.truth).psnr_db > least_db


@given(st.integers(1, 32), st.integers(0, 31))
def test_sliding_by_frames_equals_reconstructing_the_latest_ones(reconstruct, shot, count, offset):
    order = (np.arange(64) + offset) % 32
    frames = np.concatenate([shot.burst[order[:32]], shot.burst[order[32:], ::-1]])
    window = SlidingBurst(reconstruct, frames[:32].copy(), order[:32])
    for index in range(32, 32 + count):
        window.replace(frames[index], order[index])
    expected = reconstruct.detailed(frames[count : count + 32], order[count : count + 32])
    assert np.array_equal(window.reconstruct().image, expected.image)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_the_number_type_does_not_matter(reconstruct, shot, dtype):
    assert np.array_equal(reconstruct(shot.burst.astype(dtype)), reconstruct(shot.burst))


def test_laser_flicker_does_not_leak_in(experiment, reconstruct):
    deep = replace(experiment, depth_sl=6, peak_photons=200)
    shots = [
        next(replace(deep, life=Life(flicker=flicker)).fresh_specimens("vessels", 1))
        for flicker in (0, 0.05)
    ]
    steady, flickering = (score(reconstruct(s.burst), s.truth).psnr_db for s in shots)
    assert flickering > steady - 1


@pytest.fixture(scope="module", params=["still", "awake"])
def cells(request):
    """Mean images of drawn somata at 4 scattering lengths, and each cell's pixels."""
    life = Life() if request.param == "still" else Life.awake().model_copy(update={"firing": False})
    experiment = Experiment(depth_sl=4, shape=(192, 192), life=life)
    rng, reconstruct = np.random.default_rng(4), Reconstructor(experiment.calibration)
    specimen = experiment.draw("somata", rng)
    power = experiment.acquire(experiment.bring_to_life(specimen), rng).photons_per_unit

    def image(gains=1.0, light=1.0):
        active = specimen.with_activity(gains * np.ones(specimen.cell_count))
        living = experiment.bring_to_life(active)
        shots = [experiment.acquire(living, rng, light * power, start_s) for start_s in range(12)]
        return np.mean([reconstruct(shot.burst) for shot in shots], axis=0)

    bodies = specimen.table[(specimen.table[:, 3:] > (3.9, 0, -1)).all(axis=1)]
    return image, [
        Spheres(body[None]).render(experiment.view)[2] > 0.5 * body[4] for body in bodies
    ]


@pytest.mark.slow
def test_doubling_the_light_doubles_the_output(cells):
    image, _ = cells
    ratio = image(light=2).sum() / image().sum()
    print("doubled light reads as", ratio)
    assert ratio == pytest.approx(2, rel=0.1)


@pytest.mark.slow
@pytest.mark.thorough_after(3)
@pytest.mark.parametrize("change", [0.2, 1.0])
def test_one_cell_brightening_reads_as_that(cells, change):
    image, masks = cells
    resting = image()
    assert len(masks) >= 4
    for cell, mask in enumerate(masks[:4]):
        active = image(1 + change * (np.arange(len(masks)) == cell))
        measured = active[mask].sum() / resting[mask].sum() - 1
        print(f"cell {cell}: {change} reads as {measured:.3f}")
        assert measured == pytest.approx(change, rel=0.1)


def test_darkness_stays_dark_and_is_marked_unsupported(experiment, reconstruct, shot):
    normal = reconstruct.detailed(shot.burst)
    dark = reconstruct.detailed(
        experiment.rig.camera.expose(np.zeros(shot.burst.shape), np.random.default_rng(0))
    )
    print("dark peak over normal peak:", dark.image.max() / normal.image.max(), dark.support)
    assert dark.image.max() < 0.02 * normal.image.max()
    assert normal.supported
    assert not dark.supported


@pytest.mark.parametrize("level", [0, 300, 65535])
def test_blank_frames_give_a_finite_unsupported_image(reconstruct, level):
    result = reconstruct.detailed(np.full((32, 96, 128), level, np.uint16))
    assert np.isfinite(result.image).all()
    assert not result.supported


def test_misuse_names_the_cause(experiment, reconstruct, shot, tmp_path):
    (tmp_path / "notes.onnx").write_text("not a model")
    for attempt, message in [
        (lambda: reconstruct(shot.burst[:31]), "32 x 96 x 128 .* not 31 x 96 x 128"),
        (lambda: reconstruct(shot.burst * np.inf), "NaN or infinite"),
        (lambda: reconstruct.detailed(shot.burst, np.arange(1, 33)), "one pattern number"),
        (lambda: Reconstructor(None), "needs a calibration"),
        (lambda: Reconstructor(experiment.calibration, "deeep"), "Choose from deep2live"),
        (
            lambda: Reconstructor(experiment.calibration, tmp_path / "notes.onnx"),
            "not a deep2live model",
        ),
    ]:
        with pytest.raises(Deep2LiveError, match=message):
            attempt()
