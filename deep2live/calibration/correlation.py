"""Correlating frames with patterns, which finds both their order and their place."""

import numpy as np

from deep2live.arrays import Array, Floats
from deep2live.calibration.pyramid import at, jit
from deep2live.two_cores import in_halves

STRIP_COUNT = 16
_AT_ONCE = 5  # patterns that share each reading of a frame


def correlate(frames: Floats, mean: Floats, patterns: Floats, starts: Array) -> Array:
    """(frame, choice, strip): each strip of each frame, less the `mean`, times some patterns.

    `frames` is (frame, site). Each pattern is read from one of the `starts` (frame, choice) in the
    flattened `patterns`, so a start chooses both a pattern and its shift.
    """
    count = starts.shape[1]
    padded = starts.take(np.arange(count + -count % _AT_ONCE), axis=1, mode="clip")
    sums, flat = np.empty((*padded.shape, STRIP_COUNT)), patterns.reshape(-1)
    in_halves(lambda part: _correlate(frames[part], mean, flat, padded[part], sums[part]), frames)
    return sums[:, :count]


@jit
def _correlate(frames: Floats, mean: Floats, patterns: Floats, starts: Array, sums: Array) -> None:
    for strip in range(STRIP_COUNT):
        first, end = strip * len(mean) // STRIP_COUNT, (strip + 1) * len(mean) // STRIP_COUNT
        for choice in range(0, starts.shape[1], _AT_ONCE):
            for frame in range(len(frames)):
                a = b = c = d = e = np.float32(0)
                for site in range(first, end):
                    light = frames[frame, at(site)] - mean[at(site)]
                    a += light * patterns[at(starts[frame, choice] + site)]
                    b += light * patterns[at(starts[frame, choice + 1] + site)]
                    c += light * patterns[at(starts[frame, choice + 2] + site)]
                    d += light * patterns[at(starts[frame, choice + 3] + site)]
                    e += light * patterns[at(starts[frame, choice + 4] + site)]
                for index, total in enumerate((a, b, c, d, e)):
                    sums[frame, choice + index, strip] = total
