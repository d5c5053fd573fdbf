"""Output layers that tie one level's scores to another's."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime.common import Shape, Tensor, serializable
from hier_zoo.layers.softmax import softmax


@serializable
class AncestorScores(keras.layers.Layer):
    """Scores a coarse class by its best leaf, so that a flat model's argmaxes form a path.

    `leaves[p]` and `ancestors[p]` are the slots of path p at the finest and at the coarse level.
    """

    def __init__(self, leaves: Sequence[int], ancestors: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.leaves = np.array(leaves, "int32")
        self.ancestors = np.array(ancestors, "int32")
        self.classes = int(self.ancestors.max()) + 1

    def call(self, leaf_scores: Tensor) -> Tensor:
        by_path = ops.take(ops.transpose(leaf_scores), self.leaves, axis=0)
        return ops.transpose(ops.segment_max(by_path, self.ancestors, self.classes))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.classes)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "leaves": self.leaves.tolist(), "ancestors": self.ancestors.tolist()}


@serializable
class NonNegativeUnitRows(keras.constraints.Constraint):
    """Clips a matrix at zero and gives each row unit length."""

    def __call__(self, matrix: Tensor) -> Tensor:
        clipped = ops.relu(matrix)
        return clipped / (ops.sqrt(ops.sum(ops.square(clipped), axis=1, keepdims=True)) + 1e-7)


@serializable
class ConditionalPrior(keras.layers.Layer):
    """Condition-CNN's logits: `own + softmax(parent) @ matrix` (Kolisnik et al. 2021).

    The `(j, k)` matrix starts at zero and is learned; the taxonomy is not supplied.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    def build(self, own_shape: Shape, parent_shape: Shape) -> None:
        self.matrix = self.add_weight(
            shape=(parent_shape[-1], own_shape[-1]),
            initializer="zeros",
            constraint=NonNegativeUnitRows(),
            name="matrix",
        )

    def call(self, own: Tensor, parent: Tensor) -> Tensor:
        return own + ops.matmul(softmax(parent), self.matrix)

    def force_parent(self, logits: Tensor, parent: Tensor, true_parent: Tensor) -> Tensor:
        """Returns the `logits` that this layer would have given from the true parent, where it is known."""
        known = ops.sum(true_parent, axis=-1, keepdims=True)
        return logits + ops.matmul(true_parent - known * softmax(parent), self.matrix)

    def compute_output_shape(self, own_shape: Shape, parent_shape: Shape) -> Shape:
        return own_shape
