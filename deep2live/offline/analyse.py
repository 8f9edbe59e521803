"""`analyse`: motion, one deep image, cells and their traces, for each plane of a recording."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from deep2live.analysis.alignment import sample_of
from deep2live.analysis.cell_finder import USUAL_CELL_UM, cell_size_px, find_cells
from deep2live.analysis.cell_traces import TraceBlock, trace_blocks
from deep2live.analysis.field import Field
from deep2live.analysis.frame_fit import FrameFit
from deep2live.analysis.regions import MAX_REGIONS, Regions
from deep2live.analysis.traces import dark_level, resting_level
from deep2live.arrays import Array, Floats
from deep2live.errors import InputError, StorageError
from deep2live.files import exclusive, remove, rename, require_new
from deep2live.methods.interface import OnProgress
from deep2live.offline.analysis_report import draw_report
from deep2live.offline.fingerprint import WholePaths, fingerprint_of
from deep2live.offline.movie import linear_frames
from deep2live.offline.partial import claim_partial
from deep2live.offline.saved_bursts import BurstInput, SavedBursts, Series, open_bursts
from deep2live.offline.series_passes import Passes
from deep2live.reconstruction.reconstructor import Reconstructor
from deep2live.sources.regions import GivenRegions, read_regions
from deep2live.storage import analysis_writer
from deep2live.storage.analysis_folder import Analysis, AnalysisInfo, open_analysis
from deep2live.storage.annotations import read_annotations
from deep2live.storage.tiff_writer import write_ome
from deep2live.words import ranges
from deep2live.workers import Workers

_MOST_THREADS = 4  # each holds a stretch of frames
_PASS_COUNT = 3


@dataclass(frozen=True)
class AnalysisJob(WholePaths):
    given: BurstInput
    rois: Path | None = None
    find_cells: bool = False  # even in a session that was recorded with cells
    pixel_um: float | None = None
    frames_per_s: float | None = None
    cell_um: float = USUAL_CELL_UM
    movie: bool = False
    model: Path | None = None
    backend: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("pixel_um", "frames_per_s", "cell_um"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value:g}.")
        if self.rois and self.find_cells:
            raise InputError("Give either --rois or --find-cells.")


def analyse(
    source: str | Path,
    output: str | Path,
    *,
    calibration: str | Path | None = None,
    patterns: str | Path | None = None,
    dark: str | Path | None = None,
    rois: str | Path | None = None,
    find_cells: bool = False,
    pixel_um: float | None = None,
    frames_per_s: float | None = None,
    cell_um: float = USUAL_CELL_UM,
    movie: bool = False,
    model: str | Path | None = None,
    variable: str | None = None,
    on_progress: OnProgress = lambda *_: None,
    on_note: Callable[[str], None] = lambda _: None,
) -> list[Analysis]:
    """Find a recording's motion, one deep image, its cells and their traces for every frame.

    This is `deep2live analyse`, and writes the same folder. Call it again with the same
    arguments to resume after an interruption.

    Args:
        source: A session, or a file or folder of camera frames.
        output: The folder to write. It must not exist yet.
        calibration: A calibration, or a session that holds one. A session that is given as
            `source` uses its own by default.
        patterns: In place of `calibration`, a file of the patterns as the camera saw them on a
            thin layer, in raw counts. It needs `dark`.
        dark: A file of frames without light, to go with `patterns`.
        rois: The regions to trace: a label image, an ImageJ RoiSet.zip, a session or an earlier
            analysis. By default a session's own cells are traced, or else cells are found.
        find_cells: Find cells anew, even in a session that has its own.
        pixel_um: The size of a pixel at the specimen. By default, what the source states.
        frames_per_s: The camera's frame rate. By default, the source's own times are used.
        cell_um: The usual diameter of the cells to find.
        movie: Also write `movie.ome.tif`, one steady image for each burst with its real noise,
            for a program such as Suite2p.
        model: Your own model file, in place of the one that comes with deep2live.
        variable: Which array to read, if the source holds several.
        on_progress: Called now and then with the work done so far and the work in all.
        on_note: Called with each remark that the command would print.

    Returns:
        One `Analysis` for each plane, position and colour, so usually a list of one.

    Raises:
        Deep2LiveError: An input is unfit, or some of a session's bursts are damaged. In the
            second case the folder is still written, with empty rows for those bursts.
    """
    given = BurstInput(Path(source), _path(calibration), _path(patterns), _path(dark), variable)
    job = AnalysisJob(
        given, _path(rois), find_cells, pixel_um, frames_per_s, cell_um, movie, _path(model)
    )
    return carry_out(job, Path(output), on_progress, on_note)


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given)


def carry_out(
    job: AnalysisJob,
    output: Path,
    on_progress: OnProgress = lambda *_: None,
    on_note: Callable[[str], None] = lambda _: None,
    thread_count: int | None = None,
) -> list[Analysis]:
    require_new(output)
    thread_count = thread_count or min(os.cpu_count() or 1, _MOST_THREADS)
    with exclusive(output), open_bursts(job.given) as saved:
        analyst = _Analyst(job, saved, on_note)
        extras = filter(None, [job.rois, job.model])
        fingerprint = fingerprint_of((job, saved.fingerprint, version("deep2live")), extras)
        work = claim_partial(output, fingerprint)
        try:
            _analyse_all(analyst, saved.series, work, thread_count, on_progress)
        except InputError:  # the same job would only fail again
            remove(work)
            raise
        rename(work / "results", output)
        remove(work)
    analyses = [open_analysis(output / series.label) for series in saved.series]
    if lost := sorted(burst for one in analyses for burst in one.info.lost_bursts):
        raise StorageError(
            f"{output} holds all that is intact, but bursts {ranges(lost)} are lost and their rows "
            f"are empty. Restore {job.given.input} from a copy to get them."
        )
    return analyses


def _analyse_all(
    analyst: _Analyst, planes: list[Series], work: Path, thread_count: int, report: OnProgress
) -> None:
    total, done = _PASS_COUNT * sum(series.burst_count for series in planes), 0

    def advance(bursts: range) -> None:
        nonlocal done
        done += len(bursts)
        report(done, total)

    with Workers(thread_count, "analyse") as workers:
        for series in planes:
            kept, results = work / "kept" / series.label, work / "results" / series.label
            for folder in (kept, results):
                folder.mkdir(parents=True, exist_ok=True)
            passes = Passes(series, analyst.front_end, kept, workers, thread_count, advance)
            analyst.analyse(passes, results)


class _Analyst:
    """What all planes of one input share."""

    def __init__(self, job: AnalysisJob, saved: SavedBursts, say: Callable[[str], None]) -> None:
        self._job = job
        self._say = say
        self._engine = Reconstructor(saved.calibration, job.model or "deep2live", job.backend)
        if not self._engine.pools_frames or self._engine.front_end is None:
            raise InputError(
                f"{job.model} takes one burst at a time, and cannot de-scatter a pool of them. "
                "Give a model of the live architecture, or leave --model out."
            )
        self.front_end = self._engine.front_end
        self._pixel_um = job.pixel_um or saved.pixel_um
        session = saved.series[0].session
        self._annotations = read_annotations(session) if session else None
        self._given = read_regions(job.rois, saved.shape) if job.rois else None
        is_traced = self._annotations and self._annotations.trace_frames and self._annotations.rois
        if is_traced and not (job.rois or job.find_cells):
            self._given = read_regions(job.given.input, saved.shape)
        # Given regions need no size, so no pixel size is too coarse for them.
        self._cell_px = cell_size_px(job.cell_um, None if self._given else self._pixel_um)
        for note in saved.notes:
            say(note)
        if self._pixel_um is None and self._given is None:
            say(
                f"The pixel size is not known, so cells about {self._cell_px:.0f} pixels across "
                "are sought. Give --pixel-um."
            )
        if len(saved.series) > 1 and job.rois:
            say("The same regions are used in every plane, position and colour.")

    def analyse(self, passes: Passes, folder: Path) -> None:
        series, front_end, places = passes.series, self.front_end, passes.places
        pool = passes.pool(self._cell_px)
        result = self._engine.of_sums(pool.sums, passes.aligner.survey)
        assert result.uncertainty is not None
        if result.trust.advice:
            self._say(f"{series.label or 'The pooled image'}: {result.trust.advice}")
        if self._given is None:
            activity = pool.activity(self._cell_px, result.image.shape)
            regions = find_cells(result.image, result.uncertainty, activity, self._cell_px)
        else:
            regions = self._aligned(self._given, result.image)
        if len(regions) > MAX_REGIONS:
            raise InputError(
                f"{len(regions)} cells were found, but at most {MAX_REGIONS} can be traced. Check "
                "--pixel-um and --cell-um."
            )
        images = {
            "mean": result.image,
            "uncertainty": result.uncertainty,
            "cells": regions.labels(),
        }
        for name, image in images.items():
            analysis_writer.write_image(folder / f"{name}.tif", image, self._pixel_um)

        sample = (burst for part in sample_of(front_end, series.burst_count) for burst in part)
        placed = filter(None, map(passes.placed, sample if len(regions) else ()))
        times_s, shifts_px = self._times_s(series), places.shifts_px.reshape(-1, 2)
        blocks: Iterable[TraceBlock] = ()
        if len(regions):
            field = Field.measure(result.image, pool.sums, placed, front_end.fill, shifts_px)
            fit = FrameFit(field, regions)
            blocks = trace_blocks(fit, passes.evidence(fit), times_s, passes.workers)
        dark = dark_level(result.image)
        decay_frames = analysis_writer.write_traces(
            folder,
            regions,
            times_s,
            shifts_px,
            blocks,
            lambda trace, noise: resting_level(trace, max(dark, noise)),
        )
        period_s = np.median(np.diff(times_s.reshape(series.burst_count, -1), axis=1))
        info = AnalysisInfo(
            software=f"deep2live {version('deep2live')}",
            source=self._job.given.input.name,
            label=series.label,
            simulated=bool(series.session and series.session.info.simulated),
            model_sha256=self._engine.model and self._engine.model.sha256,
            pixel_um=self._pixel_um,
            frames_per_s=1 / period_s if period_s > 0 else None,
            frame_count=len(times_s),
            cell_count=len(regions),
            cells_from=self._given.path.name if self._given else "found",
            trust=result.trust.label,
            motion_error_px=pool.sums.track.error_px,
            decay_frames=None if math.isnan(decay_frames) else decay_frames,
            lost_bursts=[series.bursts[burst] for burst in sorted(passes.lost_bursts)],
            events=self._annotations.events if self._annotations else (),
        )
        draw_report(analysis_writer.finish(folder, info), folder / "report.png")
        if self._job.movie:
            self._write_movie(passes, folder / "movie.ome.tif", period_s)

    def _aligned(self, given: GivenRegions, image: Floats) -> Regions:
        try:
            return given.aligned_to(image)
        except InputError:
            if given.path != self._job.given.input:
                raise
            return given.regions  # drawn on these very frames, though on too poor an image to match

    def _times_s(self, series: Series) -> Array:
        """A stated frame rate comes before the input's own times."""
        length, rate = self.front_end.calibration.count, self._job.frames_per_s
        if rate is not None:
            return (np.add.outer(np.multiply(series.bursts, length), range(length)) / rate).ravel()
        known = map(series.times_s, range(series.burst_count))
        times_s = np.concatenate([np.full(length, np.nan) if t is None else t for t in known])
        if np.isnan(times_s).all():
            self._say("The frames have no times, so time_s is left empty. Give --frames-per-s.")
        return times_s

    def _write_movie(self, passes: Passes, path: Path, period_s: float) -> None:
        calibration, count = self.front_end.calibration, passes.series.burst_count
        frames = linear_frames(passes, count)
        timing = {"TimeIncrement": period_s * calibration.count} if period_s > 0 else {}
        shape, voxel_um = (count, *calibration.shape), (self._pixel_um, None)
        write_ome(path, frames, shape, "float32", voxel_um, {"axes": "TYX"} | timing)
