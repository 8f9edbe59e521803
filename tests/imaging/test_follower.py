"""Which bursts the display takes, when several are waiting."""

import numpy as np
import pytest

from deep2live import Reconstructor
from deep2live.calibration.order import Verdict
from deep2live.clock import now_s
from deep2live.imaging.checker import Checker
from deep2live.imaging.follower import Follower
from deep2live.imaging.ring import Ring
from deep2live.sources.shared_frames import FRAME_FACTS

LENGTH = 4
FRESH_S = -60  # an age that no busy PC turns stale during the test


def ring_of(ages_s, frame_s):
    """Checked bursts, whose pixels hold their numbers."""
    ring = Ring(capacity_bursts=8, burst_length=LENGTH, shape=(2, 2))
    checker = Checker(ring, None, pytest.fail, pytest.fail, pytest.fail, restarts=True)
    for frame in range(LENGTH * len(ages_s)):
        burst, pattern = divmod(frame, LENGTH)
        facts = dict.fromkeys(FRAME_FACTS.names, 0) | {
            "pattern": pattern,
            "verdict": Verdict.VERIFIED,
            "time_s": frame * frame_s,
            "pushed_s": now_s() - ages_s[burst],
        }
        ring.frames.push(np.full((2, 2), burst), **facts)
    ring.end_writing()
    checker.run()
    ring.end_checking()
    return ring


@pytest.mark.parametrize(
    ("ages_s", "frame_s", "shown"),
    [
        ([FRESH_S] * 4, 10, [0, 1, 2, 3]),
        ([2, 1, FRESH_S, FRESH_S], 10, [2, 3]),
        ([4, 3, 2, 1], 10, [3]),
        ([FRESH_S] * 4, 1e-9, [0, 3]),
    ],
    ids=["a brief hold-up", "a longer one", "all are stale", "too quick to keep up with"],
)
def test_waiting_bursts_are_made_up_only_while_there_is_time(ages_s, frame_s, shown):
    images, ring = [], ring_of(ages_s, frame_s)
    mean = Reconstructor(None, "mean")
    follower = Follower(ring, mean, images.append, pytest.fail, 65535, sliding=False)
    follower.run()
    assert [image.result.image[0, 0] for image in images] == shown
    assert follower.skipped_bursts == len(ages_s) - len(shown)


def test_a_hold_up_costs_a_plan_none_of_its_places():
    images, ring = [], ring_of([20, 0.5, FRESH_S, FRESH_S], frame_s=1e-9)
    mean = Reconstructor(None, "mean")
    Follower(ring, mean, images.append, pytest.fail, 65535, sliding=False, in_a_plan=True).run()
    assert [image.result.image[0, 0] for image in images] == [1, 2, 3]
