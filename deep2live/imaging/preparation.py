"""From settings to a prepared run, on a rig or on a replay."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

from deep2live.calibration.calibration import Calibration
from deep2live.calibration.patterns import DmdPatterns
from deep2live.errors import RigError
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import NO_SHUTTER, CameraChange, Channel, Exposures, Step
from deep2live.imaging import preflight, ring
from deep2live.imaging.compiling import OnProgress, load_kernels
from deep2live.imaging.feeds import ReplayFeed, RigFeed
from deep2live.imaging.image_makers import build_stack_method, build_viewing
from deep2live.imaging.plan import Plan
from deep2live.imaging.prepared import Extent, Prepared
from deep2live.imaging.session_header import method_fields, session_info
from deep2live.imaging.settings import Settings
from deep2live.methods.bursts import BurstMethod
from deep2live.methods.interface import Method
from deep2live.methods.stacks import StackMethod
from deep2live.reconstruction.reconstructor import METHODS
from deep2live.setup import calibrate, conditions, pattern_choice
from deep2live.sources.camera_state import CameraState
from deep2live.sources.replay import Replay
from deep2live.storage.session_format import SessionInfo

_ENDLESS_BURSTS = 2**50
_UNCALIBRATED = (
    "There is no calibration, so the image is the mean of the frames and the pattern order is not "
    "checked. Run `deep2live calibrate`."
)


def prepare(source: Rig | Replay, settings: Settings, earlier: Prepared | None = None) -> Prepared:
    """Check the settings against the source, and build all that a run needs.

    No light is used. Every problem is raised together, and the camera is left as it was. What
    `earlier` built is used again where it still fits.
    """
    if isinstance(source, Replay):
        return _prepare_replay(source, settings, earlier)
    if settings.camera == CameraChange():
        return _prepare_rig(source, settings, earlier)
    before = source.state.camera
    source.change_camera(settings.camera)
    try:
        return _prepare_rig(source, settings.but(camera=CameraChange()), earlier)
    except BaseException:
        with suppress(RigError):
            source.restore_camera(before)
        raise


def load_libraries(on_compiling: OnProgress = lambda *_: None) -> None:
    """Do what `prepare` would otherwise begin only once the rig has connected."""
    load_kernels(on_compiling)
    import_module("deep2live.reconstruction.backends.onnx_cpu")


def _prepare_rig(rig: Rig, settings: Settings, earlier: Prepared | None) -> Prepared:
    profile, state = rig.profile, rig.refresh()
    if profile.dmd.mode == "none":
        settings = settings.unpatterned()
    patterned = settings.pattern_count != 1
    here = rig.read_position()
    plan = None if settings.plan is None else Plan.from_text(settings.plan, here, state.deeper_sign)
    self_calibrates = (
        settings.calibration is None and state.simulated and state.has_dmd and patterned
    )
    if self_calibrates:
        measured = calibrate.measure(rig, repeats=4, find_map=False)
        settings = settings.but(calibration=measured.calibration)
    calibration = settings.calibration
    available = (calibration or pattern_choice.from_profile(profile.patterns).design).count
    extent = Extent(settings.pattern_count or available, state.camera, None, None, plan)
    settings, extent = _with_length(settings, extent)

    problems = preflight.plain_problems(rig, settings, extent, available)
    stacks = None
    with problems.noted():
        shown = preflight.patterns_to_show(rig, calibration if patterned else None)
    with problems.noted():
        if not patterned and plan and plan.plane_count > 1:
            geometry = preflight.stack_geometry(rig, plan, settings)
            stacks = build_stack_method(settings, extent, geometry, plan.plane_count, earlier)
    with problems.noted():
        ring_bursts = ring.capacity_for(extent.burst_bytes, extent.burst_s, settings.pre_trigger_s)
    with problems.noted():
        channels = plan.channels if plan else []
        cameras = dict(zip(channels, rig.try_channels(channels) if channels else [], strict=True))
    with problems.noted():
        if not problems:  # which may take minutes
            conditions.await_cooling(rig, rig.ticket())
        needs_dark = not problems and not self_calibrates and state.can_darken
        viewing = build_viewing(settings, extent, earlier, rig if needs_dark else None)
    problems.require_none()

    _load_patterns(rig, shown, extent.pattern_count, calibration)
    if settings.power is not None:
        rig.set_power(settings.power)
    extent = replace(extent, camera=rig.refresh().camera)
    method = stacks or BurstMethod(viewing.method.engine, plan.bursts_per_step if plan else 1)
    moves = plan is not None and any(step.target for step in plan.steps)
    overhead_s = state.step_overhead_s + moves * profile.stages.settle_ms / 1000
    forecast, lateness = extent.forecast(overhead_s, cameras)
    notes = [*state.cautions, viewing.caution, lateness, "" if state.can_darken else NO_SHUTTER]
    if calibration is not None and patterned:
        for camera in cameras.values() or [extent.camera]:
            notes += conditions.differences(calibration.provenance, camera)
    colours: list[tuple[Channel | None, CameraState]] = [(one, cameras[one]) for one in channels]
    infos = [
        session_info(rig, extent, method, settings, channel, camera)
        for channel, camera in colours or [(None, extent.camera)]
    ]
    return Prepared(
        settings=settings.but(power=None),  # the rig keeps it, and it may be changed there
        extent=extent,
        viewing=viewing,
        method=method,
        info=infos[0],
        new_feed=partial(RigFeed, rig, _exposures(extent, settings)),
        ring_bursts=min(ring_bursts, (extent.burst_count or ring_bursts) + 1),
        available_patterns=available,
        notes=_notes(settings, method, notes),
        forecast=forecast,
        max_preview_s=profile.shutter.max_preview_s,
        restarts_dmd=profile.dmd.mode != "external",
        channel_infos=tuple(infos),
    )


def _with_length(settings: Settings, extent: Extent) -> tuple[Settings, Extent]:
    if extent.plan is not None:
        return settings, replace(extent, burst_count=extent.plan.burst_count)
    if settings.trigger is not None and settings.duration_s is not None:  # a trial is whole bursts
        bursts = math.ceil(min(settings.duration_s / extent.burst_s, _ENDLESS_BURSTS))
        settings = settings.but(bursts=bursts, duration_s=None)
    burst_count = settings.bursts and settings.bursts * settings.trials
    return settings, replace(extent, burst_count=burst_count, duration_s=settings.duration_s)


def _load_patterns(
    rig: Rig, shown: DmdPatterns, count: int, calibration: Calibration | None
) -> None:
    wraps = rig.profile.dmd.wraps
    if wraps is None:
        wraps = calibration is None or calibration.provenance.dmd_wraps
    masks = partial(pattern_choice.masks_of, shown, rig.profile.patterns, rig.state.dmd_shape)
    rig.load_patterns(shown, count, masks, wraps=wraps)


def _prepare_replay(replay: Replay, settings: Settings, earlier: Prepared | None) -> Prepared:
    session, recorded = replay.session, replay.session.info
    if recorded.pattern_count == 1:
        settings = settings.unpatterned()
    elif settings.method is None and settings.calibration is None and recorded.method in METHODS:
        settings = settings.but(method=recorded.method)
    settings = settings.but(calibration=settings.calibration or session.calibration)
    extent = Extent(recorded.pattern_count, replay.camera, None, None, None)
    viewing = build_viewing(settings, extent, earlier)
    method: Method = BurstMethod(viewing.method.engine, recorded.bursts_per_step)
    if recorded.volume is not None:
        method = build_stack_method(
            settings, extent, recorded.volume, recorded.plane_count, earlier
        )
    if settings.output is not None:
        extent.require_room(settings.output)
    notes = []
    model = viewing.method.engine.model
    if model and recorded.model_sha256 and model.sha256 != recorded.model_sha256:
        notes.append(
            f"The session was recorded with another model ({recorded.method}), so the images "
            "will differ."
        )
    fields = recorded.inherited() | method_fields(method)
    fields["settings"] = recorded.settings | {"replay_of": session.path.name}
    return Prepared(
        settings=settings,
        extent=extent,
        viewing=viewing,
        method=method,
        info=SessionInfo.model_validate(fields),
        new_feed=partial(ReplayFeed, replay),
        ring_bursts=ring.MIN_BURSTS,  # it waits for its readers, so it needs no room for a stall
        available_patterns=recorded.pattern_count,
        notes=_notes(settings, method, notes),
    )


def _exposures(extent: Extent, settings: Settings) -> Exposures:
    if (plan := extent.plan) is not None:
        steps, bursts = plan.steps, plan.bursts_per_step
    else:
        steps = [Step(0, 0, {}, trial=index + 1) for index in range(settings.trials)]
        bursts = settings.bursts or _ENDLESS_BURSTS
    return Exposures(
        pattern_count=extent.pattern_count,
        frames_per_step=bursts * extent.pattern_count,
        steps=tuple(steps),
        trigger=settings.trigger,
        pulses=settings.pulses,
    )


def _notes(settings: Settings, method: Method, own: list[str]) -> tuple[str, ...]:
    notes = [method.engine.backend_note, *own]
    if settings.calibration is None and settings.pattern_count != 1:
        notes.append(_UNCALIBRATED)
    if isinstance(method, StackMethod):
        notes += method.geometry.cautions(method.span)
    return tuple(dict.fromkeys(filter(None, notes)))
