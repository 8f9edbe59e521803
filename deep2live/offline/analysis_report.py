"""The picture that shows an analysis at a glance: the image, the cells, traces and motion."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deep2live.arrays import Array
from deep2live.storage.analysis_folder import Analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TRACES = 40
_MOST_NUMBERS = 300
_MOST_POINTS = 3000
_MOST_EVENTS = 200
_COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#0072b2")


def draw_report(analysis: Analysis, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to load

    # Fixed margins, since a layout engine would draw everything twice.
    figure = Figure(figsize=(16, 10))
    edges = {"top": 0.92, "bottom": 0.06}
    image, cells = figure.subplots(
        2, gridspec_kw=edges | {"left": 0.01, "right": 0.3, "hspace": 0.1}
    )
    traces, motion = figure.subplots(
        2,
        sharex=True,
        height_ratios=(6, 1),
        gridspec_kw=edges | {"left": 0.34, "right": 0.99, "hspace": 0.1},
    )
    info = analysis.info
    _draw_image(image, analysis, f"Pooled from {info.frame_count:,} frames: {info.trust}")
    _draw_image(cells, analysis, f"{info.cell_count} cells")
    _draw_cells(cells, analysis)
    is_timed = np.isfinite(analysis.times_s).any()
    times = analysis.times_s if is_timed else np.arange(info.frame_count, dtype=float)
    _draw_traces(traces, analysis, times)
    for axis, name in enumerate("yx"):
        motion.plot(*_thinned(times, analysis.shifts_px[:, axis]), linewidth=0.6, label=name)
    motion.legend(loc="upper right", ncols=2, fontsize=8)
    motion.margins(x=0)
    motion.set(
        title=f"Motion, to within about {info.motion_error_px:.1f} pixels",
        xlabel="seconds" if is_timed else "frame",
        ylabel="pixels",
    )
    title = " · ".join(filter(None, [info.source, info.label, "simulated" * info.simulated]))
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=100, pil_kwargs={"compress_level": 3})


def _draw_image(axes: Axes, analysis: Analysis, title: str) -> None:
    image, pixel_um = analysis.mean, analysis.info.pixel_um
    axes.imshow(image, cmap="gray", vmin=0, vmax=max(float(np.percentile(image, 99.8)), 1e-9))
    axes.set(title=title, xticks=[], yticks=[])
    if pixel_um:
        height, width = image.shape
        room_um = width * pixel_um / 4
        decade = 10 ** math.floor(math.log10(room_um))
        length_um = max(
            step * decade for step in (1, 2, 5) if step == 1 or step * decade <= room_um
        )
        left, y = 0.04 * width, 0.96 * height
        axes.plot([left, left + length_um / pixel_um], [y, y], color="white", linewidth=3)
        axes.text(left, 0.94 * height, f"{length_um:g} µm", color="white")


def _draw_cells(axes: Axes, analysis: Analysis) -> None:
    from matplotlib.collections import PolyCollection

    regions, white = analysis.regions, axes.images[0].get_clim()[1]
    kept = [index for index, own in enumerate(regions.pixels) if len(own)]
    rois, colours = regions.as_rois(), [_COLOURS[index % len(_COLOURS)] for index in kept]
    outlines = [roi.corners_px[:, ::-1] for roi in rois]
    axes.add_collection(
        PolyCollection(outlines, facecolors="none", edgecolors=colours, linewidths=1)
    )
    for index, roi in zip(kept[:_MOST_NUMBERS], rois, strict=False):
        number = str(regions.numbers[index])
        is_bright = analysis.mean.flat[regions.pixels[index]].mean() > 0.6 * white
        colour = "blue" if is_bright else "yellow"
        axes.text(roi.x, roi.y, number, color=colour, size=7, ha="center", va="center")


def _draw_traces(axes: Axes, analysis: Analysis, times: Array) -> None:
    """Those with the most spikes, if there is no room for all."""
    spike_counts = np.array([len(frames) for frames in analysis.spike_frames], int)
    usable = np.flatnonzero(np.isfinite(analysis.resting))
    shown = np.sort(usable[np.argsort(-spike_counts[usable], kind="stable")[:_MOST_TRACES]])
    curves = [
        _thinned(times, analysis.read("F", np.s_[:, cell]) / analysis.resting[cell] - 1)
        for cell in shown
    ]
    spacing = max(np.median([np.nanmax(values) for _, values in curves] or [1]), 0.2)
    for row, (cell, (at, values)) in enumerate(zip(shown, curves, strict=True)):
        axes.plot(at, values / spacing - row, color=_COLOURS[cell % len(_COLOURS)], linewidth=0.7)
    for event in analysis.info.events[:_MOST_EVENTS]:
        axes.axvline(event.time_s, color="0.8", linewidth=0.6, zorder=0)
    numbers = [str(analysis.regions.numbers[cell]) for cell in shown]
    axes.set_yticks(-np.arange(len(shown)), numbers, size=7)
    axes.margins(y=0.01)
    axes.set(
        title=f"dF/F of {len(shown)} of the {analysis.info.cell_count} cells, smoothed. "
        f"The rows are {spacing:.0%} apart."
    )


def _thinned(times: Array, values: Array) -> tuple[Array, Array]:
    """The extremes of each run of frames, so that no transient is lost between pixels."""
    step = math.ceil(2 * len(times) / _MOST_POINTS)
    if step <= 2:
        return times, values
    starts = np.arange(0, len(times), step)
    extremes = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return times[starts].repeat(2), np.column_stack(extremes).ravel()
