"""Turn bursts into images, by a trained network or a classical inverse."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from deep2live.arrays import Array, Floats, pad_to_multiple
from deep2live.calibration.calibration import Calibration, as_frames
from deep2live.calibration.quality import shows_an_even_layer
from deep2live.errors import CalibrationError, InputError
from deep2live.reconstruction import backends, trust
from deep2live.reconstruction.classical import LeastSquares, WaveletLeastSquares
from deep2live.reconstruction.features import features
from deep2live.reconstruction.frame_motion import Track
from deep2live.reconstruction.front_end import SIZE_MULTIPLE_PX, AlignedBurst, FrontEnd, Survey
from deep2live.reconstruction.inputs import scale_frames
from deep2live.reconstruction.model_file import SHIPPED_MODEL, Model
from deep2live.reconstruction.trust import Trust

METHODS = ("deep2live", "mean", "deep", "deep-wavelet")
_SCALE_LIMITS = (1e-4, 1e10)  # of a burst's largest value
_CLASSICAL: dict[str, Callable[[Calibration], Callable[[Array], Floats]]] = {
    "deep": LeastSquares,
    "deep-wavelet": WaveletLeastSquares,
}


@dataclass(frozen=True)
class Reconstruction:
    """One burst's image, and what is known of how far to believe it.

    Attributes:
        image: The de-scattered image (y, x), proportional to fluorescence. It shows the tissue at
            its mean position during the burst.
        widefield: The mean frame (y, x) in counts above dark, with the same motion undone.
        support: How well the images from the even and the odd frames agree: 0 for noise, 1 for a
            clean burst, and NaN without a calibration.
        uncertainty: Each pixel's expected error (y, x), as a standard deviation in the image's
            units. It is None for the methods that give none.
        trust: The verdict on the image.
        shifts_px: Where the tissue was in each frame (frame, y and x), from its mean position.
            Dark frames have NaN. It is None for the methods that do not undo motion.
        pattern_shift_px: How far the patterns lay from their calibration, in y and x. Both are NaN
            if the patterns were not found.
    """

    image: Floats
    widefield: Floats
    support: float
    uncertainty: Floats | None = None
    trust: Trust = Trust.UNKNOWN
    shifts_px: Array | None = None
    pattern_shift_px: tuple[float, float] = (math.nan, math.nan)

    @property
    def supported(self) -> bool:
        """Whether the verdict is `Trust.GOOD`."""
        return self.trust is Trust.GOOD

    @property
    def relative_error(self) -> float:
        """The expected error over the image's own contrast, or NaN with no uncertainty."""
        if self.uncertainty is None:
            return math.nan
        return trust.relative_error(self.image, self.uncertainty)


class Reconstructor:
    """Turns bursts of patterned frames into de-scattered images.

    Call it with a burst to get the image alone, or use `detailed` to get its uncertainty and
    verdict too. Building one loads the network, so keep it for all the bursts of one calibration.
    It may be shared between threads.

    Args:
        calibration: The rig's patterns and dark frame. Only the method "mean" works with None.
        method: "deep2live" for the shipped network, "mean" for the widefield image, "deep" or
            "deep-wavelet" for the classical inverses, or the path of a model file.
        backend: Where a network runs: "tensorrt", "torch-cuda", "onnxruntime" (the CPU), or "auto"
            for the first of these that works.

    Attributes:
        backend: The back end that is in use, or "numpy" for a method with no network.
        backend_note: Why a GPU that is present is not in use. Otherwise it is empty.

    Raises:
        InputError: There is no such method, model or back end.
        CalibrationError: The method needs a calibration, or one with another number of patterns.
        BackendError: The back end that was asked for cannot run here.
    """

    def __init__(
        self,
        calibration: Calibration | None,
        method: str | Path = "deep2live",
        backend: str = "auto",
    ) -> None:
        self.calibration, self.method = calibration, str(method)
        self.model: Model | None = None
        self.backend, self.backend_note = "numpy", ""
        if self.method not in METHODS and not Path(method).is_file():
            raise InputError(
                f"{method} is neither a method nor a model file. "
                f"Choose from {', '.join(METHODS)}, or give the path of a model."
            )
        if calibration is None and method != "mean":
            raise CalibrationError(f"{method} needs a calibration. Give one, or use `mean`.")
        self.front_end = FrontEnd(calibration) if calibration else None
        self._has_sound_calibration = calibration is not None and shows_an_even_layer(calibration)
        if method == "mean" or method in _CLASSICAL:
            if backend != "auto":
                raise InputError(f"{method} runs no network on {backend}. Leave the back end out.")
            if calibration and method != "mean":
                self._classical = _CLASSICAL[self.method](calibration)
        else:
            self._load(
                Model.load(SHIPPED_MODEL if method == "deep2live" else Path(method)), backend
            )

    def _load(self, model: Model, backend: str) -> None:
        assert self.calibration is not None
        if model.info.takes_stacks:
            raise InputError(
                f"{self.method} is a model for plain z-stacks. Use it with `deep2live volume`."
            )
        self.model, self._network_lock = model, threading.Lock()
        height, width = pad_to_multiple(self.calibration.dark, SIZE_MULTIPLE_PX).shape
        if model.info.architecture == "live":
            height, width = height // 2, width // 2
        elif model.info.input_channels != self.calibration.count:
            raise CalibrationError(
                f"{self.method} was trained for {model.info.input_channels} patterns but the "
                f"calibration has {self.calibration.count}. Use the patterns it was trained for."
            )
        # A live run warms up with a whole burst, and other work gains nothing from it.
        shape = model.info.input_channels, height, width
        choice = backends.choose(model, shape, backend, warm_up=False)
        self._network, self.backend, self.backend_note = choice

    def __call__(self, burst: ArrayLike) -> Floats:
        """The de-scattered image (y, x) of one burst.

        Args:
            burst: Camera counts (frame, y, x), with one frame for each of the calibration's
                patterns, in their order.
        """
        return self.detailed(burst).image

    def detailed(self, burst: ArrayLike, order: Array | None = None) -> Reconstruction:
        """The image, with its uncertainty, the verdict on it and the motion that was undone.

        Args:
            burst: Camera counts (frame, y, x) in order of time, with one frame for each of the
                calibration's patterns.
            order: The number of the pattern that lit each frame, or -1 for a dark frame. Leave it
                out if that is 0, 1, 2 and so on.

        Returns:
            The image and all that is known of it.
        """
        frames = as_frames(burst, "The burst")
        if self.calibration is not None:
            self.calibration.require_fit(frames.shape)
            _require_workable_scale(frames)
        in_order = np.arange(len(frames))
        if order is None:
            order = in_order
        elif order.shape != in_order.shape or not np.isin(order, [-1, *in_order]).all():
            raise InputError(
                f"The order must give one pattern number from 0 to {len(frames) - 1} for each "
                "frame, or -1 for a dark one."
            )
        if self.front_end is None:
            mean = frames.mean(axis=0, dtype=np.float32)
            return Reconstruction(mean, mean, math.nan)
        return self._invert(self.front_end, frames, order.astype(np.int64))

    @property
    def pools_frames(self) -> bool:
        """Whether `of_sums` works. The other methods take one whole burst at a time."""
        return self.model is not None and self.model.info.architecture == "live"

    def of_sums(self, sums: AlignedBurst, survey: Survey) -> Reconstruction:
        """The image of any number of aligned frames. `survey` is of some of them."""
        assert self.model is not None
        assert self.front_end is not None
        found = features(self.front_end, sums)
        maps = found.maps[: self.model.info.input_channels]
        return self._judged(*self._infer(self.front_end, maps, found.scale), sums, survey)

    def _invert(self, front_end: FrontEnd, frames: Array, order: Array) -> Reconstruction:
        is_lit = order >= 0
        if not is_lit.any():
            is_lit, order = ~is_lit, np.zeros_like(order)
        if not is_lit.all():
            frames, order = frames[is_lit], order[is_lit]
        survey = front_end.survey(frames, order)
        if not self.pools_frames:
            return self._as_published(front_end, survey)
        burst = front_end.follow(survey)
        shifts_px = np.full((len(is_lit), 2), np.nan)
        shifts_px[is_lit] = burst.track.shifts_px
        return replace(self.of_sums(burst, survey), shifts_px=shifts_px)

    def _as_published(self, front_end: FrontEnd, survey: Survey) -> Reconstruction:
        """The published methods follow neither the tissue nor the patterns."""
        order = survey.order
        burst = front_end.sum(survey.frames, survey.dark, order, Track.still(len(order)))
        image = front_end.crop(burst.mean_frame)
        if self.method != "mean":
            frames = one_frame_per_pattern(survey.frames, order, front_end.calibration.count)
            if self.model is None:
                image = self._classical(frames)
            else:
                image, _ = self._infer(front_end, *scale_frames(frames, survey.dark))
        return self._judged(image, None, burst, survey)

    def _judged(
        self, image: Floats, uncertainty: Floats | None, burst: AlignedBurst, survey: Survey
    ) -> Reconstruction:
        assert self.front_end is not None
        if uncertainty is None:
            is_clear = burst.support >= trust.MIN_SUPPORT
        else:
            is_clear = trust.relative_error(image, uncertainty) <= trust.MAX_RELATIVE_ERROR
        verdict = Trust.BAD_CALIBRATION
        if self._has_sound_calibration:
            verdict = trust.judge(survey, burst, self.front_end.locator.layout, is_clear)
        return Reconstruction(
            image,
            self.front_end.crop(burst.mean_frame),
            burst.support,
            uncertainty,
            verdict,
            pattern_shift_px=survey.fit.shift_px if survey.fit.found else (math.nan, math.nan),
        )

    def _infer(
        self, front_end: FrontEnd, inputs: Floats, gain: float
    ) -> tuple[Floats, Floats | None]:
        """The image in counts, and its uncertainty if the model gives one."""
        with self._network_lock:
            outputs = front_end.crop(self._network(inputs))
            image = np.maximum(outputs[0], 0) * np.float32(gain)
            if len(outputs) == 1:
                return image, None
            return image, np.exp(np.minimum(outputs[1], 4)) * np.float32(gain)


def _require_workable_scale(frames: Array) -> None:
    """Sums of squares are kept in 32 bits."""
    if frames.dtype.itemsize > 2:
        largest = max(abs(float(frames.max())), abs(float(frames.min())))
        if largest and not _SCALE_LIMITS[0] <= largest <= _SCALE_LIMITS[1]:
            raise InputError(
                f"The burst's values reach {largest:.3g}, but its scale must lie between "
                f"{_SCALE_LIMITS[0]:g} and {_SCALE_LIMITS[1]:g}. Use the camera's counts."
            )


class SlidingBurst:
    """The latest frames, as many as make a burst, for an image after every frame."""

    def __init__(self, reconstructor: Reconstructor, frames: Array, order: Array) -> None:
        self.frames = frames
        self._reconstructor = reconstructor
        self._order = order.copy()
        self._oldest = 0

    def replace(self, frame: Array, pattern: int) -> None:
        """Put a new frame in the oldest one's place, in the array that the burst was made from."""
        self.frames[self._oldest] = frame
        self._order[self._oldest] = pattern
        self._oldest = (self._oldest + 1) % len(self.frames)

    def reconstruct(self) -> Reconstruction:
        if self._oldest == 0:
            return self._reconstructor.detailed(self.frames, self._order)
        in_time = np.roll(np.arange(len(self.frames)), -self._oldest)
        return self._reconstructor.detailed(self.frames[in_time], self._order[in_time])


def one_frame_per_pattern(frames: Array, order: Array, count: int) -> Array:
    """Repair a slipped burst: average repeated patterns, and give missing ones no modulation."""
    if np.array_equal(np.sort(order), np.arange(count)):
        return frames[np.argsort(order)]
    seen = {p: frames[order == p].mean(axis=0, dtype=np.float32) for p in set(order)}
    mean = np.mean(list(seen.values()), axis=0, dtype=np.float32)
    # The patterns that were seen stand in for the rest, which keeps the brightness.
    gain = np.float32(count / len(seen))
    return np.array([mean + gain * (seen.get(p, mean) - mean) for p in range(count)])
