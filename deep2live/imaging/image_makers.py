"""Building what makes a run's images, or taking it over from an earlier run."""

import math

import numpy as np

from deep2live.calibration.calibration import Calibration
from deep2live.calibration.order import PatternMatcher
from deep2live.clock import now_s
from deep2live.hardware.rig import Rig
from deep2live.imaging.prepared import Extent, Prepared, Viewing
from deep2live.imaging.settings import Settings
from deep2live.methods.bursts import BurstMethod
from deep2live.methods.stacks import StackMethod
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.setup import conditions

_FRESH_DARK_S = 120  # so that a preview that restarts need not take another


def build_viewing(
    settings: Settings, extent: Extent, earlier: Prepared | None, rig: Rig | None = None
) -> Viewing:
    """With a `rig`, the calibration gets a fresh dark frame from it."""
    count, camera = extent.pattern_count, extent.camera
    calibration: Calibration | None = settings.calibration
    made_for: tuple[object, ...] = (
        calibration,
        camera.region,
        count,
        settings.method,
        settings.backend,
    )
    takes_dark = rig is not None and calibration is not None and count > 1
    if earlier is not None and earlier.viewing.made_for == made_for:
        before = earlier.camera
        same = (before.exposure_ms, before.em_gain) == (camera.exposure_ms, camera.em_gain)
        if not takes_dark or (same and now_s() - earlier.viewing.dark_taken_s < _FRESH_DARK_S):
            return earlier.viewing
    if count == 1:
        return Viewing(made_for, BurstMethod(Reconstructor(None, "mean")), None)
    if calibration is None:
        reconstructor = Reconstructor(None, settings.method or "mean", settings.backend)
        return Viewing(made_for, BurstMethod(reconstructor), None)
    calibration = calibration.first(count).following(camera.region)
    calibration.require_fit((count, *camera.shape))
    caution, dark_taken_s = "", now_s()
    if rig is not None:
        ticket = rig.ticket()
        frames = conditions.dark_frames(rig, ticket, count)
        if rig.is_stopped(ticket):
            dark_taken_s = -math.inf
        elif fresh := conditions.with_dark(calibration, frames, camera.em_gain):
            calibration = fresh
        else:
            caution = conditions.STRAY_LIGHT
    reconstructor = Reconstructor(calibration, settings.method or "deep2live", settings.backend)
    # Load every kernel before the shutter opens. The order check uses the same ones.
    burst = np.empty(calibration.patterns.shape, np.uint16)
    reconstructor(calibration.patterns.clip(0, 65535, out=burst, casting="unsafe"))
    matcher = PatternMatcher(calibration)
    return Viewing(made_for, BurstMethod(reconstructor), matcher, dark_taken_s, caution)


def build_stack_method(
    settings: Settings,
    extent: Extent,
    geometry: StackGeometry,
    plane_count: int,
    earlier: Prepared | None,
) -> StackMethod:
    same_model = earlier is not None and earlier.settings.volume_model == settings.volume_model
    if earlier is not None and same_model and isinstance(earlier.method, StackMethod):
        engine = earlier.method.engine
    else:
        engine = VolumeReconstructor(settings.volume_model, settings.backend)
    engine.prepare((plane_count, *extent.camera.shape))
    return StackMethod(engine, geometry, plane_count, engine.model.info.gives_uncertainty)
