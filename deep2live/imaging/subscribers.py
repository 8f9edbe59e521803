"""Handing images or samples to a user's code, which may be slow or fail without harm to the run."""

import threading
from collections import deque
from collections.abc import Callable, Iterator

from deep2live.clock import now_s

_BACKLOG = 4  # a closed loop wants the present, so older items are dropped
_UNASKED_BYTES = 2**26  # kept for a loop that has not begun, and may never
_LAST_ITEM_S = 0.1  # how long a subscriber has to take the last item of a run
_RETURN_S = 2.0  # how long the end of a run waits for a call that is under way


class Inbox[Item]:
    """The newest items, for one reader. Until that begins, fewer of large ones are kept."""

    def __init__(self, backlog: int = _BACKLOG, item_bytes: int = 1) -> None:
        self._backlog = backlog
        self._items: deque[Item] = deque(maxlen=min(backlog, max(_UNASKED_BYTES // item_bytes, 1)))
        self._changed = threading.Condition()
        self._ended = False

    def put(self, item: Item) -> None:
        with self._changed:
            self._items.append(item)
            self._changed.notify()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()

    def __iter__(self) -> Iterator[Item]:
        with self._changed:
            self._items = deque(self._items, self._backlog)
        while True:
            with self._changed:
                while not (self._items or self._ended):
                    self._changed.wait(0.1)  # Windows delivers Ctrl-C only between waits
                if not self._items:
                    return
                item = self._items.popleft()
            yield item


class Subscribers[Item]:
    """Callbacks, each on a thread of its own. A late one could give a stimulus to no purpose."""

    def __init__(self, on_error: Callable[[Exception], None], backlog: int = _BACKLOG) -> None:
        self._on_error = on_error
        self._backlog = backlog
        self._inboxes: list[Inbox[Item]] = []
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._ending = False
        self._silenced = False

    def add(self, callback: Callable[[Item], object]) -> None:
        inbox = Inbox[Item](self._backlog)
        thread = threading.Thread(
            target=self._serve, args=(inbox, callback), name="subscriber", daemon=True
        )
        with self._lock:
            if not self._ending:
                thread.start()
                self._inboxes.append(inbox)
                self._threads.append(thread)

    def put(self, item: Item) -> None:
        for inbox in self._inboxes:
            inbox.put(item)

    def silence(self) -> None:
        """Begin no more calls. This takes no lock."""
        self._silenced = True

    def end(self) -> None:
        """There are no more items. Those that are not taken at once are dropped."""
        with self._lock:
            self._ending = True
        for inbox in self._inboxes:
            inbox.end()
        self._join(_LAST_ITEM_S)
        self.silence()

    def await_return(self) -> None:
        self._join(_RETURN_S)

    def _join(self, timeout_s: float) -> None:
        deadline_s = now_s() + timeout_s
        for thread in self._threads:
            thread.join(max(deadline_s - now_s(), 0))

    def _serve(self, inbox: Inbox[Item], callback: Callable[[Item], object]) -> None:
        for item in inbox:
            if self._silenced:
                return
            try:
                callback(item)
            except Exception as error:
                self._on_error(error)
