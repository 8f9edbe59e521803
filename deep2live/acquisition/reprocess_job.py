"""What to reconstruct, and reading and reconstructing its bursts."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from deep2live.arrays import Array
from deep2live.calibration.calibration import Calibration, Region
from deep2live.calibration.order import Evidence, OrderTracker, PatternMatcher
from deep2live.errors import InputError
from deep2live.reconstruction.reconstructor import Reconstruction, Reconstructor
from deep2live.storage.calibration_file import load_calibration
from deep2live.storage.formats import open_source, read_stack
from deep2live.storage.session import Session, open_session
from deep2live.storage.session_format import BurstRecord


@dataclass(frozen=True)
class Job:
    """Only paths and names, so that it can be sent to another machine."""

    input: Path
    calibration: Path | None = None
    patterns: Path | None = None
    dark: Path | None = None
    method: str = "deep2live"
    backend: str = "auto"
    variable: str | None = None
    patterns_variable: str | None = None
    dark_variable: str | None = None
    pattern_axis: int | None = None
    drop_incomplete: bool = False
    burst_frames: int | None = None  # without a calibration


class Done(NamedTuple):
    result: Reconstruction
    order: Array
    evidence: Evidence | None


class Worker:
    """A job with its files open. Its methods may be called from several threads."""

    def __init__(self, job: Job) -> None:
        self._files = ExitStack()
        self.session = open_session(job.input) if (job.input / "zarr.json").exists() else None
        if self.session and self.session.info.pattern_count == 1:
            raise InputError(f"{job.input} holds unpatterned frames. Use `deep2live volume`.")
        calibration = _calibration(job, self.session)
        self.reconstructor = Reconstructor(calibration, job.method, job.backend)
        self._matcher = None
        burst_shape: tuple[int, ...]
        if self.session is not None:
            info = self.session.info
            self.count, self._read = self.session.burst_count, self.session.burst
            self.fields = info.model_dump(exclude={"complete", "error", "kind"})
            burst_shape = (info.pattern_count, *info.shape)
        else:
            source = self._files.enter_context(open_source(job.input, job.variable))
            length = calibration.count if calibration else job.burst_frames or source.frame_axes[-1]
            burst_shape = (length, *source.shape[-2:])
            try:
                numbers = source.burst_frames(length, job.pattern_axis, job.drop_incomplete)
                if calibration is not None:
                    calibration.require_fit(burst_shape)
                    self._matcher = PatternMatcher(calibration)
            except BaseException:
                self._files.close()
                raise
            self.count, self._read = len(numbers), lambda index: source.frames(numbers[index])
            self.fields = {
                "pattern_count": length,
                "shape": burst_shape[1:],
                "pixel_um": source.pixel_um,
            }
        if calibration is not None:
            calibration.require_fit(burst_shape)
        self.counted = np.arange(burst_shape[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def block(self, indices: range) -> list[Done]:
        """Orders here are a guess from this block alone; `confirm` settles them in sequence."""
        tracker, done = OrderTracker(), []
        for index in indices:
            burst = self._read(index)
            evidence = self._matcher.weigh(burst) if self._matcher else None
            order = (
                self.session.record(index)
                if self.session
                else tracker.check(self.counted, evidence)
            ).order
            done.append(Done(self.reconstructor.detailed(burst, order), order, evidence))
        return done

    def confirm(
        self, index: int, done: Done, tracker: OrderTracker
    ) -> tuple[BurstRecord, Reconstruction]:
        if self.session is not None:
            return self.session.record(index), done.result
        check, result = tracker.check(self.counted, done.evidence), done.result
        if not np.array_equal(check.order, done.order):
            result = self.reconstructor.detailed(self._read(index), check.order)
        unknown = np.full(len(self.counted), np.nan)
        return BurstRecord(check.order, check.verdict, np.nan, unknown, unknown), result


def _calibration(job: Job, session: Session | None) -> Calibration | None:
    if (job.patterns is None) != (job.dark is None) or (job.calibration and job.patterns):
        raise InputError("Give either --calibration, or --patterns together with --dark.")
    if job.patterns and job.dark:
        return Calibration.from_stacks(
            read_stack(job.patterns, job.patterns_variable, "--patterns-variable"),
            read_stack(job.dark, job.dark_variable, "--dark-variable"),
        )
    if job.calibration is None:
        if job.method != "mean" and not (session and session.calibration):
            raise InputError(
                f"{job.input} comes with no calibration. Give --calibration, or --patterns and "
                "--dark; or choose --method mean."
            )
        return session.calibration if session else None
    calibration = load_calibration(job.calibration)
    if session is not None:  # it may have used only the first patterns
        calibration = calibration.first(session.info.pattern_count)
    region = session and session.info.settings.get("region")
    return calibration.following(Region.model_validate(region)) if region else calibration
