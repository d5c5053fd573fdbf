"""BA-CNN's attention over its branches."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hier_zoo._runtime.common import Shape, Tensor, serializable
from hier_zoo.layers.softmax import softmax


@serializable
class AttentionFusion(keras.layers.Layer):
    """Gives each level a weighted sum of all branches (Pizarro et al. 2023, Eq. 17-20).

        score[t, s] = vector[t, s] . (branch[s] @ kernel[t, s] + bias[t, s]) + offset[t, s]
        fused[t] = concat(branch[t], sum_s softmax(score[t])[s] * branch[s])

    The scorers are two linear layers with no activation, as in the authors' code. Every image has
    its own weights, as in their text; their code gives a batch those of its first image.

    Shapes (t target level, s source branch, d branch width, a `units`):
        one `(b, d)` per level -> fused `(b, t, 2d)`, weights `(b, t, s)`
    """

    def __init__(self, units: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, shapes: Sequence[Shape]) -> None:
        pairs, width = (len(shapes), len(shapes)), shapes[0][-1]
        self.kernel = self.add_weight(
            shape=(*pairs, width, self.units), initializer=_make_glorot(width, self.units), name="kernel"
        )
        self.bias = self.add_weight(shape=(*pairs, self.units), initializer="zeros", name="bias")
        self.vector = self.add_weight(
            shape=(*pairs, self.units), initializer=_make_glorot(self.units, 1), name="vector"
        )
        self.offset = self.add_weight(shape=pairs, initializer="zeros", name="offset")

    def call(self, branches: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        stacked = ops.stack(branches, axis=1)
        # Folding the two linear layers first makes the cost per image independent of `units`.
        direction = ops.einsum("tsda,tsa->tsd", self.kernel, self.vector)
        constant = ops.sum(self.bias * self.vector, axis=-1) + self.offset
        weights = softmax(ops.einsum("bsd,tsd->bts", stacked, direction) + constant)
        context = ops.matmul(ops.cast(weights, stacked.dtype), stacked)
        return ops.concatenate([stacked, context], axis=-1), weights

    def compute_output_spec(self, branches: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        (batch, width), levels = branches[0].shape, len(branches)
        return (
            keras.KerasTensor((batch, levels, 2 * width), self.compute_dtype),
            keras.KerasTensor((batch, levels, levels), "float32"),
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


def _make_glorot(fan_in: int, fan_out: int) -> keras.Initializer:
    """Returns the start of a separate dense layer. Keras would count the stacked axes as fan."""
    limit = math.sqrt(6 / (fan_in + fan_out))
    return keras.initializers.RandomUniform(-limit, limit)
