"""One exposure sequence, from opening the shutter to closing it."""

import math
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from deep2live.arrays import Array
from deep2live.errors import RigError
from deep2live.hardware.python_devices import UniMMCore
from deep2live.hardware.rig import Rig, device_errors

# A continuous sequence wipes its buffer on overflow without a word, so even "for ever" is finite.
ENDLESS_FRAMES = 2**30
REPLAYED_PATTERN = "deep2live-Pattern"
REPLAY_BACKLOG_FRAMES = 64  # a replay waits at this, where a camera would overflow
_POLL_S = 0.001
_BUFFER_BYTES = 2**28


class Frame(NamedTuple):
    pixels: Array
    pattern: int  # by the frame count alone
    lost_before: int
    camera_time_s: float
    tags: Mapping[str, Any]


def frame_timeout_s(rig: Rig) -> float:
    return rig.profile.camera.frame_timeout_s + 2 * rig.camera.exposure_ms / 1000


def no_frame_error(timeout_s: float) -> RigError:
    return RigError(
        f"No frame came for {timeout_s:.1f} s. Check the camera's trigger mode and cable, "
        "or raise camera.frame_timeout_s."
    )


def stream(
    rig: Rig, pattern_count: int, frame_count: int, stop: threading.Event, *, lit: bool = True
) -> Generator[Frame, None, None]:
    """Frames under the loaded patterns. Close the generator: that closes the shutter first.

    With a `pattern_count` of 1 the DMD is left as it is.
    """
    core, lead = rig.core, rig.profile.camera.lead_frames
    rig.camera.wait_until_settled(stop)
    in_one_sequence = rig.dmd.follows_trigger or pattern_count == 1
    with device_errors(), ExitStack() as cleanup:
        if in_one_sequence:
            _size_buffer(rig)
            if pattern_count > 1:
                cleanup.callback(rig.dmd.disarm)
                rig.dmd.arm()
            cleanup.callback(core.stopSequenceAcquisition)
        cleanup.callback(rig.shutter.close)
        if lit:
            rig.shutter.open(unless=stop)
        if in_one_sequence:
            # A new sequence empties the core's buffer, so start once and cut bursts later.
            core.startSequenceAcquisition(frame_count + lead, 0, True)
            yield from _drain(rig, pattern_count, frame_count, stop)
        else:
            yield from _step(rig, pattern_count, frame_count, stop)


def _size_buffer(rig: Rig) -> None:
    core = rig.core
    if not (isinstance(core, UniMMCore) and core.isPyDevice(rig.camera.label)):
        core.initializeCircularBuffer()  # or no frame arrives after a change of image size
        return
    # The buffer of Python cameras reports a false overflow unless whole frames fill it.
    frame_bytes = math.prod(rig.camera.shape) * core.getBytesPerPixel()
    frame_count = 2 * REPLAY_BACKLOG_FRAMES if rig.is_replay else _BUFFER_BYTES // frame_bytes
    core.setCircularBufferMemoryFootprint(frame_count * frame_bytes / 2**20)  # type: ignore[arg-type]


def _drain(
    rig: Rig, pattern_count: int, frame_count: int, stop: threading.Event
) -> Iterator[Frame]:
    core, counter, timeout_s = rig.core, rig.camera.frame_counter, frame_timeout_s(rig)
    lead, trigger, last_number = rig.profile.camera.lead_frames, -1, None
    for index in range(frame_count + lead):
        deadline_s = time.monotonic() + timeout_s
        while not stop.is_set() and not core.getRemainingImageCount():
            if not core.isSequenceRunning() and not core.getRemainingImageCount():
                if rig.is_replay:
                    return
                raise _ended_early(rig, index)
            if core.isBufferOverflowed() and not core.getRemainingImageCount():
                raise _ended_early(rig, index)
            if time.monotonic() > deadline_s and not rig.is_replay:
                raise no_frame_error(timeout_s)
            time.sleep(_POLL_S)
        if stop.is_set():
            return
        tags: Any  # a mapping in all but name
        pixels, tags = core.popNextImageAndMD()
        number = _tag(tags, counter, default=None)
        if number is None and rig.profile.camera.frame_counter:
            raise RigError(f"Frames carry no {counter!r}. Correct camera.frame_counter.")
        lost = 0 if number is None or last_number is None else max(int(number - last_number) - 1, 0)
        trigger, last_number = trigger + 1 + lost, number
        if index >= lead:
            pattern = (
                _tag(tags, REPLAYED_PATTERN, None) if rig.is_replay else trigger % pattern_count
            )
            yield Frame(
                pixels, int(pattern), lost, _tag(tags, "ElapsedTime-ms", float("nan")) / 1000, tags
            )


def _tag(tags: Mapping[str, Any], name: str, default: Any) -> Any:
    with suppress(KeyError, ValueError):
        return float(tags[name])
    return default


def _ended_early(rig: Rig, frame_count: int) -> RigError:
    if rig.core.isBufferOverflowed():
        return RigError(
            f"The camera's buffer overflowed after {frame_count} frames. "
            "Lower the frame rate, or close other programs."
        )
    return RigError(
        f"The camera stopped by itself after {frame_count} frames. "
        "Check its cable and trigger, then run `deep2live doctor`."
    )


def _step(rig: Rig, pattern_count: int, frame_count: int, stop: threading.Event) -> Iterator[Frame]:
    for index in range(frame_count):
        if stop.is_set():
            return
        rig.dmd.step_to(index % pattern_count)
        yield Frame(snap(rig), index % pattern_count, 0, float("nan"), {})


def snap(rig: Rig) -> Array:
    rig.core.snapImage()
    return rig.core.getImage()
