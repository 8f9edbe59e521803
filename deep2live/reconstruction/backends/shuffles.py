"""A quicker pixel shuffle for ONNX Runtime, whose own moves one value at a time on one core."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from deep2live.reconstruction.backends import InputShape


def with_quick_shuffles(proto: onnx.ModelProto, shape: InputShape) -> onnx.ModelProto:
    """Shuffle along x and then along y, by transposes that each move a single axis."""
    graph = proto.graph
    for axis, size in zip(graph.input[0].type.tensor_type.shape.dim, (1, *shape), strict=True):
        axis.dim_value = size
    del graph.value_info[:]
    inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph.value_info
    shapes = {v.name: [axis.dim_value for axis in v.type.tensor_type.shape.dim] for v in inferred}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "DepthToSpace" and options.get("mode") == b"CRD":
            nodes += _shuffle(node, options["blocksize"], shapes[node.input[0]], graph)
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return proto


def _shuffle(
    node: onnx.NodeProto, factor: int, shape: list[int], graph: onnx.GraphProto
) -> list[onnx.NodeProto]:
    (source,), (target,), (height, width) = node.input, node.output, shape[2:]

    def reshape(before: str, after: str, sizes: list[int]) -> onnx.NodeProto:
        graph.initializer.append(
            numpy_helper.from_array(np.array(sizes, np.int64), f"{after}.shape")
        )
        return helper.make_node("Reshape", [before, f"{after}.shape"], [after])

    phases, paired, rows, woven = (f"{target}.{step}" for step in range(4))
    return [
        reshape(source, phases, [-1, factor, height * width]),
        helper.make_node("Transpose", [phases], [paired], perm=(0, 2, 1)),
        reshape(paired, rows, [-1, factor, height, width * factor]),
        helper.make_node("Transpose", [rows], [woven], perm=(0, 2, 1, 3)),
        reshape(woven, target, [1, -1, height * factor, width * factor]),
    ]
