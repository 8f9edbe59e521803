"""What the names of numbered files say: which belong together, and along which axes."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from deep2live.sources.files.source import Kind, kind_named

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_LAST_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)[ _\-=.]*$")
# A later piece of the file that is named by the first group: run_X2, run_1, run@0001, run-file002.
_LATER_PIECE = re.compile(r"(.+?)(?:(_X)|[ _\-@.]+(?:part|file)?[ _\-]?|\s?\()(\d+)\)?")
# Writers whose names have fixed parts. The first group is the data set's own name.
_SCANIMAGE = re.compile(r"(.*_\d{5})_(\d{5})")
_BRUKER = re.compile(r"(.*)_Cycle(\d+)_(?:CurrentSettings_)?Ch(\d+)_(\d+)")
_MICRO_MANAGER_1 = re.compile(r"(img)_(\d{9})_(.*)_(\d{3})")
_MICRO_MANAGER_2 = re.compile(r"(img)_channel(\d+)_position(\d+)_time(\d+)_z(\d+)")
_WRITERS = {
    _BRUKER: (Kind.TIME, Kind.CHANNEL, Kind.UNKNOWN),
    _MICRO_MANAGER_1: (Kind.TIME, Kind.CHANNEL, Kind.PLANE),
    _MICRO_MANAGER_2: (Kind.CHANNEL, Kind.POSITION, Kind.TIME, Kind.PLANE),
    _SCANIMAGE: (Kind.PIECE,),
}
# Before a number, these count frames or their groups. Any other word names a data set.
_COUNTING_WORDS = {"", "b", "burst", "f", "file", "frame", "i", "im", "image", "img", "part"}
_COUNTING_WORDS |= {"pat", "pattern", "stack", "v", "vol", "volume"}
_SHORT_WORDS = {"p": Kind.POSITION, "s": Kind.POSITION, "w": Kind.CHANNEL}

type Column = tuple[Kind, list[float] | list[str]]


@dataclass
class DataSet:
    """Files, with a value for each of them in every column."""

    paths: list[Path] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    is_one_stream: bool = False  # the names prove that each piece goes on from the one before

    @property
    def may_be_pieces(self) -> bool:
        """Writers set a piece's number apart, as in run_2. People write mouse2."""
        is_set_apart = _LATER_PIECE.fullmatch(_stem(self.paths[-1])) is not None
        return is_set_apart and [kind for kind, _ in self.columns] == [Kind.PIECE]


def data_sets(paths: list[Path]) -> dict[str, DataSet]:
    """By a name in which # stands for the numbers that vary."""
    stems = {path: _stem(path) for path in paths}
    known = set(stems.values())
    families: dict[tuple[re.Pattern[str] | None, str, str], list[tuple[Path, str, int]]]
    families = defaultdict(list)
    certain = set()
    for path, stem in stems.items():
        piece = _LATER_PIECE.fullmatch(stem)
        stem, number = (piece[1], int(piece[3])) if piece and piece[1] in known else (stem, -1)
        if piece and piece[2] and number >= 0:
            certain.add(path)
        found = next(filter(None, (form.fullmatch(stem) for form in _WRITERS)), None)
        name = found[1] if found else _NUMBER.sub("#", stem)
        families[found and found.re, name, path.name[len(stems[path]) :].lower()].append(
            (path, stem, number)
        )

    named = {}
    for (writer, name, suffix), members in families.items():
        members.sort(key=lambda one: (_natural(one[1]), one[2]))
        split = {name: _by_writer(writer, members)} if writer else _by_numbers(name, members)
        numbers = {path: number for path, _, number in members}
        for label, one in split.items():
            _add_pieces(one, [numbers[path] for path in one.paths])
            one.is_one_stream |= not certain.isdisjoint(one.paths)
            if len(one.paths) == 1:
                label = stems[one.paths[0]]
            named[label + suffix * (label in named)] = one
    return named


def _stem(path: Path) -> str:
    return path.stem.removesuffix(".ome")


def _natural(stem: str) -> list[float | str]:
    return [float(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(stem))]


def _by_writer(writer: re.Pattern[str], members: list[tuple[Path, str, int]]) -> DataSet:
    fields = [found.groups()[1:] for _, stem, _ in members if (found := writer.fullmatch(stem))]
    columns: list[Column] = [
        (kind, list(map(float, values)) if all(map(str.isdecimal, values)) else list(values))
        for kind, values in zip(_WRITERS[writer], zip(*fields, strict=True), strict=True)
    ]
    return DataSet([path for path, *_ in members], columns, is_one_stream=writer is _SCANIMAGE)


def _by_numbers(name: str, members: list[tuple[Path, str, int]]) -> dict[str, DataSet]:
    """Each number that varies is an axis, of the kind that the word before it says."""
    parts = [_NUMBER.split(stem) for _, stem, _ in members]
    table = np.array([row[1::2] for row in parts], float)
    words = [
        (found[1].lower() if (found := _LAST_WORD.search(text)) else "") for text in parts[0][::2]
    ]
    varying = [index for index in range(table.shape[1]) if np.ptp(table[:, index])]
    kinds = {index: kind_named(words[index]) for index in varying}

    # A clock time beside a counter tells nothing more.
    distinct = len(np.unique(table, axis=0)) if varying else 1
    for index in sorted(varying, key=lambda i: len(set(table[:, i])) / (np.ptp(table[:, i]) + 1)):
        rest = [other for other in varying if other != index]
        if (
            rest
            and kinds[index] is Kind.UNKNOWN
            and len(np.unique(table[:, rest], axis=0)) == distinct
        ):
            varying = rest
    # Alone, p may as well be a pattern, and s a slice.
    if len(varying) > 1 or Kind.PLANE in map(kind_named, words):
        kinds |= {
            index: _SHORT_WORDS[words[index]] for index in varying if words[index] in _SHORT_WORDS
        }
    naming = [
        index
        for index in varying[:-1]
        if kinds[index] is Kind.UNKNOWN and words[index] not in _COUNTING_WORDS
    ]
    if varying and kinds[varying[-1]] is Kind.UNKNOWN and not words[varying[-1]].startswith("pat"):
        kinds[varying[-1]] = Kind.PIECE

    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, texts in enumerate(parts):
        shown = ("#" if i % 2 and i // 2 not in naming else text for i, text in enumerate(texts))
        rows_of["".join(shown) if naming else name].append(row)
    return {
        label: DataSet(
            [members[row][0] for row in rows],
            [
                (kinds[index], table[rows, index].tolist())
                for index in varying
                if index not in naming
            ],
        )
        for label, rows in rows_of.items()
    }


def _add_pieces(data_set: DataSet, numbers: list[int]) -> None:
    """A first piece has no number of its own, which is given here as -1."""
    later = [number for number in numbers if number >= 0]
    if later:
        first = min(min(later) - 1, 1)
        columns = [(Kind.UNKNOWN if k is Kind.PIECE else k, v) for k, v in data_set.columns]
        data_set.columns = [*columns, (Kind.PIECE, [float(max(n, first)) for n in numbers])]
