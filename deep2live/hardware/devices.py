"""The loaded devices, inside the rig process. One thread uses them, but for turning light off."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from pymmcore_plus import CMMCorePlus, DeviceType

from deep2live.arrays import Array
from deep2live.calibration.patterns import Masks
from deep2live.clock import now_s
from deep2live.errors import InputError, RigError, ShutterError
from deep2live.hardware.adapters import find_device, library_of, set_properties
from deep2live.hardware.camera import Camera
from deep2live.hardware.config_file import MOCK_LIBRARY
from deep2live.hardware.core import apply_shutdown_preset, watched
from deep2live.hardware.dmd import NoDmd, SoftwareDmd, open_dmd
from deep2live.hardware.light import Light
from deep2live.hardware.profile import Profile, Properties
from deep2live.hardware.stages import Stages
from deep2live.hardware.state import CameraChange, Position, RigState
from deep2live.hardware.vitals import Halt, Vitals
from deep2live.sources.camera_state import CameraState
from deep2live.sources.shared_frames import SharedFrames

_STUCK_GRACE_S = 1.0


class Devices:
    """Connecting closes the shutter and never opens it.

    `tell` sends news to the main process. `serve_waiting` answers its calls between frames.
    """

    def __init__(
        self,
        core: CMMCorePlus,
        profile: Profile,
        vitals: Vitals,
        tell: Callable[[str, object], None] = lambda *_: None,
        serve_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self.bare_core = core
        self.core = watched(core, vitals)
        self.profile = profile
        self.vitals = vitals
        self.tell = tell
        self.serve_waiting = serve_waiting
        self.halt: Halt | None = None  # of the work under way
        self.ring: SharedFrames | None = None  # that is being filled
        with ExitStack() as undo:
            undo.callback(self.core.unloadAllDevices)
            if profile.connection.kind == "pymmcore":
                undo.callback(apply_shutdown_preset, self.core)
            else:  # an attached Micro-Manager lives on, and applies the preset when it ends
                undo.callback(self.core.setAutoShutter, self.core.getAutoShutter())
            self.light = self._darken()
            undo.callback(self.light.force_off)
            self.camera = Camera(self.core, profile.camera)
            self.stages = Stages(self.core, profile.stages)
            self.dmd = open_dmd(self.core, profile.dmd)
            self._undo = undo.pop_all()

    def _darken(self) -> Light:
        core, named = self.core, self.profile.shutter.device
        label = find_device(
            core, DeviceType.Shutter, "shutter.device", named, core.getShutterDevice()
        )
        if label is not None and library_of(core, label) != MOCK_LIBRARY:
            self.tell("shutter", str(label))  # the mock's light ends with this process
        light = Light(self.bare_core, label, self.vitals, lambda text: self.tell("note", text))
        core.setAutoShutter(False)
        began_s = now_s()
        light.force_off()
        self.vitals.usual_closing_s = now_s() - began_s
        return light

    def close(self) -> None:
        """Close the shutter, apply the Shutdown preset, and unload."""
        try:
            self._undo.close()
        except RigError as error:
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, ShutterError):
                cause = cause.__context__
            raise cause or error from None

    def state(self) -> RigState:
        return RigState(
            camera=self.camera.state(self.profile.pixel_um),
            shutter=self.light.label and str(self.light.label),
            dmd_shape=self.dmd.shape,
            has_dmd=not isinstance(self.dmd, NoDmd),
            dmd_takes_images=isinstance(self.dmd, SoftwareDmd),
            simulated=library_of(self.core, self.camera.label) == MOCK_LIBRARY,
        )

    @property
    def frame_timeout_s(self) -> float:
        return self.profile.camera.frame_timeout_s + 2 * self.camera.exposure_ms / 1000

    @contextmanager
    def working(self, ticket: int) -> Iterator[Halt]:
        """Work that may use light. If a watcher halts it, the watcher's reason is raised."""
        self._require_idle()
        self.vitals.patience_s = self.frame_timeout_s + _STUCK_GRACE_S
        self.halt = halt = Halt(self.vitals, ticket)
        try:
            yield halt
        finally:
            self.halt = None
        if halt.reason is not None:
            raise halt.reason

    def lit(self, halt: Halt) -> AbstractContextManager[None]:
        return self.light.on(halt, self.profile.shutter.opening_ms / 1000)

    def snap(self) -> Array:
        self.core.snapImage()
        return self.core.getImage()

    def problems(self, pattern_count: int) -> list[str]:
        patterned = pattern_count > 1
        return self.camera.problems() + (self.dmd.problems(pattern_count) if patterned else [])

    def change_camera(self, wanted: CameraChange) -> RigState:
        self._require_idle()
        self.camera.change(wanted)
        return self.state()

    def restore_camera(self, before: CameraState) -> RigState:
        self._require_idle()
        self.camera.restore(before)
        return self.state()

    def set_camera_properties(self, properties: Properties) -> RigState:
        set_properties(self.core, self.camera.label, properties)
        return self.state()

    def load_patterns(self, count: int, masks: Masks | None) -> None:
        self._require_idle()
        if count == 1:
            self.dmd.light_evenly()
        else:
            self.dmd.load(count, masks)

    def rearm_dmd(self) -> None:
        if self.ring is not None and self.core.isSequenceRunning():
            self.dmd.disarm()
            self.dmd.arm()

    def read_position(self) -> Position:
        return self.stages.read()

    def require_reachable(self, targets: list[Position]) -> None:
        self.stages.require_reachable(*targets)

    def jog(self, axis: str, step_um: float) -> Position:
        target = {axis: self.stages.read().get(axis, 0) + step_um}
        self.stages.require_reachable(target)
        with self._shutter_within_reach():
            self.stages.move(target)
        return self.stages.position

    def _shutter_within_reach(self) -> AbstractContextManager[None]:
        """One lock covers a C++ adapter, so its shutter could not close while its stage moves."""
        if self.halt is None or self.light.label is None:
            return nullcontext()
        library = library_of(self.core, self.light.label)
        shared = library in (library_of(self.core, label) for label in self.stages.labels)
        if shared and library != MOCK_LIBRARY:
            return self.light.interrupted(self.halt)
        return nullcontext()

    def _require_idle(self) -> None:
        if self.halt is not None:
            raise InputError("The rig is in the middle of a run. Stop that first.")
