"""The input of the paper's network."""

from deep2live.arrays import Array, Floats, pad_to_multiple
from deep2live.reconstruction.front_end import SIZE_MULTIPLE_PX


def scale_frames(burst: Array, dark: Floats) -> tuple[Floats, float]:
    """Frames above dark with a peak of 1, padded for the network, and that peak in counts."""
    frames = burst.astype("float32") - dark
    peak = max(float(frames.max()), 1e-12)
    frames /= peak
    return pad_to_multiple(frames, SIZE_MULTIPLE_PX), peak
