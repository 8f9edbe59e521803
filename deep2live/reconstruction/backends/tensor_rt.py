"""TensorRT on an NVIDIA GPU: pinned buffers, one stream and a CUDA graph."""

import ctypes
import math
import weakref
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import runtime as cuda

from deep2live.arrays import Floats
from deep2live.reconstruction.backends import InputShape
from deep2live.reconstruction.backends.tensor_rt_engine import IS_RTX, LOGGER, cached_engine, trt
from deep2live.reconstruction.model_file import Model


def _checked(result: tuple[Any, ...]) -> Any:
    """cuda-bindings returns a status first and never raises."""
    if result[0] != cuda.cudaError_t.cudaSuccess:
        raise RuntimeError(f"CUDA reported {result[0].name}")
    return result[-1]


def _required(result: Any, action: str) -> Any:
    if result is None or result is False:
        raise RuntimeError(f"it could not {action}")
    return result


class Runner:
    def __init__(self, model: Model, shape: InputShape) -> None:
        self._resources = ExitStack()
        # At exit the CUDA runtime may be gone already, and the driver frees everything anyway.
        weakref.finalize(self, self._resources.close).atexit = False
        gpu = _checked(cuda.cudaGetDeviceProperties(0))
        plan = cached_engine(model, shape, str(gpu.name), 10 * gpu.major + gpu.minor)
        self._runtime = trt.Runtime(LOGGER)
        self._engine = _required(self._runtime.deserialize_cuda_engine(plan), "load its engine")
        if IS_RTX:  # it compiles kernels while it runs, so it has to capture the graph itself
            self._config = self._engine.create_runtime_config()
            self._config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            context = self._engine.create_execution_context(self._config)
        else:
            context = self._engine.create_execution_context()
        self._context = _required(context, "create an execution context")
        self._stream = _checked(cuda.cudaStreamCreate())
        self._resources.callback(cuda.cudaStreamDestroy, self._stream)
        self._input, self._device_input = self._allocate("input")
        self._image, self._device_image = self._allocate("image")

        self._graph = None
        self(np.zeros(shape, np.float32))  # the first run allocates, which a capture forbids
        if not IS_RTX:
            mode = cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
            _checked(cuda.cudaStreamBeginCapture(self._stream, mode))
            self._enqueue()
            captured = _checked(cuda.cudaStreamEndCapture(self._stream))
            self._resources.callback(cuda.cudaGraphDestroy, captured)
            self._graph = _checked(cuda.cudaGraphInstantiate(captured, 0))
            self._resources.callback(cuda.cudaGraphExecDestroy, self._graph)

    def _allocate(self, tensor: str) -> tuple[Floats, int]:
        shape = tuple(self._engine.get_tensor_shape(tensor))
        count = math.prod(shape)
        host = _checked(cuda.cudaMallocHost(4 * count))
        self._resources.callback(cuda.cudaFreeHost, host)
        device = _checked(cuda.cudaMalloc(4 * count))
        self._resources.callback(cuda.cudaFree, device)
        _required(self._context.set_tensor_address(tensor, device), f"bind its {tensor}")
        pinned = np.ctypeslib.as_array((ctypes.c_float * count).from_address(host))
        return pinned.reshape(shape), device

    def _copy(self, target: int, source: int, byte_count: int) -> None:
        direction = cuda.cudaMemcpyKind.cudaMemcpyDefault
        _checked(cuda.cudaMemcpyAsync(target, source, byte_count, direction, self._stream))

    def _enqueue(self) -> None:
        self._copy(self._device_input, self._input.ctypes.data, self._input.nbytes)
        _required(self._context.execute_async_v3(int(self._stream)), "run its engine")
        self._copy(self._image.ctypes.data, self._device_image, self._image.nbytes)

    def __call__(self, inputs: Floats) -> Floats:
        self._input[0] = inputs
        if self._graph is None:
            self._enqueue()
        else:
            _checked(cuda.cudaGraphLaunch(self._graph, self._stream))
        _checked(cuda.cudaStreamSynchronize(self._stream))
        image: Floats = self._image[0]
        return image
