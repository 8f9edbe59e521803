"""What `inspect` reports. It has to work on a session that is damaged."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from deep2live.calibration.order import Verdict
from deep2live.errors import StorageError
from deep2live.reconstruction.trust import MIN_SUPPORT
from deep2live.storage.session import open_session


def summarise(path: Path) -> dict[str, Any]:
    session = open_session(path)
    verdicts: dict[int, Verdict] = {}
    for index in range(session.burst_count):
        with suppress(StorageError):  # `damage` names it
            verdicts[index] = session.record(index).verdict
    unsupported, leftover_frames = [], 0
    with suppress(StorageError):
        unsupported = np.flatnonzero(session.support[:] < MIN_SUPPORT).tolist()
    with suppress(StorageError):
        leftover_frames = len(leftover[0]) if (leftover := session.leftover) else 0
    return session.info.model_dump(mode="json") | {
        "bursts": session.burst_count,
        "reconstructed": len(session.support),
        "flagged": [index for index, verdict in verdicts.items() if verdict is Verdict.SLIPPED],
        "unverified": [index for index, verdict in verdicts.items() if verdict is Verdict.UNKNOWN],
        "unsupported": unsupported,
        "leftover_frames": leftover_frames,
        "damaged": session.damage(),
    }
