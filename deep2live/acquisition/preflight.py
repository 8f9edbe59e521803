"""What a rig can and cannot do, found out before any light is used."""

from deep2live.acquisition import pattern_choice
from deep2live.acquisition.plan import Plan
from deep2live.calibration.calibration import MIN_SIZE_PX, Calibration
from deep2live.calibration.patterns import MIN_PATTERNS, DmdPatterns
from deep2live.errors import CalibrationError, InputError
from deep2live.hardware.dmd import SoftwareDmd
from deep2live.hardware.rig import Rig
from deep2live.reconstruction.volume.geometry import StackGeometry


def patterns_to_show(rig: Rig, calibration: Calibration | None) -> DmdPatterns:
    wanted, known = rig.profile.patterns, calibration.provenance if calibration else None
    if known and known.simulated and not rig.simulated:
        raise CalibrationError(
            "The calibration is of the mock rig. Run `deep2live calibrate --rig`."
        )
    if known and known.shown and not rig.is_replay:
        return pattern_choice.from_calibration(known.shown, wanted)
    shown = pattern_choice.from_profile(wanted)
    unnamed = calibration and (wanted is None or shown.design.count != calibration.count)
    if calibration and unnamed and isinstance(rig.dmd, SoftwareDmd):
        raise CalibrationError(
            f"The calibration does not say which {calibration.count} patterns the DMD showed. "
            "Name them in the rig profile's [patterns], or run `deep2live calibrate`."
        )
    return shown


def rig_problems(rig: Rig, pattern_count: int, available_count: int) -> list[str]:
    problems = rig.camera.problems()
    if min(rig.camera.shape) < MIN_SIZE_PX:
        problems.append(f"The camera region is under {MIN_SIZE_PX} pixels a side. Enlarge it.")
    if pattern_count == 1:  # unpatterned, so the DMD has nothing to do
        return problems
    problems += rig.dmd.problems(pattern_count)
    if not MIN_PATTERNS <= pattern_count <= available_count:
        problems.append(
            f"A burst can have {MIN_PATTERNS} to {available_count} patterns. Choose one of those."
        )
    elif pattern_count < available_count and rig.profile.dmd.mode == "external":
        problems.append("An external DMD always shows its whole set. Use all of its patterns.")
    if rig.camera.exposure_ms < rig.profile.dmd.min_period_ms:
        problems.append(
            f"An exposure of {rig.camera.exposure_ms:g} ms is shorter than the DMD's "
            f"{rig.profile.dmd.min_period_ms:g} ms per pattern. Lengthen the exposure."
        )
    return problems


def stack_geometry(
    rig: Rig, plan: Plan, depth_um: float | None, scattering_length_um: float | None
) -> StackGeometry:
    if plan.step_um is None:
        raise InputError("An unpatterned z-stack needs even steps. Give a range and a step.")
    return StackGeometry.stated(
        pixel_um=rig.pixel_um,
        step_um=plan.step_um if rig.profile.stages.deeper == "+z" else -plan.step_um,
        depth_um=depth_um,
        scattering_length_um=scattering_length_um,
    )
