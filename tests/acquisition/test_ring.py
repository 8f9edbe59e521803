import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deep2live.acquisition.ring import Ring


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans()), min_size=5, max_size=30))
def test_a_holder_loses_nothing_and_a_skipper_sees_no_wrong_frame(moves):
    ring = Ring(capacity_bursts=3, burst_length=4, shape=(2, 2))
    hold = ring.hold()
    for pushes, consume in moves:
        for _ in range(pushes):
            number = ring.frame_count
            accepted = ring.push(np.full((2, 2), number), (number % 4, 0, 0, 0, 0, (0, 0, 0)))
            assert accepted == (number < 4 * (hold.burst + 3))
        if consume and hold.burst < ring.burst_count:
            assert ring.view(hold.burst)[0][:, 0, 0].tolist() == [
                4 * hold.burst + i for i in range(4)
            ]
            hold.burst += 1
        for burst in range(ring.burst_count):
            piece = ring.copy(burst, 0, 4)
            assert piece is not None or burst < ring.burst_count - 2
            assert piece is None or piece[0][:, 1, 1].tolist() == [4 * burst + i for i in range(4)]
