"""Writing a model file, from a trained network or from a checkpoint of the DEEP² authors."""

import logging
import pickle
import warnings
from pathlib import Path

import onnx
import onnxscript.optimizer
import torch
from torch import nn

from deep2live import networks
from deep2live.errors import InputError
from deep2live.files import replacing
from deep2live.reconstruction.model_file import METADATA_KEY, ModelInfo


def save_model(network: nn.Module, info: ModelInfo, path: Path) -> None:
    network = network.to(memory_format=torch.contiguous_format).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    shape = [1] + [info.input_channels] * (len(info.free_axes) + 1)
    for axis, size in zip(info.free_axes.values(), (64, 96, 32), strict=False):
        shape[axis] = size
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's own deprecations
        program = torch.onnx.export(
            network,
            (torch.zeros(shape),),
            input_names=["input"],
            output_names=["image"],
            dynamic_shapes=({len(shape) + axis: name for name, axis in info.free_axes.items()},),
            opset_version=18,
            optimize=False,  # it would fold batch norm away, and torch needs every weight back
            verbose=False,
        )
    assert program is not None
    onnxscript.optimizer.inline(program.model)
    weights = networks.learnt_tensors(network)
    onnxscript.optimizer.fold_constants(
        program.model,
        onnx_shape_inference=True,
        input_size_limit=4,
        should_fold=lambda node: (
            False if any(i and i.name in weights for i in node.inputs) else None
        ),
    )
    onnxscript.optimizer.remove_unused_nodes(program.model)
    proto = program.model_proto
    graph = proto.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with this computer's paths in them
    onnx.helper.set_model_props(proto, {METADATA_KEY: info.model_dump_json()})
    with replacing(path) as scratch:
        scratch.write_bytes(proto.SerializeToString())


def import_checkpoint(checkpoint: Path, path: Path) -> None:
    """Convert a state dict of the paper's network. Layers are matched by order and size."""
    refusal = InputError(
        f"{checkpoint} is not a state dict of the DEEP² network. Give a file that was written "
        "by torch.save(model.state_dict(), ...)."
    )
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        theirs = [tensor for tensor in state.values() if tensor.is_floating_point()]
        pattern_count = theirs[0].shape[1]
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, LookupError) as error:
        raise refusal from error
    for architecture in ("paper", "plain"):
        network = networks.build(architecture, pattern_count)
        ours = list(networks.learnt_tensors(network).values())
        # Their channel gates are linear layers, where ours are 1 x 1 convolutions.
        if [t.squeeze().shape for t in ours] == [t.squeeze().shape for t in theirs]:
            for target, source in zip(ours, theirs, strict=True):
                target.copy_(source.reshape(target.shape))
            made_by = {"imported_from": checkpoint.name}
            info = ModelInfo(
                architecture=architecture, input_channels=pattern_count, made_by=made_by
            )
            save_model(network, info, path)
            return
    raise refusal
