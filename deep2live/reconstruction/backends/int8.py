"""Running a model's heaviest convolutions in 8 bits, which CPUs do two or three times as fast.

Only each convolution's own input and output are rounded. The sums that carry the image from
layer to layer stay in float32; rounding those too would show as mottle in the background.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from deep2live.arrays import Array
from deep2live.reconstruction.model_file import Int8Range, Model

# Seven bits, because processors without VNNI add pairs of products in 16 bits.
_WEIGHT_LEVELS = 63
_DOMAIN = "com.microsoft"  # has the convolution with channels last
_LAST = ".channels-last"


def with_int8(model: Model, proto: onnx.ModelProto) -> onnx.ModelProto:
    """Change `proto`, which is the model's graph."""
    weights = model.weights()
    graph, ranges = proto.graph, model.info.int8_ranges
    nodes: list[onnx.NodeProto] = []
    # Residual blocks keep their channels last from end to end. ONNX Runtime would transpose
    # around each convolution, and its cores would then keep handing each other the same memory.
    channels_last: set[str] = set()
    only_last: set[str] = set()
    for node in graph.node:
        is_rounded = node.op_type == "Conv" and node.input[1] in ranges
        if is_rounded or (node.op_type in ("Add", "Relu") and channels_last >= set(node.input)):
            if (source := node.input[0]) not in channels_last:
                nodes.append(_transpose(source, source + _LAST, (0, 2, 3, 1)))
            channels_last |= {source, *node.output}
            only_last |= set(node.output)
            inputs, outputs = (
                [name + _LAST for name in part] for part in (node.input, node.output)
            )
            nodes += (
                _rounded(node, weights, ranges[node.input[1]], graph)
                if is_rounded
                else [helper.make_node(node.op_type, inputs, outputs)]
            )
        else:
            for name in sorted(only_last.intersection(node.input)):
                only_last.remove(name)
                nodes.append(_transpose(name + _LAST, name, (0, 3, 1, 2)))
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    proto.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    return proto


def _transpose(source: str, target: str, axes: tuple[int, ...]) -> onnx.NodeProto:
    return helper.make_node("Transpose", [source], [target], perm=axes)


def _rounded(
    conv: onnx.NodeProto, weights: dict[str, Array], span: Int8Range, graph: onnx.GraphProto
) -> list[onnx.NodeProto]:
    source, name, bias = conv.input

    def constant(value: object, dtype: str) -> str:
        label = f"{name}.{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), label))
        return label

    def grid(low: float, high: float) -> tuple[str, str]:
        return constant((high - low) / 255, "f4"), constant(round(-255 * low / (high - low)), "u1")

    input_grid, output_grid = grid(*span.input), grid(*span.output)
    input_step = np.ptp(span.input) / 255
    filter_steps = abs(weights[name]).max(axis=(1, 2, 3)) / _WEIGHT_LEVELS + 1e-12
    filters = (
        constant(np.rint(weights[name] / filter_steps[:, None, None, None]), "i1"),
        constant(filter_steps, "f4"),
        constant(0 * filter_steps, "i1"),
    )
    offsets = constant(np.rint(weights[bias] / (filter_steps * input_step)), "i4")
    inputs = [f"{name}.in", *input_grid, *filters, *output_grid, offsets]
    rounded = helper.make_node("QLinearConv", inputs, [f"{name}.out"], domain=_DOMAIN)
    rounded.attribute.extend([*conv.attribute, helper.make_attribute("channels_last", 1)])
    return [
        helper.make_node("QuantizeLinear", [source + _LAST, *input_grid], [f"{name}.in"]),
        rounded,
        helper.make_node(
            "DequantizeLinear", [f"{name}.out", *output_grid], [conv.output[0] + _LAST]
        ),
    ]
