"""From settings to a prepared run, on a rig or on a replay."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module

import numpy as np

from deep2live.calibration.calibration import Calibration
from deep2live.calibration.order import PatternMatcher
from deep2live.errors import Deep2LiveError, RigError
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import NO_SHUTTER, CameraChange, Exposures
from deep2live.imaging import preflight, ring
from deep2live.imaging.feeds import ReplayFeed, RigFeed
from deep2live.imaging.plan import Plan
from deep2live.imaging.prepared import Extent, Prepared, Viewing
from deep2live.imaging.settings import Settings
from deep2live.methods.bursts import BurstMethod
from deep2live.methods.interface import Method, describe
from deep2live.methods.stacks import StackMethod
from deep2live.reconstruction.reconstructor import METHODS, Reconstructor
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.setup import calibrate, pattern_choice
from deep2live.sources.replay import Replay
from deep2live.storage.session_format import SessionInfo

# A continuous sequence wipes its buffer on overflow without a word, so even "for ever" is finite.
_ENDLESS_FRAMES = 2**30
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


def load_libraries() -> None:
    """Do what `prepare` would otherwise begin only once the rig has connected."""
    import_module("deep2live.reconstruction.backends.onnx_cpu")
    burst = np.random.default_rng(0).integers(100, size=(8, 32, 32), dtype=np.uint16)
    calibration = Calibration(burst.astype(np.float32), np.zeros((32, 32), np.float32))
    PatternMatcher(calibration).warm_up(burst)  # the first kernel starts numba, which is slow


class _Problems(list[str]):
    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except Deep2LiveError as error:
            self.append(str(error))

    def require_none(self) -> None:
        if self:
            listed = "The run cannot start:" + "".join(f"\n- {problem}" for problem in self)
            raise RigError(listed if len(self) > 1 else self[0])


def _prepare_rig(rig: Rig, settings: Settings, earlier: Prepared | None) -> Prepared:
    profile, state = rig.profile, rig.state
    if profile.dmd.mode == "none":
        settings = settings.unpatterned()
    patterned = settings.pattern_count != 1
    if settings.calibration is None and state.simulated and state.has_dmd and patterned:
        measured = calibrate.measure(rig, repeats=4, find_map=False)
        settings = settings.but(calibration=measured.calibration)
    calibration = settings.calibration
    available = (calibration or pattern_choice.from_profile(profile.patterns).design).count
    here = rig.read_position()
    plan = None if settings.plan is None else Plan.from_text(settings.plan, here)
    extent = Extent(
        pattern_count=settings.pattern_count or available,
        camera=state.camera,
        burst_count=len(plan.steps) if plan else settings.bursts,
        duration_s=settings.duration_s,
        plan=plan,
    )

    problems = _Problems()
    stacks = None
    with problems.noted():
        shown = preflight.patterns_to_show(rig, calibration if patterned else None)
    with problems.noted():
        viewing = _viewing(settings, extent, earlier)
    with problems.noted():
        if not patterned and plan and plan.plane_count > 1:
            geometry = preflight.stack_geometry(rig, plan, settings)
            stacks = _stack_method(settings, extent, geometry, plan.plane_count, earlier)
    with problems.noted():
        ring_bursts = ring.capacity_for(extent.burst_bytes, extent.burst_s, settings.pre_trigger_s)
    with problems.noted():
        if settings.output is not None:
            extent.require_room(settings.output)
    with problems.noted():
        if plan is not None:
            rig.require_reachable([step.target for step in plan.steps])
    problems += preflight.rig_problems(rig, extent, available)
    problems.require_none()

    masks = partial(pattern_choice.masks_of, shown, profile.patterns, state.dmd_shape)
    rig.load_patterns(shown, extent.pattern_count, masks)
    method = stacks or viewing.method
    moves = plan is not None and any(step.target for step in plan.steps)
    return Prepared(
        settings=settings,
        extent=extent,
        viewing=viewing,
        method=method,
        info=_session_info(rig, extent, method),
        new_feed=partial(RigFeed, rig, _exposures(extent)),
        ring_bursts=min(ring_bursts, (extent.burst_count or ring_bursts) + 1),
        available_patterns=available,
        notes=_notes(settings, method, [] if state.shutter else [NO_SHUTTER]),
        forecast=extent.forecast(
            (profile.shutter.opening_ms + moves * profile.stages.settle_ms) / 1000
        ),
        max_preview_s=profile.shutter.max_preview_s,
        restarts_dmd=plan is not None and profile.dmd.mode != "external",
    )


def _prepare_replay(replay: Replay, settings: Settings, earlier: Prepared | None) -> Prepared:
    session, recorded = replay.session, replay.session.info
    if recorded.pattern_count == 1:
        settings = settings.unpatterned()
    elif settings.method is None and settings.calibration is None and recorded.method in METHODS:
        settings = settings.but(method=recorded.method)
    settings = settings.but(calibration=settings.calibration or session.calibration)
    extent = Extent(recorded.pattern_count, replay.camera, None, None, None)
    viewing = _viewing(settings, extent, earlier)
    method: Method = viewing.method
    if recorded.volume is not None:
        method = _stack_method(settings, extent, recorded.volume, recorded.plane_count, earlier)
    if settings.output is not None:
        extent.require_room(settings.output)
    notes = []
    model = viewing.method.engine.model
    if model and recorded.model_sha256 and model.sha256 != recorded.model_sha256:
        notes.append(
            f"The session was recorded with another model ({recorded.method}), so the images "
            "will differ."
        )
    fields = recorded.inherited() | _describe(method)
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


def _viewing(settings: Settings, extent: Extent, earlier: Prepared | None) -> Viewing:
    count, camera = extent.pattern_count, extent.camera
    calibration: Calibration | None = settings.calibration
    made_for = calibration, camera.region, count, settings.method, settings.backend
    if earlier is not None and earlier.viewing.made_for == made_for:
        return earlier.viewing
    if count == 1:
        return Viewing(made_for, BurstMethod(Reconstructor(None, "mean")), None)
    if calibration is None:
        reconstructor = Reconstructor(None, settings.method or "mean", settings.backend)
        return Viewing(made_for, BurstMethod(reconstructor), None)
    calibration = calibration.first(count).following(camera.region)
    calibration.require_fit((count, *camera.shape))
    reconstructor = Reconstructor(calibration, settings.method or "deep2live", settings.backend)
    matcher = PatternMatcher(calibration)
    # Compile and load every kernel before the shutter opens.
    burst = calibration.patterns.clip(0, 65535).astype("uint16")
    reconstructor(burst)
    matcher.warm_up(burst)
    return Viewing(made_for, BurstMethod(reconstructor), matcher)


def _stack_method(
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


def _exposures(extent: Extent) -> Exposures:
    count = extent.pattern_count
    if extent.plan is not None:
        return Exposures(count, count, tuple(extent.plan.steps))
    return Exposures(count, min((extent.burst_count or _ENDLESS_FRAMES) * count, _ENDLESS_FRAMES))


def _session_info(rig: Rig, extent: Extent, method: Method) -> SessionInfo:
    camera, plan = extent.camera, extent.plan
    settings = camera.as_settings() | {"profile": rig.profile.model_dump(mode="json")}
    fields = _describe(method) | {
        "volume": method.geometry if isinstance(method, StackMethod) else None,
        "pattern_count": extent.pattern_count,
        "shape": camera.shape,
        "pixel_um": camera.pixel_um,
        "interval_s": extent.burst_s,
        "simulated": rig.state.simulated,
        "settings": settings,
    }
    if plan is not None:
        fields |= {
            "plane_count": plan.plane_count,
            "step_um": plan.step_um,
            "interval_s": plan.interval_s,
            "settings": settings | {"plan": plan.text},
        }
    return SessionInfo.model_validate(fields)


def _describe(method: Method) -> dict[str, object]:
    """A z-stack has no verdict, so its session keeps the uncertainty of every voxel."""
    keeps_uncertainty = isinstance(method, StackMethod) and method.with_uncertainty
    return describe(method) | {"keeps_uncertainty": keeps_uncertainty}


def _notes(settings: Settings, method: Method, own: list[str]) -> tuple[str, ...]:
    notes = [method.engine.backend_note, *own]
    if settings.calibration is None and settings.pattern_count != 1:
        notes.append(_UNCALIBRATED)
    if isinstance(method, StackMethod):
        notes += method.geometry.cautions(method.span)
    return tuple(filter(None, notes))
