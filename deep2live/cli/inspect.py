"""`inspect`: what a session holds, and whether it is whole."""

import io
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit

from deep2live.cli.common import JsonOption
from deep2live.words import counted, ranges

type Summary = dict[str, Any]

_EVENTS_SHOWN = 10


def inspect(
    session: Annotated[Path, Argument(help="A session, or a Zarr from `reconstruct`.")],
    as_json: JsonOption = False,
) -> None:
    """Summarise a session, and verify every part and every checksum."""
    from deep2live.storage.summary import summarise

    summary = summarise(session)
    problems = list(_problems(summary))
    if as_json:
        print(json.dumps(summary))
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a note may hold letters that it lacks
            sys.stdout.reconfigure(errors="backslashreplace")
        verdict = [f"Problem: {problem}" for problem in problems] or [_clearance(summary)]
        print(*_recording(summary), *_annotations(summary), *_images(summary), *verdict, sep="\n")
    raise Exit(1 if problems else 0)


def _recording(summary: Summary) -> Iterator[str]:
    height, width = summary["shape"]
    duration = f" in {summary['duration_s']:.1f} s" if summary["duration_s"] else ""
    yield (
        f"{counted(summary['bursts'], 'burst')} of {summary['pattern_count']} x {height} x "
        f"{width}{duration}" + ", simulated" * summary["simulated"]
    )
    yield f"Started {summary['started']} with {summary['software']}"
    settings = summary["settings"]
    stated = [
        ("channel {}", summary["channel"]),
        ("exposure {:g} ms", settings.get("exposure_ms")),
        ("EM gain {:g}", settings.get("em_gain")),
        (
            "laser {}",
            summary["laser_power"]
            and f"{_span(summary['laser_power'])} {settings.get('laser_unit') or ''}".strip(),
        ),
        ("pixels of {:g} um", summary["pixel_um"]),
        ("{} planes", summary["plane_count"] if summary["plane_count"] > 1 else None),
        ("steps of {:g} um", summary["step_um"]),
        (
            "{} bursts a step",
            summary["bursts_per_step"] if summary["bursts_per_step"] > 1 else None,
        ),
        ("a time point every {:.4g} s", summary["interval_s"]),
    ]
    if known := [form.format(value) for form, value in stated if value is not None]:
        yield f"Settings: {', '.join(known)}"
    stage_um = summary["stage_um"]
    if place := [f"{axis} {_span(stage_um[axis])}" for axis in "xyz" if stage_um[axis]]:
        yield f"Stage: {', '.join(place)} um"
    if summary["leftover_frames"]:
        yield f"{summary['leftover_frames']} frames of an unfinished burst are kept"


def _annotations(summary: Summary) -> Iterator[str]:
    if summary["notes"]:
        yield f"Notes: {summary['notes']}"
    if summary["added_notes"]:
        yield f"Added later: {summary['added_notes']}"
    if summary["regions"]:
        yield f"Regions: {len(summary['regions'])}"
    events = summary["events"]
    if len(events) > _EVENTS_SHOWN:
        counts = Counter(event["label"] for event in events).most_common(_EVENTS_SHOWN)
        commonest = ", ".join(f"{label} ({count})" for label, count in counts)
        yield f"{len(events)} events, which --json lists: {commonest}"
    elif events:
        yield "Events: " + ", ".join(f"{e['label']} at {e['time_s']:.3f} s" for e in events)


def _images(summary: Summary) -> Iterator[str]:
    yield f"{summary['reconstructed']} reconstructed by {summary['method']} on {summary['backend']}"
    for title, key in [("Order slipped", "flagged"), ("Order unknown", "unverified")]:
        if summary[key]:
            yield f"{title}: bursts {ranges(summary[key])}"
    for fault in summary["untrusted"]:
        yield f"Images of bursts {ranges(fault['bursts'])}: {fault['advice']}"
    for title, key in [
        ("Within a burst, the tissue moved", "largest_motion_px"),
        ("The patterns lay off their calibration", "largest_pattern_shift_px"),
    ]:
        if summary[key]:
            yield f"{title} by up to {summary[key]:.1f} pixels"


def _problems(summary: Summary) -> Iterator[str]:
    from deep2live.storage.parts import sentences

    for sentence in sentences(summary["faulty_files"]):
        yield f"{sentence} Restore the session from a copy."
    for part, bursts in summary["damaged"].items():
        if bursts:
            yield (
                f"the {part} data of bursts {ranges(bursts)} is damaged or missing. "
                "Restore it from a copy."
            )
    if summary["image_error"]:
        yield summary["image_error"]
    if not summary["complete"]:
        reason = summary["error"] or "It crashed, or is still going."
        yield f"the run did not end normally. {reason}"


def _clearance(summary: Summary) -> str:
    if summary["lists_parts"]:
        return "Complete, and every checksum is right."
    return (
        f"Every checksum is right, and nothing is seen to be missing. But format version "
        f"{summary['version']} lists no parts: a copy that has lost its whole `analysis` or "
        "`leftover` folder looks the same, so compare it with the original."
    )


def _span(limits: tuple[float, float]) -> str:
    least, greatest = (f"{limit:.6g}" for limit in limits)
    return least if least == greatest else f"{least} to {greatest}"
