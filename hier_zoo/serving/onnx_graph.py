"""From a function of Keras layers to an ONNX graph. Only the TensorFlow backend imports this."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from tf2onnx import tf_loader
from tf2onnx.tfonnx import process_tf_graph

from hier_zoo._runtime.variables import view_of
from hier_zoo.errors import InputError
from hier_zoo.serving.editable_graph import LARGE_CONSTANT, EditableGraph, count_uses
from hier_zoo.serving.runtimes import INPUT, open_onnx

OPSET = 18
Function = Callable[[Any], dict[str, Any]]


def convert(function: Function, model: keras.Model, batch_size: int | None = None) -> EditableGraph:
    """Converts a `function` of uint8 images, whose weights are the `model`'s. Any batch size by default."""
    graph = EditableGraph(_convert_without_weights(function, model, batch_size))
    weights = {f"weight{number}:0": view_of(weight) for number, weight in enumerate(model.weights)}
    # Simplifying copies the graph several times, so the large matrices join it afterwards.
    large = {name for name, values in weights.items() if values.ndim <= 3 and values.size >= LARGE_CONSTANT}
    _fill_in(graph, {name: values for name, values in weights.items() if name not in large})
    graph = _simplify(graph)
    _fill_in(graph, {name: values for name, values in weights.items() if name in large})
    return graph


def _fill_in(graph: EditableGraph, weights: dict[str, np.ndarray]) -> None:
    """Turns those inputs into constants. One that is only reshaped is stored in its new shape."""
    inputs, nodes = graph.model.graph.input, graph.nodes
    for entry in [entry for entry in inputs if entry.name in weights]:
        inputs.remove(entry)
    graph.constants |= weights
    uses = count_uses(nodes)
    kept = []
    for node in nodes:
        reshapes_weight = node.op_type == "Reshape" and node.input[0] in weights
        if reshapes_weight and uses[node.input[0]] == 1 and node.input[1] in graph.constants:
            graph.constants[node.output[0]] = weights[node.input[0]].reshape(graph.constants[node.input[1]])
        else:
            kept.append(node)
    graph.replace_nodes(kept)


def _convert_without_weights(
    function: Function, model: keras.Model, batch_size: int | None
) -> onnx.ModelProto:
    """Takes the weights as further inputs. As constants, tf2onnx would copy them for minutes."""

    def apply(images: Any, *weights: Any) -> dict[str, Any]:
        with keras.StatelessScope(list(zip(model.weights, weights, strict=True))):
            return function(images)

    specs = [tf.TensorSpec((batch_size, *model.input_shape[1:]), tf.uint8, INPUT)]
    specs += [tf.TensorSpec(w.shape, w.dtype, f"weight{number}") for number, w in enumerate(model.weights)]
    with _inlining_functions():
        traced = tf.function(apply, autograph=False).get_concrete_function(*specs)
    inputs = [tensor.name for tensor in traced.inputs[: len(specs)]]
    outputs = [tensor.name for tensor in traced.outputs]
    names = dict(zip([inputs[0], *outputs], [INPUT, *sorted(traced.structured_outputs)], strict=True))
    with tf.device("/cpu:0"):
        inlined = tf_loader.from_function(traced, inputs, outputs)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(inlined, name="")
        converted = process_tf_graph(
            graph,
            opset=OPSET,
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=names,
            custom_op_handlers={operation: (handler, []) for operation, handler in HANDLERS.items()},
        )
    converted.delete_unused_nodes(converted.outputs)
    return converted.make_model("hier_zoo")


@contextmanager
def _inlining_functions() -> Iterator[None]:
    """Keras wraps a grouped convolution in a function for XLA, which tf2onnx cannot open."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def _simplify(graph: EditableGraph) -> EditableGraph:
    """Folds constants and drops needless transposes. The basic level keeps to ONNX's standard operators."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "simplified.onnx")
        basic = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        open_onnx(graph.serialize(), graph_optimization_level=basic, optimized_model_filepath=str(path))
        simplified = onnx.load(path)
    if foreign := {node.op_type for node in simplified.graph.node if node.domain}:
        raise InputError(f"ONNX has no standard operator for {', '.join(sorted(foreign))}.")
    del simplified.opset_import[:]
    simplified.opset_import.add(version=OPSET)
    return EditableGraph(simplified)


def _convert_square(graph: Any, node: Any, *_: Any) -> None:
    """As a power, ONNX Runtime recognises the layer norm around it."""
    two = graph.make_const(f"{node.name}/two", np.array(2, np.float32))
    node.type = "Pow"
    graph.replace_inputs(node, [node.input[0], two.output[0]])


def _convert_erfc(graph: Any, node: Any, *_: Any) -> None:
    """ONNX lacks it. GELU's `erfc(-x * c)` becomes `erf(x / (1 / c)) + 1`, which the runtimes fuse."""
    [operand] = node.inputs
    factors = operand.inputs if operand.type == "Mul" else []
    negations = [factor for factor in factors if factor.type == "Neg"]
    constants = [factor for factor in factors if factor.is_const()]
    if negations and constants:
        inverse = np.asarray(1 / constants[0].get_tensor_value(as_list=False))
        divisor = graph.make_const(f"{node.name}/divisor", inverse)
        flipped = graph.make_node("Div", [negations[0].input[0], divisor.output[0]])
    else:
        flipped = graph.make_node("Neg", list(node.input))
    erf = graph.make_node("Erf", list(flipped.output))
    one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
    node.type = "Add"
    graph.replace_inputs(node, [erf.output[0], one.output[0]])


def _convert_segments(graph: Any, node: Any, *_: Any) -> None:
    """Scatters the rows of a table. tf2onnx's own way pads every segment to the longest."""
    rows, segments, count = node.input
    reduction, start = ("max", -np.inf) if node.type == "UnsortedSegmentMax" else ("add", 0)

    def add(operation: str, *inputs: str, **attributes: Any) -> str:
        return graph.make_node(operation, list(inputs), attributes).output[0]

    def constant(name: str, values: Any, dtype: type = np.int64) -> str:
        return graph.make_const(f"{node.name}/{name}", np.array(values, dtype)).output[0]

    length = add("Reshape", add("Cast", count, to=onnx.TensorProto.INT64), constant("one", [1]))
    shape = add("Concat", length, add("Shape", rows, start=1), axis=0)
    blank = add("Expand", constant("start", start, np.float32), shape)
    targets = add("Expand", add("Reshape", segments, constant("column", [-1, 1])), add("Shape", rows))
    node.type = "ScatterElements"
    node.set_attr("reduction", reduction)
    graph.replace_inputs(node, [blank, targets, rows])


HANDLERS = {
    "Square": _convert_square,
    "Erfc": _convert_erfc,
    "UnsortedSegmentSum": _convert_segments,
    "UnsortedSegmentMax": _convert_segments,
}
