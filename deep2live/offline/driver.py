"""Making images of saved data: in parallel, in bounded memory, and resumably."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import batched, chain, islice
from pathlib import Path

from deep2live.calibration.order import Verdict
from deep2live.errors import InputError
from deep2live.extras import needs_extra
from deep2live.files import exclusive, remove, rename, require_new
from deep2live.methods.interface import OnProgress, describe
from deep2live.offline.fingerprint import fingerprint_of
from deep2live.offline.job import Done, Job, Part, Work
from deep2live.offline.partial import claim_partial
from deep2live.offline.recording import Recording
from deep2live.reconstruction.trust import Trust
from deep2live.storage.rescue import blanks_in
from deep2live.storage.session import Session, open_session
from deep2live.storage.session_format import SessionInfo
from deep2live.storage.session_writer import SessionWriter
from deep2live.storage.tiff_writer import SUFFIXES as TIFF_SUFFIXES
from deep2live.words import ranges
from deep2live.workers import Workers, in_order

_BLOCK_BURSTS = 8


@dataclass(frozen=True)
class Outcome:
    """Bursts are numbered on from one position or channel to the next."""

    written: list[Path]
    burst_counts: dict[str, int]  # by the label of each position and channel
    resumed_from: int
    flagged: list[int]
    unverified: int
    faults: dict[Trust, list[int]]
    lost: list[int]  # of a damaged session
    info: SessionInfo
    backend: str
    backend_note: str

    @property
    def bursts(self) -> int:
        return sum(self.burst_counts.values())

    def named(self, bursts: list[int]) -> str:
        """Such as "0-3", or "0-3 of c1; 7 of c2"."""
        names, first = [], 0
        for label, count in self.burst_counts.items():
            if own := [burst - first for burst in bursts if first <= burst < first + count]:
                names.append(ranges(own) + (label and f" of {label}"))
            first += count
        return "; ".join(names)


def carry_out(
    job: Job,
    output: Path,
    scheduler: str | None = None,
    on_progress: OnProgress = lambda *_: None,
    on_note: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Work goes to a partial folder beside `output`, from which the same job resumes."""
    if output.suffix.lower() not in (".zarr", *TIFF_SUFFIXES):
        raise InputError(f"{output} has no suffix that can be written. Use .tif or .zarr.")
    require_new(output)
    with exclusive(output), closing(job.open(output)) as work:
        if work.fields["keeps_uncertainty"]:
            _require_uncertainty(work)
        outputs = _outputs(work, output)
        for path in outputs:
            require_new(path)
        for note in work.notes:
            on_note(note)
        fingerprint = fingerprint_of((work.fingerprint, describe(work.method)), ())
        partial = claim_partial(output, fingerprint)
        folders = [partial / str(index) for index in range(len(work.parts))]
        try:
            remote = None if scheduler is None else _Remote(job, output, fingerprint, scheduler)
            resumed_from = _make_images(work, folders, remote, on_progress)
        except InputError:
            if not any(open_session(f).burst_count for f in folders if (f / "zarr.json").exists()):
                remove(partial)  # there is nothing to resume
            raise
        results = [
            (part.recording, open_session(folder))
            for part, folder in zip(work.parts, folders, strict=True)
        ]
        outcome = _outcome(work, results, outputs, resumed_from)
        finished = folders
        if output.suffix.lower() != ".zarr":
            finished = [partial / path.name for path in outputs]
            for path, image_of in zip(finished, (Session.image, Session.uncertainty), strict=False):
                remove(path)  # as an interrupted attempt left it
                work.write_tiff(results, image_of, path)
        for path, name in zip(finished, outputs, strict=True):
            rename(path, name)
        if not remove(partial):
            on_note(f"Another program holds a file in {partial}. You may remove it later.")
    return outcome


def _outputs(work: Work, output: Path) -> list[Path]:
    """A Zarr holds one position and channel, with its uncertainty. A TIFF is the reverse."""
    if output.suffix.lower() != ".zarr":
        uncertainty = output.with_name(f"uncertainty-{output.name}")
        return [output, uncertainty] if work.fields["keeps_uncertainty"] else [output]
    if len(work.parts) == 1:
        return [output]
    return [output.with_stem(f"{output.stem}-{part.recording.label}") for part in work.parts]


def _outcome(
    work: Work, results: list[tuple[Recording, Session]], outputs: list[Path], resumed_from: int
) -> Outcome:
    verdicts = [verdict for _, result in results for verdict in result.verdicts]
    trust = [verdict for _, result in results for verdict in result.image_log.trust]
    recording, result = results[0]
    return Outcome(
        written=outputs,
        burst_counts={recording.label: recording.burst_count for recording, _ in results},
        resumed_from=resumed_from,
        flagged=[burst for burst, verdict in enumerate(verdicts) if verdict is Verdict.SLIPPED],
        unverified=verdicts.count(Verdict.UNKNOWN),
        faults={
            fault: [burst for burst, verdict in enumerate(trust) if verdict is fault]
            for fault in dict.fromkeys(trust)
            if fault.advice
        },
        lost=_lost(recording, result),
        info=result.info,
        backend=work.method.engine.backend,
        backend_note=work.method.engine.backend_note,
    )


def _lost(recording: Recording, result: Session) -> list[int]:
    """The result tells of those that an earlier attempt met, or another machine."""
    return sorted({*recording.session.lost_bursts, *blanks_in(result)}) if recording.session else []


def _make_images(
    work: Work, folders: list[Path], remote: _Remote | None, on_progress: OnProgress
) -> int:
    """Fill a session for each part. Returns how many bursts were done beforehand."""
    total = sum(part.recording.burst_count for part in work.parts)
    resumed_from = earlier = furthest = 0
    for index, (part, folder) in enumerate(zip(work.parts, folders, strict=True)):
        count, span = part.recording.burst_count, work.method.span

        def report(done: int, earlier: int = earlier) -> None:
            nonlocal furthest  # a stack is made first, and then stored in pieces
            furthest = max(furthest, earlier + done)
            on_progress(furthest, total)

        earlier += count
        if (folder / "zarr.json").exists() and open_session(folder).info.complete:
            resumed_from += count
            continue
        writer = _open_result(folder, work, part)
        first = writer.reconstructed_count // span * span
        resumed_from += first
        blocks = _blocks(range(first, count), span)
        with ExitStack() as stack:
            if remote is not None:
                done = _on_cluster(replace(remote, part=index), blocks, stack)
            elif work.threads > 1:
                done = _on_threads(part, work.threads, blocks, stack)
            else:
                done = _in_turn(part, blocks, report)
            _store(_batches(done, span), part, writer, report)
        part.annotate(open_session(folder))
        lost = _lost(part.recording, open_session(folder))
        writer.close(image_error=f"The frames of bursts {ranges(lost)} are lost." if lost else None)
    return resumed_from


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


def _batches(done: Iterator[Done], span: int) -> Iterator[tuple[Done, ...]]:
    """None reaches into the next stack, so each stack is stored before the next is begun."""
    length = span if span > 1 else _BLOCK_BURSTS
    for first in done:
        yield from batched(chain([first], islice(done, length - 1)), _BLOCK_BURSTS, strict=False)


def _store(
    batches: Iterator[tuple[Done, ...]],
    part: Part,
    writer: SessionWriter,
    report: Callable[[int], None],
) -> None:
    for made in batches:
        batch = [part.confirm(item) for item in made]
        if fresh := [item.record for item in batch if item.image.burst >= writer.appended_count]:
            writer.append(fresh)
            writer.catch_up()
        writer.store({item.image.burst: item.image.result for item in batch})
        report(batch[-1].image.burst + 1)


def _open_result(folder: Path, work: Work, part: Part) -> SessionWriter:
    if (folder / "zarr.json").exists():
        session = open_session(folder)
        part.resume(session)
        return SessionWriter(folder, session.info)
    remove(folder)  # interrupted while it was being created
    fields = work.fields | describe(work.method) | {"kind": "reconstruction"}
    if part.recording.channel:
        fields["channel"] = part.recording.channel
    return SessionWriter.create(folder, SessionInfo.model_validate(fields), work.calibration)


def _in_turn(part: Part, blocks: Iterable[range], report: Callable[[int], None]) -> Iterator[Done]:
    for block in blocks:

        def report_within(done: int, total: int, block: range = block) -> None:
            report(block.start + len(block) * done // total)

        yield from part.block(block, report_within)


def _on_threads(
    part: Part, threads: int, blocks: Iterable[range], stack: ExitStack
) -> Iterator[Done]:
    pool = Workers(threads)
    stack.callback(pool.shutdown, cancel_futures=True)
    return chain.from_iterable(in_order(pool, lambda b: list(part.block(b)), blocks, threads + 1))


@dataclass(frozen=True)
class _Remote:
    """One part of a job, as another machine is sent it."""

    job: Job
    output: Path
    fingerprint: str
    scheduler: str
    part: int = 0

    def __call__(self, block: range) -> list[Done]:
        return list(_opened(self.job, self.output, self.fingerprint).parts[self.part].block(block))


@lru_cache(1)
def _opened(job: Job, output: Path, fingerprint: str) -> Work:
    """Each worker opens the files once, and again when the fingerprint says that they changed."""
    return job.open(output)


def _on_cluster(remote: _Remote, blocks: Iterable[range], stack: ExitStack) -> Iterator[Done]:
    with needs_extra("cluster", "--scheduler"):
        from distributed import Client
    try:
        client = stack.enter_context(Client(remote.scheduler, timeout=10))
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler answers at {remote.scheduler}. Check the address."
        ) from error
    width = 2 * max(sum(client.nthreads().values()), 1)
    return chain.from_iterable(in_order(client.get_executor(retries=2), remote, blocks, width))
