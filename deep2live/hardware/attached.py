"""A running Micro-Manager, reached through pycromanager and made to look like the local core."""

import queue
import re
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
from pymmcore_plus import CMMCorePlus

from deep2live.arrays import Array
from deep2live.errors import RigError
from deep2live.extras import needs_extra
from deep2live.hardware.profile import Connection

_UNDONE = (
    "setProperty",
    "setExposure",
    "setROI",
    "clearROI",
    "setCameraDevice",
    "setAutoShutter",
    "setIncludeSystemStateCache",
)


def attach(connection: Connection) -> CMMCorePlus:
    with needs_extra("attach", "Attaching to Micro-Manager"):
        import pycromanager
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
                outcome.set_exception(RuntimeError(_message_of(error)))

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


def _message_of(error: Exception) -> str:
    """Java's errors come as their class, their message and then a long stack trace."""
    first_line = str(error).strip().partition("\n")[0].strip()
    return re.sub(r"^([\w$]+\.)+[\w$]+: ", "", first_line) or type(error).__name__


class _Socket:
    """The core's calls, with their arguments and results translated."""

    def __init__(self, pycromanager: Any, connection: Connection, **options: bool) -> None:
        self._pycromanager = pycromanager
        self._port = connection.port
        self._line = _Line(lambda: pycromanager.Core(port=connection.port, **options), connection)
        self.is_java = not hasattr(self._line.core, "TaggedImage")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()

        def invoke(*arguments: Any) -> Any:
            return _from_java(getattr(self._line.core, snake)(*map(self._to_java, arguments)))

        return lambda *arguments: self._line.call(lambda: invoke(*arguments))

    def close(self) -> None:
        self._line.close()

    def _to_java(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if self.is_java and isinstance(value, np.ndarray):
            return value.ravel()
        if self.is_java and isinstance(value, list):
            images = isinstance(value[0], bytes)
            kind = "java.util.ArrayList" if images else "mmcorej.StrVector"
            items = self._pycromanager.JavaObject(kind, port=self._port)
            for item in value:
                items.add(np.frombuffer(item, np.uint8) if images else item)
            return items
        return value


class AttachedCore:
    """Detaching undoes every setting, but for those made on a new socket, such as the light's."""

    def __init__(self, pycromanager: Any, connection: Connection) -> None:
        # Cores on one socket share a lock and a server thread, so the shutter would queue there.
        self._open_socket = partial(_Socket, pycromanager, connection, new_socket=True)
        self._main = _Socket(pycromanager, connection)
        self._sockets = [self._main]
        self._undo: dict[Hashable, Callable[[], None]] = {}
        self.setShutterOpen = self.on_new_socket().setShutterOpen

    def on_new_socket(self) -> Any:
        self._sockets.append(self._open_socket())
        return self._sockets[-1]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        call = self._main.__getattr__(name)
        if name not in _UNDONE:
            return call

        def remember_and_call(*arguments: Any) -> Any:
            with suppress(RuntimeError):  # what cannot be read cannot be put back
                self._remember(name, arguments)
            return call(*arguments)

        return remember_and_call

    def _remember(self, setter: str, arguments: tuple[Any, ...]) -> None:
        main, subject = self._main, arguments[:2] if setter == "setProperty" else ()
        if setter in ("setROI", "clearROI") or subject[1:] == ("Binning",):  # which resets it
            with suppress(RuntimeError):
                self._undo.setdefault("region", partial(main.setROI, *main.getROI()))
        if setter not in ("setROI", "clearROI") and (setter, subject) not in self._undo:
            before = getattr(main, setter.replace("set", "get", 1))(*subject)
            self._undo[setter, subject] = partial(getattr(main, setter), *subject, before)

    def prepare_for_frames(self) -> None:
        """Refuse, with nothing touched, a Micro-Manager that is acquiring."""
        if self.getCameraDevice() and self.isSequenceRunning():
            raise RigError("Micro-Manager is acquiring. Stop its Live view, and try again.")
        if self._main.is_java:  # it would add every device's state to every frame
            self.setIncludeSystemStateCache(False)

    @property
    def needs_region(self) -> bool:
        """The Java core reads the camera's region for every frame."""
        return self._main.is_java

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
        while self._undo:
            with suppress(RuntimeError, RigError):
                self._undo.popitem()[1]()
        for socket in self._sockets:
            socket.close()


def _from_java(value: Any) -> Any:
    if hasattr(value, "swig_value"):  # an enumeration
        return value.swig_value()
    if hasattr(value, "get_setting"):  # a preset
        settings = map(value.get_setting, range(value.size()))
        return [
            (s.get_device_label(), s.get_property_name(), s.get_property_value()) for s in settings
        ]
    if hasattr(value, "getSetting"):  # the same, from pycromanager's Python back end
        settings = map(value.getSetting, range(value.size()))
        return [(s.getDeviceLabel(), s.getPropertyName(), s.getPropertyValue()) for s in settings]
    if callable(getattr(value, "size", None)):  # a vector
        return [value.get(index) for index in range(value.size())]
    if hasattr(value, "width") and hasattr(value, "x"):  # a rectangle
        return value.x, value.y, value.width, value.height
    return value
