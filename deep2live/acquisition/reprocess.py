"""Reconstructing saved bursts: in parallel, in bounded memory, and resumably."""

import hashlib
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from deep2live.acquisition.reprocess_job import Done, Job, Worker
from deep2live.arrays import Array
from deep2live.calibration.order import OrderTracker, Verdict
from deep2live.errors import InputError
from deep2live.files import exclusive, require_new
from deep2live.storage import annotations
from deep2live.storage.export import OnProgress, export
from deep2live.storage.formats.tiff import SUFFIXES as TIFF_SUFFIXES
from deep2live.storage.session import open_session
from deep2live.storage.session_format import SessionInfo, describe
from deep2live.storage.session_writer import SessionWriter

_BLOCK_BURSTS = 8


@lru_cache(1)
def _remote_worker(job: Job, fingerprint: str) -> Worker:
    return Worker(job)


def _remote_block(job: Job, fingerprint: str, indices: range) -> list[Done]:
    return _remote_worker(job, fingerprint).block(indices)


@dataclass(frozen=True)
class Outcome:
    bursts: int
    resumed_from: int
    flagged: list[int]
    unverified: int
    support: Array
    backend: str
    backend_note: str


def reprocess(
    job: Job, output: Path, scheduler: str | None = None, on_progress: OnProgress = lambda *_: None
) -> Outcome:
    """Work goes to a partial Zarr beside `output`, from which the same job resumes."""
    if output.suffix.lower() not in (*TIFF_SUFFIXES, ".zarr"):
        raise InputError(f"{output} has no suffix that can be written. Use .tif or .zarr.")
    require_new(output)
    partial = output.with_name(output.name + ".partial")
    with exclusive(output), Worker(job) as worker:
        if worker.count == 0:
            raise InputError(
                f"{job.input} holds no whole burst, so there is nothing to reconstruct."
            )
        planes = worker.session.info.plane_count if worker.session else 1
        if worker.count % planes and output.suffix.lower() != ".zarr":
            raise InputError(
                f"{job.input} ends in an unfinished z-stack, which a TIFF cannot hold. "
                "Reconstruct to .zarr, then export its whole stacks."
            )
        fingerprint = _fingerprint(job, worker)
        writer, tracker = _open_partial(partial, worker, fingerprint)
        first = writer.reconstructed_count
        with ExitStack() as stack:
            executor, width = _executor(scheduler, stack)
            task = (_remote_block, job, fingerprint) if scheduler else (worker.block,)
            blocks = (
                range(s, min(s + _BLOCK_BURSTS, worker.count))
                for s in range(first, worker.count, _BLOCK_BURSTS)
            )
            try:
                for indices, block in _in_order(lambda b: executor.submit(*task, b), blocks, width):
                    confirmed = {
                        i: worker.confirm(i, done, tracker)
                        for i, done in zip(indices, block, strict=True)
                    }
                    if fresh := [
                        record for i, (record, _) in confirmed.items() if i >= writer.burst_count
                    ]:
                        writer.append(fresh)
                    writer.store({index: result for index, (_, result) in confirmed.items()})
                    on_progress(indices.stop, worker.count)
            except InputError:
                if writer.burst_count == 0:
                    shutil.rmtree(partial)
                raise
        if worker.session is not None:
            annotations.carry_over(worker.session, open_session(partial))
        writer.close()
        session, reconstructor = open_session(partial), worker.reconstructor
        unverified = session.verdicts.count(Verdict.UNKNOWN)
        outcome = Outcome(
            worker.count,
            first,
            session.flagged,
            unverified,
            session.support[:],
            reconstructor.backend,
            reconstructor.backend_note,
        )
        if output.suffix.lower() == ".zarr":
            partial.rename(output)
        else:
            export(session, output)
            shutil.rmtree(partial)
    return outcome


def _fingerprint(job: Job, worker: Worker) -> str:
    paths = [path for path in (job.input, job.calibration, job.patterns, job.dark) if path]
    stamps = [(path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(
        repr((job, stamps, worker.count, describe(worker.reconstructor))).encode()
    ).hexdigest()


def _open_partial(
    partial: Path, worker: Worker, fingerprint: str
) -> tuple[SessionWriter, OrderTracker]:
    tracker = OrderTracker()
    if not (partial / "zarr.json").exists():
        shutil.rmtree(partial, ignore_errors=True)  # interrupted while it was being created
        settings = worker.fields.get("settings", {}) | {"job": fingerprint}
        fields = (
            worker.fields
            | describe(worker.reconstructor)
            | {"kind": "reconstruction", "settings": settings}
        )
        return SessionWriter.create(
            partial, SessionInfo.model_validate(fields), worker.reconstructor.calibration
        ), tracker
    session = open_session(partial)
    if session.info.settings.get("job") != fingerprint:
        raise InputError(
            f"{partial} is left from a job with other files or options. Repeat that job to "
            "resume it, or remove the folder."
        )
    if len(session.support):
        tracker.offset = int(session.record(len(session.support) - 1).order[-1] + 1) % len(
            worker.counted
        )
    return SessionWriter(partial, session.info), tracker


def _executor(scheduler: str | None, stack: ExitStack) -> tuple[Executor, int]:
    """Where blocks run, and how many to keep under way."""
    if scheduler is None:
        threads = min(os.cpu_count() or 1, 8)
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        return pool, threads + 1
    try:
        from distributed import Client

        client = stack.enter_context(Client(scheduler, timeout=10))
    except ImportError as error:
        raise InputError("--scheduler needs dask. Install deep2live's `cluster` extra.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"No dask scheduler answers at {scheduler}. Check the address.") from error
    return client.get_executor(retries=2), 2 * max(sum(client.nthreads().values()), 1)


def _in_order(
    submit: Callable[[range], Future[list[Done]]], blocks: Iterator[range], width: int
) -> Iterator[tuple[range, list[Done]]]:
    under_way: deque[tuple[range, Future[list[Done]]]] = deque()
    for block in blocks:
        under_way.append((block, submit(block)))
        if len(under_way) >= width:
            indices, future = under_way.popleft()
            yield indices, future.result()
    for indices, future in under_way:
        yield indices, future.result()
