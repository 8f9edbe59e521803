"""The mock rig as the benchmarks use it."""

import math

from deep2live.analysis.traces import Roi
from deep2live.hardware.profile import load_profile
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import CameraChange

_PEAK_PHOTONS = 47
_USUAL_EXPOSURE_MS = 17.8


def load_rig(side_px: int, **properties: object) -> Rig:
    """The mock with pre-rendered frames, so that simulating them takes no core."""
    usual = load_profile(None)
    changes = {"SensorSize": f"{side_px}x{side_px}", "Mode": "prerendered", **properties}
    camera = usual.camera.model_copy(update={"properties": usual.camera.properties | changes})
    return Rig(usual.model_copy(update={"camera": camera}))


def set_frame_rate(rig: Rig, frames_per_s: float) -> None:
    """The light per frame stays the same, so the frames compress and verify as usual."""
    exposure_ms = 1000 / frames_per_s
    rig.change_camera(CameraChange(exposure_ms=exposure_ms))
    rig.set_mock(PeakPhotons=_PEAK_PHOTONS * _USUAL_EXPOSURE_MS / exposure_ms)


def cells_on_a_grid(side_px: int, count: int) -> list[Roi]:
    """Round regions that fill a square frame."""
    columns = math.ceil(math.sqrt(count))
    step_px = side_px / (columns + 1)
    return [
        Roi(
            name=str(index + 1),
            y=step_px * (1 + index // columns),
            x=step_px * (1 + index % columns),
            height=0.8 * step_px,
            width=0.8 * step_px,
        )
        for index in range(count)
    ]
