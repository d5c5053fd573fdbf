"""Rewriting an ONNX graph so that its large matrix products run in int8.

Transformers have a few tokens and channels that are far larger than the rest, so one scale for a whole
tensor, as in ONNX Runtime's own quantiser, ruins their features. Here each token gets its own scale as
the graph runs, and the large channels are first evened out against the weights (SmoothQuant, Xiao et
al. 2023). No image's result depends on its batch.
"""

from collections import defaultdict

import numpy as np
import onnx
from onnx import helper

from hier_zoo.data.pixels import make_test_images
from hier_zoo.serving.editable_graph import EditableGraph, GraphWriter

LARGEST_CODE = 127
SMALLEST_SIDE = 128
FEWEST_SHRUNK_WEIGHTS = 4096
# Rounding in these layers alone would double the error of the features, and save little time.
EXACT_LAYERS = ("/embedding/", "/pooling/")
SAMPLE_IMAGES = 2
# The code for 0, in values of both signs and in those that an activation left mostly positive.
MIDDLE_ZERO, LOW_ZERO = 128, 32
TINY = np.float32(1e-12)


def round_products(graph: EditableGraph, image_shape: tuple[int, ...], portable: bool) -> None:
    """Makes the products of many tokens with a large kernel int8, in place.

    Only a `portable` graph also computes correctly on an x86 CPU without VNNI.
    """
    # By their left operand, which query, key and value share.
    products: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.nodes:
        if _is_large_product(node, graph):
            products[node.input[0]].append(node)
    samples = _sample_operands(graph, list(products), image_shape) if products else {}
    # With one row an image, a product is a small part of the work.
    products = {name: nodes for name, nodes in products.items() if len(samples[name]) > SAMPLE_IMAGES}
    replaced = {node.output[0] for nodes in products.values() for node in nodes}
    writer = GraphWriter(graph, "int8")
    for node in graph.nodes:
        if node.output[0] not in replaced:
            writer.nodes.append(node)
        elif siblings := products.pop(node.input[0], None):
            _write_products(writer, siblings, samples[node.input[0]], portable)
    graph.replace_nodes(writer.nodes)


def shrink_kernels(graph: EditableGraph) -> None:
    """Stores the remaining large kernels in int8, in place. A runtime widens them as it opens the file."""
    users = [node for node in graph.nodes if node.op_type in ("Conv", "MatMul", "Gemm", "Einsum")]
    operands = {name for node in users if not _stays_exact(node) for name in node.input}
    writer = GraphWriter(graph, "shrunk")
    for name, kernel in list(graph.constants.items()):
        if name in operands and kernel.ndim > 1 and kernel.size >= FEWEST_SHRUNK_WEIGHTS:
            # A matrix has its outputs last, and a convolution first.
            inputs_axes = (0,) if kernel.ndim == 2 else tuple(range(1, kernel.ndim))
            codes, scales = _round_kernel(kernel, np.abs(kernel).max(axis=inputs_axes, keepdims=True))
            widened = writer.add("Cast", codes, to=onnx.TensorProto.FLOAT)
            writer.add("Mul", widened, scales, output=name)
    graph.replace_nodes([*writer.nodes, *graph.nodes])


def _stays_exact(node: onnx.NodeProto) -> bool:
    return any(layer in node.name for layer in (*EXACT_LAYERS, "pixels/"))


def _is_large_product(node: onnx.NodeProto, graph: EditableGraph) -> bool:
    if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in graph.constants or _stays_exact(node):
        return False
    plain = {"transA": 0, "transB": 0, "alpha": 1, "beta": 1}
    is_plain = all(helper.get_attribute_value(given) == plain[given.name] for given in node.attribute)
    shape = graph.constants[node.input[1]].shape
    return is_plain and len(shape) == 2 and min(shape) >= SMALLEST_SIDE


def _sample_operands(
    graph: EditableGraph, names: list[str], image_shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """Returns those tensors' rows for made-up images. Any image shows which channels are large."""
    tensors = graph.compute_tensors(names, make_test_images(SAMPLE_IMAGES, image_shape))
    return {name: tensor.reshape(-1, tensor.shape[-1]) for name, tensor in tensors.items()}


def _write_products(
    writer: GraphWriter, nodes: list[onnx.NodeProto], sample: np.ndarray, portable: bool
) -> None:
    """Writes the products of one operand with several kernels, in the form that runtimes run in int8."""
    operand = nodes[0].input[0]
    kernels = [writer.graph.constants[node.input[1]] for node in nodes]
    is_activated = _is_mostly_positive(sample)
    # After an activation the large channels differ from image to image, and evening them out harms.
    if not is_activated:
        factors = _find_evening_factors(sample, kernels)
        operand = writer.add("Mul", operand, 1 / factors)
        kernels = [kernel * factors[:, None] for kernel in kernels]
    rows, row_scales = _write_rounded_rows(writer, operand, LOW_ZERO if is_activated else MIDDLE_ZERO)
    for node, kernel in zip(nodes, kernels, strict=True):
        codes, scales = _round_kernel(kernel, _find_column_peaks(kernel, portable))
        rounded = writer.add("DequantizeLinear", codes, scales, np.zeros(len(scales), np.int8), axis=1)
        product = writer.add("MatMul", rows, rounded)
        if len(node.input) == 2:
            writer.add("Mul", product, row_scales, output=node.output[0])
        else:
            writer.add("Add", writer.add("Mul", product, row_scales), node.input[2], output=node.output[0])


def _is_mostly_positive(rows: np.ndarray) -> bool:
    below, above = np.maximum(-rows.min(axis=1), 0), np.maximum(rows.max(axis=1), 0)
    return bool(np.median(below / (below + above + TINY)) < 0.15)


def _find_evening_factors(rows: np.ndarray, kernels: list[np.ndarray]) -> np.ndarray:
    """Splits each channel's size evenly between the operand and the kernels."""
    peaks = np.abs(rows).max(axis=0)
    peaks = np.maximum(peaks, 0.1 * np.median(peaks) + TINY)
    lengths = np.sqrt(sum(np.einsum("ij,ij->i", kernel, kernel) for kernel in kernels))
    return np.sqrt(peaks / np.maximum(lengths, 1e-4)).astype(np.float32)


def _write_rounded_rows(writer: GraphWriter, operand: str, zero: int) -> tuple[str, str]:
    """Rounds each row to 8 bits, at the finest scale that clips nothing. Returns the rows and the scales."""
    last_axis = np.array([-1])
    above = writer.add("Mul", writer.add("ReduceMax", operand, last_axis), np.float32(1 / (255 - zero)))
    below = writer.add("Mul", writer.add("ReduceMin", operand, last_axis), np.float32(-1 / zero))
    scales = writer.add("Max", above, below, TINY)
    grid = (np.float32(1), np.uint8(zero))
    codes = writer.add("QuantizeLinear", writer.add("Div", operand, scales), *grid)
    return writer.add("DequantizeLinear", codes, *grid), scales


def _find_column_peaks(kernel: np.ndarray, portable: bool) -> np.ndarray:
    """Returns the size that each column's largest code stands for.

    Without VNNI, an x86 CPU adds the products of rows 0 and 1, 2 and 3 and so on in 16 bits. They fit
    if the two codes sum to at most 128, which costs less precision than halving every code.
    """
    peaks = np.abs(kernel).max(axis=0)
    if not portable:
        return peaks
    pair_sums = np.add.reduceat(kernel, range(0, len(kernel), 2))
    return np.maximum(peaks, np.abs(pair_sums).max(axis=0))


def _round_kernel(kernel: np.ndarray, peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 codes and their scales, at which `peaks` get the largest code."""
    scales = peaks / np.float32(LARGEST_CODE) + TINY
    return np.rint(kernel / scales).astype(np.int8), scales
