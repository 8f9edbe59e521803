"""A connected microscope, as the main process sees it. This imports no Micro-Manager."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, Self

from deep2live import windows
from deep2live.arrays import Array
from deep2live.calibration.patterns import PackedMask
from deep2live.clock import now_s
from deep2live.errors import InputError, RigError, ShutterError, StorageError
from deep2live.hardware.link import Link
from deep2live.hardware.profile import LaserProfile, Profile, load_profile
from deep2live.hardware.state import (
    CameraChange,
    Channel,
    Exposures,
    Happening,
    Order,
    Position,
    RigState,
)
from deep2live.sources.camera_state import CameraState
from deep2live.sources.shared_frames import SharedFrames

_DEVICES = "deep2live.hardware.devices:Devices."
_CAPTURE = "deep2live.hardware.capture:"


class Listener(Protocol):
    """Hears how a capture goes, on a thread that it must not hold up."""

    def began(self, clock_s: float) -> None: ...

    def arrived(self, frame_count: int, lost_frames: int) -> None: ...

    def waiting(self, trial: int) -> None: ...

    def happened(self, event: Happening) -> None: ...


class Rig:
    """Making one starts to connect, and its first use waits for that. Any thread may use it.

    Work that uses light needs a ticket, and `stop` cancels every ticket given out until then. So
    a stop also reaches work that has not begun.
    """

    def __init__(self, profile: Profile, link: Link | None = None) -> None:
        self.profile = profile
        self.position: Position = {}  # as last read or commanded
        self.power = profile.laser and profile.laser.power  # whenever the light is on
        self._state: RigState | None = None
        self._loaded: Hashable = None
        self._last_ticket = 0
        self._listener: Listener | None = None
        self.link = link or Link()
        self.link.connect(profile, self._take_news)
        windows.register_exit(self.close)

    @classmethod
    def open(cls, path: Path | None = None) -> Self:
        """Connect to a TOML profile or a bare .cfg, and wait. Without one the mock rig opens."""
        rig = cls(load_profile(path))
        try:
            rig.read_position()
        except BaseException:
            rig.close()
            raise
        return rig

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            self.close()
        except ShutterError:
            if not isinstance(error, ShutterError):  # the first one has the driver's reason
                raise

    def close(self) -> None:
        """Turn the light off, apply the Shutdown preset and unload the devices."""
        self.link.close()
        windows.unregister_exit(self.close)

    @property
    def state(self) -> RigState:
        if self._state is None:
            self._state = self.link.result(self.link.loading)
        assert self._state is not None
        return self._state

    def refresh(self) -> RigState:
        """Read the state again: a sensor cools, and an objective may have been changed by hand."""
        self._state = self.call(f"{_DEVICES}state")
        return self.state

    @property
    def laser(self) -> LaserProfile:
        if self.profile.laser is None:
            raise InputError("The rig's laser power cannot be set. Add [laser] to its profile.")
        return self.profile.laser

    def set_power(self, power: float) -> None:
        """In the dark, the laser stays at its off value until the light goes on."""
        self.laser.value_for(power)
        self.call(f"{_DEVICES}set_power", float(power))
        self.power = float(power)

    def require_output(self, name: str) -> None:
        if name not in (outputs := self.profile.outputs):
            known = f"Choose from {', '.join(outputs)}, or add" if outputs else "Add"
            raise InputError(
                f"The rig has no output {name!r}. {known} it to the profile's [outputs]."
            )

    def order_output(self, order: Order) -> None:
        """This does not wait. The edge is reported as an event when it has been made."""
        self.require_output(order.output)
        self.link.submit(f"{_DEVICES}order_output", order)

    def try_channels(self, channels: list[Channel]) -> list[CameraState]:
        """How the camera is set in each colour. No light is used, and all is put back."""
        return list(self.call(f"{_DEVICES}try_channels", self.ticket(), channels))

    @property
    def lit(self) -> bool:
        """Whether the shutter may be open."""
        return self.link.vitals.lit

    def call(self, function: str, *arguments: object, ticket: int | None = None) -> Any:
        """Call "module:name" in the rig process, with its `Devices` and these arguments."""
        self.state  # noqa: B018  (raises why the rig did not load)
        return self.link.result(self.link.submit(function, *arguments), ticket)

    def ticket(self) -> int:
        self._last_ticket += 1
        return self._last_ticket

    def stop(self, ticket: int | None = None) -> None:
        """Turn off the light of `ticket`, or any. Safe in a signal handler, as it takes no lock."""
        vitals = self.link.vitals
        ticket = ticket or self._last_ticket
        vitals.stopped_ticket = max(vitals.stopped_ticket, ticket)
        self.link.await_darkness(ticket)

    def is_stopped(self, ticket: int) -> bool:
        return bool(ticket <= self.link.vitals.stopped_ticket)

    def attend(self) -> None:
        """A window's sign of life. After the first, the light goes off if they stop coming."""
        self.link.vitals.window_beat_s = now_s()

    def leave_unattended(self) -> None:
        self.link.vitals.window_beat_s = math.inf

    def capture(
        self, ticket: int, ring: SharedFrames, wanted: Exposures, listener: Listener
    ) -> None:
        """Fill the ring, and return when that has ended with the light off."""
        self._listener = listener
        try:
            self._use_light("capture", ticket, ring, wanted)
        finally:
            self._listener = None

    def find_map(self, ticket: int) -> Array | str:
        """The affine map from mirrors to pixels, or the reason why there is none."""
        self._loaded = None  # it leaves other images on the DMD
        found: Array | str = self._use_light("find_map", ticket)
        return found

    def _use_light(self, name: str, ticket: int, *arguments: object) -> Any:
        try:
            self.link.await_guardian()
            return self.call(_CAPTURE + name, ticket, *arguments, ticket=ticket)
        except StorageError:  # the rig ended the work itself, so the ticket may be used again
            raise
        except BaseException:  # Ctrl-C ends the wait, and must end the work too
            self.stop(ticket)
            raise

    def problems(self, pattern_count: int) -> list[str]:
        return list(self.call(f"{_DEVICES}problems", pattern_count))

    def change_camera(self, wanted: CameraChange) -> None:
        """All of the change is made, or none."""
        self._state = self.call(f"{_DEVICES}change_camera", wanted)

    def restore_camera(self, before: CameraState) -> None:
        self._state = self.call(f"{_DEVICES}restore_camera", before)

    def load_patterns(
        self,
        name: Hashable,
        count: int,
        make_masks: Callable[[], list[PackedMask] | None],
        *,
        wraps: bool = True,
    ) -> None:
        """Upload the set called `name`, unless the DMD has it. A count of 1 gives even light."""
        if self._loaded != (name, count, wraps):
            self._loaded = None
            masks = make_masks() if count > 1 else None
            masks = None if masks is None else masks[:count]
            self.call(f"{_DEVICES}load_patterns", count, masks, wraps)
            self._loaded = name, count, wraps

    def rearm_dmd(self) -> None:
        """Restart the DMD between two frames. This does not wait."""
        self.link.submit(f"{_DEVICES}rearm_dmd")

    def read_position(self) -> Position:
        self.position = dict(self.call(f"{_DEVICES}read_position"))
        return self.position

    def require_reachable(self, targets: list[Position]) -> None:
        self.call(f"{_DEVICES}require_reachable", targets)

    def jog(self, axis: str, step_um: float) -> None:
        self.position = self.call(f"{_DEVICES}jog", axis, step_um)

    def set_mock(self, **properties: str | float) -> None:
        if not self.state.simulated:
            raise RigError("Specimen and depth are settings of the mock rig. Leave them out.")
        self._state = self.call(f"{_DEVICES}set_camera_properties", properties)

    @contextmanager
    def thin_layer_in_place(self) -> Iterator[None]:
        """On the mock, swap the specimen for the calibration slide. On a rig the user does."""
        if not self.state.simulated:
            yield
            return
        self.set_mock(Slide="thin-layer")
        try:
            yield
        finally:
            with suppress(RigError):  # a rig that is lost has said so already
                self.set_mock(Slide="specimen")

    def _take_news(self, topic: str, content: Any) -> None:
        listener = self._listener
        if topic == "moved":
            self.position = content
        elif topic == "began" and listener is not None:
            listener.began(content)
        elif topic == "frames" and listener is not None:
            listener.arrived(*content)
        elif topic == "waiting" and listener is not None:
            listener.waiting(content)
        elif topic == "event" and listener is not None:
            listener.happened(content)
