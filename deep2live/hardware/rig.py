"""A connected microscope: camera, DMD, shutter and stages."""

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pymmcore_plus import CMMCorePlus, DeviceType

from deep2live.errors import RigError
from deep2live.hardware import dmd
from deep2live.hardware.camera import Camera
from deep2live.hardware.core import connect
from deep2live.hardware.devices import MOCK_LIBRARY, find_device, library_of, set_properties
from deep2live.hardware.profile import Profile, load_profile
from deep2live.hardware.stages import Stages

NO_SHUTTER = (
    "This rig has no shutter, and a DMD leaks even with every mirror off. "
    "deep2live cannot turn the light off: block the beam yourself."
)


@contextmanager
def device_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, OSError) as error:
        raise RigError(
            f"A device failed: {' '.join(str(error).split())}. "
            "Check its power and cables, then run `deep2live doctor`."
        ) from error


class Shutter:
    """`close` is the one device call that any thread may make."""

    def __init__(self, core: CMMCorePlus, profile: Profile) -> None:
        self._core, self._opening_s = core, profile.shutter.opening_ms / 1000
        self.label = find_device(
            core,
            DeviceType.Shutter,
            "shutter.device",
            profile.shutter.device,
            core.getShutterDevice(),
        )
        self.is_open = False
        self._lock = threading.RLock()  # re-entrant for signal handlers
        core.setAutoShutter(False)
        self.close()

    def open(self, unless: threading.Event) -> None:
        """Whoever stops a run sets `unless` before closing, so a late open cannot undo that."""
        with self._lock:
            if self.label is None or unless.is_set():
                return
            self.is_open = True
            self._core.setShutterOpen(self.label, True)
        time.sleep(self._opening_s)

    def close(self) -> None:
        with self._lock:
            if self.label is None:
                return
            try:
                self._core.setShutterOpen(self.label, False)
            except (RuntimeError, ValueError, RigError) as error:
                raise RigError(
                    f"The shutter did not close ({error}). Block the beam now."
                ) from error
            self.is_open = False


class Rig:
    """One thread at a time may use a rig. Connecting closes the shutter and never opens it."""

    is_replay = False

    def __init__(self, core: CMMCorePlus, profile: Profile) -> None:
        self.core, self.profile = core, profile
        self._auto_shutter = core.getAutoShutter()
        try:
            with device_errors():
                self.shutter = Shutter(core, profile)
                self.camera = Camera(core, profile.camera)
                self.stages = Stages(core, profile.stages)
                self.dmd = dmd.open_dmd(core, profile.dmd)
        except BaseException:
            core.unloadAllDevices()
            raise
        self.is_mock = self.simulated = library_of(core, self.camera.label) == MOCK_LIBRARY
        atexit.register(self.shutter.close)

    @classmethod
    def open(cls, path: Path | None = None) -> Self:
        """`path` is a TOML profile or a bare .cfg. Without it the mock rig opens."""
        profile = load_profile(path)
        return cls(connect(profile), profile)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self.shutter.close)
        self.shutter.close()
        with device_errors():
            self.core.setAutoShutter(self._auto_shutter)  # an attached Micro-Manager lives on
            self.core.unloadAllDevices()

    @property
    def pixel_um(self) -> float | None:
        """Of one pixel as it is binned now."""
        if self.profile.pixel_um is not None:
            return self.profile.pixel_um * self.camera.binning
        return self.core.getPixelSizeUm() or None

    def set_mock(self, **properties: str | float) -> None:
        if not self.is_mock:
            raise RigError("Specimen and depth are settings of the mock rig. Leave them out.")
        set_properties(self.core, self.camera.label, dict(properties))

    @contextmanager
    def thin_layer_in_place(self) -> Iterator[None]:
        """On the mock, swap the specimen for the calibration slide. On a rig the user does."""
        if self.is_mock:
            self.set_mock(Slide="thin-layer")
        try:
            yield
        finally:
            if self.is_mock:
                self.set_mock(Slide="specimen")

    def settings(self) -> dict[str, Any]:
        camera, core = self.camera, self.core
        names = core.getDevicePropertyNames(camera.label)
        return {
            "exposure_ms": camera.exposure_ms,
            "em_gain": camera.em_gain,
            "saturation_counts": camera.saturation_counts,
            "region": camera.region.model_dump(),
            "camera_properties": {
                name: str(core.getProperty(camera.label, name)) for name in names
            },
            "profile": self.profile.model_dump(mode="json"),
        }
