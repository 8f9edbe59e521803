"""The NVIDIA card and its driver, as the driver itself reports them."""

import re
from collections.abc import Callable
from importlib.metadata import distributions

import pynvml

_OLDEST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version


def gpu_name() -> str | None:
    return _ask(lambda: pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0)))


def driver_version() -> str | None:
    return _ask(pynvml.nvmlSystemGetDriverVersion)


def tensorrt_cuda_major() -> int | None:
    """The CUDA that the installed TensorRT was built for. Only its package's name tells."""
    names = " ".join(package.name or "" for package in distributions())
    found = re.findall(r"\btensorrt(?:[-_]rtx)?[-_]cu(\d+)", names)
    return min(map(int, found), default=None)


def driver_problem(cuda_major: int | None) -> str | None:
    """Why a library that was built for that CUDA cannot work here, if the driver is too old."""
    needed, present = _OLDEST_DRIVERS.get(cuda_major or 0), driver_version()
    if needed is None or present is None or int(present.split(".")[0]) >= needed:
        return None
    return (
        f"it is built for CUDA {cuda_major}, which needs NVIDIA driver {needed} or newer, and this "
        f"PC has {present}"
    )


def _ask(question: Callable[[], object]) -> str | None:
    try:
        pynvml.nvmlInit()
        try:
            return str(question())
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError, OSError:
        return None
