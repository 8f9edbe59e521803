"""The list of files in a finished session, by which a faulty copy is told from a sound one."""

import hashlib
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from deep2live.errors import StorageError
from deep2live.files import patiently
from deep2live.storage.zarr_io import read_json, write_json, writing

type Faults = dict[str, str]  # what is wrong, by the file's path within the session
type Parts = dict[str, str]  # "SIZE" or "SIZE SHA-256", by the same

PARTS_LIST = "log/parts.json"
MISSING, CUT, STALE, DAMAGED = "missing", "cut short", "stale or altered", "damaged"
_NAMES_SHOWN = 5
# These carry checksums of their own, and reading them again would take as long as recording did.
_IMAGE_FILE = re.compile(r"(raw|reconstruction|uncertainty)/0/c\.")
# Left by an interrupted write, or by a file browser that will change or remove it.
_STRAY_FILE = re.compile(r"\..*|.*\.__lock|Thumbs\.db|desktop\.ini")
_relisting = threading.Lock()  # notes and cells may both be added to a session that is closed


def list_parts(session: Path) -> None:
    """List whatever is in the folder, but for the header, which is written afterwards."""
    parts = {name: _describe(session, name) for name in _files(session, session)}
    parts.pop("zarr.json", None)
    parts.pop(PARTS_LIST, None)
    write_json(session / PARTS_LIST, parts)


def relist(session: Path, part: str) -> None:
    """Accept a change to one file or folder of a session. The rest stays as it was listed."""
    if not (session / PARTS_LIST).exists():  # it is unfinished, or of an older version
        return
    with _relisting, writing(session):
        parts = {name: old for name, old in read_parts(session).items() if not within(name, part)}
        parts |= {name: _describe(session, name) for name in _files(session, session / part)}
        write_json(session / PARTS_LIST, parts)


def read_parts(session: Path) -> Parts:
    parts = read_json(session / PARTS_LIST)
    if not all(re.fullmatch(r"\d+( \w+)?", str(facts)) for facts in parts.values()):
        raise StorageError(f"{session / PARTS_LIST} is damaged. Restore a copy.")
    return parts


def within(name: str, part: str) -> bool:
    """Whether a file is that part, or lies in it. The part "" is the whole session."""
    return name == part or name.startswith(part and f"{part}/")


def compare(session: Path, parts: Parts, part: str = "") -> Faults:
    faults = {}
    for name, listed in parts.items():
        if not within(name, part):
            continue
        if not (session / name).is_file():
            faults[name] = MISSING
        elif (found := _describe(session, name)) != listed:
            faults[name] = CUT if int(found.split()[0]) < int(listed.split()[0]) else STALE
    return faults


def sentences(faults: Faults) -> list[str]:
    """One for each kind of fault in each folder, since a copy may lack thousands of files."""
    alike: dict[tuple[str, str], list[str]] = {}
    for name, fault in faults.items():
        alike.setdefault((name.split("/")[0], fault), []).append(name)
    lines = []
    for (folder, fault), names in alike.items():
        shown = ", ".join(names[:_NAMES_SHOWN])
        if len(names) > _NAMES_SHOWN:
            shown += f" and {len(names) - _NAMES_SHOWN} more in {folder}"
        lines.append(f"{shown} {'is' if len(names) == 1 else 'are'} {fault}.")
    return lines


def _files(session: Path, top: Path) -> Iterator[str]:
    for path in sorted([top, *top.rglob("*")]):
        if path.is_file() and not _STRAY_FILE.fullmatch(path.name):
            yield path.relative_to(session).as_posix()


def _describe(session: Path, name: str) -> str:
    path = session / name
    size = patiently(path.stat, path).st_size
    if _IMAGE_FILE.match(name):
        return str(size)
    with patiently(lambda: path.open("rb"), path) as file:
        return f"{size} {hashlib.file_digest(file, 'sha256').hexdigest()}"
