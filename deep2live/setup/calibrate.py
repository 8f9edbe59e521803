"""Measuring a calibration on a thin fluorescent layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from deep2live import windows
from deep2live.arrays import Array, Floats
from deep2live.calibration import geometry, quality
from deep2live.calibration.averaging import PatternAverage
from deep2live.calibration.calibration import Calibration, Provenance, Region
from deep2live.calibration.photon_transfer import dark_variance
from deep2live.errors import CalibrationError, RigError
from deep2live.files import require_new
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import Exposures
from deep2live.setup import conditions, pattern_choice
from deep2live.setup.take import Take
from deep2live.storage.calibration_file import save_calibration

INSTRUCTIONS = (
    "Put a thin, even fluorescent layer under the objective and focus on it. Set the laser so "
    "that the camera is bright but not saturated, and darken the room. The shutter will open."
)
_HOLDS_LAST = "The DMD shows its patterns once, and does not wrap round to the first"


@dataclass(frozen=True)
class Measured:
    calibration: Calibration
    quality: quality.Quality

    def save(self, path: Path) -> Path:
        """Write the calibration, and return the path of its picture report."""
        from deep2live.calibration.report import draw_report  # matplotlib is slow to load

        require_free_paths(path)
        save_calibration(self.calibration, path)
        draw_report(self.calibration, self.quality, _report_path(path))
        return _report_path(path)


def _report_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}-report.png")


def require_free_paths(path: Path) -> None:
    require_new(path)
    require_new(_report_path(path))


def from_stacks(patterns: Array, dark: Array) -> Measured:
    noise = float(np.sqrt(dark_variance(dark))) if len(dark) > 1 else None
    calibration = replace(
        Calibration.from_stacks(patterns, dark), provenance=Provenance(read_noise_counts=noise)
    )
    return Measured(calibration, quality.judge(calibration, float(np.mean(patterns == 65535))))


@windows.keeping_awake()
def measure(
    rig: Rig,
    repeats: int = 8,
    *,
    find_map: bool = True,
    on_step: Callable[[str], None] = lambda _: None,
    ticket: int | None = None,
) -> Measured:
    """`rig.stop()` abandons it, from any thread."""
    ticket = ticket or rig.ticket()
    wanted, state = rig.profile.patterns, rig.state
    shown = pattern_choice.from_profile(wanted)
    count = shown.design.count
    if problems := rig.problems(count):
        raise RigError(" ".join(problems))
    conditions.await_cooling(rig, ticket, on_step)
    with rig.thin_layer_in_place():
        to_pixel = None
        if find_map and state.dmd_takes_images:  # other modes cannot show stripes
            to_pixel = _map(rig, ticket, on_step)
        if to_pixel is not None:
            per_mirror = geometry.pixels_per_mirror(to_pixel)
            shown = pattern_choice.from_profile(wanted, per_mirror, rig.state.camera.pixel_um)
        make_masks = partial(pattern_choice.masks_of, shown, wanted, state.dmd_shape)

        on_step("Recording dark frames")
        dark, read_variance = _dark(rig, ticket, count)
        _require_wanted(rig, ticket)
        if not state.can_darken:
            on_step("There is no shutter, so the dark frames hold any light that was on")

        def take(*, wraps: bool) -> PatternAverage:
            rig.load_patterns(shown, count, make_masks, wraps=wraps)
            expected = None
            if to_pixel is not None:
                shape = state.camera.shape
                expected = (geometry.warp(mask, to_pixel, shape) for mask in make_masks() or ())
            limit_counts = rig.state.camera.saturation_counts
            average = PatternAverage(count, dark, read_variance, limit_counts, expected)
            # Where the PC falls behind the camera, the rest is taken after a pause in the dark.
            while average.repeat_count < repeats:
                burst_count = 1 + repeats - average.repeat_count
                lit = Exposures(count, count * burst_count)
                Take(rig, ticket, burst_count, count, average.add).carry_out(lit)
                _require_wanted(rig, ticket)
            return average

        on_step(f"Averaging {repeats} repeats of {count} patterns")
        wraps = rig.profile.dmd.wraps is not False
        average = take(wraps=wraps)
        if average.stops_after_one_set:
            _require_paddable(rig)
            on_step(f"{_HOLDS_LAST}, so the set is loaded many times over. Averaging again")
            wraps = False
            del average  # or its sum would be held beside the next
            average = take(wraps=wraps)
    camera = rig.refresh().camera  # an iXon tells its true exposure only after a series

    patterns = average.finish()
    provenance = Provenance(
        shown=shown,
        region=camera.region,
        counts_per_photon=average.transfer.counts_per_photon(multiplied=(camera.em_gain or 1) > 1),
        read_noise_counts=np.sqrt(read_variance),
        mirror_to_sensor=None if to_pixel is None else _on_sensor(to_pixel, camera.region).tolist(),
        simulated=state.simulated,
        exposure_ms=camera.exposure_ms,
        em_gain=camera.em_gain,
        temperature_c=camera.temperature_c,
        dmd_wraps=wraps,
    )
    calibration = Calibration(patterns, dark, provenance)
    return Measured(calibration, quality.judge(calibration, average.saturated_share))


def _map(rig: Rig, ticket: int, on_step: Callable[[str], None]) -> Array | None:
    """The map only sizes the cells and names the patterns, so a calibration can do without it."""
    on_step("Finding where the mirrors land on the camera")
    found = rig.find_map(ticket)
    _require_wanted(rig, ticket)
    if isinstance(found, str):
        on_step(
            f"No map was found. {found} If the DMD needs other settings for single images, give "
            "dmd.image_properties. Going on without a map, so cells are sized in mirrors"
        )
        return None
    return found


def _dark(rig: Rig, ticket: int, pattern_count: int) -> tuple[Floats, float]:
    """The mean frame without light, and the variance about it."""
    frames = conditions.dark_frames(rig, ticket, pattern_count)
    return frames.mean(axis=0, dtype=np.float32), dark_variance(frames)


def _require_paddable(rig: Rig) -> None:
    profile = rig.profile.dmd
    if profile.mode == "external":
        raise CalibrationError(f"{_HOLDS_LAST}. Set its sequence to repeat, in its own software.")
    if profile.wraps is not None:
        remedy = "Set dmd.wraps = false" if profile.wraps else "Lower dmd.padded_length"
        raise CalibrationError(f"{_HOLDS_LAST}. {remedy} in the rig profile.")


def _require_wanted(rig: Rig, ticket: int) -> None:
    if rig.is_stopped(ticket):
        raise CalibrationError("Calibrating was stopped, so the calibration is unchanged.")


def _on_sensor(to_pixel: Array, region: Region) -> Array:
    on_sensor = to_pixel * region.binning
    on_sensor[:, 2] += np.array([region.x, region.y]) + (region.binning - 1) / 2
    return on_sensor
