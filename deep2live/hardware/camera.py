"""The camera's settings. They change only between sequences."""

from pymmcore_plus import CMMCorePlus, DeviceType

from deep2live.arrays import Shape
from deep2live.calibration.calibration import Region
from deep2live.clock import now_s
from deep2live.errors import DeviceError, RigError
from deep2live.hardware.adapters import facts_about, find_device, set_properties
from deep2live.hardware.profile import CameraProfile
from deep2live.hardware.state import CameraChange
from deep2live.hardware.vitals import Halt
from deep2live.sources.camera_state import CameraState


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
        self.clock_ticks_s = (
            {profile.clock_tag: profile.clock_tick_s} if profile.clock_tag else facts.clock_ticks_s
        )
        self.max_em_gain = profile.max_em_gain
        self._settle_s = (
            facts.gain_settle_s if profile.gain_settle_s is None else profile.gain_settle_s
        )
        self.settled_at_s = 0.0
        self.gain_property = profile.em_gain_property or facts.em_gain_property
        if self.gain_property and not core.hasProperty(label, self.gain_property):
            if profile.em_gain_property:
                raise RigError(
                    f"{label} has no property {self.gain_property!r}. "
                    "Correct camera.em_gain_property."
                )
            self.gain_property = None

        set_properties(core, label, profile.properties)
        self._apply(CameraChange(**profile.model_dump(include=set(CameraChange.model_fields))))

    def state(self, unbinned_pixel_um: float | None) -> CameraState:
        core = self._core
        return CameraState(
            shape=self.shape,
            region=self.region,
            exposure_ms=self.exposure_ms,
            em_gain=self.em_gain,
            max_em_gain=self.max_em_gain,
            saturation_counts=self.saturation_counts,
            pixel_um=(unbinned_pixel_um or 0) * self.binning or core.getPixelSizeUm() or None,
            properties={
                str(name): str(core.getProperty(self.label, name))
                for name in core.getDevicePropertyNames(self.label)
            },
        )

    def change(self, wanted: CameraChange) -> None:
        """Apply all of a change, or none of it."""
        before = self.state(None)
        try:
            self._apply(wanted)
        except RigError:
            self.restore(before)
            raise

    def restore(self, state: CameraState) -> None:
        region = state.region
        self._set_binning(region.binning)
        if self.region != region:
            self._set_roi(region.x, region.y, region.width, region.height)
        if self.exposure_ms != state.exposure_ms:
            self._set_exposure_ms(state.exposure_ms)
        if state.em_gain is not None:
            self._write_em_gain(state.em_gain)

    def _apply(self, wanted: CameraChange) -> None:
        if wanted.binning is not None:
            self._set_binning(wanted.binning)
        if wanted.roi == "whole":
            self._core.clearROI()
        elif wanted.roi is not None:
            self._set_roi(*wanted.roi)
        if wanted.exposure_ms is not None:
            self._set_exposure_ms(wanted.exposure_ms)
        if wanted.em_gain is not None:
            self._set_em_gain(wanted.em_gain)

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
        except DeviceError:  # a camera that has no regions
            roi = (0, 0, *self.shape[::-1])
        x, y, width, height = (size * binning for size in roi)
        return Region(x=x, y=y, width=width, height=height, binning=binning)

    @property
    def exposure_ms(self) -> float:
        return float(self._core.getExposure())

    @property
    def em_gain(self) -> int | None:
        """None for a camera without EM gain."""
        if self.gain_property is None:
            return None
        return int(float(self._core.getProperty(self.label, self.gain_property)))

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

    def wait_until_settled(self, stop: Halt) -> None:
        stop.wait(self.settled_at_s - now_s())

    def _set_exposure_ms(self, exposure_ms: float) -> None:
        try:
            self._core.setExposure(float(exposure_ms))
        except DeviceError as error:
            raise RigError(
                f"{self.label} refused an exposure of {exposure_ms:g} ms ({error.reason}). "
                "Choose another."
            ) from error

    def _set_em_gain(self, gain: int) -> None:
        if self.gain_property is None:
            raise RigError(
                f"{self.label} has no known EM gain. Name it in camera.em_gain_property."
            )
        if gain > self.max_em_gain:
            raise RigError(self._over_cap(gain))
        self._write_em_gain(gain)
        if self.em_gain != gain:  # some drivers clamp it without a word
            raise RigError(
                f"{self.label} set EM gain {self.em_gain}, not {gain}. Choose one that it allows."
            )

    def _write_em_gain(self, gain: int) -> None:
        if self.gain_property is not None and gain != self.em_gain:
            set_properties(self._core, self.label, {self.gain_property: gain})
            self.settled_at_s = now_s() + self._settle_s

    def _set_binning(self, binning: int) -> None:
        if binning != self.binning:
            square = f"{binning}x{binning}"
            spelt_square = square in self._core.getAllowedPropertyValues(self.label, "Binning")
            set_properties(self._core, self.label, {"Binning": square if spelt_square else binning})

    def _set_roi(self, x: int, y: int, width: int, height: int) -> None:
        """In unbinned pixels."""
        binning = self.binning
        try:
            self._core.setROI(x // binning, y // binning, width // binning, height // binning)
        except DeviceError as error:
            raise RigError(
                f"{self.label} refused the region ({error.reason}). Correct camera.roi."
            ) from error

    def _over_cap(self, gain: int | None) -> str:
        return (
            f"EM gain {gain} is above the cap of {self.max_em_gain}, and high gain ages the "
            "sensor. Lower it, or raise camera.max_em_gain."
        )
