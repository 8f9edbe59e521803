"""Handing images to a user's code, which may be slow or fail, without touching the run."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator

from deep2live.acquisition.follower import LiveImage

_BACKLOG = 4  # a closed loop wants the present, so older images are dropped


class Feed:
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

    def serve(self, callback: Callable[[LiveImage], object]) -> None:
        for image in self:
            try:
                callback(image)
            except Exception:
                logging.getLogger("deep2live").exception("A subscriber failed; the run goes on.")
