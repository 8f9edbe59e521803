"""The formats of cameras' own programs: Andor's .sif, and FITS."""

import io
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from deep2live.extras import needs_extra
from deep2live.sources.files.combining import combine
from deep2live.sources.files.containers import mapped
from deep2live.sources.files.source import Kind, Source, in_order, pick, positive, stopped_early
from deep2live.sources.files.stored_array import array_source
from deep2live.units import seconds_per, um_per


class _EndingFile(io.BufferedReader):
    """sif_parser would wait for ever for the rest of a header that is cut short."""

    def read(self, size: int | None = -1, /) -> bytes:
        content = super().read(size)
        if size and not content:
            raise EOFError("its header is not whole")
        return content


def open_sif(path: Path, variable: str | None, option: str) -> Source:
    with needs_extra("cameras", path):
        # Its public calls either load every frame or refuse a series that was stopped.
        from sif_parser import _sif_open  # type: ignore[import-untyped]
    with _EndingFile(io.FileIO(path)) as file:
        _, (width, height), planned, header = _sif_open._open(file)
    count = min(planned, (path.stat().st_size - header["offset"]) // (4 * height * width))
    shape = (count, height, width)
    data = mapped(path, dtype="<f4", shape=shape, offset=header["offset"])
    return replace(
        array_source(path, data, shape, ["", "y", "x"]),
        interval_s=positive(header["CycleTime"]),
        losses=stopped_early(path, count, planned),
    )


def open_fits(path: Path, variable: str | None, option: str) -> Source:
    with needs_extra("cameras", path):
        from astropy.io import fits  # type: ignore[import-untyped]
    stream = path.open("rb")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of cards that break the standard, and of a cut
            units = fits.open(stream, memmap=False, lazy_load_hdus=False)
            images = {
                str(index): _fits_image(path, unit)
                for index, unit in enumerate(units)
                if unit.is_image and len(unit.shape) >= 2
            }
        parts = list(images.values())
        is_alike = len({part.frame_shape for part in parts}) == 1
        if variable is None and is_alike and not any(part.axes for part in parts):  # a frame each
            source = combine(path, *in_order(path, [Kind.UNKNOWN], [len(parts)]), parts)
        else:
            source = pick(path, images, list(images), variable, option)
    except BaseException:
        stream.close()
        raise
    return replace(source, close=stream.close)


def _fits_image(path: Path, unit: Any) -> Source:
    header, shape = unit.header, list(unit.shape)
    planned = math.prod(shape[:-2])
    if type(unit).__name__ != "CompImageHDU" and len(shape) > 2:
        stored_bytes = path.stat().st_size - unit.fileinfo()["datLoc"]
        row_bytes = math.prod(shape[1:]) * abs(header["BITPIX"]) // 8
        shape[0] = min(shape[0], stored_bytes // max(row_bytes, 1))
    ranks = range(len(shape), 0, -1)  # FITS counts its axes from the last
    labels = [str(header.get(f"CTYPE{rank}", "")).lower() for rank in ranks[:-2]] + ["y", "x"]
    steps = {}
    for label, rank in zip(labels, ranks, strict=True):
        name = str(header.get(f"CUNIT{rank}", ""))
        steps[label] = positive(header.get(f"CDELT{rank}"), um_per(name) or seconds_per(name))
    return replace(
        array_source(path, unit.section, shape, labels),
        pixel_um=steps["x"],
        step_um=steps.get("z"),
        interval_s=steps.get("time") or positive(header.get("KCT")),  # Andor's kinetic cycle time
        losses=stopped_early(path, math.prod(shape[:-2]), planned),
    )
