"""What a rig can and cannot do, found out before any light is used."""

from deep2live.calibration.calibration import MIN_SIZE_PX, Calibration
from deep2live.calibration.patterns import MIN_PATTERNS, DmdPatterns
from deep2live.errors import CalibrationError, InputError
from deep2live.hardware.profile import Profile
from deep2live.hardware.rig import Rig
from deep2live.imaging.plan import Plan
from deep2live.imaging.prepared import Extent
from deep2live.imaging.settings import Settings
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.setup import pattern_choice


def patterns_to_show(rig: Rig, calibration: Calibration | None) -> DmdPatterns:
    wanted, known = rig.profile.patterns, calibration.provenance if calibration else None
    if known and known.simulated and not rig.state.simulated:
        raise CalibrationError(
            "The calibration is of the mock rig. Run `deep2live calibrate --rig`."
        )
    if known and known.shown:
        return pattern_choice.from_calibration(known.shown, wanted)
    shown = pattern_choice.from_profile(wanted)
    unnamed = calibration and (wanted is None or shown.design.count != calibration.count)
    if calibration and unnamed and rig.state.dmd_takes_images:
        raise CalibrationError(
            f"The calibration does not say which {calibration.count} patterns the DMD showed. "
            "Name them in the rig profile's [patterns], or run `deep2live calibrate`."
        )
    return shown


def rig_problems(rig: Rig, extent: Extent, available_count: int) -> list[str]:
    camera, pattern_count = extent.camera, extent.pattern_count
    problems = rig.problems(pattern_count)
    if min(camera.shape) < MIN_SIZE_PX:
        problems.append(f"The camera region is under {MIN_SIZE_PX} pixels a side. Enlarge it.")
    if extent.duration_s is not None and camera.exposure_ms / 1000 > extent.duration_s:
        problems.append(
            f"An exposure of {camera.exposure_ms:g} ms outlasts the run's {extent.duration_s:g} s, "
            "so no frame would come. Shorten the exposure, or lengthen the run."
        )
    if pattern_count == 1:  # unpatterned, so the DMD has nothing to do
        return problems
    if not MIN_PATTERNS <= pattern_count <= available_count:
        problems.append(
            f"A burst can have {MIN_PATTERNS} to {available_count} patterns. Choose one of those."
        )
    elif pattern_count < available_count and rig.profile.dmd.mode == "external":
        problems.append("An external DMD always shows its whole set. Use all of its patterns.")
    return problems + exposure_problems(rig.profile, camera.exposure_ms)


def exposure_problems(profile: Profile, exposure_ms: float) -> list[str]:
    """Of patterned frames."""
    if exposure_ms >= profile.dmd.min_period_ms:
        return []
    return [
        f"An exposure of {exposure_ms:g} ms is shorter than the DMD's "
        f"{profile.dmd.min_period_ms:g} ms per pattern. Lengthen the exposure."
    ]


def stack_geometry(rig: Rig, plan: Plan, settings: Settings) -> StackGeometry:
    if plan.step_um is None:
        raise InputError("An unpatterned z-stack needs even steps. Give a range and a step.")
    return StackGeometry.stated(
        pixel_um=rig.state.camera.pixel_um,
        step_um=plan.step_um if rig.profile.stages.deeper == "+z" else -plan.step_um,
        depth_um=settings.depth_um,
        scattering_length_um=settings.scattering_length_um,
    )
