"""The parts of the recording benchmark that run in the rig process."""

from pathlib import Path

from deep2live.clock import now_s
from deep2live.hardware.devices import Devices
from deep2live.hardware.mock.table import OpticalTable

_BACKLOG_FRAMES = 256
_BACKLOG_BURSTS = 128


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
    devices.dmd.arm()
    try:
        with devices.working(ticket) as halt, devices.lit(halt):
            devices.bare_core.mda.run(
                sequence, output=settings, dimension_overrides={"t": {"chunk_size": chunk_frames}}
            )
            return now_s()
    finally:
        devices.dmd.disarm()
