"""Plain, ImageJ, OME, Micro-Manager and NDTiff files, and folders of numbered frames."""

import math
import re
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.sources.files.source import Source, pick
from deep2live.storage.tiff_writer import SUFFIXES

_UM_PER_UNIT = {"nm": 1e-3, "mm": 1e3} | dict.fromkeys(
    ("um", "micron", "microns", "µm", "μm", r"\u00B5m"), 1.0
)


def open_file(path: Path, variable: str | None, option: str) -> Source:
    file = tifffile.TiffFile(path)
    try:
        series = list(file.series)
        # Writing a stack piece by piece leaves many series of one shape.
        if variable is not None or len({(part.shape, part.dtype) for part in series}) != 1:
            named = {str(index): part for index, part in enumerate(series)}
            series = [pick(path, named, list(named), variable, option)]
        if not series[0].axes.endswith("YX"):
            raise InputError(f"{path} is a colour image. Give the camera's grey frames.")
        _require_whole(path, file, series[0])
    except BaseException:
        file.close()
        raise
    shape = series[0].shape
    per_series = math.prod(shape[:-2])

    def read(numbers: Array) -> Array:
        return np.array([_frame(file, series[n // per_series], n % per_series) for n in numbers])

    shape = (len(series), *shape)
    axes = [name for name, size in zip("Q" + series[0].axes, shape, strict=True) if size > 1]
    z_axis = axes.index("Z") if "Z" in axes else None
    return Source(path, shape, read, file.close, *_voxel_um(file), z_axis)


def _require_whole(path: Path, file: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> None:
    """tifffile reads what it can of a cut file, which would pass for a shorter stack."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    link = file.filehandle.read(file.tiff.offsetsize)
    if int.from_bytes(link, "little" if file.byteorder == "<" else "big") >= file.filehandle.size:
        raise InputError(f"{path} is cut short after page {len(file.pages)}. Copy it again.")
    promised = (file.imagej_metadata or {}).get("images", 0)
    if file.shaped_metadata:
        promised = math.prod(file.shaped_metadata[0]["shape"]) // math.prod(series.shape[-2:])
    if promised > sum(math.prod(part.shape[:-2]) for part in file.series):
        raise InputError(f"{path} is cut short: it should hold {promised} frames. Copy it again.")


def _frame(file: tifffile.TiffFile, series: tifffile.TiffPageSeries, number: int) -> Array:
    shape = series.shape[-2:]
    size = math.prod(shape)
    if series.dataoffset is not None:  # also how ImageJ stores a stack past 4 GB
        dtype = series.dtype.newbyteorder(file.byteorder)
        file.filehandle.seek(series.dataoffset + int(number) * size * dtype.itemsize)
        return file.filehandle.read_array(dtype, size).reshape(shape)
    page_number, within = divmod(int(number), series.keyframe.size // size)
    page = series[page_number]
    if page is None:
        raise ValueError(f"frame {number} is missing")
    frame: Array = page.asarray(maxworkers=1).reshape(-1, *shape)[within]
    return frame


def _voxel_um(file: tifffile.TiffFile) -> tuple[float | None, float | None]:
    """The pixel size and the z step, where the file states them."""
    if file.is_ome:
        pixels = re.search(r"<(?:\w+:)?Pixels\b[^>]*>", file.ome_metadata or "")
        fields = dict(re.findall(r'(\w+)="([^"]*)"', pixels[0])) if pixels else {}
        pixel_um, step_um = (
            float(fields.get(name, 0)) * _UM_PER_UNIT.get(fields.get(f"{name}Unit", "µm"), 0)
            for name in ("PhysicalSizeX", "PhysicalSizeZ")
        )
    else:
        fields = file.imagej_metadata or {}
        unit = fields.get("unit", "")
        pixel_um = _UM_PER_UNIT.get(unit, 0) / (file.pages.first.resolution[0] or math.inf)
        # ImageJ leaves out a spacing of 1.
        spacing = float(fields.get("spacing", int(fields.get("slices", 1)) > 1))
        step_um = _UM_PER_UNIT.get(fields.get("zunit", unit), 0) * spacing
    return pixel_um or None, step_um or None


def open_folder(path: Path, variable: str | None, option: str) -> Source:
    files = [
        file
        for file in path.iterdir()
        if file.suffix.lower() in (*SUFFIXES, ".png") and not file.name.startswith(".")
    ]
    files.sort(
        key=lambda file: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", file.stem)]
    )
    if not files and (path / "Full resolution").is_dir():  # NDTiff 2
        return open_folder(path / "Full resolution", variable, option)
    if not files:
        raise InputError(f"{path} holds no TIFF or PNG frames. Give the folder that does.")
    # The first file of a Micro-Manager data set leads to the rest.
    if re.search("MMStack|NDTiffStack", files[0].name) or len(files) == 1:
        return open_file(files[0], variable, option)
    families = {file.name: re.sub(r"\d+", "#", file.stem) for file in files}
    names = sorted(set(families.values()))
    family = pick(path, {name: name for name in names}, names, variable, option)
    files = [file for file in files if families[file.name] == family]
    shape = _image(files[0]).shape
    per_file = math.prod(shape[:-2])

    def read(numbers: Array) -> Array:
        images = {index: _image(files[index]) for index in set(numbers // per_file)}
        for index, image in images.items():
            if image.shape != shape:
                raise InputError(
                    f"{files[index]} has the size {image.shape} but {files[0].name} has {shape}. "
                    "Move the files that do not belong out of the folder."
                )
        return np.array(
            [images[n // per_file].reshape(-1, *shape[-2:])[n % per_file] for n in numbers]
        )

    return Source(path, (len(files), *shape), read)


def _image(path: Path) -> Array:
    if path.suffix.lower() == ".png":
        return np.asarray(imagecodecs.png_decode(path.read_bytes()))
    return tifffile.imread(path, is_ome=False, is_mmstack=False)
