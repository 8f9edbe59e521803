"""Handing images to a user's code, which may be slow or fail, without touching the run."""

import threading
from collections import deque
from collections.abc import Callable, Iterator

from deep2live.clock import now_s
from deep2live.imaging.follower import LiveImage

_BACKLOG = 4  # a closed loop wants the present, so older images are dropped
_LAST_IMAGE_S = 0.1  # how long a subscriber has to take the last image of a run
_RETURN_S = 2.0  # how long the end of a run waits for a call that is under way


class Inbox:
    """The newest images, for one reader."""

    def __init__(self) -> None:
        self._images: deque[LiveImage] = deque(maxlen=_BACKLOG)
        self._changed = threading.Condition()
        self._ended = False

    def put(self, image: LiveImage) -> None:
        with self._changed:
            self._images.append(image)
            self._changed.notify()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()

    def __iter__(self) -> Iterator[LiveImage]:
        while True:
            with self._changed:
                while not (self._images or self._ended):
                    self._changed.wait(0.1)  # Windows delivers Ctrl-C only between waits
                if not self._images:
                    return
                image = self._images.popleft()
            yield image


class Subscribers:
    """Callbacks, each on a thread of its own. A late one could give a stimulus to no purpose."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._inboxes: list[Inbox] = []
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._ending = False
        self._silenced = False

    def add(self, callback: Callable[[LiveImage], object]) -> None:
        inbox = Inbox()
        thread = threading.Thread(
            target=self._serve, args=(inbox, callback), name="subscriber", daemon=True
        )
        with self._lock:
            if not self._ending:
                thread.start()
                self._inboxes.append(inbox)
                self._threads.append(thread)

    def put(self, image: LiveImage) -> None:
        for inbox in self._inboxes:
            inbox.put(image)

    def silence(self) -> None:
        """Begin no more calls. This takes no lock."""
        self._silenced = True

    def end(self) -> None:
        """There are no more images. Those that are not taken at once are dropped."""
        with self._lock:
            self._ending = True
        for inbox in self._inboxes:
            inbox.end()
        self._join(_LAST_IMAGE_S)
        self.silence()

    def await_return(self) -> None:
        self._join(_RETURN_S)

    def _join(self, timeout_s: float) -> None:
        deadline_s = now_s() + timeout_s
        for thread in self._threads:
            thread.join(max(deadline_s - now_s(), 0))

    def _serve(self, inbox: Inbox, callback: Callable[[LiveImage], object]) -> None:
        for image in inbox:
            if self._silenced:
                return
            try:
                callback(image)
            except Exception as error:
                self._on_error(error)
