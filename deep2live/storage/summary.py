"""What `inspect` reports. It has to work on a session that is damaged."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from deep2live.arrays import Array
from deep2live.calibration.order import Verdict
from deep2live.errors import StorageError
from deep2live.reconstruction.trust import Trust
from deep2live.storage.session import open_session


def summarise(path: Path) -> dict[str, Any]:
    session = open_session(path)
    verdicts: dict[int, Verdict] = {}
    for index in range(session.burst_count):
        with suppress(StorageError):  # `damage` names it
            verdicts[index] = session.record(index).verdict
    faults: dict[Trust, list[int]] = {}
    motion_px = pattern_shift_px = None
    leftover_frames = 0
    with suppress(StorageError):
        log = session.image_log
        faults = log.faults
        motion_px = _largest(log.frame_shifts_px)
        pattern_shift_px = _largest(log.pattern_shifts_px)
    with suppress(StorageError):
        leftover_frames = len(leftover[0]) if (leftover := session.leftover) else 0
    return session.info.model_dump(mode="json") | {
        "bursts": session.burst_count,
        "reconstructed": len(session.support),
        "flagged": [index for index, verdict in verdicts.items() if verdict is Verdict.SLIPPED],
        "unverified": [index for index, verdict in verdicts.items() if verdict is Verdict.UNKNOWN],
        "unsupported": sorted(burst for bursts in faults.values() for burst in bursts),
        "untrusted": [
            {"verdict": verdict.label, "advice": verdict.advice, "bursts": bursts}
            for verdict, bursts in faults.items()
        ],
        "largest_motion_px": motion_px,
        "largest_pattern_shift_px": pattern_shift_px,
        "leftover_frames": leftover_frames,
        "damaged": session.damage(),
    }


def _largest(shifts_px: Array) -> float | None:
    distances_px = np.linalg.norm(shifts_px, axis=-1)
    known = distances_px[np.isfinite(distances_px)]
    return float(known.max()) if known.size else None
