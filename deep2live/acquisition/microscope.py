"""A rig with its calibration and reconstructor: what the window and the command line drive."""

import math
import threading
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from deep2live.acquisition import calibrate, pattern_choice, preflight, ring
from deep2live.acquisition.live_analysis import LiveAnalysis
from deep2live.acquisition.plan import Plan
from deep2live.acquisition.run import Run
from deep2live.acquisition.run_setup import BurstSize, Limit, RunSetup
from deep2live.analysis.motion import MotionEstimator
from deep2live.calibration.calibration import Calibration, Region
from deep2live.calibration.order import PatternMatcher
from deep2live.calibration.patterns import DmdPatterns
from deep2live.errors import Deep2LiveError, InputError, RigError
from deep2live.hardware.dmd import NoDmd
from deep2live.hardware.replay import ReplayRig
from deep2live.hardware.rig import NO_SHUTTER, Rig, device_errors
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import VolumeReconstructor
from deep2live.storage.annotations import read_annotations, read_reference
from deep2live.storage.session import Session
from deep2live.storage.session_format import SessionInfo, describe


class Microscope:
    """Without a calibration the mock measures its own, and a real rig shows the mean."""

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration | None = None,
        method: str | Path | None = None,
        backend: str = "auto",
        *,
        unpatterned: bool = False,
    ) -> None:
        """With `unpatterned`, a `method` is the model file for z-stacks."""
        if isinstance(rig, ReplayRig):
            unpatterned = rig.playhead.session.info.pattern_count == 1
        unpatterned |= rig.profile.dmd.mode == "none"
        self.rig, self._backend = rig, backend
        self._method = None if unpatterned else method
        self._volume_model = method if unpatterned else None
        self.volumes: VolumeReconstructor | None = None
        self._prepared: tuple[Calibration | None, Region, int] | None = None
        self._loaded: tuple[DmdPatterns, int] | None = None
        self._geometry: StackGeometry | None = None  # of the prepared run's z-stacks
        self.analysis = LiveAnalysis()
        # These take effect at the next start.
        # To use only the first patterns of the set; 1 for single frames in even light.
        self.burst_length: int | None = 1 if unpatterned else None
        self.depth_um: float | None = None  # of an unpatterned z-stack's first plane
        self.scattering_length_um: float | None = None
        self.sliding = False  # an image for every frame, not only for every burst
        self.pre_trigger_s = 0.0
        if isinstance(rig, ReplayRig):
            self._take_annotations(rig.playhead.session)
            calibration = calibration or rig.playhead.session.calibration
        self.calibration = calibration
        self._calibrate_mock()

    def _calibrate_mock(self) -> None:
        rig = self.rig
        patterned = not (self.burst_length == 1 or isinstance(rig.dmd, NoDmd))
        if self.calibration is None and rig.is_mock and patterned:
            self.calibration = calibrate.measure(rig, repeats=4, find_map=False).calibration

    def _take_annotations(self, session: Session) -> None:
        annotations, reference = read_annotations(session), read_reference(session)
        self.analysis.notes = annotations.notes
        self.analysis.set_rois(annotations.rois)
        if reference is not None:
            self.analysis.estimator, self.analysis.correct_motion = MotionEstimator(reference), True

    def recalibrate(
        self, on_step: Callable[[str], None], stop: threading.Event
    ) -> calibrate.Measured:
        self._loaded = None  # calibrating leaves other images on the DMD
        measured = calibrate.measure(self.rig, on_step=on_step, stop=stop)
        self.calibration = measured.calibration
        return measured

    @property
    def descatterer(self) -> Reconstructor | VolumeReconstructor:
        """What makes the prepared run's stored images."""
        return (self._geometry and self.volumes) or self.reconstructor

    @property
    def notes(self) -> list[str]:
        """What a user should know before the light goes on. Call `prepare` first."""
        notes = [self.descatterer.backend_note]
        if self.rig.shutter.label is None and not self.rig.is_replay:
            notes.append(NO_SHUTTER)
        if self.calibration is None and not self.unpatterned:
            notes.append(
                "There is no calibration, so the image is the mean of the frames and the pattern "
                "order is not checked. Run `deep2live calibrate`."
            )
        if self._geometry is not None:
            notes += self._geometry.cautions(self._plane_count)
        return [note for note in notes if note]

    def plan(self, text: str) -> Plan:
        with device_errors():
            return Plan.from_text(text, self.rig.stages.read())

    def forecast(self, plan: Plan) -> str:
        self.prepare(plan=plan)
        profile, moves = self.rig.profile, any(step.target for step in plan.steps)
        overhead_ms = profile.shutter.opening_ms + moves * profile.stages.settle_ms
        duration = timedelta(seconds=round(plan.duration_s(self.size.seconds + overhead_ms / 1000)))
        return (
            f"{len(plan.steps)} bursts in {len(plan.position_names)} session(s): "
            f"at least {duration} "
            f"(h:mm:ss), and about {self.size.disk_bytes(Limit(plan=plan)) / 1e6:,.0f} MB."
        )

    def prepare(
        self,
        bursts: int | None = None,
        duration_s: float | None = None,
        output: Path | None = None,
        plan: Plan | None = None,
    ) -> None:
        """Do all that needs no light, and raise with every reason why the run cannot work."""
        rig, limit, problems = self.rig, Limit(bursts, duration_s, plan), []
        self._calibrate_mock()
        with device_errors():
            count = self.pattern_count
            self.size = size = BurstSize(
                count, math.prod(rig.camera.shape), count * max(rig.camera.exposure_ms, 0.01) / 1000
            )
            checks: list[Callable[[], object]] = [
                self._choose_patterns,
                self._follow_camera,
                lambda: self._prepare_stacks(plan),
                lambda: size.ring_bursts(self.pre_trigger_s),
            ]
            if output is not None:
                checks.append(lambda: size.require_room(output, limit))
            if plan is not None:
                checks.append(lambda: rig.stages.require_reachable(*(s.target for s in plan.steps)))
            for check in checks:
                try:
                    check()
                except Deep2LiveError as error:
                    problems.append(str(error))
            problems += preflight.rig_problems(rig, count, self.available_patterns)
            if problems:
                listed = "The run cannot start:" + "".join(f"\n- {problem}" for problem in problems)
                raise RigError(listed if len(problems) > 1 else problems[0])
            if self._loaded != (self._shown, count) and not rig.is_replay:
                self._load_dmd(count)

    def _load_dmd(self, count: int) -> None:
        dmd = self.rig.dmd
        if self.unpatterned:
            dmd.light_evenly()
        else:
            masks = pattern_choice.masks_of(self._shown, self.rig.profile.patterns, dmd.shape)
            dmd.load(count, None if masks is None else masks[:count])
        self._loaded = self._shown, count

    def start(
        self,
        bursts: int | None = None,
        duration_s: float | None = None,
        output: Path | None = None,
        plan: Plan | None = None,
    ) -> Run:
        self.prepare(bursts, duration_s, output, plan)
        if plan and self._geometry and output is None:
            raise InputError("A z-stack is de-scattered from its session. Name one with -o.")
        ring_bursts = self.size.ring_bursts(self.pre_trigger_s)
        if self.rig.is_replay:  # it waits for its readers, so it needs no room for a stall
            ring_bursts = ring.MIN_BURSTS
        if count := Limit(bursts, duration_s, plan).burst_count:
            ring_bursts = min(ring_bursts, count + 1)
        with device_errors():
            self.rig.stages.read()
            setup = RunSetup(
                self.rig,
                self.reconstructor,
                self._matcher,
                self.analysis,
                self._session_info(plan),
                Limit(bursts, duration_s, plan),
                ring_bursts,
                math.ceil(self.pre_trigger_s / self.size.seconds),
                self.sliding and not self.unpatterned,
                self.volumes if self._geometry else None,
            )
            run = Run(setup)
        return run.start(output)

    def _session_info(self, plan: Plan | None) -> SessionInfo:
        rig = self.rig
        fields = describe(self.descatterer) | {
            "volume": self._geometry,
            "pattern_count": self.pattern_count,
            "shape": rig.camera.shape,
            "pixel_um": rig.pixel_um,
            "interval_s": self.size.seconds,
            "simulated": rig.simulated,
            "settings": rig.settings() | ({"plan": plan.text} if plan else {}),
        }
        if plan is not None:
            fields |= {
                "plane_count": plan.plane_count,
                "step_um": plan.step_um,
                "interval_s": plan.interval_s,
            }
        if isinstance(rig, ReplayRig):
            fields |= rig.playhead.session.info.model_dump(
                include={"started", "plane_count", "step_um", "interval_s"}
            )
        return SessionInfo.model_validate(fields)

    @property
    def available_patterns(self) -> int:
        if isinstance(self.rig, ReplayRig):
            return self.rig.playhead.session.info.pattern_count
        if self.calibration is not None:
            return self.calibration.count
        return pattern_choice.from_profile(self.rig.profile.patterns).design.count

    @property
    def pattern_count(self) -> int:
        return self.burst_length or self.available_patterns

    @property
    def unpatterned(self) -> bool:
        return self.pattern_count == 1

    def _prepare_stacks(self, plan: Plan | None) -> None:
        rig, self._geometry = self.rig, None
        plane_count = plan.plane_count if plan else 1
        if isinstance(rig, ReplayRig):
            info = rig.playhead.session.info
            self._geometry, plane_count = info.volume, info.plane_count
        elif self.unpatterned and plan and plane_count > 1:
            self._geometry = preflight.stack_geometry(
                rig, plan, self.depth_um, self.scattering_length_um
            )
        self._plane_count = plane_count
        if self._geometry is not None:
            self.volumes = self.volumes or VolumeReconstructor(self._volume_model, self._backend)
            self.volumes.prepare((plane_count, *rig.camera.shape))

    def _choose_patterns(self) -> None:
        self._shown = preflight.patterns_to_show(
            self.rig, None if self.unpatterned else self.calibration
        )

    def _follow_camera(self) -> None:
        region, calibration = self.rig.camera.region, self.calibration
        if isinstance(self.rig, ReplayRig):
            region = Region.model_validate(self.rig.settings().get("region", region))
        if self._prepared == (calibration, region, self.pattern_count):
            return
        method, backend = self._method or ("deep2live" if calibration else "mean"), self._backend
        if self.unpatterned:
            calibration, method, backend = None, "mean", "auto"
        if calibration is not None:
            calibration = calibration.first(self.pattern_count).following(region)
            calibration.require_fit((self.pattern_count, *self.rig.camera.shape))
        self.reconstructor = Reconstructor(calibration, method, backend)
        self._matcher = (
            PatternMatcher(calibration) if calibration and not self.rig.is_replay else None
        )
        if calibration is not None:  # compile and load every kernel before the shutter opens
            burst = calibration.patterns.clip(0, 65535).astype("uint16")
            self.reconstructor(burst)
            if self._matcher is not None:
                self._matcher.warm_up(burst)
        self._prepared = self.calibration, region, self.pattern_count
