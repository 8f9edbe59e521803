"""Measuring a calibration on a thin fluorescent layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deep2live.arrays import Array
from deep2live.calibration import geometry, quality
from deep2live.calibration.calibration import Calibration, Provenance, Region
from deep2live.calibration.order import OrderTracker, PatternMatcher, Verdict
from deep2live.calibration.photon_transfer import PhotonTransfer, dark_variance
from deep2live.errors import CalibrationError, RigError
from deep2live.files import require_new
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import Exposures
from deep2live.setup import pattern_choice
from deep2live.sources.shared_frames import SharedFrames
from deep2live.storage.calibration_file import save_calibration

INSTRUCTIONS = (
    "Put a thin, even fluorescent layer under the objective and focus on it. Set the laser so "
    "that the camera is bright but not saturated, and darken the room. The shutter will open."
)
_DARK_FRAMES = 32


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
    wanted, state, camera = rig.profile.patterns, rig.state, rig.state.camera
    shown = pattern_choice.from_profile(wanted)
    count = shown.design.count
    if problems := rig.problems(count):
        raise RigError(" ".join(problems))
    with rig.thin_layer_in_place():
        to_pixel = None
        if find_map and state.dmd_takes_images:  # other modes cannot show stripes
            on_step("Finding where the mirrors land on the camera")
            to_pixel = rig.find_map(ticket)
            _require_wanted(rig, ticket)
            assert to_pixel is not None
            shown = pattern_choice.from_profile(
                wanted, geometry.pixels_per_mirror(to_pixel), camera.pixel_um
            )
        masks = pattern_choice.masks_of(shown, wanted, state.dmd_shape)
        rig.load_patterns(shown, count, lambda: masks)

        on_step("Recording dark frames")
        unlit = Exposures(count, _DARK_FRAMES, lit=False)
        ((darks, _),) = _Take(rig, ticket, 1, _DARK_FRAMES).bursts(unlit)
        if state.shutter is None:
            on_step("There is no shutter, so the dark frames hold any light that was on")

        on_step(f"Averaging {repeats} repeats of {count} patterns")
        # Capture first and compute later, so that the light is on no longer than it must be.
        # The extra repeat is dropped: a dark or repeated first frame must not be averaged in.
        lit = Exposures(count, count * (repeats + 1))
        bursts = _Take(rig, ticket, repeats + 1, count).bursts(lit)[1:]

    dark, read_variance = darks.mean(axis=0, dtype=np.float32), dark_variance(darks)
    expected = None
    if to_pixel is not None and masks is not None:
        expected = Calibration(
            np.array([geometry.warp(m, to_pixel, camera.shape) for m in masks]), dark
        )
    transfer = PhotonTransfer(dark, read_variance)
    quality.require_light(float(np.percentile(bursts[0][0][:4] - dark, 98)), np.sqrt(read_variance))
    patterns = _average(bursts, expected, dark, transfer)
    saturated_share = float(np.mean(bursts[0][0] >= camera.saturation_counts))
    provenance = Provenance(
        shown=shown,
        region=camera.region,
        counts_per_photon=transfer.counts_per_photon(multiplied=(camera.em_gain or 1) > 1),
        read_noise_counts=np.sqrt(read_variance),
        mirror_to_sensor=None if to_pixel is None else _on_sensor(to_pixel, camera.region).tolist(),
        simulated=state.simulated,
    )
    calibration = Calibration(patterns, dark, provenance)
    return Measured(calibration, quality.judge(calibration, saturated_share))


class _Take:
    """Bursts that all fit in memory. The first saturated one turns the light off."""

    def __init__(self, rig: Rig, ticket: int, burst_count: int, burst_length: int) -> None:
        self._rig = rig
        self._ticket = ticket
        self._frames = SharedFrames(burst_count, burst_length, rig.state.camera.shape)
        self._refusal: CalibrationError | None = None

    def bursts(self, wanted: Exposures) -> list[tuple[Array, Array]]:
        """Each burst's frames, and their patterns by the frame count."""
        self._rig.capture(self._ticket, self._frames, wanted, self)
        if self._refusal is not None:
            raise self._refusal
        _require_wanted(self._rig, self._ticket)
        views = map(self._frames.view, range(self._frames.capacity_bursts))
        return [(frames, facts["pattern"].copy()) for frames, facts in views]

    def began(self, clock_s: float) -> None:
        """A calibration keeps no times."""

    def arrived(self, frame_count: int, lost_frames: int) -> None:
        whole, within = divmod(frame_count, self._frames.burst_length)
        if within == 0 and self._refusal is None:
            try:
                quality.require_unsaturated(self._frames.view(whole - 1)[1]["saturated"].mean())
            except CalibrationError as error:
                self._refusal = error
                self._rig.stop(self._ticket)


def _require_wanted(rig: Rig, ticket: int) -> None:
    if rig.is_stopped(ticket):
        raise CalibrationError("Calibrating was stopped, so the calibration is unchanged.")


def _on_sensor(to_pixel: Array, region: Region) -> Array:
    on_sensor = to_pixel * region.binning
    on_sensor[:, 2] += np.array([region.x, region.y]) + (region.binning - 1) / 2
    return on_sensor


def _average(
    bursts: list[tuple[Array, Array]],
    expected: Calibration | None,
    dark: Array,
    transfer: PhotonTransfer,
) -> Array:
    """Each pattern's mean above dark.

    The order is proved against `expected` if the map is known, and else against the first repeat.
    """
    first, counted = bursts[0]
    count, repeats = len(first), len(bursts)
    matcher = PatternMatcher(expected or Calibration((first - dark)[np.argsort(counted)], dark))
    tracker, clean = OrderTracker(), []
    for burst, counted in bursts:
        check = tracker.check(counted, matcher.weigh(burst))
        if check.verdict is not Verdict.UNKNOWN and len(set(check.order) - {-1}) == count:
            clean.append(burst[np.argsort(check.order)])
    if len(clean) < max(2, repeats // 2):
        raise CalibrationError(
            "The patterns do not modulate the light in a steady order. Check the trigger cable "
            "from the camera to the DMD and the focus on the thin layer, and calibrate again."
        )
    for one, other in zip(clean[0], clean[1], strict=True):
        transfer.add(one, other)
    total = sum((burst.astype(np.float32) for burst in clean[1:]), clean[0].astype(np.float32))
    return np.asarray(total / len(clean) - dark)
