"""Turn bursts into images, by a trained network or a classical inverse."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from deep2live.arrays import Array, Floats, pad_to_multiple
from deep2live.calibration.calibration import Calibration, as_frames
from deep2live.errors import CalibrationError, InputError
from deep2live.reconstruction import backends
from deep2live.reconstruction.classical import LeastSquares, WaveletLeastSquares
from deep2live.reconstruction.front_end import SIZE_MULTIPLE_PX, FrontEnd
from deep2live.reconstruction.inputs import scale_frames
from deep2live.reconstruction.model_file import SHIPPED_MODEL, Model

METHODS = ("deep2live", "mean", "deep", "deep-wavelet")
MIN_SUPPORT = 0.3
_CLASSICAL: dict[str, Callable[[Calibration], Callable[[Array], Floats]]] = {
    "deep": LeastSquares,
    "deep-wavelet": WaveletLeastSquares,
}


@dataclass(frozen=True)
class Reconstruction:
    """`support` is 0 for noise and 1 for a clean burst; it is NaN without a calibration."""

    image: Floats
    widefield: Floats
    support: float

    @property
    def supported(self) -> bool:
        return self.support >= MIN_SUPPORT


class Reconstructor:
    """Call it with a burst of counts (n, y, x) to get an image proportional to fluorescence.

    `method` is one of METHODS or a model file, and only "mean" works with no calibration.
    Building one loads and warms up the back end. It may be shared between threads.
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
        self._front_end = FrontEnd(calibration) if calibration else None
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
        choice = backends.choose(model, (model.info.input_channels, height, width), backend)
        self._network, self.backend, self.backend_note = choice

    def __call__(self, burst: ArrayLike) -> Floats:
        return self.detailed(burst).image

    def detailed(self, burst: ArrayLike, order: Array | None = None) -> Reconstruction:
        """The image, with the widefield view and the burst's support for it.

        `order` gives the pattern that lit each frame, if that is not 0, 1, 2 and so on.
        """
        frames = as_frames(burst, "The burst")
        if self.calibration is not None:
            self.calibration.require_fit(frames.shape)
        in_order = np.arange(len(frames))
        if order is None:
            order = in_order
        elif order.shape != in_order.shape or not np.isin(order, [-1, *in_order]).all():
            raise InputError(
                f"The order must give one pattern number from 0 to {len(frames) - 1} for each "
                "frame, or -1 for a dark one."
            )
        return SlidingBurst(self, frames, order).reconstruct()

    def _invert(self, burst: Callable[[], Array], sums: Floats | None) -> Reconstruction:
        front_end = self._front_end
        if front_end is None or sums is None or self.calibration is None:
            mean = burst().mean(axis=0, dtype=np.float32)
            return Reconstruction(mean, mean, float("nan"))
        image = widefield = front_end.mean_frame(sums)
        if self.model is not None:
            if self.model.info.architecture == "live":
                features = front_end.features(sums)
                inputs, gain = features.maps, features.scale
            else:
                inputs, gain = scale_frames(burst(), self.calibration.dark)
            with self._network_lock:
                image = np.maximum(front_end.crop(self._network(inputs)), 0) * np.float32(gain)
        elif self.method != "mean":
            image = self._classical(burst())
        return Reconstruction(image, widefield, front_end.support(sums))


class SlidingBurst:
    """The latest frame under each pattern, and their sums. A new frame costs one frame's work."""

    def __init__(self, reconstructor: Reconstructor, frames: Array, order: Array) -> None:
        in_order = np.arange(len(frames))
        if not np.array_equal(np.sort(order), in_order):
            frames, order = one_frame_per_pattern(frames, order), in_order
        self._reconstructor, self._front_end = reconstructor, reconstructor._front_end
        self.frames, self._frame_of = frames, np.argsort(order)
        self._sums = None
        if self._front_end is not None:
            self._sums = self._front_end.empty_sums()
            self._front_end.add(self._sums, frames, order.astype(np.int64))

    def replace(self, frame: Array, pattern: int) -> None:
        """This writes into the frames that the burst was made from."""
        held = self.frames[self._frame_of[pattern]]
        if self._front_end is not None and self._sums is not None:
            self._front_end.add(self._sums, held[None], np.array([pattern]), -1.0)
            self._front_end.add(self._sums, frame[None], np.array([pattern]))
        held[:] = frame

    def reconstruct(self) -> Reconstruction:
        return self._reconstructor._invert(lambda: self.frames[self._frame_of], self._sums)


def one_frame_per_pattern(frames: Array, order: Array) -> Floats:
    """Repair a slipped burst: average repeated patterns, and give missing ones no modulation."""
    seen = {p: frames[order == p].mean(axis=0, dtype=np.float32) for p in set(order) if p >= 0}
    mean = np.mean(list(seen.values()) or frames, axis=0, dtype=np.float32)
    # The patterns that were seen stand in for the rest, which keeps the brightness.
    gain = np.float32(len(frames) / max(len(seen), 1))
    return np.array([mean + gain * (seen.get(p, mean) - mean) for p in range(len(frames))])
