"""The parts of the recording benchmark that run in the rig process."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorstore as ts

from deep2live.calibration.calibration import Calibration
from deep2live.calibration.order import PatternMatcher
from deep2live.clock import now_s
from deep2live.hardware.devices import Devices
from deep2live.hardware.mock.table import OpticalTable
from deep2live.hardware.series import POLL_S
from deep2live.storage.zarr_io import GrowingArray, array_metadata

_BACKLOG_FRAMES = 256
# Two of the recorder's batches and a little more. With a long backlog the camera would end early,
# and none of its work would overlap the last writes, as it does in a long recording.
_BACKLOG_BURSTS = 40
_WRITES_AT_ONCE = 16


def make_camera_wait(devices: Devices) -> None:
    """A camera that waits for its reader shows how fast the reader is."""

    def is_behind() -> bool:
        ring = devices.ring
        crowded = ring is not None and ring.fill * ring.capacity_bursts > _BACKLOG_BURSTS
        return crowded or devices.bare_core.getRemainingImageCount() > _BACKLOG_FRAMES

    OpticalTable.latest.reader_is_behind = is_behind


def sequence_start_s(devices: Devices) -> float:
    return OpticalTable.latest.sequence_start_s


def record_with_mda(
    devices: Devices, ticket: int, backend: str, chunk_frames: int, frame_count: int, output: Path
) -> float:
    """Returns when the last frame was on disk."""
    import useq
    from ome_writers import AcquisitionSettings

    settings = AcquisitionSettings.model_validate(
        {"root_path": str(output), "format": backend, "compression": "blosc-lz4"}
    )
    sequence = useq.MDASequence.model_validate({"time_plan": {"interval": 0, "loops": frame_count}})
    with _patterned_light(devices, ticket):
        devices.bare_core.mda.run(
            sequence, output=settings, dimension_overrides={"t": {"chunk_size": chunk_frames}}
        )
        return now_s()


def write_bare(
    devices: Devices,
    ticket: int,
    burst_length: int,
    checked_by: Calibration | None,
    frame_count: int,
    output: Path,
) -> float:
    """Only read the camera and write a session's raw chunks. Returns when all were on disk.

    There is no ring, log or image, and nothing that a crash would leave readable. With a
    calibration, each burst is also matched with the patterns, which is most of the order check.
    """
    core, burst_shape = devices.bare_core, (burst_length, *devices.camera.shape)
    axes = dict(zip("tcyx", (0, *burst_shape), strict=True))
    raw = GrowingArray(output, array_metadata(axes, (1, *burst_shape), "uint16")).data
    buffers = np.ones((_WRITES_AT_ONCE, *burst_shape), np.uint16)
    matcher = checked_by and PatternMatcher(checked_by)
    if matcher:
        matcher.weigh(buffers[0])  # loads its kernels
    writes: deque[ts.WriteFutures] = deque()
    with _patterned_light(devices, ticket):
        core.startSequenceAcquisition(frame_count, 0, True)
        for index in range(frame_count // burst_length):
            if len(writes) == _WRITES_AT_ONCE:
                writes.popleft().result()
            burst = buffers[index % _WRITES_AT_ONCE]
            for frame in burst:
                while not core.getRemainingImageCount() and core.isSequenceRunning():
                    time.sleep(POLL_S)
                frame[:] = core.popNextImage()
            writes.append(raw[index].write(burst, can_reference_source_data_indefinitely=True))
            if matcher:
                matcher.weigh(burst)
        for write in writes:
            write.result()
        return now_s()


@contextmanager
def _patterned_light(devices: Devices, ticket: int) -> Iterator[None]:
    devices.dmd.arm()
    try:
        with devices.working(ticket) as halt, devices.lit(halt):
            yield
    finally:
        devices.core.stopSequenceAcquisition()
        devices.dmd.disarm()
