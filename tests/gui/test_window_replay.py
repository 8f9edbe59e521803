import math

import numpy as np
import pytest

from deep2live import open_session, read_annotations
from deep2live.sources.replay import Replay

from helpers import read_csv


def test_replay_controls(user, recorded):
    window = user.open(Replay(open_session(recorded), math.inf))
    transport = window.transport
    assert window.camera.em_gain.value() == 300  # as recorded
    user.click(transport.step)
    user.sees(lambda: window.views.shown and transport.pause.isChecked())
    assert window.controller.live
    assert not window.live.isChecked()
    assert window.views.shown.source_burst == 0
    transport.slider.triggerAction(transport.slider.SliderAction.SliderToMaximum)
    user.sees(lambda: window.views.shown.source_burst == 4)
    transport.loop.setChecked(True)
    user.click(transport.pause)
    user.sees(lambda: window.views.shown.burst > 12)
    window.shut()


def test_a_replay_exports_what_it_shows_on_the_recorded_time_axis(user, recorded, tmp_path):
    session = open_session(recorded)
    window = user.open(Replay(session, 4), method="deep")
    window.controller.regions.add_circle(40, 60, 20)
    user.click(window.live)
    user.sees(lambda: window.views.shown and not window.controller.run.running)
    rows = window.controller.traces()
    assert np.isin(rows.places, session.burst_times_s).all()
    assert "Exported s.csv" in user.export(window, "CSV")
    last = read_csv(tmp_path / "s.csv")[-1]
    assert float(last["F region 1"]) == pytest.approx(rows.values[0, -1], rel=1e-4)
    assert not read_annotations(session).rois
