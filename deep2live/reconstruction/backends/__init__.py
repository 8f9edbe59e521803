"""Choosing where the network runs. Each back end is built for one input shape."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import numpy as np

from deep2live.arrays import Floats
from deep2live.errors import BackendError, InputError
from deep2live.extras import how_to_install
from deep2live.reconstruction.backends import driver
from deep2live.reconstruction.backends.driver import gpu_name as gpu_name
from deep2live.reconstruction.model_file import Model

type InputShape = tuple[int, ...]
# There is no batch axis, and the outputs lie along the first. They are valid until the next call.
type Network = Callable[[Floats], Floats]

CPU = "onnxruntime"
_GPU_REMEDIES = {
    "tensorrt": how_to_install("gpu"),
    "torch-cuda": "Install a CUDA build of torch.",
}
NAMES = ("auto", *_GPU_REMEDIES, CPU)
_MODULES = {"tensorrt": "tensor_rt", "torch-cuda": "torch_cuda", CPU: "onnx_cpu"}
_MAX_RELATIVE_ERROR = 0.02


class Choice(NamedTuple):
    network: Network
    name: str
    note: str  # why a better back end is not in use; empty if there is none


def choose(
    model: Model, shape: InputShape, requested: str = "auto", *, warm_up: bool = True
) -> Choice:
    """A back end that is asked for by name either runs or raises."""
    if requested not in NAMES:
        raise InputError(
            f"There is no back end called {requested!r}. Choose from {', '.join(NAMES)}."
        )
    gpu = gpu_name()
    if requested in _GPU_REMEDIES:
        if gpu is None:
            raise BackendError(
                f"{requested} needs an NVIDIA GPU and its driver, and none was found. "
                f"Install the driver, or choose {CPU}."
            )
        return Choice(_checked(requested, model, shape), requested, "")
    reasons: list[str] = []
    if gpu is not None and requested == "auto":
        for name in _GPU_REMEDIES:
            try:
                return Choice(_checked(name, model, shape), name, " ".join(reasons))
            except BackendError as error:
                reasons.append(str(error))
    note = f"The {gpu} is not in use. {' '.join(reasons) or f'{CPU} was asked for.'}" if gpu else ""
    network = _open(CPU, model, shape)
    if warm_up:
        network(np.zeros(shape, np.float32))
    return Choice(network, CPU, note)


def _open(name: str, model: Model, shape: InputShape) -> Network:
    try:
        module = import_module(f"{__name__}.{_MODULES[name]}")
    except ModuleNotFoundError:
        raise
    except (ImportError, OSError) as error:  # it is installed, but one of its DLLs does not load
        raise BackendError(
            f"{name} cannot be loaded ({error}). Install it again, and on Windows Microsoft's "
            "Visual C++ Redistributable too."
        ) from error
    network: Network = module.Runner(model, shape)
    return network


def _checked(name: str, model: Model, shape: InputShape) -> Network:
    """Open a GPU back end, and refuse it unless it agrees with the CPU."""
    # Two probes, because a badly captured CUDA graph repeats its first answer.
    probes = np.random.default_rng(0).random((2, *shape), np.float32)
    try:
        # Asked first, because a library may end the process over a driver that is too old.
        if name == "tensorrt" and (problem := driver.driver_problem(driver.tensorrt_cuda_major())):
            raise RuntimeError(problem)
        network = _open(name, model, shape)
        results = np.array([network(probe).copy() for probe in probes])
    except ImportError as error:
        raise BackendError(f"{name} cannot be loaded ({error}). {_GPU_REMEDIES[name]}") from error
    except BackendError:
        raise
    except Exception as error:  # a library that does not fit its driver can raise anything
        raise BackendError(
            f"{name} failed: {error}. Update the NVIDIA driver, or choose another back end."
        ) from error
    expected = np.array(list(map(_open(CPU, model.in_float32(), shape), probes)))
    # Each output by itself, or a large one would hide the other's error.
    axes = (0, *range(2, results.ndim))
    error_share = np.sqrt(
        ((results - expected) ** 2).sum(axes) / ((expected**2).sum(axes) + 1e-12)
    ).max()
    if not error_share < _MAX_RELATIVE_ERROR:
        raise BackendError(
            f"{name} differs from the CPU result by {error_share:.1%}. "
            "Update the NVIDIA driver, or choose another back end."
        )
    return network
