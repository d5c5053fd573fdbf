"""Capsule layers without weights."""

import math
from typing import Any

import keras
from keras import ops

from hier_zoo._runtime.common import Shape, Tensor, serializable

EPSILON = 1e-7  # Inside the root, so that a zero capsule has a finite gradient.


def squash(vectors: Tensor, axis: int = -1) -> Tensor:
    """Scales each vector x to the length |x|² / (1 + |x|²), in float32 (Sabour et al. 2017, Eq. 1)."""
    vectors = ops.cast(vectors, "float32")
    squared = ops.sum(ops.square(vectors), axis=axis, keepdims=True)
    return vectors * (squared / (1 + squared) * ops.rsqrt(squared + EPSILON))


def count_capsules(values: int, dim: int) -> int:
    return math.ceil(values / dim)


def _cut_into_capsules(features: Tensor, dim: int) -> Tensor:
    """Flattens all but the batch axis into capsules of size `dim`, padding the last with zeros."""
    values = math.prod(features.shape[1:])
    flat = ops.reshape(features, (-1, values))
    if values % dim:
        flat = ops.pad(flat, [[0, 0], [0, -values % dim]])
    return ops.reshape(flat, (-1, count_capsules(values, dim), dim))


@serializable
class Squash(keras.layers.Layer):
    """Applies `squash` to the last axis."""

    def call(self, vectors: Tensor) -> Tensor:
        return ops.cast(squash(vectors), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@serializable
class PrimaryCapsules(Squash):
    """Cuts a feature map into squashed capsules: `(b, ...)` -> `(b, i, dim)`."""

    def __init__(self, dim: int = 8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim = dim

    def call(self, features: Tensor) -> Tensor:
        return super().call(_cut_into_capsules(features, self.dim))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], count_capsules(math.prod(input_shape[1:]), self.dim), self.dim)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "dim": self.dim}


@serializable
class JoinParents(keras.layers.Layer):
    """Re-cuts the primary capsules to the parents' size and appends the parents.

    There is no second squash, as in the authors' code; Eq. 4 of HT-CapsNet has one per level.
    """

    def call(self, primary: Tensor, parents: Tensor) -> Tensor:
        return ops.concatenate([_cut_into_capsules(primary, parents.shape[-1]), parents], axis=1)

    def compute_output_shape(self, primary_shape: Shape, parents_shape: Shape) -> Shape:
        batch, count, dim = parents_shape
        return (batch, count_capsules(math.prod(primary_shape[1:]), dim) + count, dim)


def measure_lengths(capsules: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(ops.cast(capsules, "float32")), axis=-1) + EPSILON)


@serializable
class CapsuleLengths(keras.layers.Layer):
    """A class's score is its capsule's length, in training and inference: `(b, k, d)` -> `(b, k)`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    def call(self, capsules: Tensor) -> Tensor:
        return measure_lengths(capsules)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[:-1]
