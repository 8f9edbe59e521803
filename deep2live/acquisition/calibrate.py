"""Measuring a calibration on a thin fluorescent layer."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from deep2live.acquisition import pattern_choice
from deep2live.arrays import Array
from deep2live.calibration import geometry, quality
from deep2live.calibration.calibration import Calibration, Provenance
from deep2live.calibration.order import OrderTracker, PatternMatcher, Verdict
from deep2live.calibration.patterns import Masks
from deep2live.calibration.photon_transfer import PhotonTransfer, dark_variance
from deep2live.errors import CalibrationError, RigError
from deep2live.files import require_new
from deep2live.hardware import frames
from deep2live.hardware.dmd import SoftwareDmd
from deep2live.hardware.rig import Rig, device_errors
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
    stop: threading.Event | None = None,
) -> Measured:
    """To abandon it from another thread, set `stop` and close the shutter."""
    stop = stop or threading.Event()
    wanted, camera = rig.profile.patterns, rig.camera
    with device_errors(), rig.thin_layer_in_place():
        shown = pattern_choice.from_profile(wanted)
        count = shown.design.count
        if problems := camera.problems() + rig.dmd.problems(count):
            raise RigError(" ".join(problems))
        to_pixel = None
        if find_map and isinstance(rig.dmd, SoftwareDmd):  # other modes cannot show stripes
            on_step("Finding where the mirrors land on the camera")
            to_pixel = _find_map(rig, rig.dmd, stop)
            shown = pattern_choice.from_profile(
                wanted, geometry.pixels_per_mirror(to_pixel), rig.pixel_um
            )
        masks = pattern_choice.masks_of(shown, wanted, rig.dmd.shape)
        rig.dmd.load(count, masks)

        on_step("Recording dark frames")
        with closing(frames.stream(rig, count, _DARK_FRAMES, stop, lit=False)) as stream:
            darks = np.array([frame.pixels for frame in stream])
        _require_wanted(stop)
        dark, read_variance = darks.mean(axis=0, dtype=np.float32), dark_variance(darks)
        if rig.shutter.label is None:
            on_step("There is no shutter, so the dark frames hold any light that was on")

        on_step(f"Averaging {repeats} repeats of {count} patterns")
        expected = None
        if to_pixel is not None and masks is not None:
            expected = Calibration(
                np.array([geometry.warp(m, to_pixel, camera.shape) for m in masks]), dark
            )
        transfer = PhotonTransfer(dark, read_variance)
        # Capture first and compute later, so that the light is on no longer than it must be.
        # The extra repeat is dropped: a dark or repeated first frame must not be averaged in.
        bursts = list(_bursts(rig, count, repeats + 1, stop))[1:]
        quality.require_light(
            float(np.percentile(bursts[0][0][:4] - dark, 98)), np.sqrt(read_variance)
        )
        patterns = _average(bursts, expected, dark, transfer)
        saturated_share = float(np.mean(bursts[0][0] >= camera.saturation_counts))
        provenance = Provenance(
            shown=shown,
            region=camera.region,
            counts_per_photon=transfer.counts_per_photon(multiplied=(camera.em_gain or 1) > 1),
            read_noise_counts=np.sqrt(read_variance),
            mirror_to_sensor=None if to_pixel is None else _on_sensor(to_pixel, rig).tolist(),
            simulated=rig.simulated,
        )
    calibration = Calibration(patterns, dark, provenance)
    return Measured(calibration, quality.judge(calibration, saturated_share))


def _find_map(rig: Rig, dmd: SoftwareDmd, stop: threading.Event) -> Array:
    limit = rig.camera.saturation_counts

    def photograph(mask: Masks) -> Array:
        dmd.show(mask)
        image = frames.snap(rig)
        _require_wanted(stop)
        quality.require_unsaturated(float(np.mean(image >= limit)))
        return image

    assert dmd.shape is not None
    rig.camera.wait_until_settled(stop)
    try:
        rig.shutter.open(unless=stop)
        return geometry.find_map(dmd.shape, photograph)
    finally:
        rig.shutter.close()


def _require_wanted(stop: threading.Event) -> None:
    if stop.is_set():
        raise CalibrationError("Calibrating was stopped, so the calibration is unchanged.")


def _on_sensor(to_pixel: Array, rig: Rig) -> Array:
    region = rig.camera.region
    on_sensor = to_pixel * region.binning
    on_sensor[:, 2] += np.array([region.x, region.y]) + (region.binning - 1) / 2
    return on_sensor


def _bursts(
    rig: Rig, count: int, repeats: int, stop: threading.Event
) -> Iterator[tuple[Array, Array]]:
    limit = rig.camera.saturation_counts
    with closing(frames.stream(rig, count, count * repeats, stop)) as stream:
        for _ in range(repeats):
            taken = list(islice(stream, count))
            _require_wanted(stop)
            burst = np.array([frame.pixels for frame in taken])
            quality.require_unsaturated(np.count_nonzero(burst >= limit) / burst.size)
            yield burst, np.array([frame.pattern for frame in taken])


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
