"""The recordings and results in a folder, each with a few words and a picture."""

from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np

from deep2live.arrays import Floats
from deep2live.errors import Deep2LiveError, InputError, StorageError
from deep2live.sources.movies import Movie, mean_of, open_movie
from deep2live.storage.additions import read_additions
from deep2live.storage.analysis_folder import is_analysis
from deep2live.storage.annotations import Annotations, read_annotations
from deep2live.storage.session import is_session
from deep2live.storage.tiff_writer import SUFFIXES as TIFF_SUFFIXES
from deep2live.words import counted

_IMAGES_IN_A_THUMBNAIL = 3


@dataclass(frozen=True, eq=False)
class Entry:
    facts: str
    notes: str = ""
    thumbnail: Floats | None = None


def can_be_viewed(path: Path) -> bool:
    is_tiff = path.suffix.lower() in TIFF_SUFFIXES and path.is_file()
    return is_tiff or is_session(path) or is_analysis(path)


def recordings_in(folder: Path) -> list[Path]:
    """In the folder and its own folders, the newest first. Unfinished jobs are left out."""

    def finished(parent: Path) -> list[Path]:
        return [path for path in parent.glob("[!.]*") if path.suffix != ".partial"]

    found: list[Path] = []
    for path in finished(folder):
        with suppress(OSError):  # such as a system folder at the top of a drive
            found += filter(can_be_viewed, [path] if can_be_viewed(path) else finished(path))
    return sorted(found, key=lambda path: path.stat().st_mtime, reverse=True)


def entry_of(path: Path) -> Entry:
    """One that cannot be read says why, and does not keep the others from being listed."""
    try:
        with closing(open_movie(path)) as movie:
            recorded = Annotations()
            with suppress(StorageError, InputError):  # its images can be viewed without them
                recorded = read_annotations(movie.session) if movie.session else recorded
            notes = read_additions(path).applied_to(recorded).notes
            indices = movie.series_of(min(movie.plane_count, len(movie.times_s)) // 2)
            return Entry(
                facts_of(movie), notes, mean_of(movie.read, indices, _IMAGES_IN_A_THUMBNAIL)
            )
    except (Deep2LiveError, OSError) as error:
        return Entry(str(error))


def facts_of(movie: Movie) -> str:
    """Such as "2027-01-04 15:30 · 0:02:00 · 210 images"."""
    if (analysis := movie.analysis) is not None:
        cells = counted(analysis.info.cell_count, "cell")
        return f"{cells} in {analysis.info.source}" + " · simulated" * analysis.info.simulated
    session, times_s = movie.session, movie.times_s[np.isfinite(movie.times_s)]
    facts = []
    if session is not None:
        began = session.info.started + timedelta(seconds=times_s[0] if times_s.size else 0)
        facts += [f"{began:%Y-%m-%d %H:%M}", session.info.channel or ""]
    if times_s.size > 1:
        facts.append(str(timedelta(seconds=round(np.ptp(times_s)))))
    if movie.plane_count > 1:
        facts.append(f"{counted(movie.time_count, 'stack')} of {movie.plane_count} planes")
    else:
        facts.append(counted(movie.time_count, "image"))
    if session is not None:
        facts += ["simulated" * session.info.simulated, "unfinished" * (not session.info.complete)]
    return " · ".join(filter(None, facts))
