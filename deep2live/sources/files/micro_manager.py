"""Micro-Manager's stacks and NDTiff, read by their own indexes of the frames that were saved."""

import json
import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.sources.files.source import (
    Axis,
    Kind,
    Source,
    by_coordinates,
    kind_named,
    listed,
    positive,
    stopped_early,
)
from deep2live.sources.files.tiff_pages import (
    from_each,
    grey_shape,
    is_whole,
    stated_sizes,
    whole_pages,
)

NDTIFF_INDEX = "NDTiff.index"
STACK_MARK = "_MMStack"
_FRAME_TAG = "MicroManagerMetadata"
# The columns of a stack's index: each axis, its key in a frame's metadata, and that in the summary.
_COLUMNS = (
    (Kind.CHANNEL, "ChannelIndex", "Channels"),
    (Kind.PLANE, "SliceIndex", "Slices"),
    (Kind.TIME, "FrameIndex", "Frames"),
    (Kind.POSITION, "PositionIndex", "Positions"),
)


def is_stack(file: tifffile.TiffFile) -> bool:
    return file.is_micromanager and "Frames" in (file.micromanager_metadata or {}).get(
        "Summary", {}
    )


def open_stack(path: Path) -> Source:
    """All the files of the data set that `path` belongs to."""
    start = "".join(path.name.partition(STACK_MARK)[:2])
    paths = [
        other
        for other in sorted(path.parent.iterdir())
        if other == path
        or (STACK_MARK in start and other.name.startswith(start) and other.suffix == path.suffix)
    ]
    with tifffile.TiffFile(path) as file:
        summary = (file.micromanager_metadata or {})["Summary"]
        shape = grey_shape(path, file.pages.first)
        first_frame = file.pages.first.tags.valueof(_FRAME_TAG, {})
        stated = stated_sizes(file)
    files, indexes = [], []
    for other in paths:
        try:
            with tifffile.TiffFile(other) as file:
                indexes.append(_saved_frames(file))
        except tifffile.TiffFileError:  # a crash came before its first page; the count will tell
            continue
        files.append(file)
    owners = np.repeat(np.arange(len(files)), list(map(len, indexes)))
    rows = np.concatenate(indexes)

    def file_of(number: int) -> tifffile.TiffFile:
        return files[int(owners[number])]

    def frame(file: tifffile.TiffFile, number: int) -> Array:
        return _page_at(file, rows[number, 4]).asarray(maxworkers=1)

    def time_s(file: tifffile.TiffFile, number: int) -> float:
        return elapsed_s(_page_at(file, rows[number, 4]).tags.valueof(_FRAME_TAG, {}))

    order = [2, 3] if summary.get("TimeFirst", True) else [3, 2]
    order += [1, 0] if summary.get("SlicesFirst", True) else [0, 1]
    axes, numbers = by_coordinates(path, [(_COLUMNS[i][0], rows[:, i]) for i in order])
    planned = math.prod(max(int(summary.get(key, 1)), 1) for *_, key in _COLUMNS)
    is_timed = math.isfinite(elapsed_s(first_frame))
    source = Source(
        path=path,
        axes=axes,
        numbers=numbers,
        frame_shape=shape,
        read=lambda numbers: from_each(numbers, file_of, frame),
        files=tuple(paths),
        pixel_um=stated["pixel_um"],
        step_um=stated["step_um"],
        read_times_s=(lambda numbers: from_each(numbers, file_of, time_s)) if is_timed else None,
        losses=stopped_early(path, len(rows), planned),
    )
    return described(source, summary, first_frame)


def _saved_frames(file: tifffile.TiffFile) -> Array:
    """Rows of the four `_COLUMNS` and the offset of the frame's page."""
    index = (file.micromanager_metadata or {}).get("IndexMap", np.zeros((0, 5)))
    rows = index[index[:, 4] > 0].astype(int)
    rows = rows[rows[:, 4].argsort()]
    if len(rows) == 0:  # a crash left no index, but every frame knows its place
        found = []
        for number in range(whole_pages(file)[0]):
            page = file.pages[number].aspage()
            if fields := page.tags.valueof(_FRAME_TAG):
                found.append([*(int(fields.get(key, 0)) for _, key, _ in _COLUMNS), page.offset])
        return np.array(found, int).reshape(-1, 5)
    while len(rows) and not _is_whole_at(file, rows[-1, 4]):
        rows = rows[:-1]
    return np.asarray(rows)


def _page_at(file: tifffile.TiffFile, offset: int) -> tifffile.TiffPage:
    file.filehandle.seek(int(offset))
    return tifffile.TiffPage(file, 0)


def _is_whole_at(file: tifffile.TiffFile, offset: int) -> bool:
    try:
        return offset < file.filehandle.size and is_whole(_page_at(file, offset))
    except ValueError:  # its list of tags is cut
        return False


def open_ndtiff(folder: Path) -> Source:
    entries = list(tifffile.read_ndtiff_index(folder / NDTIFF_INDEX))
    paths = {name: folder / Path(name).name for name in dict.fromkeys(e[1] for e in entries)}
    sizes = {name: path.stat().st_size for name, path in paths.items() if path.is_file()}
    if not sizes:
        raise InputError(f"{folder} holds none of the files that its index names. Restore them.")
    first = paths[next(iter(sizes))]
    with tifffile.TiffFile(first) as file:
        summary = (file.micromanager_metadata or {}).get("Summary", {})
        shape = grey_shape(first, file.pages.first)
        assert file.pages.first.dtype is not None
        dtype = file.pages.first.dtype.newbyteorder(file.byteorder)
        first_frame = file.pages.first.tags.valueof(_FRAME_TAG, {})
    frame_bytes = math.prod(shape) * dtype.itemsize
    saved = [entry for entry in entries if entry[2] + frame_bytes <= sizes.get(entry[1], 0)]
    if any((entry[4], entry[3]) != shape or entry[6] for entry in saved):
        raise InputError(f"{folder} has frames of several sizes, or compressed ones. Save it anew.")

    def frame(number: int) -> Array:
        _, name, offset, *_ = saved[number]
        return np.fromfile(paths[name], dtype, math.prod(shape), offset=offset).reshape(shape)

    def time_s(number: int) -> float:
        _, name, *_, offset, length, _ = saved[number]
        text = np.fromfile(paths[name], np.uint8, length, offset=offset).tobytes()
        return elapsed_s(json.loads(text)) if 0 < len(text) == length else math.nan

    columns = {
        name: np.array([entry[0].get(name, 0) for entry in saved])
        for name in dict.fromkeys(name for entry in saved for name in entry[0])
    }
    slowest_first = sorted(
        columns, key=lambda n: np.count_nonzero(columns[n][1:] != columns[n][:-1])
    )
    labelled = [(kind_named(name), columns[name]) for name in slowest_first]
    axes, numbers = by_coordinates(folder, labelled or [(Kind.UNKNOWN, np.arange(len(saved)))])
    is_timed = math.isfinite(elapsed_s(first_frame))
    source = Source(
        path=folder,
        axes=axes,
        numbers=numbers,
        frame_shape=shape,
        read=lambda numbers: np.array(list(map(frame, numbers))),
        files=(folder / NDTIFF_INDEX, *paths.values()),
        read_times_s=(lambda numbers: np.array(list(map(time_s, numbers)))) if is_timed else None,
        losses=stopped_early(folder, len(saved), len(entries)) + _unindexed(folder, entries),
    )
    return described(source, summary, first_frame)


def _unindexed(folder: Path, entries: list[Any]) -> tuple[str, ...]:
    """Name the files that have frames of which an index that was cut short says nothing."""
    counts = Counter(entry[1] for entry in entries)
    names = [path.name for path in folder.glob("*NDTiffStack*.tif") if path.name not in counts]
    if (last := folder / Path(entries[-1][1]).name).is_file():
        with suppress(tifffile.TiffFileError), tifffile.TiffFile(last) as file:
            names += [last.name] * (whole_pages(file)[0] > counts[entries[-1][1]])
    if not names:
        return ()
    return (
        f"{folder / NDTIFF_INDEX} lacks frames of {listed(sorted(names))}, which are left out.",
    )


def elapsed_s(frame: dict[str, Any]) -> float:
    return float(frame.get("ElapsedTime-ms", math.nan)) / 1000


def described(source: Source, summary: dict[str, Any], frame: dict[str, Any]) -> Source:
    """With the sizes and the names from a data set's summary, and from one frame's metadata."""
    places = summary.get("StagePositions") or summary.get("InitialPositionList") or ()
    names = {
        Kind.CHANNEL: summary.get("ChNames") or [],
        Kind.POSITION: [place.get("Label", place.get("label")) for place in places],
    }

    def named(axis: Axis) -> Axis:
        known = names.get(axis.kind, [])
        if all(known) and isinstance(axis.names, range) and axis.names[-1] < len(known):
            return Axis(axis.kind, [str(known[index]) for index in axis.names])
        return axis

    stated_um = (
        positive(fields.get(key))
        for fields in (frame, summary)
        for key in ("PixelSizeUm", "PixelSize_um")
    )
    return replace(
        source,
        axes=tuple(map(named, source.axes)),
        pixel_um=next(filter(None, stated_um), source.pixel_um),
        step_um=positive(summary.get("z-step_um")) or source.step_um,
    )


def with_notes_on_frames(source: Source, paths: list[Path]) -> Source:
    """Add what metadata.txt says of separate images, of which `paths[n]` is frame `n`."""
    notes: dict[Path, dict[str, Any]] = {}
    for folder in dict.fromkeys(path.parent for path in paths):
        try:
            notes[folder] = dict(json.loads((folder / "metadata.txt").read_bytes()))
        except OSError, ValueError:  # there is none, or a crash cut it
            return source
    frames = {
        folder / Path(fields.get("FileName", key)).name: fields
        for folder, entries in notes.items()
        for key, fields in entries.items()
        if key.startswith(("Metadata-", "FrameKey-"))
    }
    times_s = np.array([elapsed_s(frames.get(path, {})) for path in paths])
    if np.isfinite(times_s).all():
        source = replace(source, read_times_s=times_s.take)
    return described(source, notes[paths[0].parent].get("Summary", {}), frames.get(paths[0], {}))
