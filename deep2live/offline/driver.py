"""Making images of saved data: in parallel, in bounded memory, and resumably."""

import hashlib
import math
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from deep2live.calibration.order import Verdict
from deep2live.errors import InputError
from deep2live.files import exclusive, require_new
from deep2live.methods.interface import OnProgress, describe
from deep2live.offline.job import Done, Job, Work
from deep2live.reconstruction.trust import Trust
from deep2live.storage.session import Session, open_session
from deep2live.storage.session_format import SessionInfo
from deep2live.storage.session_writer import SessionWriter
from deep2live.storage.tiff_writer import SUFFIXES as TIFF_SUFFIXES

_BLOCK_BURSTS = 8


@dataclass(frozen=True)
class Outcome:
    bursts: int
    resumed_from: int
    flagged: list[int]
    unverified: int
    faults: dict[Trust, list[int]]
    uncertainty_tiff: Path | None
    info: SessionInfo
    backend: str
    backend_note: str


def carry_out(
    job: Job,
    output: Path,
    scheduler: str | None = None,
    on_progress: OnProgress = lambda *_: None,
    on_note: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Work goes to a partial Zarr beside `output`, from which the same job resumes."""
    is_zarr = output.suffix.lower() == ".zarr"
    if not is_zarr and output.suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{output} has no suffix that can be written. Use .tif or .zarr.")
    require_new(output)
    partial = output.with_name(output.name + ".partial")
    with exclusive(output), closing(job.open(output)) as work:
        uncertainty_tiff = None
        if work.fields["keeps_uncertainty"]:
            _require_uncertainty(work)
            if not is_zarr:
                uncertainty_tiff = output.with_name(f"uncertainty-{output.name}")
                require_new(uncertainty_tiff)
        for note in work.notes:
            on_note(note)
        fingerprint = _fingerprint(job, work)
        writer = _open_partial(partial, work, fingerprint)
        first = writer.reconstructed_count // work.method.span * work.method.span
        with ExitStack() as stack:
            blocks = _blocks(range(first, work.count), work.method.span)
            if scheduler is not None:
                done = _on_cluster(_Remote(job, output, fingerprint), blocks, scheduler, stack)
            elif work.threads > 1:
                done = _on_threads(work, blocks, stack)
            else:
                done = _in_turn(work, blocks, on_progress)
            try:
                _store(iter(done), work, writer, on_progress)
            except InputError:
                if writer.burst_count == 0:
                    shutil.rmtree(partial)
                raise
        work.annotate(open_session(partial))
        writer.close()
        session, engine = open_session(partial), work.method.engine
        outcome = Outcome(
            bursts=work.count,
            resumed_from=first,
            flagged=session.flagged,
            unverified=session.verdicts.count(Verdict.UNKNOWN),
            faults=session.image_log.faults,
            uncertainty_tiff=uncertainty_tiff,
            info=session.info,
            backend=engine.backend,
            backend_note=engine.backend_note,
        )
        if is_zarr:
            partial.rename(output)
        else:
            work.write_tiff(session, Session.image, output)
            if uncertainty_tiff is not None:
                work.write_tiff(session, Session.uncertainty, uncertainty_tiff)
            shutil.rmtree(partial)
    return outcome


def _require_uncertainty(work: Work) -> None:
    engine = work.method.engine
    if engine.model is None or not engine.model.info.gives_uncertainty:
        raise InputError(
            f"{Path(engine.method).name} gives no uncertainty. Use the shipped model or one "
            "trained from it, or leave out --uncertainty."
        )


def _blocks(bursts: range, span: int) -> Iterator[range]:
    size = span * math.ceil(_BLOCK_BURSTS / span)
    return (bursts[start : start + size] for start in range(0, len(bursts), size))


def _store(done: Iterator[Done], work: Work, writer: SessionWriter, report: OnProgress) -> None:
    while batch := [work.confirm(item) for item in islice(done, _BLOCK_BURSTS)]:
        if fresh := [item.record for item in batch if item.image.burst >= writer.burst_count]:
            writer.append(fresh)
        writer.store({item.image.burst: item.image.result for item in batch})
        report(batch[-1].image.burst + 1, work.count)


def _fingerprint(job: Job, work: Work) -> str:
    stamps = [(path.stat().st_size, path.stat().st_mtime_ns) for path in job.inputs]
    return hashlib.sha256(
        repr((job, stamps, work.count, describe(work.method))).encode()
    ).hexdigest()


def _open_partial(partial: Path, work: Work, fingerprint: str) -> SessionWriter:
    if not (partial / "zarr.json").exists():
        shutil.rmtree(partial, ignore_errors=True)  # interrupted while it was being created
        settings = work.fields.get("settings", {}) | {"job": fingerprint}
        fields = work.fields | describe(work.method)
        fields |= {"kind": "reconstruction", "settings": settings}
        return SessionWriter.create(partial, SessionInfo.model_validate(fields), work.calibration)
    session = open_session(partial)
    if session.info.settings.get("job") != fingerprint:
        raise InputError(
            f"{partial} is left from a job with other files or options. Repeat that job to "
            "resume it, or remove the folder."
        )
    work.resume(session)
    return SessionWriter(partial, session.info)


def _in_turn(work: Work, blocks: Iterable[range], on_progress: OnProgress) -> Iterator[Done]:
    for block in blocks:

        def report(done: int, total: int, block: range = block) -> None:
            on_progress(block.start + len(block) * done // total, work.count)

        yield from work.block(block, report)


def _on_threads(work: Work, blocks: Iterable[range], stack: ExitStack) -> Iterator[Done]:
    pool = ThreadPoolExecutor(work.threads)
    stack.callback(pool.shutdown, cancel_futures=True)
    return _in_order(pool, lambda block: list(work.block(block)), blocks, work.threads + 1)


@dataclass(frozen=True)
class _Remote:
    """A job as another machine is sent it. Each worker opens its files once."""

    job: Job
    output: Path
    fingerprint: str

    def __call__(self, block: range) -> list[Done]:
        return list(_opened(self).block(block))


@lru_cache(1)
def _opened(remote: _Remote) -> Work:
    return remote.job.open(remote.output)


def _on_cluster(
    remote: _Remote, blocks: Iterable[range], scheduler: str, stack: ExitStack
) -> Iterator[Done]:
    try:
        from distributed import Client

        client = stack.enter_context(Client(scheduler, timeout=10))
    except ImportError as error:
        raise InputError("--scheduler needs dask. Install deep2live's `cluster` extra.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"No dask scheduler answers at {scheduler}. Check the address.") from error
    width = 2 * max(sum(client.nthreads().values()), 1)
    return _in_order(client.get_executor(retries=2), remote, blocks, width)


def _in_order(
    executor: Executor, task: Callable[[range], list[Done]], blocks: Iterable[range], width: int
) -> Iterator[Done]:
    under_way: deque[Future[list[Done]]] = deque()
    for block in blocks:
        under_way.append(executor.submit(task, block))
        if len(under_way) >= width:
            yield from under_way.popleft().result()
    for future in under_way:
        yield from future.result()
