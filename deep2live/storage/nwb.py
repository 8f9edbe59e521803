"""A session as a Neurodata Without Borders file."""

import uuid
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from hdmf.data_utils import DataChunkIterator
from pynwb import NWBHDF5IO, H5DataIO, NWBFile
from pynwb.ophys import OpticalChannel, TwoPhotonSeries

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.storage.session import Session


def write(
    session: Session,
    bursts: Iterator[Array],
    shape: tuple[int, ...],
    raw: bool,
    description: str,
    path: Path,
) -> None:
    info = session.info
    time_count, planes, frames_per_burst, height, width = shape
    if raw and planes > 1:
        raise InputError("NWB has no layout for the raw frames of a z-stack. Export to .ome.tif.")
    file = NWBFile(
        session_description=("Simulated" if info.simulated else "Recorded") + " with deep2live",
        identifier=str(uuid.uuid4()),
        session_start_time=info.started,
    )
    spacing_um = [info.pixel_um, info.pixel_um] + [abs(info.step_um or 0)] * (planes > 1)
    grid = (
        {"grid_spacing": spacing_um, "grid_spacing_unit": "micrometers"} if all(spacing_um) else {}
    )
    plane = file.create_imaging_plane(
        name="ImagingPlane",
        description="Patterned temporal focusing",
        optical_channel=OpticalChannel(
            name="Emission", description="Camera", emission_lambda=np.nan
        ),
        device=file.create_device(name="Microscope"),
        excitation_lambda=np.nan,
        indicator="unknown",
        location="unknown",
        **grid,
    )
    # NWB's axes are (time, x, y) or (time, x, y, z).
    item_shape: tuple[int, ...] = (width, height)
    if planes > 1:
        items = (np.concatenate(list(islice(bursts, planes))).T for _ in range(time_count))
        item_shape += (planes,)
    else:
        items = (frame.T for burst in bursts for frame in burst)
    if raw:
        times_s = np.concatenate([session.record(index).host_time_s for index in range(time_count)])
    else:
        times_s = session.burst_times_s[: time_count * planes : planes]
    if not np.isfinite(times_s).all():
        raise InputError(f"NWB needs times, and {session.path} has none. Export to .ome.tif.")
    data = DataChunkIterator(items, maxshape=(time_count * frames_per_burst, *item_shape))
    file.add_acquisition(
        TwoPhotonSeries(
            name="Raw" if raw else "Reconstruction",
            data=H5DataIO(data, chunks=(1, *item_shape), fletcher32=True),
            imaging_plane=plane,
            unit="counts",
            description=description,
            timestamps=times_s,
        )
    )
    with NWBHDF5IO(path, "w") as io:
        io.write(file)
