import numpy as np
import pytest
import tifffile

from deep2live import Calibration, Reconstructor, load_calibration, open_session
from deep2live.calibration.averaging import PatternAverage
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import CalibrationError, RigError
from deep2live.hardware.mock.imager import Imager
from deep2live.hardware.mock.table import Faults
from deep2live.setup import calibrate, pattern_choice
from deep2live.simulation.evaluation import score

from helpers import Table, cli, small_profile, start, truth_of, wait_until


def by_commands(rig, folder):
    profile, path = folder / "rig.toml", folder / "cal.zarr"
    cli("calibrate", "--rig", profile, "--yes", "-o", path)
    cli("live", "--rig", profile, "--calibration", path, "--bursts", 3, "-o", folder / "s.zarr")


def in_python(rig, folder):
    calibrate.measure(rig).save(folder / "cal.zarr")
    calibration = load_calibration(folder / "cal.zarr")
    start(rig, calibration=calibration, bursts=3, output=folder / "s.zarr").wait()


@pytest.mark.slow_after(1)
@pytest.mark.thorough_after(2)
@pytest.mark.parametrize(
    ("rotation_deg", "mirrored", "calibrate_and_record"),
    [(2, 0, in_python), (37, 1, by_commands), (-90, 1, in_python)],
)
def test_an_unknown_dmd_is_mapped_and_images_as_well_as_the_true_patterns(
    mock_rig, tmp_path, rotation_deg, mirrored, calibrate_and_record
):
    rig = mock_rig(DmdRotationDeg=rotation_deg, DmdMirrored=mirrored, Vignetting=0.55)
    calibrate_and_record(rig, tmp_path)
    known, scene = load_calibration(tmp_path / "cal.zarr").provenance, Table(rig).scene

    corners = np.array([[0, 0, 1], [127, 0, 1], [0, 95, 1], [127, 95, 1]]).T
    mirrors = np.linalg.solve(np.vstack([scene.mirror_to_pixel, (0, 0, 1)]), corners)
    error_px = np.hypot(*(known.mirror_to_sensor @ mirrors - corners[:2])).max()
    assert known.counts_per_photon == pytest.approx(300 / 16.6, rel=0.05)
    assert (tmp_path / "cal-report.png").stat().st_size > 10_000

    with rig.thin_layer_in_place():
        layer = Imager(Table(rig).scene)
    masks = pattern_choice.masks_of(known.shown, None, scene.dmd_shape)
    true = Calibration(
        np.array([layer.photons(m, 0, 2) for m in list(masks)]), np.full((96, 128), 300, "f")
    )
    session, ideal = open_session(tmp_path / "s.zarr"), Reconstructor(true)
    loss_db = np.mean(
        [
            score(ideal(session.burst(i)), truth)[0] - score(session.image(i), truth)[0]
            for i, truth in enumerate(truth_of(rig, burst) for burst in range(3))
        ]
    )
    print(f"map error {error_px:.3f} px, loss {loss_db:.2f} dB")
    assert error_px < 0.3
    assert loss_db < 0.5


@pytest.mark.slow
def test_cells_are_sized_in_micrometres_at_the_sample(mock_rig):
    assert (
        calibrate.measure(
            mock_rig("patterns.cell_um = 2")
        ).calibration.provenance.shown.cell_mirrors
        == 12
    )


@pytest.mark.slow
def test_a_dmd_that_starts_off_is_calibrated_in_the_true_order(mock_rig):
    rig = mock_rig()
    clean = calibrate.measure(rig).calibration
    Table(rig).faults = Faults(start_pattern=9, lose_frames={100})
    assert (
        np.corrcoef(calibrate.measure(rig).calibration.patterns.ravel(), clean.patterns.ravel())[
            0, 1
        ]
        > 0.99
    )


@pytest.mark.slow
def test_a_pc_that_falls_behind_the_camera_still_averages_every_repeat(rig, monkeypatch):
    unhurried, numbers, add = calibrate.measure(rig, 4).calibration, [], PatternAverage.add

    def add_late(average, number, *burst):
        numbers.append(number)
        if len(numbers) == 1:
            wait_until(lambda: not rig.lit)  # which only the full ring can bring about so soon
        add(average, number, *burst)

    monkeypatch.setattr("deep2live.setup.take._RING_PIXELS", 0)
    monkeypatch.setattr(PatternAverage, "add", add_late)
    hurried = calibrate.measure(rig, 4).calibration
    assert numbers[:3] == [0, 1, 0]
    assert np.count_nonzero(numbers) == 4
    assert np.corrcoef(hurried.patterns.ravel(), unhurried.patterns.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("has_map", [True, False])
def test_a_large_sensor_that_is_lit_in_one_corner_is_averaged_in_the_true_order(has_map):
    masks = PatternDesign(count=8).masks((1030, 900), 4).astype(np.float32)
    masks[:, 200:] = masks[:, :, 300:] = 0
    rng, dark = np.random.default_rng(0), np.full((1030, 900), 100, np.float32)
    average = PatternAverage(8, dark, 0, 65535, masks if has_map else None)
    for number, slip in enumerate([0, 0, 3]):
        frames = 100 + 2 * rng.poisson(400 * np.roll(masks, slip, axis=0)).astype(np.uint16)
        average.add(number, frames, np.arange(8))
    assert abs(average.finish() - 800 * masks).max() < 200
    assert average.transfer.counts_per_photon(multiplied=False) == pytest.approx(2, rel=0.03)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("photons", "faults", "message"),
    [(0, {}, "laser"), (1e6, {}, "saturated"), (500, {"dmd_unplugged": True}, "do not modulate")],
)
def test_a_bad_calibration_is_refused(mock_rig, photons, faults, message):
    rig = mock_rig()
    rig.call("lab:set_layer_photons", photons)
    Table(rig).faults = Faults(**faults)
    for find_map in (False, True):
        with pytest.raises(CalibrationError, match=message):
            calibrate.measure(rig, find_map=find_map)


def test_the_users_own_masks_are_shown_and_a_change_is_noticed(mock_rig, record, tmp_path):
    rig = mock_rig("patterns.file = 'own.tif'")
    masks = PatternDesign(kind="hadamard", count=16).masks(rig.state.dmd_shape, 10)
    tifffile.imwrite(tmp_path / "own.tif", masks * np.uint8(255))
    session = record(rig, 1)
    assert session.raw.shape[1] == 16
    assert np.array_equal(np.array(Table(rig).sequence) > 0, masks)
    tifffile.imwrite(tmp_path / "own.tif", ~masks * np.uint8(255))
    with pytest.raises(RigError, match="other patterns"):
        start(rig, calibration=session.calibration, bursts=1)


def test_the_guide_waits_for_a_yes(tmp_path):
    done = cli(
        "calibrate",
        "--rig",
        small_profile(tmp_path),
        "-o",
        tmp_path / "c.zarr",
        input="n\n",
        status=1,
    )
    assert "thin, even fluorescent layer" in done.stderr
    assert not (tmp_path / "c.zarr").exists()


def test_existing_stacks_become_a_calibration(experiment, tmp_path):
    calibration = experiment.calibration
    np.save(tmp_path / "p.npy", calibration.patterns + calibration.dark)
    np.save(tmp_path / "d.npy", calibration.dark)
    assert (
        "Good"
        in cli(
            "calibrate", "--patterns", "p.npy", "--dark", "d.npy", "-o", "c.zarr", cwd=tmp_path
        ).stderr
    )
    assert np.allclose(
        load_calibration(tmp_path / "c.zarr").patterns, calibration.patterns, atol=0.01
    )
