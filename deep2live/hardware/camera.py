"""The camera's settings. They change only between sequences."""

import threading
import time

from pymmcore_plus import CMMCorePlus, DeviceType

from deep2live.arrays import Shape
from deep2live.calibration.calibration import Region
from deep2live.errors import RigError
from deep2live.hardware.devices import facts_about, find_device, set_properties
from deep2live.hardware.profile import CameraProfile


class Camera:
    def __init__(self, core: CMMCorePlus, profile: CameraProfile) -> None:
        self._core, self._profile = core, profile
        label = find_device(
            core, DeviceType.Camera, "camera.device", profile.device, core.getCameraDevice()
        )
        if label is None:
            raise RigError("The rig has no camera. Add one to the Micro-Manager configuration.")
        self.label = label
        core.setCameraDevice(label)
        facts = facts_about(core, label)
        self.frame_counter = profile.frame_counter or facts.frame_counter
        self.max_em_gain = profile.max_em_gain
        self._settle_s = (
            facts.gain_settle_s if profile.gain_settle_s is None else profile.gain_settle_s
        )
        self.settled_at_s = 0.0  # on the monotonic clock
        self._gain_property = profile.em_gain_property or facts.em_gain_property
        if self._gain_property and not core.hasProperty(label, self._gain_property):
            if profile.em_gain_property:
                raise RigError(
                    f"{label} has no property {self._gain_property!r}. "
                    "Correct camera.em_gain_property."
                )
            self._gain_property = None

        set_properties(core, label, profile.properties)
        if profile.binning is not None:
            self.set_binning(profile.binning)
        if profile.roi is not None:
            self.set_roi(*profile.roi)
        if profile.exposure_ms is not None:
            self.set_exposure_ms(profile.exposure_ms)
        if profile.em_gain is not None:
            self.set_em_gain(profile.em_gain)

    @property
    def shape(self) -> Shape:
        return self._core.getImageHeight(), self._core.getImageWidth()

    @property
    def binning(self) -> int:
        if not self._core.hasProperty(self.label, "Binning"):
            return 1
        return int(str(self._core.getProperty(self.label, "Binning")).split("x")[0])

    @property
    def region(self) -> Region:
        binning = self.binning
        try:
            roi = tuple(self._core.getROI())
        except RuntimeError:  # a camera that has no regions
            roi = (0, 0, *self.shape[::-1])
        x, y, width, height = (size * binning for size in roi)
        return Region(x=x, y=y, width=width, height=height, binning=binning)

    @property
    def exposure_ms(self) -> float:
        return float(self._core.getExposure())

    @property
    def em_gain(self) -> int | None:
        """None for a camera without EM gain."""
        if self._gain_property is None:
            return None
        return int(float(self._core.getProperty(self.label, self._gain_property)))

    @property
    def saturation_counts(self) -> int:
        return self._profile.saturation_counts or (1 << min(self._core.getImageBitDepth(), 16)) - 1

    def problems(self) -> list[str]:
        problems = []
        if self._core.getBytesPerPixel() > 2:
            problems.append("The camera gives colour or 32-bit images. Set it to 8 or 16-bit grey.")
        if (self.em_gain or 0) > self.max_em_gain:
            problems.append(self._over_cap(self.em_gain))
        return problems

    def wait_until_settled(self, stop: threading.Event) -> None:
        stop.wait(self.settled_at_s - time.monotonic())

    def set_exposure_ms(self, exposure_ms: float) -> None:
        self._core.setExposure(float(exposure_ms))

    def set_em_gain(self, gain: int) -> None:
        if self._gain_property is None:
            raise RigError(
                f"{self.label} has no known EM gain. Name it in camera.em_gain_property."
            )
        if gain > self.max_em_gain:
            raise RigError(self._over_cap(gain))
        if gain != self.em_gain:
            set_properties(self._core, self.label, {self._gain_property: gain})
            self.settled_at_s = time.monotonic() + self._settle_s
        if self.em_gain != gain:  # some drivers clamp it without a word
            raise RigError(
                f"{self.label} set EM gain {self.em_gain}, not {gain}. Choose one that it allows."
            )

    def set_binning(self, binning: int) -> None:
        if binning != self.binning:
            square = f"{binning}x{binning}"
            spelt_square = square in self._core.getAllowedPropertyValues(self.label, "Binning")
            set_properties(self._core, self.label, {"Binning": square if spelt_square else binning})

    def set_roi(self, x: int, y: int, width: int, height: int) -> None:
        """In unbinned pixels."""
        binning = self.binning
        try:
            self._core.setROI(x // binning, y // binning, width // binning, height // binning)
        except (RuntimeError, ValueError) as error:
            raise RigError(
                f"{self.label} refused the region ({error}). Correct camera.roi."
            ) from error

    def clear_roi(self) -> None:
        self._core.clearROI()

    def _over_cap(self, gain: int | None) -> str:
        return (
            f"EM gain {gain} is above the cap of {self.max_em_gain}, and high gain ages the "
            "sensor. Lower it, or raise camera.max_em_gain."
        )
