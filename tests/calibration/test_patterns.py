import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deep2live import Calibration
from deep2live.calibration.patterns import PatternDesign
from deep2live.calibration.photon_transfer import PhotonTransfer
from deep2live.errors import Deep2LiveError

from helpers import REFERENCE, needs_reference


@given(st.sampled_from([8, 16, 32, 256]), st.sampled_from([0.125, 0.25, 0.5]), st.integers(0, 99))
def test_a_balanced_set_lights_every_cell_equally(count, fill, seed):
    assert (
        PatternDesign(count=count, fill=fill, seed=seed).cells((5, 7)).sum(axis=0) == count * fill
    ).all()


@pytest.mark.parametrize("count", [8, 32])
def test_hadamard_neighbours_are_orthogonal(count):
    signs = 2.0 * PatternDesign(kind="hadamard", count=count).cells((9, 9)) - 1
    assert not signs.sum(axis=0).any()
    assert not (signs[:, 1:] * signs[:, :-1]).sum(axis=0).any()
    assert not (signs[..., 1:] * signs[..., :-1]).sum(axis=0).any()


@pytest.mark.parametrize(
    ("kind", "digest"),
    [("balanced", "0e4cbc1bdde4"), ("hadamard", "0928af62ffd9"), ("random", "e4ff1043a4a4")],
)
def test_a_seed_names_the_same_masks_in_every_release(kind, digest):
    """Stored calibrations hold the design, not the masks."""
    masks = PatternDesign(kind=kind, count=32, fill=0.5, seed=3).masks((50, 70), 6)
    assert hashlib.sha256(masks.tobytes()).hexdigest()[:12] == digest


LIT = 300 + 1000 * PatternDesign().masks((32, 32), 4)
DARK = np.full((4, 32, 32), 300)


@pytest.mark.parametrize(
    ("patterns", "dark", "message"),
    [
        (LIT, DARK[:, :20], "same camera region"),
        (LIT[:4], DARK, "8 to 256"),
        (LIT[:, :8], DARK[:, :8], "too small"),
        (DARK.repeat(8, axis=0), LIT, "swapped"),
        (LIT * np.nan, DARK, "NaN"),
        (LIT[None], DARK, "axes"),
    ],
)
def test_unusable_stacks_are_refused_with_the_cause(patterns, dark, message):
    with pytest.raises(Deep2LiveError, match=message):
        Calibration.from_stacks(patterns, dark)


@needs_reference
def test_photon_transfer_on_a_real_emccd():
    with np.load(REFERENCE / "emccd-gain100.npz") as data:
        transfer = PhotonTransfer(data["dark_mean"], float(np.mean(data["dark_std"] ** 2)))
        for level in data["levels"]:
            transfer.add(level[::2], level[1::2])
    print("counts per photon:", transfer.counts_per_photon(multiplied=True))
    assert transfer.counts_per_photon(multiplied=True) == pytest.approx(23, abs=1)
