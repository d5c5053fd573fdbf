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

    A `named` path has no photos. Its score says how much better its name fits a photo than the name of
    the path that the others favour, by a second kernel and bias.

    `hier_zoo.train` fits the weights; they are not trained by gradient.

    Args:
        paths: The `(paths, depth)` slots of every path.
        named: The numbers of the paths that rest on their names.

    Shapes: features `(b, ...)`, one `(b, slots)` per level -> one `(b, slots)` per level
    """

    def __init__(self, paths: Sequence[Sequence[int]], named: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.paths = np.array(paths, "int32")
        self.named = list(named)

    def build(self, features_shape: Shape, heads_shape: Sequence[Shape]) -> None:
        def add(name: str, *shape: int | None) -> keras.Variable:
            return self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)

        self.kernel = add("kernel", features_shape[-1], len(self.paths))
        self.bias = add("bias", len(self.paths))
        self.shares = add("shares", len(heads_shape))
        if self.named:
            self.name_kernel = add("name_kernel", *self.kernel.shape)
            self.name_bias = add("name_bias", *self.bias.shape)

    def call(self, features: Tensor, heads: Sequence[Tensor]) -> list[Tensor]:
        features = ops.reshape(features, (-1, features.shape[-1]))
        totals = ops.matmul(features, self.kernel) + self.bias
        for share, head, slots in zip(ops.unstack(self.shares.value), heads, self.paths.T, strict=True):
            totals += share * ops.take(head, slots, axis=1)
        if self.named:
            totals = self._score_named_paths(features, _normalize(totals))
        by_path = ops.transpose(_normalize(totals))
        levels = zip(self.paths.T, heads, strict=True)
        return [ops.transpose(_add_probabilities(by_path, slots, head.shape[1])) for slots, head in levels]

    def compute_output_spec(self, features: Tensor, heads: Sequence[Tensor]) -> list[Tensor]:
        return [keras.KerasTensor(head.shape, "float32") for head in heads]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "paths": self.paths.tolist(), "named": self.named}

    def _score_named_paths(self, features: Tensor, logs: Tensor) -> Tensor:
        fits = ops.matmul(features, self.name_kernel) + self.name_bias
        favoured_fit = ops.sum(ops.exp(logs) * fits, axis=1, keepdims=True)
        is_named = np.isin(np.arange(len(self.paths)), self.named).astype("float32")
        return is_named * (fits - favoured_fit) + (1 - is_named) * logs


def _normalize(totals: Tensor) -> Tensor:
    return totals - ops.logsumexp(totals, axis=1, keepdims=True)


def _add_probabilities(logs: Tensor, slots: np.ndarray, count: int) -> Tensor:
    """Returns the log-sum-exp of the rows of each slot. Each slot's peak is taken out, so none underflows."""
    peaks = ops.stop_gradient(ops.segment_max(logs, slots, count))
    return peaks + ops.log(ops.segment_sum(ops.exp(logs - ops.take(peaks, slots, axis=0)), slots, count))
