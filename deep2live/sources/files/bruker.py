"""Prairie View's XML, which says whether its numbered files are times or planes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from deep2live.sources.files.file_names import DataSet
from deep2live.sources.files.source import Kind, positive


@dataclass(frozen=True)
class Scan:
    description: Path
    data_set: DataSet
    times_s: list[float]  # of each file's first frame
    pixel_um: float | None
    step_um: float | None
    interval_s: float | None


def described(data_set: DataSet) -> Scan | None:
    """None if these are not Prairie View's files, or their XML is missing or was cut."""
    first = data_set.paths[0]
    path = first.with_name(first.name.rpartition("_Cycle")[0] + ".xml")
    try:
        root = ElementTree.parse(path).getroot()
    except OSError, ElementTree.ParseError:
        return None
    places: dict[str, tuple[int, int, int, float]] = {}
    is_stack = False
    for cycle, sequence in enumerate(root.iterfind("Sequence")):
        is_stack |= "ZSeries" in sequence.get("type", "")
        frames = sequence.findall("Frame")
        if cycle == 0:
            plane_count = len(frames)
        is_returning = is_stack and sequence.get("bidirectionalZ") == "True" and cycle % 2 == 1
        for index, frame in enumerate(frames):
            time_s = float(frame.get("absoluteTime", frame.get("relativeTime", "nan")))
            place = plane_count - 1 - index if is_returning else index
            for file in frame.iterfind("File"):
                channel = int(file.get("channel", 1))
                places.setdefault(file.get("filename", ""), (cycle, channel, place, time_s))
    if any(file.name not in places for file in data_set.paths):
        return None
    cycles, channels, indices, times_s = zip(*(places[f.name] for f in data_set.paths), strict=True)
    columns: list[tuple[Kind, Sequence[Any]]] = [(Kind.TIME, cycles), (Kind.CHANNEL, channels)]
    if len(places) == len(root.findall("Sequence/Frame/File")):
        columns.append((Kind.PLANE if is_stack else Kind.TIME, indices))
    else:  # each file holds many frames
        columns.append((Kind.PIECE, data_set.columns[-1][1]))

    def stated(key: str, axis: str = "") -> float | None:
        where = f"PVStateShard/PVStateValue[@key='{key}']"
        element = root.find(f"{where}/IndexedValue[@index='{axis}']" if axis else where)
        return None if element is None else positive(element.get("value"))

    return Scan(
        description=path,
        data_set=DataSet(data_set.paths, [(kind, list(values)) for kind, values in columns], True),
        times_s=list(times_s),
        pixel_um=stated("micronsPerPixel", "XAxis"),
        step_um=stated("micronsPerPixel", "ZAxis") if is_stack else None,
        interval_s=None if is_stack else stated("framePeriod"),
    )
