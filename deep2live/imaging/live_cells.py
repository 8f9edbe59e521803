"""Finding cells during a run, and fitting them to every frame as it arrives."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import compress, count
from typing import TYPE_CHECKING

from deep2live.analysis.alignment import RawBurst, sample_size
from deep2live.analysis.cell_finder import USUAL_CELL_UM, cell_size_px
from deep2live.analysis.motion import Shift
from deep2live.analysis.regions import MAX_REGIONS, Regions
from deep2live.analysis.traces import Roi
from deep2live.arrays import Array
from deep2live.clock import now_s
from deep2live.errors import InputError
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.prepared import Prepared
from deep2live.imaging.ring import Ring
from deep2live.imaging.subscribers import Subscribers

if TYPE_CHECKING:
    from deep2live.analysis.causal import CausalFit, LearntField

_LOOK_EVERY_S = 0.1
# With more frames waiting than both of these allow, the fit jumps to the newest.
_BACKLOG_FRAMES = 16
_BACKLOG_S = 0.3
_LONGEST_LEARNING_S = 20
_GATHER_S = 0.02  # for the frames of a camera that is quicker than a fit of one frame


@dataclass(frozen=True)
class FrameSample:
    """The cells' fluorescence in one camera frame, as `Run.subscribe_to_frames` gives it.

    Attributes:
        frame: The frame's number, from 0 at the start of the run.
        time_s: The middle of its exposure, in seconds from the start of the run.
        captured_s: When it reached the PC, on the clock of `time.perf_counter`.
        shift_px: Where the tissue had moved to, as (y, x) in pixels.
        names: The regions' names, in the order of the two arrays.
        fluorescence: Each region's fluorescence F, in the counts of the de-scattered image.
        df_over_f: Each region's change as a share of its resting level, or NaN for a region that
            rests near zero.
    """

    frame: int
    time_s: float
    captured_s: float
    shift_px: Shift
    names: tuple[str, ...]
    fluorescence: Array
    df_over_f: Array


@dataclass(frozen=True)
class _Fitted:
    fit: CausalFit
    rois: tuple[Roi, ...]
    names: tuple[str, ...]
    field_number: int
    offset_px: Shift  # of the learnt field, from the reference that the regions are drawn on


class LiveCells:
    """Learning takes seconds and has a thread of its own. A fault here never ends the run."""

    def __init__(
        self,
        ring: Ring,
        prepared: Prepared,
        analysis: LiveAnalysis,
        warn: Callable[[str, Exception], None],
        on_failed_subscriber: Callable[[Exception], None],
    ) -> None:
        self._ring = ring
        self._prepared = prepared
        self._analysis = analysis
        self._warn = warn
        frame_s = prepared.extent.burst_s / prepared.pattern_count
        self._backlog_frames = max(int(_BACKLOG_S / frame_s), _BACKLOG_FRAMES)
        self.subscribers = Subscribers[FrameSample](on_failed_subscriber, self._backlog_frames)
        self.traced_frames = self.untraced_frames = 0
        self._fitted: _Fitted | None = None
        self._ended = threading.Event()
        self._lock = threading.Lock()
        self._search: tuple[float, Future[list[Roi]]] | None = None

    def find(self, cell_um: float = USUAL_CELL_UM) -> Future[list[Roi]]:
        """Ask for the cells. They replace any that were found before, and are then traced."""
        if (refusal := self._refusal()) is not None:
            raise InputError(refusal)
        cell_px = cell_size_px(cell_um, self._prepared.camera.pixel_um)
        with self._lock:
            if self._ended.is_set():
                raise InputError("Finding cells needs a run that is still going. Start one.")
            self._search = self._search or (cell_px, Future())
            self._analysis.trace_frames = True
            return self._search[1]

    def run(self) -> None:
        learner = threading.Thread(target=self._keep_learning, name="learner", daemon=True)
        learner.start()
        try:
            self._follow()
        except Exception as error:
            self._warn("The cells could not be traced", error)
        finally:
            with self._lock:
                self._ended.set()
            self.subscribers.end()
            learner.join()
            self._answer(InputError("The run ended before its cells were found. Run for longer."))
            self._analysis.fit_status = ""
            self.subscribers.await_return()

    def _refusal(self) -> str | None:
        if not self._prepared.one_plane:
            return "Cells are traced in one plane. Use `deep2live analyse` after a plan."
        if not self._prepared.reconstructor.pools_frames:
            return "Tracing every frame needs patterns, a calibration and the deep2live method."
        return None

    def _follow(self) -> None:
        ring, analysis = self._ring, self._analysis
        due = 0  # the first frame that has not been looked at
        while not ring.writing_ended or (self._fitted and due < ring.frame_count):
            if (fitted := self._fitted) is None:
                self._ended.wait(_LOOK_EVERY_S / 4)
                due = ring.frame_count
                continue
            with ring.changed:
                if ring.frame_count <= due and not ring.writing_ended:
                    ring.changed.wait(_LOOK_EVERY_S)
            if (end := ring.frame_count) <= due:
                continue
            first = end - 1 if end - due > self._backlog_frames else due
            burst_end = (first // ring.burst_length + 1) * ring.burst_length
            frames = range(first, min(end, burst_end))
            if analysis.trace_frames and fitted.field_number == analysis.field_number:
                began_s = now_s()
                samples = self._samples(fitted, frames, first - due)
                for sample in samples:
                    self.subscribers.put(sample)
                    analysis.add_frame(fitted.rois, sample.time_s, sample.fluorescence)
                self.traced_frames += len(samples)
                self.untraced_frames += first - due
                # Small fits, one after the other, would keep the GIL from the images.
                if frames.stop == end:
                    self._ended.wait(min(2 * (now_s() - began_s), _GATHER_S))
            due = frames.stop

    def _samples(self, fitted: _Fitted, frames: range, skipped_frames: int) -> list[FrameSample]:
        """Of consecutive frames of one burst."""
        ring = self._ring
        burst, within = divmod(frames.start, ring.burst_length)
        piece = ring.copy(burst, within, within + len(frames))
        if piece is None or not (is_lit := piece[1]["pattern"] >= 0).any():
            return []
        pixels, facts = piece if is_lit.all() else (piece[0][is_lit], piece[1][is_lit])
        # The frame count gives the pattern, but for any slip that the latest check has found.
        checked, slip = ring.checked_count - 1, 0
        if (record := ring.record(checked)) is not None:
            slip = record.order[-1] - ring.view(checked)[1]["pattern"][-1]
        order = (facts["pattern"] + slip) % ring.burst_length
        fluorescence, shifts_px = fitted.fit.step(pixels, order, skipped_frames)
        changes = fluorescence / fitted.fit.resting - 1
        places_px = (shifts_px + fitted.offset_px).tolist()
        return [
            FrameSample(
                frame=frame,
                time_s=float(facts["time_s"][row]),
                captured_s=float(facts["pushed_s"][row]),
                shift_px=tuple(places_px[row]),
                names=fitted.names,
                fluorescence=fluorescence[row],
                df_over_f=changes[row],
            )
            for row, frame in enumerate(compress(frames, is_lit))
        ]

    def _keep_learning(self) -> None:
        analysis = self._analysis
        learnt: LearntField | None = None
        field_number, fitted_rois = -1, None
        while not self._ended.wait(_LOOK_EVERY_S):
            if not (analysis.trace_frames and (analysis.rois or self._search)):
                self._fitted = fitted_rois = None
                analysis.fit_status = ""
            elif (refusal := self._refusal()) is not None:
                analysis.fit_status = refusal
            else:
                try:
                    search = self._search
                    if search or field_number != analysis.field_number:
                        field_number, fitted_rois = analysis.field_number, None
                        learnt = self._learn(field_number, search[0] if search else None)
                    if learnt is None or field_number != analysis.field_number:
                        continue
                    found = self._adopt(learnt) if search else []
                    if fitted_rois is not analysis.rois:
                        fitted_rois = self._fit(learnt, field_number)
                    if search:
                        self._answer(found)
                except Exception as error:  # it is tried again when the view or the wish changes
                    learnt = self._fitted = None
                    analysis.fit_status = f"The cells are not traced. {error}"
                    if not self._answer(error):
                        self._warn("The cells could not be traced", error)

    def _learn(self, field_number: int, cell_px: float | None) -> LearntField | None:
        """None if the run ends, or the view changes, before there are enough bursts."""
        from deep2live.analysis.causal import LearntField  # slow to load

        ring, analysis, engine = self._ring, self._analysis, self._prepared.reconstructor
        assert engine.front_end is not None
        in_time = int(_LONGEST_LEARNING_S / self._prepared.extent.burst_s)
        wanted, bursts = max(min(sample_size(engine.front_end), in_time), 2), list[RawBurst]()
        for burst in count(ring.burst_count + 1):  # the one under way may show a moving stage
            analysis.fit_status = f"Learning the field: {len(bursts)} of {wanted} bursts."
            while ring.checked_count <= burst:
                if self._ended.wait(_LOOK_EVERY_S / 4) or analysis.field_number != field_number:
                    return None
            piece, record = ring.copy(burst, 0, ring.burst_length), ring.record(burst)
            if piece is not None and record is not None:
                bursts.append(RawBurst(piece[0], record.order))
            if len(bursts) == wanted:
                break
        return LearntField(engine, bursts, cell_px or cell_size_px(USUAL_CELL_UM, None))

    def _adopt(self, learnt: LearntField) -> list[Roi]:
        """Found cells are named by numbers alone, which tells them from drawn regions."""
        analysis = self._analysis
        offset_y, offset_x = analysis.hold_to(learnt.result.image)
        found = learnt.cells().moved((-offset_y, -offset_x)).as_rois()
        drawn = [roi for roi in analysis.rois if not (roi.outline and roi.name.isdecimal())]
        taken = {roi.name for roi in drawn}
        names = (name for number in count(1) if (name := str(number)) not in taken)
        found = [roi.model_copy(update={"name": next(names)}) for roi in found]
        analysis.set_rois([*found, *drawn])
        return found

    def _fit(self, learnt: LearntField, field_number: int) -> tuple[Roi, ...]:
        from deep2live.analysis.causal import CausalFit

        analysis = self._analysis
        rois = analysis.rois
        if len(rois) > MAX_REGIONS:
            raise InputError(f"At most {MAX_REGIONS} regions can be traced. Remove some.")
        if rois:
            analysis.fit_status = f"Fitting {len(rois)} regions…"
            offset_px = analysis.hold_to(learnt.result.image)
            regions = Regions.from_rois(rois, learnt.result.image.shape).moved(offset_px)
            names = tuple(roi.name for roi in rois)
            self._fitted = _Fitted(CausalFit(learnt, regions), rois, names, field_number, offset_px)
            analysis.fit_status = f"Tracing {len(rois)} regions in every frame."
        return rois

    def _answer(self, outcome: list[Roi] | Exception) -> bool:
        """Whether anyone was waiting for cells."""
        with self._lock:
            search, self._search = self._search, None
        if search is not None:
            if isinstance(outcome, Exception):
                search[1].set_exception(outcome)
            else:
                search[1].set_result(outcome)
        return search is not None
