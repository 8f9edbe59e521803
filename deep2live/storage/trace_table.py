"""Traces, shifts and events as CSV."""

import csv
from pathlib import Path

import numpy as np

from deep2live.analysis.traces import df_over_f
from deep2live.storage.annotations import measurements, read_annotations
from deep2live.storage.session import Session


def write_csv(session: Session, path: Path) -> None:
    """One row per burst. An event stands in the row of the burst that it fell in."""
    annotations, measured = read_annotations(session), measurements(session)
    count = len(measured.times_s)
    columns = {
        "burst": np.arange(count),
        "time_s": measured.times_s,
        "support": session.support[:count],
        "shift_y_px": measured.shifts_px[:, 0],
        "shift_x_px": measured.shifts_px[:, 1],
    }
    # A name never starts a cell, so no spreadsheet takes it for a formula.
    for roi, trace in zip(annotations.rois, measured.fluorescence.T, strict=True):
        columns |= {f"F {roi.name}": trace, f"dF/F {roi.name}": df_over_f(trace)}
    events: dict[int, list[str]] = {}
    for event in annotations.events:
        row = max(int(np.searchsorted(measured.times_s, event.time_s, "right")) - 1, 0)
        events.setdefault(row, []).append(f"at {event.time_s:.3f} s: {event.label}")
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow([*columns, "order", "events"])
        for row, values in enumerate(zip(*columns.values(), strict=True)):
            cells = ["" if np.isnan(value) else f"{value:.9g}" for value in values]
            writer.writerow(
                [*cells, session.verdicts[row].name.lower(), "; ".join(events.get(row, []))]
            )
