"""A running Micro-Manager, reached through pycromanager and made to look like the local core."""

import queue
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, cast

import numpy as np
from pymmcore_plus import CMMCorePlus

from deep2live.arrays import Array
from deep2live.errors import RigError
from deep2live.hardware.profile import Connection


def attach(connection: Connection) -> CMMCorePlus:
    try:
        import pycromanager
    except ImportError as error:
        raise RigError(
            "Attaching needs pycromanager. Install deep2live's `attach` extra."
        ) from error
    return cast(CMMCorePlus, AttachedCore(pycromanager, connection))


class _Line:
    """One connection on a thread of its own, because a call hangs for ever if the server dies."""

    def __init__(self, open_core: Callable[[], Any], connection: Connection) -> None:
        self._timeout_s = connection.timeout_s
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = (
            queue.SimpleQueue()
        )
        self._unanswered: Future[Any] | None = None
        threading.Thread(target=self._serve, name="pycromanager", daemon=True).start()
        try:
            self.core = self.call(open_core)
        except Exception as error:
            self.close()
            raise RigError(
                f"No Micro-Manager answers on port {connection.port}. Start it, and tick "
                "Tools > Options > Run server on port."
            ) from error

    def _serve(self) -> None:
        for function, outcome in iter(self._calls.get, None):
            try:
                outcome.set_result(function())
            except Exception as error:  # the bridge raises plain Exception
                outcome.set_exception(RuntimeError(str(error)))

    def call(self, function: Callable[[], Any]) -> Any:
        """After a time-out, calls fail at once until Micro-Manager has answered that one."""
        if self._unanswered is not None and not self._unanswered.done():
            raise self._no_answer()
        outcome: Future[Any] = Future()
        self._calls.put((function, outcome))
        try:
            return outcome.result(self._timeout_s)
        except TimeoutError as error:
            self._unanswered = outcome
            raise self._no_answer() from error

    def _no_answer(self) -> RigError:
        return RigError(
            f"Micro-Manager gave no answer in {self._timeout_s:g} s. Try again, and restart it "
            "if it stays silent."
        )

    def close(self) -> None:
        self._calls.put(None)


class AttachedCore:
    def __init__(self, pycromanager: Any, connection: Connection) -> None:
        self._pycromanager = pycromanager
        self._port = port = connection.port
        self._line = _Line(lambda: pycromanager.Core(port=port), connection)
        # Cores on one socket share a lock and a server thread, so the shutter would queue there.
        self._shutter_line = _Line(
            lambda: pycromanager.Core(port=port, new_socket=True), connection
        )
        self._java = not hasattr(self._line.core, "TaggedImage")
        if self._java:  # it would add every device's state to every frame
            self.setIncludeSystemStateCache(False)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
        line = self._shutter_line if name == "setShutterOpen" else self._line

        def invoke(*arguments: Any) -> Any:
            return _from_java(getattr(line.core, snake)(*map(self._to_java, arguments)))

        return lambda *arguments: line.call(lambda: invoke(*arguments))

    def _to_java(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if self._java and isinstance(value, np.ndarray):
            return value.ravel()
        if self._java and isinstance(value, list):
            images = isinstance(value[0], bytes)
            kind = "java.util.ArrayList" if images else "mmcorej.StrVector"
            items = self._pycromanager.JavaObject(kind, port=self._port)
            for item in value:
                items.add(np.frombuffer(item, np.uint8) if images else item)
            return items
        return value

    def popNextImageAndMD(self) -> tuple[Array, dict[str, Any]]:  # noqa: N802
        image = self.popNextTaggedImage()
        return np.reshape(
            image.pix, (int(image.tags["Height"]), int(image.tags["Width"]))
        ), image.tags

    def getImage(self) -> Array:  # noqa: N802
        return np.reshape(
            self.__getattr__("getImage")(), (self.getImageHeight(), self.getImageWidth())
        )

    def unloadAllDevices(self) -> None:  # noqa: N802
        """Only detach: the devices belong to the running Micro-Manager."""
        self._line.close()
        self._shutter_line.close()


def _from_java(value: Any) -> Any:
    if hasattr(value, "swig_value"):  # an enumeration
        return value.swig_value()
    if callable(getattr(value, "size", None)):  # a vector
        return [value.get(index) for index in range(value.size())]
    if hasattr(value, "width") and hasattr(value, "x"):  # a rectangle
        return value.x, value.y, value.width, value.height
    return value
