"""The front end: any number of frames in, a few sums of them in the tissue's own frame out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deep2live.arrays import (
    Array,
    Floats,
    aligned,
    bin_mean,
    blur,
    frame_mean,
    native,
    pad_to_multiple,
)
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.detail import detail
from deep2live.calibration.pattern_fit import MAX_SHIFT_PX, PatternFit, locator_of
from deep2live.reconstruction import aligned_sums as planes
from deep2live.reconstruction import sensor
from deep2live.reconstruction.aligned_sums import (
    PATTERN_UNIT,
    PixelSums,
    centre,
    sum_bands,
    sum_pixels,
)
from deep2live.reconstruction.frame_motion import Track, estimate_path
from deep2live.two_cores import in_halves, together

SIZE_MULTIPLE_PX = 16
_MARGIN_PX = MAX_SHIFT_PX + 4
type Shift = tuple[float, float]  # y and x


@dataclass(frozen=True)
class Survey:
    """What a burst shows of the camera and the patterns, before any motion is undone."""

    frames: Array
    order: Array
    dark: Floats
    saturated_share: float
    detail: Floats
    fit: PatternFit


@dataclass(frozen=True)
class AlignedBurst:
    """Sums over a burst, padded to SIZE_MULTIPLE_PX. `aligned_sums` names their planes."""

    frame_count: int
    full: Floats  # (plane, y, x)
    checker: Floats  # (y / 2, x / 2)
    # (frames or response, even or odd, plane, y / 2, x / 2). The response is what a thin, even
    # layer would give under the same patterns.
    bands: Floats
    track: Track
    pattern_shift_px: Shift

    def pooled_with(self, other: AlignedBurst) -> AlignedBurst:
        """The sums of both bursts, which must have been moved to the same place.

        Each stays centred on its own mean, so a slow change between them is not taken for a
        pattern. The pool's track holds only the furthest shift, so that its size stays fixed.
        """
        count = self.frame_count + other.frame_count
        shares = np.array([self.frame_count, other.frame_count]) / count
        full = self.full + other.full
        full[planes.LIGHTING] = shares[0] * self.full[planes.LIGHTING]
        full[planes.LIGHTING] += shares[1] * other.full[planes.LIGHTING]
        furthest_px = abs(np.vstack([self.track.shifts_px, other.track.shifts_px])).max(axis=0)
        error_px = np.sqrt(shares @ np.square([self.track.error_px, other.track.error_px]))
        shift_y, shift_x = shares @ [self.pattern_shift_px, other.pattern_shift_px]
        return AlignedBurst(
            count,
            full,
            self.checker + other.checker,
            self.bands + other.bands,
            Track(furthest_px[None], float(error_px)),
            (float(shift_y), float(shift_x)),
        )

    @cached_property
    def measured(self) -> Floats:
        """The frames' planes at half resolution."""
        return np.asarray(np.add(*self.bands[0, :, : planes.HALO + 1]))

    @cached_property
    def response(self) -> Floats:
        return np.asarray(np.add(*self.bands[1, :, : planes.HALO + 1]))

    @cached_property
    def sharp(self) -> Floats:
        """Pattern times frame, less its halo, at half resolution."""
        return np.asarray(bin_mean(self.full[planes.PRODUCT], 2) - self.measured[planes.HALO])

    @cached_property
    def sharp_response(self) -> Floats:
        return np.asarray(bin_mean(self.full[planes.ENERGY], 2) - self.response[planes.HALO])

    @cached_property
    def mean_frame(self) -> Floats:
        """The widefield image, in counts above dark."""
        mean: Floats = self.full[planes.TOTAL] / np.float32(self.frame_count)
        return mean

    @cached_property
    def pixel_variance(self) -> Floats:
        """The noise of one pixel in one frame, in squared counts, at half resolution."""
        total, count = self.full[planes.TOTAL], self.frame_count
        steady = total[::2, ::2] + total[1::2, 1::2] - total[::2, 1::2] - total[1::2, ::2]
        changing = np.maximum(self.checker - steady**2 / count, 0)
        return blur(changing, 1.5) / np.float32(4 * max(count - 1, 1))

    @cached_property
    def support(self) -> float:
        """Agreement of the images from the even and the odd frames: 0 is noise, 1 is clean."""
        counts = (self.frame_count + 1) // 2, max(self.frame_count // 2, 1)
        images = [
            half[planes.NEAR] - half[planes.PATTERN_ALONE] * half[planes.NEAR_ALONE] / count
            for half, count in zip(self.bands[0], counts, strict=True)
        ]
        even, odd = (blur(bin_mean(image, 2), 1).astype(np.float64) for image in images)
        energy = (even * even + odd * odd).sum() / 2
        return max(float((even * odd).sum() / energy), 0.0) if energy > 0 else 0.0


class FrontEnd:
    """Everything that depends on the calibration alone. It is read-only once built."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.locator = locator_of(calibration)
        on_level, count = calibration.on_level, calibration.count
        self.illumination: Floats = on_level / on_level.max()
        self.padded_shape = pad_to_multiple(on_level, SIZE_MULTIPLE_PX).shape
        mean_share = frame_mean(calibration.patterns) / on_level
        broad = blur(mean_share, 8)
        self.fill = float(mean_share[broad > 0.2 * np.percentile(broad, 95)].mean())
        self._patterns = np.empty((count, *np.add(calibration.shape, 2 * _MARGIN_PX)), np.int16)
        in_halves(self._store_patterns, self._patterns)

        no_light = np.zeros(calibration.patterns.shape, np.uint16)
        at_rest = self.sum(no_light, calibration.dark, np.arange(count), Track.still(count))
        sharp = at_rest.sharp_response
        lit = blur(sharp, 4) > 0.2 * np.percentile(sharp, 95)
        # For each frame, over the part of the field that the patterns reach.
        self.typical_response = float(sharp[lit].mean()) / count
        self.pattern_variance = float(bin_mean(at_rest.full[planes.ENERGY], 2)[lit].mean()) / count

    def _store_patterns(self, part: slice) -> None:
        on_level = self.calibration.on_level
        share = np.empty_like(on_level)  # fresh memory for each step would take most of the time
        for index in range(self.calibration.count)[part]:
            np.divide(self.calibration.patterns[index], on_level, out=share)
            share.clip(-1, 3, out=share)
            share -= self.fill
            share *= PATTERN_UNIT
            whole = np.rint(share, out=share).astype(np.int16)
            self._patterns[index] = np.pad(whole, _MARGIN_PX, mode="edge")

    def survey(self, frames: Array, order: Array) -> Survey:
        """Mend the frames, which were lit by the patterns `order`, and find those patterns."""
        repaired = sensor.repair(native(frames), order, self.calibration)
        sites = detail(repaired.frames, repaired.dark, self.locator.layout)
        fit = self.locator.locate(sites, order)
        return Survey(repaired.frames, order, repaired.dark, repaired.saturated_share, sites, fit)

    def follow(self, survey: Survey) -> AlignedBurst:
        """Sum a burst with the tissue's motion undone, under the patterns where they were found."""
        patterns = self.locator.in_tissue(survey.order, survey.fit)
        track = estimate_path(survey.detail, patterns, self.locator.layout)
        del patterns  # the sums need the memory
        return self.sum(survey.frames, survey.dark, survey.order, track, survey.fit.shift_px)

    def sum(
        self,
        frames: Array,
        dark: Floats,
        order: Array,
        track: Track,
        pattern_shift_px: Shift = (0, 0),
    ) -> AlignedBurst:
        """Sum frames along a given track."""
        full, checker, binned = self._move(frames, dark, order, track.shifts_px, pattern_shift_px)
        centre(full, len(frames))
        bands = aligned((2, 2, planes.BAND_PLANE_COUNT, *checker.shape))
        mean_pattern = bin_mean(full[planes.LIGHTING], 2)
        together(
            lambda: sum_bands(binned[0], binned[1], mean_pattern, bands[0]),
            lambda: sum_bands(binned[1], binned[1], mean_pattern, bands[1]),
            binned.size,
        )
        return AlignedBurst(len(frames), full, checker, bands, track, pattern_shift_px)

    def moved_back(
        self, frames: Array, dark: Floats, order: Array, shifts_px: Array, pattern_shift_px: Shift
    ) -> Floats:
        """The frames above dark, and their patterns less `fill`, as the tissue saw them.

        They are at half resolution: (frames or patterns, frame, y / 2, x / 2).
        """
        return self._move(frames, dark, order, shifts_px, pattern_shift_px).binned

    def _move(
        self, frames: Array, dark: Floats, order: Array, shifts_px: Array, pattern_shift_px: Shift
    ) -> PixelSums:
        whole_px = np.rint(shifts_px).astype(np.int64)
        origin_px = _MARGIN_PX - np.array(pattern_shift_px, float)
        return sum_pixels(
            native(frames), dark, self._patterns, order, whole_px, origin_px, self.padded_shape
        )

    def crop(self, padded: Floats) -> Floats:
        height, width = self.calibration.shape
        return padded[..., :height, :width]
