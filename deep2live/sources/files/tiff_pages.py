"""Reading the pages of TIFF files, for every kind of TIFF."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.sources.files.source import Kind, kind_named, positive
from deep2live.units import seconds_per, um_per

_MAX_PRINTER_DPI = 2400

type Page = tifffile.TiffPage | tifffile.TiffFrame


@contextmanager
def reopened(file: tifffile.TiffFile) -> Iterator[tifffile.TiffFile]:
    """Files stay closed between reads, since a recording may have thousands."""
    with ExitStack() as stack:
        if file.filehandle.closed:
            file.filehandle.open()
            stack.callback(file.filehandle.close)
        yield file


def from_each(
    numbers: Array,
    file_of: Callable[[int], tifffile.TiffFile],
    read: Callable[[tifffile.TiffFile, int], Any],
) -> Array:
    """What `read` gives for each frame, with that frame's file open."""
    found = []
    for file, run in groupby(numbers.tolist(), file_of):
        with reopened(file):
            found += [read(file, number) for number in run]
    return np.array(found)


def grey_shape(path: Path, page: Page) -> tuple[int, int]:
    if not page.axes.endswith("YX"):
        raise InputError(f"{path} is a colour image. Give the camera's grey frames.")
    return page.shape[-2], page.shape[-1]


def is_whole(page: Page | None) -> bool:
    """Whether all of its pixels lie inside its file."""
    if page is None or not page.dataoffsets:
        return False
    pairs = zip(page.dataoffsets, page.databytecounts, strict=False)
    return bool(page.dataoffsets[0]) and max(map(sum, pairs)) <= page.parent.filehandle.size


def whole_pages(file: tifffile.TiffFile) -> tuple[int, bool]:
    """How many pages can be read, and whether the file ends in the middle of another."""
    count = len(file.pages)
    file.filehandle.seek(file.pages.next_page_offset or 0)
    link = file.filehandle.read(file.tiff.offsetsize)
    is_cut = len(link) < file.tiff.offsetsize or any(link)
    while count:
        try:
            if is_whole(file.pages[count - 1]):
                break
        except ValueError, RuntimeError:  # its list of tags is cut
            pass
        count, is_cut = count - 1, True
    return count, is_cut


def cut_short(path: Path, count: int) -> str:
    return f"{path} is cut short after page {count}, by a crash or by an unfinished copy."


def series_kinds(letters: Sequence[str]) -> list[Kind]:
    """tifffile's letters for axes."""
    return [kind_named(tifffile.TIFF.AXES_NAMES.get(letter, "")) for letter in letters]


def stated_sizes(file: tifffile.TiffFile) -> dict[str, float | None]:
    """The pixel size, z step and interval that ImageJ's fields or the plain tags give."""
    page = file.pages.first
    fields = file.imagej_metadata or {}
    pixel = 1 / (page.resolution[0] or math.inf)
    # Programs write a screen's or a printer's resolution unasked, and ImageJ carries that on.
    if "unit" not in fields or (fields["unit"] == "inch" and pixel > 1 / _MAX_PRINTER_DPI):
        metric_um = {3: 1e4, 4: 1e3, 5: 1.0}.get(page.resolutionunit, 0)
        is_set = "XResolution" in page.tags and pixel * metric_um < 25_400 / _MAX_PRINTER_DPI
        return {
            "pixel_um": positive(pixel, metric_um) if is_set else None,
            "step_um": None,
            "interval_s": _interval_s(fields),
        }
    # ImageJ writes the letter mu as an escape, and leaves out a spacing of 1.
    unit, z_unit = (
        str(fields.get(key, fields["unit"]))
        .encode("ascii", "backslashreplace")
        .decode("unicode_escape")
        for key in ("unit", "zunit")
    )
    spacing = fields.get("spacing", int(fields.get("slices", 1) > 1))
    return {
        "pixel_um": positive(pixel, um_per(unit)),
        "step_um": positive(spacing, um_per(z_unit)),
        "interval_s": _interval_s(fields),
    }


def _interval_s(fields: dict[str, Any]) -> float | None:
    return positive(fields.get("finterval"), seconds_per(str(fields.get("tunit", "s"))))
