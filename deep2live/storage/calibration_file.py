"""A calibration on disk: the same small Zarr group alone and inside a session."""

from pathlib import Path

from deep2live.calibration.calibration import Calibration, Provenance
from deep2live.errors import InputError
from deep2live.files import require_new
from deep2live.storage.zarr_io import LazyArray, read_header, write_array, write_header, writing


def save_calibration(calibration: Calibration, path: str | Path) -> None:
    """Write a calibration to disk, for `--calibration` and `load_calibration`.

    Args:
        calibration: The calibration to write.
        path: A new folder, such as `cal.zarr`. One that exists is never overwritten.
    """
    path = Path(path)
    require_new(path)
    with writing(path):
        write_array(path / "patterns", ("pattern", "y", "x"), calibration.patterns)
        write_array(path / "dark", ("y", "x"), calibration.dark)
        # The header goes last, so a half-written calibration does not open.
        write_header(path, "calibration", calibration.provenance.model_dump(mode="json"))


def load_calibration(path: str | Path) -> Calibration:
    """Read a calibration from disk.

    Args:
        path: What `deep2live calibrate` wrote, or a session, which holds the calibration that it
            was recorded with.

    Returns:
        The patterns as the camera sees them, and its dark frame.
    """
    path = Path(path)
    header = read_header(path)
    if header["kind"] != "calibration":
        if not (path / "calibration").exists():
            raise InputError(f"{path} holds no calibration. Give one from `deep2live calibrate`.")
        return load_calibration(path / "calibration")
    patterns, dark = (LazyArray(path / name)[:] for name in ("patterns", "dark"))
    return Calibration(patterns, dark, Provenance.model_validate(header))
