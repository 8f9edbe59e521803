"""Reading a Micro-Manager .cfg without loading it, and cutting it down to a few devices."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from deep2live.errors import RigError

MOCK_LIBRARY = "deep2live.hardware.mock"
SHUTDOWN_PRESET = ("System", "Shutdown")
_PYTHON_MARK = "#py "
_STARTUP = ["ConfigGroup", "System", "Startup"]
_SHUTDOWN = ["ConfigGroup", *SHUTDOWN_PRESET]
_INITIALISE = ["Property", "Core", "Initialize", "1"]
_LOADING = ("Device", "pyDevice")
_NAMING_FIELDS = {
    b"Device": slice(1, 2),
    b"Label": slice(3, 4),
    b"ConfigGroup": slice(1, 3),
    b"ConfigPixelSize": slice(1, 2),
}


def readable(raw: bytes) -> str:
    """Micro-Manager keeps bytes as they came: UTF-8, or else a Western Windows PC's code page."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


@dataclass(frozen=True)
class ConfigFile:
    """The names that it gives are in UTF-8. An adapter's own names and values keep their bytes."""

    content: bytes

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise RigError(f"{path} does not exist. Correct `config` in the rig profile.")
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
        rows = [line.split(b",") for line in lines]
        # Python devices are loaded from text, so then every field has to be UTF-8.
        as_text = cls(b"\n".join(lines)).has_python_devices
        given = {name for row in rows for name in row[_NAMING_FIELDS.get(row[0], slice(0))]}
        rows = [[readable(f).encode() if as_text or f in given else f for f in row] for row in rows]
        return cls(b"".join(b",".join(row) + b"\n" for row in rows))

    @property
    def has_python_devices(self) -> bool:
        return b"\n" + _PYTHON_MARK.encode() in b"\n" + self.content

    @property
    def libraries(self) -> dict[str, str]:
        """Each device's adapter or Python module, by its label."""
        return {f[1]: f[2] for _, f in self._commands() if f[0] in _LOADING and len(f) > 3}

    @property
    def adapters(self) -> set[str]:
        return {f[2] for _, f in self._commands() if f[0] == "Device" and len(f) > 2}

    @property
    def shutdown_devices(self) -> set[str]:
        return {f[3] for _, f in self._commands() if f[:3] == _SHUTDOWN and len(f) > 3} - {"Core"}

    def identity(self, label: str) -> list[list[str]]:
        """What tells a device from another of its kind, whatever it is labelled: a port, say."""
        found = []
        for _, fields in self._commands():
            if fields == _INITIALISE:
                break
            if fields[0] in (*_LOADING, "Property") and fields[1] == label:
                found.append(fields[2:])
        return sorted(found)

    def only(self, labels: Iterable[str]) -> ConfigFile:
        """These devices and those that they work through, with nothing switched on at start-up."""
        kept = self._with_helpers(set(labels))
        lines = []
        for line, fields in self._commands():
            own = fields[0] in (*_LOADING, "Property", "Parent", "Label", "Delay")
            preset = fields[:3] == _SHUTDOWN or self._is_wiring(fields)
            if (
                fields == _INITIALISE
                or (own and fields[1] in kept)
                or (preset and fields[3] in kept)
            ):
                lines.append(line)
        return ConfigFile(b"\n".join(lines) + b"\n")

    def _with_helpers(self, labels: set[str]) -> set[str]:
        """Add hubs, ports and the devices behind a virtual one. All are named in a value."""
        named = {
            fields[-1]
            for _, fields in self._commands()
            if (fields[0] in ("Parent", "Property") and fields[1] in labels)
            or (self._is_wiring(fields) and fields[3] in labels)
        }
        more = (named & set(self.libraries)) - labels
        return self._with_helpers(labels | more) if more else labels

    def _is_wiring(self, fields: list[str]) -> bool:
        """The Startup preset is where a virtual shutter is told which real devices to drive."""
        if fields[:3] != _STARTUP or len(fields) < 6:
            return False
        return self.libraries.get(fields[3]) == "Utilities" and fields[4] != "State"

    def _commands(self) -> list[tuple[bytes, list[str]]]:
        commands = []
        for line in self.content.splitlines():
            text = line.decode(errors="surrogateescape").strip().removeprefix(_PYTHON_MARK)
            if "," in text and not text.startswith("#"):
                commands.append((line, text.strip().split(",")))
        return commands
