"""Reading one series of frames from the core, with their times and their patterns."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from deep2live.arrays import Array
from deep2live.clock import now_s
from deep2live.errors import RigError
from deep2live.hardware.devices import Devices
from deep2live.hardware.frame_clock import FrameClock
from deep2live.hardware.python_devices import UniMMCore
from deep2live.hardware.vitals import Halt

POLL_S = 0.001
_LEAST_BUFFER_BYTES, _MOST_BUFFER_BYTES = 2**26, 2**28
_MAX_BATCH = 32
_CORE_CLOCK = {"ElapsedTime-ms": 1e-3}  # when the frame reached the core, unless the adapter knows


class Frame(NamedTuple):
    pixels: Array
    pattern: int  # by the frame count alone
    lost_before: int
    camera_time_s: float
    arrived_s: float
    ready_s: float  # when it would have arrived without any delay
    begins_series: bool = False


def size_buffer(devices: Devices) -> None:
    core, camera = devices.core, devices.camera
    if not (
        isinstance(devices.bare_core, UniMMCore) and devices.bare_core.isPyDevice(camera.label)
    ):
        core.initializeCircularBuffer()  # or no frame arrives after a change of image size
        return
    # Every page of it comes to be used, so work that keeps to a small ring gets a small one.
    wanted_bytes = _MOST_BUFFER_BYTES if devices.ring is None else devices.ring.size_bytes // 2
    size_bytes = min(max(wanted_bytes, _LEAST_BUFFER_BYTES), _MOST_BUFFER_BYTES)
    # The buffer of Python cameras reports a false overflow unless whole frames fill it.
    frame_bytes = math.prod(camera.shape) * core.getBytesPerPixel()
    size_mb = size_bytes // frame_bytes * frame_bytes / 2**20
    core.setCircularBufferMemoryFootprint(size_mb)  # type: ignore[arg-type]


def drain(
    devices: Devices, frame_count: int, halt: Halt, *, waits: bool
) -> Iterator[tuple[Frame, Any]]:
    """Frames with their times and tags, but not yet their patterns. The first may have to wait."""
    core, clock = devices.core, FrameClock()
    ticks_s = devices.camera.clock_ticks_s | _CORE_CLOCK
    timeout_s, taken = devices.frame_timeout_s, 0
    while taken < frame_count:
        batch = []
        patience_s = math.inf if waits and taken == 0 else timeout_s
        # Frames that are waiting are all seen first, since the newest tells the time best.
        for _ in range(min(_await_frames(devices, taken, patience_s, halt), _MAX_BATCH)):
            tags: Any  # a mapping in all but name
            pixels, tags = core.popNextImageAndMD()
            stamp_s, arrived_s = _stamp_s(tags, ticks_s, devices), now_s()
            clock.observe(stamp_s, arrived_s)
            batch.append((pixels, tags, stamp_s, arrived_s))
        if halt.is_set():
            return
        for pixels, tags, stamp_s, arrived_s in batch[: frame_count - taken]:
            yield Frame(pixels, 0, 0, stamp_s, arrived_s, clock.ready_s(stamp_s, arrived_s)), tags
        taken += len(batch)


def _await_frames(devices: Devices, taken: int, timeout_s: float, halt: Halt) -> int:
    """How many frames are waiting; 0 only after a halt."""
    core, deadline_s = devices.core, now_s() + timeout_s
    while not halt.is_set():
        devices.serve_waiting()
        if waiting := core.getRemainingImageCount():
            return waiting
        ended = not core.isSequenceRunning() or core.isBufferOverflowed()
        if ended and not core.getRemainingImageCount():
            raise _ended_early(devices, taken)
        if now_s() > deadline_s and not core.getRemainingImageCount():
            raise RigError(
                f"No frame came for {timeout_s:.1f} s. Check the camera's trigger mode and cable, "
                "or raise camera.frame_timeout_s."
            )
        time.sleep(POLL_S)
    return 0


def numbered(
    devices: Devices, pattern_count: int, lead: int, frames: Iterator[tuple[Frame, Any]]
) -> Iterator[Frame]:
    """Count the DMD's triggers, and drop the lead frames."""
    counter, profile = devices.camera.frame_counter, devices.profile.camera
    trigger = -1
    last_number = None
    for index, (frame, tags) in enumerate(frames):
        number = _tag(tags, counter)
        if number is None and profile.frame_counter:
            raise RigError(f"Frames carry no {counter!r}. Correct camera.frame_counter.")
        lost = 0 if number is None or last_number is None else max(int(number - last_number) - 1, 0)
        trigger += 1 + lost
        last_number = number
        if index >= lead:
            yield frame._replace(
                pattern=trigger % pattern_count, lost_before=lost, begins_series=index == lead
            )


def _stamp_s(tags: Mapping[str, Any], ticks_s: dict[str, float], devices: Devices) -> float:
    for name, tick_s in ticks_s.items():
        if (ticks := _tag(tags, name)) is not None:
            return ticks * tick_s
        if name == devices.profile.camera.clock_tag:
            raise RigError(f"Frames carry no {name!r}. Correct camera.clock_tag.")
    return math.nan


def _tag(tags: Mapping[str, Any], name: str) -> float | None:
    with suppress(KeyError, ValueError):
        return float(tags[name])
    return None


def _ended_early(devices: Devices, frame_count: int) -> RigError:
    if devices.core.isBufferOverflowed():
        return RigError(
            f"The camera's buffer overflowed after {frame_count} frames. "
            "Lower the frame rate, or close other programs."
        )
    return RigError(
        f"The camera stopped by itself after {frame_count} frames. "
        "Check its cable and trigger, then run `deep2live doctor`."
    )
