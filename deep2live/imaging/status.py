"""How a run is going, in the words that the window and the command line share."""

import math
from collections import deque
from dataclasses import dataclass

from deep2live.imaging.follower import LiveImage
from deep2live.imaging.ring import Ring
from deep2live.reconstruction.trust import Trust

_RATE_SAMPLES = 30


@dataclass(frozen=True)
class Status:
    """How a run is going, as `Run.status` gives it.

    Attributes:
        frames_per_s: The rate at which frames have lately reached the PC.
        bursts: How many whole bursts have been taken.
        recorded_bursts: How many bursts of the latest recording are safely on disk.
        buffer_fill: The share of the buffer that waits to be checked or written. At 1 the run
            stops, with every frame kept.
        lost_frames: How many frames the camera took that never reached the PC.
        flagged_bursts: How many bursts had their patterns out of step.
        skipped_bursts: How many bursts were not shown because the PC was busy. They are still
            recorded.
        traced_frames: In how many frames the cells have been measured.
        untraced_frames: How many frames the cells' live traces left out because the PC was busy.
            They are still recorded, and the session's own traces have them.
        delay_ms: The time from the latest image's last frame reaching the PC to that image.
        drift_px: How far the patterns lie from their calibration, in the latest image.
    """

    frames_per_s: float
    bursts: int
    recorded_bursts: int
    buffer_fill: float
    lost_frames: int
    flagged_bursts: int
    skipped_bursts: int
    traced_frames: int
    untraced_frames: int
    delay_ms: float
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
    drift = f"patterns moved {status.drift_px:.1f} px · " if status.drift_px >= 1 else ""
    return (
        f"{status.frames_per_s:.1f} frames/s · delay {delay_ms:.0f} ms · buffer "
        f"{status.buffer_fill:.0%} · lost frames {status.lost_frames} · flagged bursts "
        f"{status.flagged_bursts} · {drift}{backend}"
    )


def pattern_drift_px(image: LiveImage | None) -> float:
    distance_px = math.hypot(*image.result.pattern_shift_px) if image else math.nan
    return 0.0 if math.isnan(distance_px) else distance_px


def burst_line(image: LiveImage) -> str:
    result = image.result
    if len(image.record.order) == 1:
        return f"frame {image.source_burst + 1}"
    line = f"burst {image.source_burst + 1} · order {image.record.verdict.name.lower()}"
    if result.uncertainty is not None:
        return f"{line} · error {min(result.relative_error, 1):.0%}"
    return line if math.isnan(result.support) else f"{line} · support {result.support:.2f}"


def warnings(image: LiveImage | None) -> list[str]:
    if image is None:
        return []
    found, verdict = [], image.result.trust
    if share := image.record.saturated_share:
        found.append(f"{share:.2%} of the pixels saturate: use less light or gain.")
    if verdict.advice and not (found and verdict is Trust.SATURATED):
        found.append(verdict.advice)
    return found
