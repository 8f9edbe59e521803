import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deep2live.imaging.ring import Ring
from deep2live.sources.shared_frames import FRAME_FACTS

from helpers import wait_until


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans()), min_size=5, max_size=30))
def test_a_holder_loses_nothing_and_a_skipper_sees_no_wrong_frame(moves):
    ring = Ring(capacity_bursts=3, burst_length=4, shape=(2, 2))
    hold = ring.hold()
    for pushes, consume in moves:
        for _ in range(pushes):
            number = ring.frames.frame_count
            accepted = ring.frames.push(
                np.full((2, 2), number), **dict.fromkeys(FRAME_FACTS.names, 0)
            )
            ring.announce(ring.frames.frame_count)
            assert accepted == (number < 4 * (hold.burst + 3))
        if consume and hold.burst < ring.burst_count:
            assert ring.view(hold.burst)[0][:, 0, 0].tolist() == [
                4 * hold.burst + i for i in range(4)
            ]
            ring.advance(hold, 1)
        for burst in range(ring.burst_count):
            piece = ring.copy(burst, 0, 4)
            assert piece is not None or burst < ring.burst_count - 2
            assert piece is None or piece[0][:, 1, 1].tolist() == [4 * burst + i for i in range(4)]


def test_readers_see_only_whole_frames_while_another_process_writes(rig):
    ring, burst_count = Ring(capacity_bursts=3, burst_length=4, shape=(256, 256)), 1500
    hold = ring.hold()
    writing = rig.link.submit("lab:push_numbered_frames", ring.frames, 4 * burst_count)
    copied = refused = 0

    def is_burst(piece, burst):
        numbers = 4 * burst + np.arange(4)
        return (numbers == piece[0].T).all() and (piece[1]["source_burst"] == numbers).all()

    for burst in range(burst_count):
        while ring.frames.frame_count < 4 * burst + 4:
            wait_until(lambda: ring.frames.fill > 0.3)
        assert is_burst(ring.view(burst), burst)
        ring.advance(hold, 1)
        piece = ring.copy(burst, 0, 4)  # the writer may be overwriting it this very moment
        assert piece is None or is_burst(piece, burst)
        copied += piece is not None
        refused += piece is None
    rig.link.result(writing)
    assert min(copied, refused) > 0
