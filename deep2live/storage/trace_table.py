"""Traces, shifts and events as CSV."""

import csv
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from deep2live.arrays import Array
from deep2live.storage.annotations import Event, Traces, read_annotations
from deep2live.storage.session import Session


def write_csv(session: Session, traces: Traces, path: Path) -> None:
    """One row per burst. An event stands in the row of its burst, or in a pause of the nearest."""
    annotations, measured = read_annotations(session), traces.measured
    count = len(measured.times_s)
    columns = {
        "burst": np.arange(count),
        "time_s": measured.times_s,
        "support": session.support[:count],
        "shift_y_px": measured.shifts_px[:, 0],
        "shift_x_px": measured.shifts_px[:, 1],
    }
    # A name never starts a cell, so no spreadsheet takes it for a formula.
    for index, name in enumerate(traces.regions.names):
        columns[f"F {name}"] = traces.fluorescence[:, index]
        columns[f"dF/F {name}"] = traces.df_over_f[:, index]
    log = session.image_log
    findings = {
        "relative_error": log.relative_error,
        "pattern_shift_y_px": log.pattern_shifts_px[:, 0],
        "pattern_shift_x_px": log.pattern_shifts_px[:, 1],
    }
    if np.isfinite(session.laser_powers).any():
        findings["laser_power"] = session.laser_powers
    events = events_by_row(annotations.events, session.frame_times_s[:count])
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow([*columns, "order", "events", "trust", *findings])
        for row in range(count):
            words = [
                session.verdicts[row].name.lower(),
                events.get(row, ""),
                log.trust[row].label,
            ]
            writer.writerow([*cells_of(columns, row), *words, *cells_of(findings, row)])


def events_by_row(events: Iterable[Event], times_s: Array) -> dict[int, str]:
    """The text for each row that has events. `times_s` (row, frame) are the exposures' middles.

    An event goes with the nearest frame. So in the pause between two trials, a late reward stays
    with the trial before, and the trigger goes with the trial that it starts.
    """
    timed = np.flatnonzero(np.isfinite(times_s).all(axis=1))  # a damaged log has lost some
    borders_s = (times_s[timed[:-1], -1] + times_s[timed[1:], 0]) / 2
    texts: dict[int, list[str]] = {}
    for event in events:
        row = int(timed[np.searchsorted(borders_s, event.time_s, "right")]) if len(timed) else 0
        texts.setdefault(row, []).append(f"at {event.time_s:.3f} s: {event.label}")
    return {row: "; ".join(own) for row, own in texts.items()}


def cells_of(columns: dict[str, Array], row: int) -> list[str]:
    return ["" if np.isnan(column[row]) else f"{column[row]:.9g}" for column in columns.values()]
