"""Writing the files of an analysis, a block of frames at a time."""

import csv
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile

from deep2live.analysis.cell_traces import TraceBlock
from deep2live.analysis.regions import Regions
from deep2live.arrays import Array
from deep2live.storage.analysis_folder import SUMMARY, TRACES, Analysis, AnalysisInfo
from deep2live.storage.trace_table import cells_of, events_by_row

_CHUNK = 4096, 8  # frames and cells
_ROWS_AT_ONCE = 1024


def write_image(path: Path, image: Array, pixel_um: float | None) -> None:
    """With the resolution tags from which Fiji reads its scale."""
    per_cm = (1e4 / pixel_um,) * 2 if pixel_um else None
    tifffile.imwrite(
        path, image, resolution=per_cm, resolutionunit="CENTIMETER" if per_cm else None
    )


def write_traces(
    folder: Path,
    regions: Regions,
    times_s: Array,
    shifts_px: Array,
    blocks: Iterable[TraceBlock],
    resting_of: Callable[[Array, float], float],
) -> float:
    """`resting_of` takes a trace and its noise. Returns the transients' decay, in frames."""
    shape = len(times_s), len(regions)
    chunks = tuple(map(min, _CHUNK, shape, strict=True)) if len(regions) else None
    # Each chunk is written once, so a chunk cache would only hold memory.
    with h5py.File(folder / TRACES, "w", rdcc_nbytes=0) as file:
        file["time_s"], file["shift_px"] = times_s, shifts_px
        smoothed, unsmoothed = (
            file.create_dataset(name, shape, "f4", chunks=chunks) for name in ("F", "unsmoothed")
        )
        unknown = np.full(len(regions), np.nan)
        noises, windows, spikes, decays = [unknown], [unknown], [np.empty((0, 3))], [np.nan]
        for block in blocks:
            smoothed[block.frames.start : block.frames.stop] = block.smoothed
            unsmoothed[block.frames.start : block.frames.stop] = block.unsmoothed
            noises.append(block.noise)
            windows.append(block.window_frames)
            spikes.append(block.spikes)
            decays.append(block.decay_frames)
        noise, window_frames = _median(noises), _median(windows)
        noise_left = noise / np.sqrt(window_frames)
        cells = file.create_group("cells")
        cells["number"] = np.array(regions.numbers, np.int64)
        cells["name"] = np.array(regions.names, h5py.string_dtype())
        cells["pixels"] = regions.all_pixels
        cells["pixel_count"] = np.array([len(own) for own in regions.pixels], np.int64)
        cells["resting"] = [resting_of(smoothed[:, i], left) for i, left in enumerate(noise_left)]
        cells["noise"], cells["smoothing_frames"] = noise, window_frames
        found = np.vstack(spikes)
        index, frame, size = found[np.lexsort(found[:, 1::-1].T)].T
        file["spikes/cell"] = cells["number"][:][index.astype(int)]
        file["spikes/frame"], file["spikes/size"] = frame.astype(np.int64), size
    return float(_median(decays))


def finish(folder: Path, info: AnalysisInfo) -> Analysis:
    """Write the tables from traces.h5, and the summary."""
    analysis = Analysis(folder, info)
    numbers, times_s, resting = analysis.regions.numbers, analysis.times_s, analysis.resting

    def smoothed(rows: slice) -> list[Array]:
        values = analysis.read("F", rows)
        pairs = np.stack([values, values / resting - 1], axis=2).reshape(len(values), -1)
        return [analysis.shifts_px[rows], pairs]

    titles = [f"{kind} {number}" for number in numbers for kind in ("F", "dF/F")]
    _write_frames(analysis, "traces.csv", ["shift_y_px", "shift_x_px", *titles], smoothed)
    _write_frames(
        analysis, "unsmoothed.csv", titles[::2], lambda rows: [analysis.read("unsmoothed", rows)]
    )
    centres_px = analysis.regions.centres_px()
    cells = {
        "cell": np.array(numbers),
        "y_px": centres_px[:, 0],
        "x_px": centres_px[:, 1],
        "area_px": analysis.read("cells/pixel_count"),
        "resting_F": resting,
        "noise_F": analysis.noise,
        "noise_dF/F": analysis.noise / resting,
        "smoothing_frames": analysis.smoothing_frames,
        "smoothing_s": analysis.smoothing_frames / (info.frames_per_s or np.nan),
        "spikes": np.array([len(frames) for frames in analysis.spike_frames]),
    }
    # A name never starts a cell, so no spreadsheet takes it for a formula.
    names = [[f"region {name}"] for name in analysis.regions.names]
    rows = ([*cells_of(cells, row), *name] for row, name in enumerate(names))
    _write_rows(folder / "cells.csv", [*cells, "name"], rows)
    cell, frame, size = (analysis.read(f"spikes/{name}") for name in ("cell", "frame", "size"))
    spikes = {"cell": cell, "frame": frame, "time_s": times_s[frame], "size_F": size}
    _write_rows(folder / "spikes.csv", spikes, (cells_of(spikes, row) for row in range(len(cell))))
    (folder / SUMMARY).write_text(info.model_dump_json(indent=1), "utf-8")
    return analysis


def _write_frames(
    analysis: Analysis, name: str, titles: list[str], columns_of: Callable[[slice], list[Array]]
) -> None:
    """One row for each frame. An event stands in the row of the nearest."""
    times_s = analysis.times_s
    events = events_by_row(analysis.info.events, times_s[:, None])
    layout = ",".join(["%.6f"] + ["%.5g"] * len(titles))

    def rows() -> Iterator[list[str]]:
        for start in range(0, len(times_s), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            table = np.column_stack([times_s[part], *columns_of(part)]).tolist()
            for row, values in enumerate(table, start):
                numbers = (layout % tuple(values)).replace("nan", "").split(",")
                yield numbers + [events.get(row, "")] * bool(events)

    _write_rows(analysis.path / name, ["time_s", *titles] + ["events"] * bool(events), rows())


def _write_rows(path: Path, titles: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(titles)
        writer.writerows(rows)


def _median(values: list[Any]) -> Array:
    """Over the blocks that know it."""
    table = np.array(values, float)
    is_known = np.isfinite(table).any(axis=0)
    return np.where(is_known, np.nanmedian(np.where(is_known, table, 0), axis=0), np.nan)
