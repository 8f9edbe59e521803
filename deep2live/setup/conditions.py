"""The camera's condition before it is used: its temperature, its dark level and its settings."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from deep2live import windows
from deep2live.arrays import Array, bin_mean
from deep2live.calibration.calibration import Calibration, Provenance
from deep2live.clock import now_s
from deep2live.errors import RigError
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import Exposures
from deep2live.setup.take import Take
from deep2live.sources.camera_state import CameraState

_LOG = logging.getLogger("deep2live")
_DARK_FRAMES = 32
_SAY_EVERY_S = 15
_STRAY_PHOTONS = 0.5  # a frame; and at least these many counts:
_STRAY_COUNTS = 5.0
_OTHER_EXPOSURE = 1.5  # times longer or shorter
_OTHER_TEMPERATURE_C = 5
STRAY_LIGHT = (
    "Light reaches the camera while the shutter is closed, so the calibration's dark frame is "
    "used. Darken the room, and check that the shutter really blocks the beam."
)


@windows.keeping_awake()
def await_cooling(rig: Rig, ticket: int, say: Callable[[str], None] = _LOG.warning) -> None:
    """An iXon's cooler stops whenever it is unloaded, and its dark level moves until it is cold."""
    profile, camera = rig.profile.camera, rig.refresh().camera
    nearest_c, nearer_s, said_s = math.inf, now_s(), -math.inf
    while camera.temperature_c is not None and camera.cooling_to_c is not None:
        distance_c = abs(camera.temperature_c - camera.cooling_to_c)
        if distance_c <= profile.cooling_tolerance_c:
            return
        state = f"{camera.temperature_c:g} °C, on its way to {camera.cooling_to_c:g} °C"
        if distance_c <= nearest_c - 1:
            nearest_c, nearer_s = distance_c, now_s()
        if now_s() - nearer_s > profile.cooling_patience_s:
            raise RigError(
                f"The camera has stayed at {state}, for {profile.cooling_patience_s:g} s. Check "
                "its fan or water, or set a CCDTemperatureSetPoint that it can reach in "
                "camera.properties."
            )
        if rig.is_stopped(ticket):
            raise RigError(
                f"Stopped while the camera was at {state}. Start again to go on waiting."
            )
        if now_s() - said_s > _SAY_EVERY_S:
            say(f"Waiting for the camera's cooler, which is at {state}")
            said_s = now_s()
        time.sleep(0.2)
        camera = rig.refresh().camera


def dark_frames(rig: Rig, ticket: int, pattern_count: int) -> Array:
    """With the light off. They fill whole bursts, since they advance an external DMD too."""
    count = pattern_count * math.ceil(_DARK_FRAMES / pattern_count)
    take = Take(rig, ticket, 1, count, lambda *_: None)
    take.carry_out(Exposures(1, count, lit=False))
    return take.ring.view(0)[0]


def with_dark(calibration: Calibration, frames: Array, em_gain: int | None) -> Calibration | None:
    """The calibration with this dark level; None if the frames show an image.

    Another gain or temperature moves the level evenly, or by rows and columns. Light does not.
    """
    dark = frames.mean(axis=0, dtype=np.float32)
    change = dark - calibration.dark
    change -= np.median(change, axis=0)
    change -= np.median(change, axis=1)[:, None]
    known = calibration.provenance
    per_photon = (known.counts_per_photon or 0) * (em_gain or 1) / (known.em_gain or em_gain or 1)
    # The darkest pixel of each 2 x 2 ignores hot ones, and the means of those ignore noise.
    height, width = (size // 2 for size in change.shape)
    darkest = change[: 2 * height, : 2 * width].reshape(height, 2, width, 2).min(axis=(1, 3))
    patches = bin_mean(darkest, 4)
    if patches.max() - np.median(patches) > max(_STRAY_PHOTONS * per_photon, _STRAY_COUNTS):
        return None
    return replace(calibration, dark=dark)


def differences(known: Provenance, camera: CameraState) -> list[str]:
    """None of these stops a run, since calibrating again means removing the animal."""
    found = []
    if known.exposure_ms and camera.exposure_ms:
        ratio = camera.exposure_ms / known.exposure_ms
        if not 1 / _OTHER_EXPOSURE < ratio < _OTHER_EXPOSURE:
            found.append(
                f"The calibration was made at {known.exposure_ms:g} ms, not "
                f"{camera.exposure_ms:g} ms. The DMD's switching and the frame shift take another "
                "share of this exposure, so calibrate at it for the best contrast."
            )
    if None not in (known.em_gain, camera.em_gain) and known.em_gain != camera.em_gain:
        found.append(
            f"The calibration was made at EM gain {known.em_gain}, not {camera.em_gain}. The "
            "images hold, but its counts per photon do not."
        )
    then_c, now_c = known.temperature_c, camera.temperature_c
    if then_c is not None and now_c is not None and abs(then_c - now_c) > _OTHER_TEMPERATURE_C:
        found.append(
            f"The calibration was made at {then_c:g} °C, not {now_c:g} °C. EM gain changes with "
            "the temperature, so use the same set point to compare brightness."
        )
    return found
