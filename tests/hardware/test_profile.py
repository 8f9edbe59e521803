import shutil

import numpy as np
import pytest
from PIL import Image

from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import InputError, RigError
from deep2live.hardware.profile import DEVICE_CONFIGS, load_profile
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import CameraChange

from helpers import cli

LASER = "config = 'a.cfg'\n[laser]\ndevice = 'DA'\nproperty = 'V'\noff_value = 0\nmax_power = 2\n"


@pytest.mark.parametrize("name", ["andor-ixon-polygon", "pvcam-mosaic3", "ti-dlp-external"])
def test_the_example_profiles_are_valid_and_marked_untested(name):
    path = DEVICE_CONFIGS / f"{name}.toml"
    load_profile(path)
    assert "UNTESTED ON HARDWARE" in path.read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("config = 'a.cfg'\n[camera]\nem_gian = 3", "camera.em_gian: no such setting"),
        ("config = 'a.cfg'\ndmd.mode = 'fast'", "dmd.mode: Input should be 'slm-sequence'"),
        ("config = 'a.cfg'\ndmd.mode = 'property-sequence'", "needs `device`"),
        ('config = "C:\\Users\\lab\\a.cfg"', "single quotes"),
        ("pixel_um = 1", "must name the Micro-Manager .cfg"),
        ("config = 'a.cfg'\ncamera.exposure_ms = inf", "exposure_ms: Input should be a finite"),
        ("config = 'a.cfg'\ncamera.series_frames = 1_000_001", "less than or equal to 1000000"),
        (f"{LASER}power = 3", "between off, 0, and `max_power`, 2"),
        (f"{LASER}power = 1\ntable = [[1, 1]]", "above the table's highest power"),
        (f"{LASER}power = 1\ntable = [[1, 5], [2, 9], [3, 7]]", "end the table at its highest"),
        (f"{LASER}power = 1\n[outputs.x]\ndevice = 'DA'\nproperty = 'V'", "the same line"),
    ],
)
def test_a_wrong_profile_names_the_setting(tmp_path, text, message):
    (tmp_path / "rig.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_profile(tmp_path / "rig.toml")


@pytest.mark.slow
def test_files_saved_on_windows_load(tmp_path):
    folder = tmp_path / "réglages du labo"
    folder.mkdir()
    config = (DEVICE_CONFIGS / "mock.cfg").read_text().split("\n", 1)[1]
    (folder / "mock.cfg").write_text(config, "utf-8-sig", newline="\r\n")
    profile = "config = 'réglages du labo\\mock.cfg'\npixel_um = 0.5\n"
    (tmp_path / "rig.toml").write_text(profile, "utf-8-sig", newline="\r\n")
    with Rig.open(tmp_path / "rig.toml") as rig:
        camera = rig.state.camera
        assert (camera.exposure_ms, camera.em_gain, camera.pixel_um) == (17.8, 300, 0.5)


@pytest.mark.slow
def test_doctor_drafts_a_profile_that_opens(tmp_path):
    shutil.copy(DEVICE_CONFIGS / "mock.cfg", tmp_path)
    cli("doctor", "--rig", "mock.cfg", "--draft", "drafted.toml", cwd=tmp_path)
    with Rig.open(tmp_path / "drafted.toml") as rig:
        assert (rig.profile.dmd.device, rig.profile.camera.em_gain_property) == ("DMD", "EMGain")


def test_em_gain_is_capped_and_read_back(mock_rig):
    with pytest.raises(RigError, match="above the cap of 300"):
        mock_rig().change_camera(CameraChange(em_gain=301))
    with pytest.raises(RigError, match="set EM gain 1000, not 1500"):
        mock_rig("camera.max_em_gain = 2000").change_camera(CameraChange(em_gain=1500))


@pytest.mark.slow
def test_a_wrong_property_value_lists_the_right_ones(mock_rig):
    with pytest.raises(RigError, match="Choose from: beads, dendrites"):
        mock_rig(Specimen="mouse")


def test_patterns_export_as_one_bit_images(tmp_path):
    cli("patterns", "--rig", DEVICE_CONFIGS / "ti-dlp-external.toml", "-o", tmp_path / "out")
    assert len(list((tmp_path / "out").iterdir())) == 32
    with Image.open(tmp_path / "out/pattern-031.bmp") as image:
        assert image.mode == "1"
        assert np.array_equal(image, PatternDesign().masks((1080, 1920), 8)[31])
