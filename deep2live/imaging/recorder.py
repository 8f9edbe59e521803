"""The reader that never loses a frame: from the ring to a session."""

import logging
import math
import threading
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from deep2live import windows
from deep2live.clock import now_s
from deep2live.errors import HeldError, ImageError
from deep2live.imaging.follower import LiveImage
from deep2live.imaging.journal import Journal
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.ring import Hold, Ring
from deep2live.imaging.session_images import SessionImages
from deep2live.offline.measure import store_measurements
from deep2live.storage import annotations
from deep2live.storage.annotations import Annotations, Event
from deep2live.storage.session import open_session
from deep2live.storage.session_writer import CLOSING_PATIENCE_S, SessionWriter

_MAX_BATCH = 16
# How long a frame may wait in the ring for the rest of its file. A crash loses it until then.
_GATHER_S = 0.6
_LOOK_EVERY_S = 0.25
_ANNOTATE_EVERY_S = 0.5
_WARN_OF_HOLD_S = 10
_LAST_IMAGES_S = 1.5  # of the 5 s that Windows gives a program to close in


class Owner(Protocol):
    """The run's supervisor, as a recorder sees it."""

    journal: Journal
    analysis: LiveAnalysis
    error: Exception | None

    def fail(self, error: Exception) -> None: ...

    def warn(self, fact: str, error: Exception) -> None: ...


class Recorder:
    """Records the bursts from `hold` on; or only `chosen` ones, for one position of a plan."""

    def __init__(
        self,
        owner: Owner,
        ring: Ring,
        hold: Hold,
        writer: SessionWriter,
        images: SessionImages,
        events: Sequence[Event],
        chosen: Sequence[int] | None,
    ) -> None:
        self._owner = owner
        self._ring = ring
        self._hold = hold
        self.writer = writer
        self._images = images
        self._events = list(events)
        self._chosen = None if chosen is None else {burst: i for i, burst in enumerate(chosen)}
        self._first = hold.burst
        self._end = math.inf
        self._annotations = Annotations()
        self._has_reference = False
        self._caught_up_s = now_s()
        self._recording_ended = threading.Event()
        self.active = True  # until the last burst has left the ring
        self.image_error: ImageError | None = None
        # Started before the light is, because Python starts no threads while it exits.
        self._image_thread = threading.Thread(target=images.run, name="images", daemon=True)
        self._notes_thread = threading.Thread(target=self._keep_notes, name="notes", daemon=True)
        self.thread = threading.Thread(target=self._run, name="recorder", daemon=True)

    def start(self) -> None:
        self._image_thread.start()
        self._notes_thread.start()
        self.thread.start()

    def offer(self, image: LiveImage) -> None:
        if (index := self._index_of(image.burst)) is not None:
            self._images.offer(index, image.result)

    def mark(self, event: Event) -> None:
        self._events.append(event)

    def finish(self) -> None:
        """End with the burst that is being captured now."""
        with self._ring.changed:
            self._end = min(self._end, self._ring.burst_count + 1)

    def _run(self) -> None:
        owner = self._owner
        with owner.journal.copied_into(self.writer.path):
            owner.journal.note(f"Recording to {self.writer.path}.")
            try:
                self._record()
            except Exception as error:
                owner.fail(error)  # the light goes off before the slow tidying below
            finally:
                self._ring.release(self._hold)
                self.active = False
            self._await_held_files()
            self._recording_ended.set()
            self._notes_thread.join()
            self._annotate()
            self._complete_images()
            # The session's log ends here, since the list of parts covers it.
            owner.journal.note(f"Closed {self.writer.path}: {self.writer.burst_count} bursts.")
        try:
            self.writer.close(_text(owner.error), _text(self.image_error))
            owner.analysis.stored_cells.make_for(self.writer.path)
        except Exception as error:
            owner.fail(error)

    def _index_of(self, burst: int) -> int | None:
        if not self._first <= burst < self._end:
            return None
        return burst - self._first if self._chosen is None else self._chosen.get(burst)

    def _record(self) -> None:
        ring, hold = self._ring, self._hold
        while hold.burst < self._end:
            batch, ended = self._next_batch()
            if own := [burst for burst in batch if self._index_of(burst) is not None]:
                records = [record for burst in own if (record := ring.record(burst))]
                self.writer.append(records, [ring.view(burst)[0] for burst in own])
            ring.advance(hold, len(batch))
            self._catch_up(patience_s=0)
            if ended and not batch:
                frames, facts = ring.view(hold.burst)
                count = min(ring.frame_count - hold.burst * ring.burst_length, ring.burst_length)
                if count and self._index_of(hold.burst) is not None:
                    self.writer.keep_leftover(frames[:count], facts["pattern"][:count])
                return

    def _next_batch(self) -> tuple[range, bool]:
        """The bursts to write now, and whether they were taken after the last had been checked."""
        ring, first = self._ring, self._hold.burst
        with ring.changed:
            ring.changed.wait_for(
                lambda: ring.checked_count > first or ring.checking_ended, _LOOK_EVERY_S
            )
            if (record := ring.record(first)) is not None:
                age_s = float(np.nan_to_num(record.time_s[-1] - record.time_s[0]))
                ring.changed.wait_for(self._is_worth_writing, _GATHER_S - age_s)
            ended, waiting = ring.checking_ended, self._waiting()
        # Whole files, if there are any: the bursts after them wait for the rest of theirs.
        file_ends = [count for count, burst in enumerate(waiting, 1) if self._ends_a_file(burst)]
        count = max((end for end in file_ends if end <= _MAX_BATCH), default=None)
        return waiting[: count or next(iter(file_ends), None)], ended

    def _waiting(self) -> range:
        return range(self._hold.burst, int(min(self._ring.checked_count, self._end)))

    def _is_worth_writing(self) -> bool:
        waiting, ring = self._waiting(), self._ring
        is_pressed = 2 * len(waiting) >= ring.frames.capacity_bursts
        is_over = ring.checking_ended or waiting.stop >= self._end
        return is_pressed or is_over or any(map(self._ends_a_file, waiting))

    def _ends_a_file(self, burst: int) -> bool:
        """Another position's burst counts too, since the file will not grow for a while."""
        index = self._index_of(burst)
        return index is None or self.writer.ends_a_file(index)

    def _catch_up(self, patience_s: float) -> bool:
        """Write what was kept back while another program held a file. Whether all is written."""
        try:
            self.writer.catch_up(patience_s)
        except HeldError as error:
            if now_s() - self._caught_up_s > _WARN_OF_HOLD_S:
                self._owner.warn("The session is waiting for a file", error)
            return False
        finally:
            self._images.notice_bursts()
        self._caught_up_s = now_s()
        return True

    def _await_held_files(self) -> None:
        try:
            if not self._catch_up(_WARN_OF_HOLD_S):
                self.writer.catch_up(CLOSING_PATIENCE_S)
        except Exception as error:
            self._owner.fail(error)

    def _keep_notes(self) -> None:
        """On a thread of its own, so that neither many events nor a held file delay a frame."""
        self._annotate()
        while not self._recording_ended.wait(_ANNOTATE_EVERY_S):
            self._annotate()

    def _annotate(self) -> None:
        """Written as they change, so that a crash loses none."""
        analysis, info = self._owner.analysis, self.writer.info
        estimator = analysis.estimator
        one_plane = self._chosen is None and info.plane_count == 1
        refer = one_plane and analysis.correct_motion and not self._has_reference
        try:
            now = analysis.annotations(self._events)
            if estimator is not None and refer and estimator.reference.shape == info.shape:
                annotations.write_annotations(self.writer.path, now)
                annotations.write_reference(self.writer.path, estimator.reference)
                self._has_reference = True
            elif now != self._annotations:
                annotations.write_annotations(self.writer.path, now)
            self._annotations = now
        except Exception as error:  # it is tried again
            self._owner.warn("The notes, events and regions could not be stored", error)
            if threading.current_thread() is self.thread:  # that was the last try
                self._note_lack("notes, events and regions", error)

    def _complete_images(self) -> None:
        self._images.notice_end()
        while self._image_thread.is_alive() and windows.closing_for_s() < _LAST_IMAGES_S:
            self._image_thread.join(0.05)
        if self._image_thread.is_alive():
            self.writer.refuse_more_images()
            self._note_lack("images", TimeoutError("Windows was closing the program"))
        elif self._images.failure is not None:
            self._note_lack("images", self._images.failure)
        if windows.closing_for_s() >= 0:  # traces that are not stored are measured on reading
            return
        try:
            store_measurements(open_session(self.writer.path))
        except Exception as error:
            self._note_lack("traces", error)

    def _note_lack(self, what: str, error: Exception) -> None:
        self._owner.journal.log(logging.INFO, f"The {what} are incomplete.", error)
        self.image_error = self.image_error or ImageError(
            f"The raw frames are in {self.writer.path}, but its {what} are incomplete "
            f"({error!r}). `deep2live reconstruct` makes images and traces again."
        )


def _text(error: Exception | None) -> str | None:
    return None if error is None else str(error) or repr(error)
