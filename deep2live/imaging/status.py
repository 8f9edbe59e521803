"""How a run is going, in the words that the window and the command line share."""

import math
from collections import deque
from dataclasses import dataclass

from deep2live.imaging.follower import LiveImage
from deep2live.imaging.ring import Ring

_RATE_SAMPLES = 30


@dataclass(frozen=True)
class Status:
    frames_per_s: float
    bursts: int
    recorded_bursts: int
    buffer_fill: float
    lost_frames: int
    flagged_bursts: int
    skipped_bursts: int  # by the display; they are still recorded
    delay_ms: float  # from the newest frame to its image
    drift_px: float


class RateMeter:
    """The rate at which frames have lately reached the PC."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque(maxlen=_RATE_SAMPLES)
        self.frames_per_s = 0.0

    def observe(self, ring: Ring) -> None:
        if count := ring.frame_count:
            burst, within = divmod(count - 1, ring.burst_length)
            newest_s = float(ring.view(burst)[1]["pushed_s"][within])
            self._samples.append((newest_s, count))
            first_s, first_count = self._samples[0]
            elapsed_s = newest_s - first_s
            self.frames_per_s = (count - first_count) / elapsed_s if elapsed_s > 0 else 0.0


def status_line(status: Status, backend: str, delay_ms: float) -> str:
    return (
        f"{status.frames_per_s:.1f} frames/s · delay {delay_ms:.0f} ms · buffer "
        f"{status.buffer_fill:.0%} · lost frames {status.lost_frames} · flagged bursts "
        f"{status.flagged_bursts} · {backend}"
    )


def burst_line(image: LiveImage) -> str:
    support = image.result.support
    if len(image.record.order) == 1:
        return f"frame {image.source_burst + 1}"
    line = f"burst {image.source_burst + 1} · order {image.record.verdict.name.lower()}"
    return line if math.isnan(support) else f"{line} · support {support:.2f}"


def warnings(status: Status, image: LiveImage | None) -> list[str]:
    found = []
    if image is not None and image.record.saturated_share > 0:
        found.append(
            f"{image.record.saturated_share:.2%} of the pixels saturate: use less light or gain."
        )
    if image is not None and not image.result.supported and not math.isnan(image.result.support):
        found.append(
            "Too little signal: do not trust this image. Use more light or a longer exposure."
        )
    if status.drift_px:
        found.append(
            f"The patterns have drifted about {status.drift_px:.1f} pixels: recalibrate soon."
        )
    return found
