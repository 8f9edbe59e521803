"""The loaded devices, inside the rig process. One thread uses all but the light and the lines."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

from pymmcore_plus import CMMCorePlus, DeviceType

from deep2live.arrays import Array
from deep2live.calibration.patterns import PackedMask
from deep2live.clock import now_s
from deep2live.errors import InputError, RigError, ShutterError
from deep2live.hardware.adapters import await_rest, find_device, library_of, set_properties
from deep2live.hardware.attached import AttachedCore
from deep2live.hardware.camera import Camera
from deep2live.hardware.channels import Colours, presets_by_group, usual_group
from deep2live.hardware.config_file import MOCK_LIBRARY
from deep2live.hardware.core import apply_shutdown_preset, watched
from deep2live.hardware.dmd import NoDmd, SoftwareDmd, open_dmd
from deep2live.hardware.laser import Laser
from deep2live.hardware.light import Light
from deep2live.hardware.lines import Inputs, Outputs
from deep2live.hardware.profile import Profile, Properties
from deep2live.hardware.stages import Stages
from deep2live.hardware.state import CameraChange, Channel, Order, Position, RigState
from deep2live.hardware.vitals import Halt, Vitals
from deep2live.sources.camera_state import CameraState
from deep2live.sources.shared_frames import SharedFrames

_STUCK_GRACE_S = 1.0
_SHUTTER_TIMEOUT_S = 3  # after its own delay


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
        self._guarded: list[str] | None = None  # the shutters that the guardian knows of
        attached = core if isinstance(core, AttachedCore) else None
        with ExitStack() as undo:
            undo.callback(self.core.unloadAllDevices)
            if attached is None:
                undo.callback(apply_shutdown_preset, self.core)
            else:  # it lives on, and applies the preset when it ends
                self.core.prepare_for_frames()
            self._darken()
            self.outputs = Outputs(core, profile.outputs, vitals, tell)
            undo.callback(self.outputs.all_off)
            undo.callback(self._put_light_away)
            self.outputs.all_off()
            self.inputs = Inputs(core, profile.inputs, tell)
            needs_region = attached is not None and attached.needs_region
            self.camera = Camera(self.core, profile.camera, needs_region=needs_region)
            self.stages = Stages(self.core, profile.stages)
            self.dmd = open_dmd(self.core, profile.dmd)
            self._undo = undo.pop_all()

    def _darken(self) -> None:
        core, profile = self.core, self.profile
        label = find_device(
            core,
            DeviceType.Shutter,
            "shutter.device",
            profile.shutter.device,
            core.getShutterDevice(),
        )
        self._guard(label)
        self.light = Light(self.bare_core, label, self.vitals, lambda text: self.tell("note", text))
        core.setAutoShutter(False)
        began_s = now_s()
        try:
            if profile.laser is not None:
                self.light.laser = Laser(self.bare_core, profile.laser)
        finally:  # a misspelt laser must not leave the shutter open
            self.light.force_off()
        self.vitals.usual_closing_s = now_s() - began_s
        if self.light.laser is not None:
            self.light.laser.require_within_limits()
            self.light.set_power(self.light.laser.profile.power)

    def _guard(self, shutter: str | None) -> None:
        """Have the guardian know what to turn off. The mock's devices end with this process."""
        profile, loaded = self.profile, list(self.core.getLoadedDevices())

        def is_real(label: str | None) -> bool:
            return label in loaded and library_of(self.core, str(label)) != MOCK_LIBRARY

        others = [line.device for line in (profile.laser, *profile.outputs.values()) if line]
        if any(map(is_real, [shutter, *others])):
            new = [str(shutter)] if is_real(shutter) else []
            self._guarded = list(dict.fromkeys(new + (self._guarded or [])))
            self.tell("shutters", self._guarded)

    def use_shutter(self, label: str | None) -> None:
        """In the dark. A colour may have a shutter of its own."""
        if label != self.light.label:
            find_device(self.core, DeviceType.Shutter, "Core-Shutter", label, "")
            self._guard(label)
            self.light.label = label
            self.light.force_off()

    def _put_light_away(self) -> None:
        self.light.force_off()
        with suppress(RigError):  # it has been told to close, and unloading must go on
            self.await_shutter(None)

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
            can_darken=self.light.is_controlled,
            deeper_sign=self.stages.deeper_sign,
            step_overhead_s=self.opening_s + self._shutter_delay_s + self.camera.stopping_s,
            can_start_on_trigger=self.camera.can_start_on_trigger,
            channels=tuple(presets_by_group(self.core).get(usual_group(self.core), ())),
            cautions=tuple(self._disagreements()),
        )

    def _disagreements(self) -> Iterator[str]:
        stated_um, found_um = (
            self.profile.pixel_um,
            self.core.getPixelSizeUm() / self.camera.binning,
        )
        if stated_um and found_um and not math.isclose(stated_um, found_um, rel_tol=0.01):
            yield (
                f"The .cfg gives {found_um:g} µm a pixel for this objective, so the profile's "
                f"pixel_um = {stated_um:g} is not used. Remove it, or correct the .cfg."
            )
        if self.stages.configured_sign == -self.stages.deeper_sign:
            yield (
                "The profile's stages.deeper is used, but the .cfg's FocusDirection says the "
                "opposite. Correct one of them."
            )

    @property
    def frame_timeout_s(self) -> float:
        return self.profile.camera.frame_timeout_s + 2 * self.camera.exposure_ms / 1000

    def be_patient_for_a_frame(self) -> None:
        """Tell the watchers how long a call to a driver may take at the present exposure."""
        self.vitals.patience_s = self.frame_timeout_s + _STUCK_GRACE_S

    @contextmanager
    def working(self, ticket: int) -> Iterator[Halt]:
        """Work that may use light. If a watcher halts it, the watcher's reason is raised."""
        self._require_idle()
        self.be_patient_for_a_frame()
        self.halt = halt = Halt(self.vitals, ticket)
        try:
            yield halt
        finally:
            self.halt = None
        if halt.reason is not None:
            raise halt.reason

    @property
    def _shutter_delay_s(self) -> float:
        return self.core.getDeviceDelayMs(self.light.label) / 1000 if self.light.label else 0

    @property
    def opening_s(self) -> float:
        if not self.light.is_controlled:
            return 0
        return max(self.profile.shutter.opening_ms / 1000, self._shutter_delay_s)

    @contextmanager
    def lit(self, halt: Halt) -> Iterator[None]:
        """The block begins once the shutter is fully open."""
        with self.light.on(halt):
            halt.wait(self.light.switched_s + self.opening_s - now_s())
            self.await_shutter(halt)
            yield

    def await_shutter(self, halt: Halt | None) -> None:
        """The core only tells a shutter to move. Not every one reports its delay as busy."""
        if self.light.label is not None:
            left_s = self.light.switched_s + self._shutter_delay_s - now_s()
            (halt.wait if halt else time.sleep)(max(left_s, 0))
            await_rest(self.core, [self.light.label], _SHUTTER_TIMEOUT_S, halt)

    def colours(self, channels: Iterable[Channel]) -> Colours:
        return Colours(self.core, self.camera, self.light, self.use_shutter, channels)

    def try_channels(self, ticket: int, channels: list[Channel]) -> list[CameraState]:
        """How the camera is set in each colour. No light is used, and all is put back."""
        states, colours = [], self.colours(channels)
        with self.working(ticket) as halt, colours.restored():
            for channel in channels:
                colours.select(channel, halt)
                states.append(self.camera.state(self.profile.pixel_um))
        return states

    def set_power(self, power: float) -> None:
        self.light.set_power(power)

    def order_output(self, order: Order) -> None:
        self.outputs.add(order)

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

    def load_patterns(self, count: int, masks: list[PackedMask] | None, wraps: bool) -> None:
        self._require_idle()
        if count == 1:
            self.dmd.light_evenly()
        else:
            self.dmd.wraps = wraps
            self.dmd.load(count, masks)
            self.dmd.time_for(self.camera.exposure_ms)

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
