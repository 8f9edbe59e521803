"""ONNX Runtime on the CPU."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library is first imported

import onnxruntime

from deep2live.arrays import Floats
from deep2live.reconstruction.backends import InputShape
from deep2live.reconstruction.backends.int8 import with_int8
from deep2live.reconstruction.backends.shuffles import with_quick_shuffles
from deep2live.reconstruction.model_file import Model


class Runner:
    def __init__(self, model: Model, shape: InputShape) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        for name, axis in model.info.free_axes.items():
            options.add_free_dimension_override_by_name(name, shape[axis])
        # A second, planned copy of every buffer would add 400 MB for a z-stack, and save no time.
        options.enable_mem_pattern = False
        # Keeping each buffer for a later layer of its size would add 150 MB at 2048 x 2048.
        options.enable_mem_reuse = model.info.takes_stacks
        # Workers that spin as they wait would take a core from capture and recording.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Smaller tasks, so that a core which is busy with other work holds up less.
        options.add_session_config_entry("session.dynamic_block_base", "4")
        content = model.content
        if model.info.int8_ranges:
            content = with_int8(
                model, with_quick_shuffles(model.graph(), shape)
            ).SerializeToString()
        self._session = onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, inputs: Floats) -> Floats:
        image: Floats = self._session.run(None, {"input": inputs[None]})[0][0]
        return image
