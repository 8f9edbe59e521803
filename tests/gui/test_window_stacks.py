import math
import re
from dataclasses import replace

import numpy as np
import pytest

from deep2live import open_session
from deep2live.sources.replay import Replay

from helpers import Table


@pytest.mark.slow
def test_an_unpatterned_stack_is_shown_by_plane_and_projected(user, mock_rig, tmp_path):
    window = user.open(mock_rig("stages.settle_ms = 0", DepthSL=0.7))
    user.click(window.live)
    user.sees(lambda: window.views.shown)
    window.camera.patterns.setCurrentText("none")
    user.sees(lambda: "Not de-scattered · frame" in window.views.descattered.title.text())
    user.click(window.open_plan)
    user.click(window.plan.fields.is_stack)
    user.type(window.plan.fields.top, "-5")
    user.type(window.plan.fields.bottom, "5")
    user.type(window.plan.first_depth, "30")
    user.sees(window.plan.run.isEnabled)
    user.click(window.plan.run)
    user.sees(lambda: window.views.volume_bar.isVisible() and not window.controller.run.running)
    session = open_session(window.controller.notebook.sessions[0])
    assert session.info.volume.depth_um == 30
    user.sees(lambda: window.status.text().endswith(f"bursts 0 · {session.info.backend}"))
    user.sees(lambda: "projection" in window.views.descattered.title.text())
    assert np.array_equal(
        window.views.descattered.item.image, session.reconstruction[0, 0].max(axis=0)
    )
    window.views.shade_doubt.click()
    assert window.views.descattered.doubt.isVisible()
    window.views.volume_bar.slider.triggerAction(
        window.views.volume_bar.slider.SliderAction.SliderToMinimum
    )
    assert np.array_equal(window.views.descattered.item.image, session.image(0))
    assert np.array_equal(window.views.widefield.item.image, session.burst(0)[0])

    window.camera.patterns.setCurrentText("32")
    user.click(window.live)
    user.sees(lambda: "order verified" in window.views.descattered.title.text())
    assert not window.views.volume_bar.isVisible()
    window.shut()
    window = user.open(Replay(session, math.inf))
    user.click(window.live)
    user.sees(lambda: window.views.shown and "projection" in window.views.descattered.title.text())
    window.shut()


def test_a_stack_by_form_is_a_reference_that_holds_the_focus(user, mock_rig, tmp_path):
    rig = mock_rig("stages.settle_ms = 0", DepthSL=1, BreathingUm=0)
    window = user.open(rig)
    plan, fields, hand = window.plan, window.plan.fields, window.hand
    window.controller.regions.add_circle(48, 64, 20)
    user.click(window.open_plan)
    user.click(fields.is_stack)
    user.sees(lambda: "one step apart" in plan.verdict.text() and not plan.run.isEnabled())
    for z_um, here in [
        (-4, fields.top_here),
        (4, fields.bottom_here),
        (0, fields.channels["Green"]),
    ]:
        user.type(window.stage.typed["z"], str(z_um))
        user.click(window.stage.go)
        user.sees(lambda z_um=z_um: f"z {z_um}.0" in hand.position.text())
        user.click(here)
    fields.step_unit.setCurrentText("seconds")
    user.type(fields.per_step, "0.13")  # two bursts of 32 frames at 2 ms
    user.click(plan.as_yaml)
    assert "bursts_per_step: 2" in plan.editor.toPlainText()
    user.sees(lambda: "10 bursts" in plan.verdict.text())
    user.click(plan.run)
    user.sees(lambda: "Saved plan-" in window.progress.text())
    rows = window.controller.traces()
    assert (rows.axis, rows.places.tolist()) == ("z (µm)", [-4, -2, 0, 2, 4])
    (path,) = window.controller.notebook.sessions
    assert open_session(path).info.channel == "Green"

    user.click(window.reference.choose)
    user.choose(window.picker.sessions, path.name)
    user.click(window.reference.hold)
    user.click(window.record)
    user.sees(lambda: re.search(r"z [+-]0\.[0-5]", window.reference.offset.text()))
    Table(rig).scene = replace(Table(rig).scene, offset_um=(-2.5, 0, 0))
    user.sees(lambda: abs(Table(rig).scene.stage_um[0] + 2.5) < 0.8)
    user.sees(lambda: any(one.label.startswith("focus -") for one in window.controller.run.events))
