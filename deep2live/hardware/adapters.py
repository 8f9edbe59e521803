"""Finding a device by its type, and what is known of particular adapters."""

from dataclasses import dataclass, field

from pymmcore_plus import CMMCorePlus, DeviceType

from deep2live.errors import DeviceError, RigError
from deep2live.hardware.config_file import MOCK_LIBRARY
from deep2live.hardware.profile import Properties


@dataclass(frozen=True)
class AdapterFacts:
    em_gain_property: str | None = None
    gain_settle_s: float = 0
    frame_counter: str = "ImageNumber"
    on_value: int = 255
    clock_ticks_s: dict[str, float] = field(default_factory=dict)  # by tag, the best first


_KNOWN = {
    "Andor": AdapterFacts(
        "Gain", gain_settle_s=3, clock_ticks_s={"Andor-ElapsedTime-ms(HW)": 1e-3}
    ),
    "PVCAM": AdapterFacts(
        "MultiplierGain",
        frame_counter="PVCAM-FrameNr",
        clock_ticks_s={"PVCAM-FMD-TimestampBofPs": 1e-12, "PVCAM-FMD-TimestampBofNs": 1e-9},
    ),
    "Mosaic3": AdapterFacts(on_value=1),
    MOCK_LIBRARY: AdapterFacts("EMGain", clock_ticks_s={"SensorTime-ms": 1e-3}),
}


def library_of(core: CMMCorePlus, label: str) -> str:
    library = str(core.getDeviceLibrary(label))
    return MOCK_LIBRARY if library.startswith(MOCK_LIBRARY) else library


def facts_about(core: CMMCorePlus, label: str) -> AdapterFacts:
    return _KNOWN.get(library_of(core, label), AdapterFacts())


def of_type(core: CMMCorePlus, kind: DeviceType) -> list[str]:
    return [str(label) for label in core.getLoadedDevices() if core.getDeviceType(label) == kind]


def find_device(
    core: CMMCorePlus, kind: DeviceType, key: str, named: str | None, current: str
) -> str | None:
    """The profile's choice, else the core's, else the only one. `key` is the profile's."""
    candidates = of_type(core, kind)
    # The core aborts the process when some calls get a device of the wrong type.
    if named is not None and named not in candidates:
        raise RigError(f"{key} = {named!r} is no such device. Choose from {candidates}.")
    if not (named or current) and len(candidates) > 1:
        raise RigError(f"The rig has several such devices: {candidates}. Choose one with {key}.")
    return named or current or next(iter(candidates), None)


def set_properties(core: CMMCorePlus, label: str, properties: Properties) -> None:
    for name, value in properties.items():
        if not core.hasProperty(label, name):
            names = ", ".join(core.getDevicePropertyNames(label))
            raise RigError(f"{label} has no property {name!r}. Choose from: {names}.")
        try:
            core.setProperty(label, name, str(value))
        except DeviceError as error:
            allowed = ", ".join(map(str, core.getAllowedPropertyValues(label, name)))
            remedy = f"Choose from: {allowed}." if allowed else "Choose another value."
            raise RigError(
                f"{label} refused {name} = {value} ({error.reason}). {remedy}"
            ) from error
