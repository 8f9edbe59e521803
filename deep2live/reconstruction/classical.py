"""The inverses of DEEP (2021), which need no training."""

import numpy as np

from deep2live.arrays import Array, Floats, pad_to_multiple
from deep2live.calibration.calibration import Calibration
from deep2live.extras import needs_extra

_WAVELET = {"wavelet": "db4", "mode": "periodization"}
_ITERATIONS = 40
_THRESHOLD_SIGMAS = 2.0


class LeastSquares:
    """Per-pixel regression of the frames on the patterns, both centred over time."""

    def __init__(self, calibration: Calibration) -> None:
        patterns = calibration.patterns / calibration.on_level
        self._centred = patterns - patterns.mean(axis=0)
        energy = np.einsum("nyx,nyx->yx", self._centred, self._centred)
        # A pixel that the patterns hardly modulate has no solution, and reads near zero.
        self._energy = np.maximum(energy, 0.02 * energy.mean())

    def __call__(self, burst: Array) -> Floats:
        frames = burst.astype(np.float32)
        frames -= frames.mean(axis=0)
        return np.asarray(np.einsum("nyx,nyx->yx", self._centred, frames) / self._energy)


class WaveletLeastSquares(LeastSquares):
    """The same fit with non-negativity and an L1 prior on db4 wavelet details.

    The data term is diagonal and the wavelet orthogonal, so both ADMM steps are closed forms.
    """

    def __init__(self, calibration: Calibration) -> None:
        with needs_extra("wavelet", "deep-wavelet"):
            import pywt
        super().__init__(calibration)
        self._pywt = pywt

    def __call__(self, burst: Array) -> Floats:
        pywt = self._pywt
        height, width = burst.shape[1:]
        levels = int(np.clip(pywt.dwt_max_level(min(height, width), "db4"), 1, 4))
        estimate = pad_to_multiple(super().__call__(burst), 2**levels)
        weight = pad_to_multiple(self._energy / self._energy.mean(), 2**levels)
        finest = pywt.dwt2(estimate * np.sqrt(weight), **_WAVELET)[1][2]
        threshold = _THRESHOLD_SIGMAS * float(np.sqrt(np.mean(finest**2)))

        sparse, dual = estimate, np.zeros_like(estimate)
        for _ in range(_ITERATIONS):
            image = np.maximum((weight * estimate + sparse - dual) / (weight + 1), 0)
            coarse, *details = pywt.wavedec2(image + dual, level=levels, **_WAVELET)
            shrunk = [tuple(d - d.clip(-threshold, threshold) for d in level) for level in details]
            sparse = pywt.waverec2([coarse, *shrunk], **_WAVELET)
            dual += image - sparse
        return np.asarray(image[:height, :width], np.float32)
