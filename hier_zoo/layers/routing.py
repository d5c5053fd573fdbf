"""Routing by agreement: one loop, used plainly and with HT-CapsNet's taxonomy guidance."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime.common import Shape, Tensor, serializable
from hier_zoo.layers.capsules import measure_lengths, squash
from hier_zoo.layers.softmax import softmax, softmax_over_rows
from hier_zoo.layers.votes import Votes


def route(
    inputs: Tensor,
    kernel: Tensor,
    iterations: int,
    expected: Tensor = None,
    sharpness: Tensor = None,
    training: bool = False,
) -> Tensor:
    """Routes `(b, i, e)` capsules to `(b, k, d)` float32 ones by agreement (Sabour et al. 2017).

    `expected` `(b, k, d)` gates each vote by sigmoid(<vote, expected>). The gate is a scalar per
    vote, so it multiplies the sums' weights and not the votes. `sharpness` `(b, k, i)` scales the
    routing logits inside the softmax.
    """
    count, _, classes, _ = kernel.shape
    agreements = iterations - 1 if expected is None else iterations
    votes = Votes(inputs, kernel, sums=iterations + agreements if training else 0)
    gate = None if expected is None else ops.sigmoid(votes.agreement(expected))

    def apply_gate(weights: Tensor) -> Tensor:
        return weights if gate is None else gate * weights

    uniform = ops.ones((ops.shape(inputs)[0], classes, count), "float32") if gate is None else gate
    capsules = squash(votes.weighted_sum(uniform) / classes)
    logits = 0.0
    for _ in range(iterations - 1):
        logits += apply_gate(votes.agreement(capsules))
        scaled = logits if sharpness is None else sharpness * logits
        coupling = softmax_over_rows(scaled)
        capsules = squash(votes.weighted_sum(apply_gate(coupling)))
    return capsules


@serializable
class CapsuleRouting(keras.layers.Layer):
    """One level of class capsules by plain dynamic routing: `(b, i, e)` -> `(b, classes, dim)`."""

    def __init__(self, classes: int, dim: int, iterations: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes = classes
        self.dim = dim
        self.iterations = iterations

    def build(self, inputs_shape: Shape) -> None:
        self.kernel = self.add_weight(
            shape=(*inputs_shape[1:], self.classes, self.dim),
            initializer=keras.initializers.RandomNormal(stddev=0.1),
            name="kernel",
        )

    def call(self, inputs: Tensor, *, training: bool = False) -> Tensor:
        routed = route(inputs, ops.convert_to_tensor(self.kernel), self.iterations, training=training)
        return ops.cast(routed, inputs.dtype)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return (inputs_shape[0], self.classes, self.dim)

    def get_config(self) -> dict[str, Any]:
        own = {"classes": self.classes, "dim": self.dim, "iterations": self.iterations}
        return {**super().get_config(), **own}


@serializable
class TaxonomyRouting(CapsuleRouting):
    """One level of HT-CapsNet's hierarchical taxonomy-aware routing, HTR (Noor et al. 2025).

    Votes are gated by their agreement with the parent capsules, routed under a mask made from the
    taxonomy, refined by attention to the parents, and layer-normalised. The top level has no
    parents: it routes plainly and attends to itself. Where text and code differ, this follows the
    authors' code.

    Args:
        parent_slots: Each class's parents, `(classes, most parents)`. None drops the mask.
        agreement: False drops the gate and its weights.
        temperature, mask_slope, mask_center, mask_high, mask_low: τ, λ_T, μ_c, β_h and β_l.
        fast_start: Starts every length at 0.5 and the attention's output at zero. With the authors'
            start, lengths are sqrt(dim), far outside the margins, and attention drowns the routed capsules.

    Shapes: inputs `(b, i, e)`, parents `(b, j, e)` -> `(b, classes, dim)`
    """

    def __init__(
        self,
        classes: int,
        dim: int,
        parent_slots: Sequence[Sequence[int]] | None = None,
        agreement: bool = True,
        num_heads: int = 16,
        key_dim: int = 32,
        temperature: float = 0.5,
        mask_slope: float = 0.5,
        mask_center: float = 0.5,
        mask_high: float = 0.99,
        mask_low: float = 0.1,
        fast_start: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, dim, **kwargs)
        self.parent_slots = None if parent_slots is None else np.array(parent_slots, "int32")
        self.agreement = agreement
        self.num_heads = num_heads
        self.key_dim = key_dim
        self.temperature = temperature
        self.mask_slope = mask_slope
        self.mask_center = mask_center
        self.mask_high = mask_high
        self.mask_low = mask_low
        self.fast_start = fast_start

    def build(self, inputs_shape: Shape, parents_shape: Shape | None = None) -> None:
        def add(name: str, shape: Shape, initializer: Any, autocast: bool = True) -> keras.Variable:
            return self.add_weight(shape=shape, initializer=initializer, name=name, autocast=autocast)

        super().build(inputs_shape)
        context_dim = self.dim if parents_shape is None else parents_shape[-1]
        if parents_shape is not None and self.agreement:
            self.gate = add("gate", (self.classes, parents_shape[1]), keras.initializers.Constant(0.5))
            self.parent_transform = add(
                "parent_transform", (context_dim, self.dim), keras.initializers.RandomNormal(stddev=0.1)
            )
        heads = (self.num_heads, self.key_dim)
        self.query_kernel = add("query_kernel", (self.dim, *heads), "glorot_uniform")
        self.key_kernel = add("key_kernel", (context_dim, *heads), "glorot_uniform")
        self.value_kernel = add("value_kernel", (context_dim, *heads), "glorot_uniform")
        output_start = "zeros" if self.fast_start else "glorot_uniform"
        self.output_kernel = add("output_kernel", (*heads, self.dim), output_start)
        self.query_bias = add("query_bias", heads, "zeros")
        self.key_bias = add("key_bias", heads, "zeros")
        self.value_bias = add("value_bias", heads, "zeros")
        self.output_bias = add("output_bias", (self.dim,), "zeros")
        gamma = 0.5 / math.sqrt(self.dim) if self.fast_start else 1.0
        self.norm_gamma = add("norm_gamma", (self.dim,), keras.initializers.Constant(gamma), False)
        self.norm_beta = add("norm_beta", (self.dim,), "zeros", False)

    def call(self, inputs: Tensor, parents: Tensor = None, *, training: bool = False) -> Tensor:
        expected = sharpness = None
        if parents is not None:
            sharpness = self.temperature * self.mask(parents, inputs.shape[1])
            if self.agreement:
                # Summing over parents first avoids a (b, i, k, j) intermediate.
                # As an einsum, it crashes LiteRT's converter.
                expected = ops.matmul(self.gate[None], ops.matmul(parents, self.parent_transform))
        kernel = ops.convert_to_tensor(self.kernel)
        routed = route(inputs, kernel, self.iterations, expected, sharpness, training)
        queries = ops.cast(routed, inputs.dtype)
        attended = self._attend(queries, queries if parents is None else parents)
        return ops.cast(self._normalize(routed + ops.cast(attended, "float32")), inputs.dtype)

    def mask(self, parents: Tensor, count: int) -> Tensor:
        """Computes the `(b, k, i)` mask for `count` inputs.

        Input i stands for parent i mod j, and leftover inputs for parent 0. Its entry rises with that
        parent's length where class k is its child.
        """
        if self.parent_slots is None:
            return 1.0

        def soften(strength: Tensor) -> Tensor:
            step = ops.sigmoid(self.mask_slope * (strength - self.mask_center))
            return self.mask_low + (self.mask_high - self.mask_low) * step

        parent_count = parents.shape[1]
        parent_of_input = np.arange(count, dtype="int32") % parent_count
        parent_of_input[count - count % parent_count :] = 0
        is_child = ops.any(ops.equal(self.parent_slots[:, None, :], parent_of_input[None, :, None]), axis=-1)
        strengths = softmax(measure_lengths(parents))
        for_children = ops.take(soften(strengths), parent_of_input, axis=1)
        for_others = soften(ops.zeros((), "float32"))
        return ops.where(is_child, ops.expand_dims(for_children, 1), for_others)

    def _attend(self, capsules: Tensor, context: Tensor) -> Tensor:
        """Attends as Keras' `MultiHeadAttention` does, whose cuDNN kernel refuses some class counts.

        The query's kernel is folded into the key's, and the value's into the output's, before they meet
        the context. A constant 1 on each capsule carries the biases.
        """
        heads, count = self.num_heads, context.shape[1]
        context = ops.reshape(_append_one(context), (-1, context.shape[-1] + 1))

        def project(folded: Tensor) -> Tensor:
            projected = ops.matmul(context, ops.reshape(folded, (folded.shape[0], -1)))
            return ops.reshape(projected, (-1, count * heads, folded.shape[-1]))

        query = _append_bias(self.query_kernel, self.query_bias) / math.sqrt(self.key_dim)
        key = _append_bias(self.key_kernel, self.key_bias)
        value = _append_bias(self.value_kernel, self.value_bias)
        keys = project(ops.einsum("ehc,dhc->ehd", key, query))
        values = project(ops.einsum("ehc,hcd->ehd", value, self.output_kernel))
        scores = ops.einsum("bnd,bkd->bnk", keys, _append_one(capsules))
        weights = softmax_over_rows(ops.reshape(scores, (-1, count, heads * self.classes)))
        weights = ops.reshape(ops.cast(weights, scores.dtype), (-1, count * heads, self.classes))
        return ops.einsum("bnk,bnd->bkd", weights, values) + self.output_bias

    def _normalize(self, capsules: Tensor) -> Tensor:
        centered = capsules - ops.mean(capsules, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centered), axis=-1, keepdims=True)
        return self.norm_gamma * centered * ops.rsqrt(variance + 1e-6) + self.norm_beta

    def compute_output_shape(self, inputs_shape: Shape, parents_shape: Shape | None = None) -> Shape:
        return super().compute_output_shape(inputs_shape)

    def get_config(self) -> dict[str, Any]:
        names = ["agreement", "num_heads", "key_dim", "temperature", "fast_start"]
        names += ["mask_slope", "mask_center", "mask_high", "mask_low"]
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in names},
            "parent_slots": None if self.parent_slots is None else self.parent_slots.tolist(),
        }


def _append_one(capsules: Tensor) -> Tensor:
    return ops.pad(capsules, [[0, 0], [0, 0], [0, 1]], constant_values=1)


def _append_bias(kernel: Tensor, bias: Tensor) -> Tensor:
    return ops.concatenate([kernel, ops.expand_dims(bias, 0)])
