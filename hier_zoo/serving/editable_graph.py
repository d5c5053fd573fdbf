"""An ONNX model that is cheap to rewrite, however large its weights."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hier_zoo.serving.runtimes import open_onnx

LARGE_CONSTANT = 16_000


def count_uses(nodes: Iterable[onnx.NodeProto]) -> Counter[str]:
    """Counts how often each tensor is read, also within the bodies of branches and loops."""
    uses: Counter[str] = Counter()
    for node in nodes:
        uses.update(node.input)
        for attribute in node.attribute:
            uses.update(count_uses(attribute.g.node))
    return uses


class EditableGraph:
    """Takes over a model, and keeps its `constants` beside it. Inside it, every step would copy them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        del model.graph.initializer[:]

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        return list(self.model.graph.node)

    @property
    def batch_size(self) -> int | None:
        """The number of images that the graph takes, or None for any."""
        return self.model.graph.input[0].type.tensor_type.shape.dim[0].dim_value or None

    def replace_nodes(self, nodes: Sequence[onnx.NodeProto]) -> None:
        """Makes these the graph's nodes, and drops the constants that they do not read."""
        computed = {name for node in nodes for name in node.output}
        needed = count_uses(nodes).keys() - computed
        self.constants = {name: values for name, values in self.constants.items() if name in needed}
        graph = self.model.graph
        graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output))

    def compute_tensors(self, names: Sequence[str], images: np.ndarray) -> dict[str, np.ndarray]:
        """Runs the graph on each image, and returns those inner tensors, joined along their first axis."""
        large = {name: values for name, values in self.constants.items() if values.size >= LARGE_CONSTANT}
        model = self._assemble(as_inputs=large)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        run = open_onnx(model.SerializeToString())
        # A graph that insists on a larger batch gets copies of the image, and the first one counts.
        copies = self.batch_size or 1
        found = [run(np.stack([image] * copies), **large) for image in images]
        return {name: np.concatenate([np.split(each[name], copies)[0] for each in found]) for name in names}

    def serialize(self) -> bytes:
        return self._assemble(as_inputs={}).SerializeToString()

    def _assemble(self, as_inputs: dict[str, np.ndarray]) -> onnx.ModelProto:
        model = copy.deepcopy(self.model)
        for name, values in self.constants.items():
            if name in as_inputs:
                kind = helper.np_dtype_to_tensor_dtype(values.dtype)
                model.graph.input.append(helper.make_tensor_value_info(name, kind, values.shape))
            else:
                model.graph.initializer.append(numpy_helper.from_array(values, name))
        return model


class GraphWriter:
    """Collects the nodes that will replace a graph's own."""

    def __init__(self, graph: EditableGraph, prefix: str) -> None:
        self.graph = graph
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operation: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Adds a node whose `inputs` are names or arrays, and returns the name of its output."""
        names = [entry if isinstance(entry, str) else self._add_constant(entry) for entry in inputs]
        output = output or f"{self.prefix}/node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, names, [output], **attributes))
        return output

    def _add_constant(self, values: Any) -> str:
        name = f"{self.prefix}/constant{len(self.graph.constants)}"
        self.graph.constants[name] = np.asarray(values)
        return name
