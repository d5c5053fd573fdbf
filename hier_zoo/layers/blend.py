"""The layer that blends a model's heads with linear classifiers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime.common import Shape, Tensor, serializable


@serializable
class Blend(keras.layers.Layer):
    """Scores every path of the taxonomy, and gives each class the log of its paths' summed probability.

        path[p] = features @ kernel[:, p] + bias[p] + sum over levels of share[level] * head[level][slot]

    `hier_zoo.train` fits the weights; they are not trained by gradient.

    Args:
        paths: The `(paths, depth)` slots of every path.

    Shapes: features `(b, ...)`, one `(b, slots)` per level -> one `(b, slots)` per level
    """

    def __init__(self, paths: Sequence[Sequence[int]], **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.paths = np.array(paths, "int32")

    def build(self, features_shape: Shape, heads_shape: Sequence[Shape]) -> None:
        shapes = {
            "kernel": (features_shape[-1], len(self.paths)),
            "bias": (len(self.paths),),
            "shares": (len(heads_shape),),
        }
        self.kernel, self.bias, self.shares = (
            self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)
            for name, shape in shapes.items()
        )

    def call(self, features: Tensor, heads: Sequence[Tensor]) -> list[Tensor]:
        totals = ops.matmul(ops.reshape(features, (-1, features.shape[-1])), self.kernel) + self.bias
        for share, head, slots in zip(ops.unstack(self.shares.value), heads, self.paths.T, strict=True):
            totals += share * ops.take(head, slots, axis=1)
        by_path = ops.transpose(totals - ops.logsumexp(totals, axis=1, keepdims=True))
        levels = zip(self.paths.T, heads, strict=True)
        return [ops.transpose(_add_probabilities(by_path, slots, head.shape[1])) for slots, head in levels]

    def compute_output_spec(self, features: Tensor, heads: Sequence[Tensor]) -> list[Tensor]:
        return [keras.KerasTensor(head.shape, "float32") for head in heads]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "paths": self.paths.tolist()}


def _add_probabilities(logs: Tensor, slots: np.ndarray, count: int) -> Tensor:
    """Returns the log-sum-exp of the rows of each slot. Each slot's peak is taken out, so none underflows."""
    peaks = ops.stop_gradient(ops.segment_max(logs, slots, count))
    return peaks + ops.log(ops.segment_sum(ops.exp(logs - ops.take(peaks, slots, axis=0)), slots, count))
