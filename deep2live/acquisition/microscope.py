"""A rig with its calibration and reconstructor: what the window and the command line drive."""

import math
import shutil
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from deep2live.acquisition import calibrate, pattern_choice
from deep2live.acquisition.run import Run
from deep2live.calibration.calibration import MIN_SIZE_PX, Calibration, Region
from deep2live.calibration.order import PatternMatcher
from deep2live.calibration.patterns import DmdPatterns
from deep2live.errors import CalibrationError, Deep2LiveError, RigError, StorageError
from deep2live.files import require_new
from deep2live.hardware.dmd import SoftwareDmd
from deep2live.hardware.replay import ReplayRig
from deep2live.hardware.rig import NO_SHUTTER, Rig, device_errors
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.storage.session_format import SessionInfo
from deep2live.storage.session_writer import RESERVE_BYTES, SessionWriter

_LEAST_COMPRESSION = 1.3


class Microscope:
    """Without a calibration the mock measures its own, and a real rig shows the mean."""

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration | None = None,
        method: str | Path | None = None,
        backend: str = "auto",
    ) -> None:
        self.rig, self._method, self._backend = rig, method, backend
        self._prepared: tuple[Calibration | None, Region] | None = None
        self._loaded: DmdPatterns | None = None
        if calibration is None and isinstance(rig, ReplayRig):
            calibration = rig.playhead.session.calibration
        if calibration is None and rig.is_mock:
            calibration = calibrate.measure(rig, repeats=4, find_map=False).calibration
        self.calibration = calibration

    def recalibrate(self, on_step: Callable[[str], None] = lambda _: None) -> calibrate.Measured:
        self._loaded = None  # calibrating leaves other images on the DMD
        measured = calibrate.measure(self.rig, on_step=on_step)
        self.calibration = measured.calibration
        return measured

    @property
    def notes(self) -> list[str]:
        """What a user should know before the light goes on. Call `prepare` first."""
        notes = [self.reconstructor.backend_note]
        if self.rig.shutter.label is None and not self.rig.is_replay:
            notes.append(NO_SHUTTER)
        if self.calibration is None:
            notes.append(
                "There is no calibration, so the image is the mean of the frames and the pattern "
                "order is not checked. Run `deep2live calibrate`."
            )
        return [note for note in notes if note]

    def prepare(
        self, bursts: int | None = None, duration_s: float | None = None, output: Path | None = None
    ) -> None:
        """Do all that needs no light, and raise with every reason why the run cannot work."""
        problems: list[str] = []
        with device_errors():
            self._burst_s = self.pattern_count * max(self.rig.camera.exposure_ms, 0.01) / 1000
            self._frame_px = math.prod(self.rig.camera.shape)
            steps: list[Callable[[], None]] = [self._choose_patterns, self._follow_camera]
            if output is not None:
                steps.append(lambda: self.require_room(output, bursts, duration_s))
            for step in steps:
                try:
                    step()
                except Deep2LiveError as error:
                    problems.append(str(error))
            problems += self._rig_problems()
            if problems:
                listed = "The run cannot start:" + "".join(f"\n- {problem}" for problem in problems)
                raise RigError(listed if len(problems) > 1 else problems[0])
            if self._loaded != self._shown:
                masks = pattern_choice.masks_of(
                    self._shown, self.rig.profile.patterns, self.rig.dmd.shape
                )
                self.rig.dmd.load(self.pattern_count, masks)
                self._loaded = self._shown

    def start(
        self, bursts: int | None = None, duration_s: float | None = None, output: Path | None = None
    ) -> Run:
        self.prepare(bursts, duration_s, output)
        rig, reconstructor = self.rig, self.reconstructor
        with device_errors():  # read now: once the run starts, its capture thread owns the core
            fields = {
                "pattern_count": self.pattern_count,
                "shape": rig.camera.shape,
                "pixel_um": rig.pixel_um,
                "burst_s": self._burst_s,
                "simulated": rig.simulated,
                "settings": rig.settings(),
                **describe(reconstructor),
            }
            if isinstance(rig, ReplayRig):
                fields |= rig.playhead.session.info.model_dump(
                    include={"started", "plane_count", "step_um"}
                )

            def new_session(path: Path) -> SessionWriter:
                return SessionWriter.create(
                    path, SessionInfo.model_validate(fields), reconstructor.calibration
                )

            run = Run(
                rig,
                reconstructor,
                self._matcher,
                self.pattern_count,
                new_session,
                bursts,
                duration_s,
            )
        return run.start(output)

    @property
    def pattern_count(self) -> int:
        if isinstance(self.rig, ReplayRig):
            return self.rig.playhead.session.info.pattern_count
        if self.calibration is not None:
            return self.calibration.count
        return pattern_choice.from_profile(self.rig.profile.patterns).design.count

    def _choose_patterns(self) -> None:
        wanted, calibration = self.rig.profile.patterns, self.calibration
        known = calibration.provenance if calibration else None
        self._shown = pattern_choice.from_profile(wanted)
        if known and known.simulated and not self.rig.simulated:
            raise CalibrationError(
                "The calibration is of the mock rig. Run `deep2live calibrate --rig`."
            )
        if isinstance(self.rig, ReplayRig):
            return
        if known and known.shown:
            self._shown = pattern_choice.from_calibration(known.shown, wanted)
        elif (
            calibration
            and isinstance(self.rig.dmd, SoftwareDmd)
            and (wanted is None or self._shown.design.count != calibration.count)
        ):
            raise CalibrationError(
                f"The calibration does not say which {calibration.count} patterns the DMD "
                "showed. "
                "Name them in the rig profile's [patterns], or run `deep2live calibrate`."
            )

    def _follow_camera(self) -> None:
        region, calibration = self.rig.camera.region, self.calibration
        if isinstance(self.rig, ReplayRig):
            region = Region.model_validate(self.rig.settings().get("region", region))
        if self._prepared == (calibration, region):
            return
        if calibration is not None:
            calibration = calibration.following(region)
            calibration.require_fit((self.pattern_count, *self.rig.camera.shape))
        method = self._method or ("deep2live" if calibration else "mean")
        self.reconstructor = Reconstructor(calibration, method, self._backend)
        self._matcher = (
            PatternMatcher(calibration) if calibration and not self.rig.is_replay else None
        )
        if calibration is not None:  # compile and load every kernel before the shutter opens
            burst = calibration.patterns.clip(0, 65535).astype("uint16")
            self.reconstructor(burst)
            if self._matcher is not None:
                self._matcher.warm_up(burst)
        self._prepared = self.calibration, region

    def _rig_problems(self) -> list[str]:
        rig = self.rig
        problems = rig.camera.problems() + rig.dmd.problems(self.pattern_count)
        if min(rig.camera.shape) < MIN_SIZE_PX:
            problems.append(f"The camera region is under {MIN_SIZE_PX} pixels a side. Enlarge it.")
        if rig.camera.exposure_ms < rig.profile.dmd.min_period_ms:
            problems.append(
                f"An exposure of {rig.camera.exposure_ms:g} ms is shorter than the DMD's "
                f"{rig.profile.dmd.min_period_ms:g} ms per pattern. Lengthen the exposure."
            )
        return problems

    def require_room(
        self, output: Path, bursts: int | None = None, duration_s: float | None = None
    ) -> None:
        """This asks nothing of the devices, so it may be called during a run."""
        require_new(output)
        burst_bytes = (2 * self.pattern_count / _LEAST_COMPRESSION + 4) * self._frame_px
        needed = RESERVE_BYTES + burst_bytes * (bursts or (duration_s or 0) / self._burst_s or 4)
        free = shutil.disk_usage(output.resolve().parent).free
        if needed > free:
            raise StorageError(
                f"The run needs about {needed / 1e9:.2f} GB but the disk has {free / 1e9:.2f} "
                "GB free. "
                "Free some space, shorten the run or choose another disk."
            )


def describe(reconstructor: Reconstructor) -> dict[str, object]:
    """The fields of a session that say how its images were made."""
    return {
        "software": f"deep2live {version('deep2live')}",
        "method": Path(reconstructor.method).name,
        "backend": reconstructor.backend,
        "model_sha256": reconstructor.model and reconstructor.model.sha256,
    }
