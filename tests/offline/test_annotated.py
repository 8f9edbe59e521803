"""What becomes of a session's events and notes in its tables and in the list of recordings."""

import shutil

import numpy as np
import pytest

from deep2live import analyse, open_session
from deep2live.offline.export import export
from deep2live.sources.catalogue import entry_of
from deep2live.storage.annotations import Annotations, Event, write_annotations
from deep2live.storage.parts import relist

from helpers import read_csv, recorded_by, start


def rows_of_events(path):
    rows = read_csv(path)
    return {row["events"].split()[-1]: index for index, row in enumerate(rows) if row["events"]}


@pytest.mark.slow
def test_an_event_in_a_pause_stands_in_the_nearest_row(rig, tmp_path):
    plan = "time_plan: {interval: 1, loops: 2}"
    session = recorded_by(start(rig, plan=plan, output=tmp_path / "s.zarr"))
    paused_s, resumed_s = session.frame_times_s[0, -1], session.frame_times_s[1, 0]
    pause_s = resumed_s - paused_s
    assert pause_s > 10 * session.exposure_s
    reward = Event(time_s=paused_s + pause_s / 4, label="reward")
    trigger = Event(time_s=resumed_s - pause_s / 4, label="trigger")
    write_annotations(session.path, Annotations(events=(reward, trigger)))
    relist(session.path, "analysis")
    export(open_session(session.path), tmp_path / "s.csv")
    assert rows_of_events(tmp_path / "s.csv") == {"reward": 0, "trigger": 1}
    analyse(session.path, tmp_path / "cells")
    assert rows_of_events(tmp_path / "cells/traces.csv") == {"reward": 31, "trigger": 32}


def test_a_session_with_damaged_notes_is_listed_with_its_picture(recorded, tmp_path):
    path = shutil.copytree(recorded, tmp_path / "s.zarr")
    write_annotations(path, Annotations(notes="mouse 7"))
    relist(path, "analysis")
    sound = entry_of(path)
    (path / "analysis/zarr.json").write_text('{"attributes": {"deep2l')
    damaged = entry_of(path)
    assert (sound.notes, damaged.notes, damaged.facts) == ("mouse 7", "", sound.facts)
    assert np.array_equal(damaged.thumbnail, sound.thumbnail)
