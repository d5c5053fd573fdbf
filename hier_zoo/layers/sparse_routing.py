"""Routing whose weights and time grow with the number of classes, not with the product of two levels'.

Votes are `(v, b, d, k)` for v voters: with the classes last, every sum runs over long rows. Further axes
are s for the shared capsules and f for their size. Nothing is scattered or summed by segment, so that
every export format has the operations.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime.common import Shape, Tensor, serializable
from hier_zoo.layers.capsules import measure_lengths, squash
from hier_zoo.layers.softmax import softmax

SHARED_CAPSULES = 4
SHARED_DIM = 32
# A class's votes first add up to about this length. Squashed, that is near an absent class's margin,
# so that thousands of absent classes do not drown the one that is present.
START_LENGTH = 0.35


def route_own_votes(votes: Tensor, iterations: int, sharpness: Tensor = 1.0) -> Tensor:
    """Routes `(v, b, d, k)` votes to `(b, k, d)` capsules. `sharpness` scales the routing logits.

    The softmax runs over a class's voters, and its couplings average 1. Dense routing takes it over the
    classes, which ties each to all the others and shrinks every capsule as classes are added.
    """
    voters = votes.shape[0]
    capsules = squash(ops.sum(votes, axis=0), axis=1)
    logits = 0.0
    for _ in range(iterations - 1):
        logits += sharpness * ops.sum(votes * capsules, axis=2, keepdims=True)
        # Written out, because TensorFlow's softmax would move the voters to the last axis and back.
        weights = ops.exp(logits - ops.stop_gradient(ops.max(logits, axis=0)))
        coupling = weights * (voters / ops.sum(weights, axis=0))
        capsules = squash(ops.sum(coupling * votes, axis=0), axis=1)
    return ops.transpose(capsules, (0, 2, 1))


@serializable
class SparseRouting(keras.layers.Layer):
    """One level of class capsules, each routed from a few shared capsules and from its own parent.

    The shared capsules are a learned projection of all the inputs.

    Args:
        parent_slots: Each class's parents, `(classes, most parents)`, padded with the first.
            Several parents cast one vote, from their mean. None is for a layer without parents.

    Shapes: inputs `(b, i, e)`, parents `(b, j, e)` -> `(b, classes, dim)`
    """

    def __init__(
        self,
        classes: int,
        dim: int,
        parent_slots: Sequence[Sequence[int]] | None = None,
        iterations: int = 3,
        shared_capsules: int = SHARED_CAPSULES,
        shared_dim: int = SHARED_DIM,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.classes = classes
        self.dim = dim
        self.parent_slots = None if parent_slots is None else np.array(parent_slots, "int32")
        self.iterations = iterations
        self.shared_capsules = shared_capsules
        self.shared_dim = shared_dim

    def build(self, inputs_shape: Shape, parents_shape: Shape | None = None) -> None:
        shared = (self.shared_capsules, self.shared_dim)
        deviation = START_LENGTH / math.sqrt(self.shared_capsules * self.dim)
        self.projection = self._add("projection", (math.prod(inputs_shape[1:]), math.prod(shared)))
        self.kernel = self._add("kernel", (*shared, self.dim, self.classes), _normal(deviation))
        if parents_shape is not None:
            shape = (self.classes, parents_shape[-1], self.dim)
            self.parent_kernel = self._add("parent_kernel", shape, _normal(deviation))

    def call(self, inputs: Tensor, parents: Tensor = None) -> Tensor:
        own_parents = None if parents is None else self._gather_parents(parents)
        votes = self._vote(self._project(inputs), own_parents)
        return ops.cast(route_own_votes(votes, self.iterations), inputs.dtype)

    def _add(self, name: str, shape: Shape, initializer: Any = "glorot_uniform") -> keras.Variable:
        return self.add_weight(shape=shape, initializer=initializer, name=name)

    def _project(self, inputs: Tensor) -> Tensor:
        """Returns the `(b, s, f)` shared capsules, not yet squashed."""
        values = ops.reshape(inputs, (-1, self.projection.shape[0]))
        return ops.reshape(ops.matmul(values, self.projection), (-1, self.shared_capsules, self.shared_dim))

    def _gather_parents(self, parents: Tensor) -> Tensor:
        """Returns each class's own parent capsule, as `(k, b, e)`."""
        slots = self.parent_slots
        assert slots is not None
        by_parent = ops.transpose(parents, (1, 0, 2))
        if slots.shape[1] == 1:
            return ops.take(by_parent, slots[:, 0], axis=0)
        counts_once = slots != slots[:, :1]
        counts_once[:, 0] = True
        shares = ops.cast(counts_once / counts_once.sum(axis=1, keepdims=True), parents.dtype)
        return ops.sum(ops.take(by_parent, slots, axis=0) * shares[:, :, None, None], axis=1)

    def _vote(self, shared: Tensor, own_parents: Tensor) -> Tensor:
        """Returns float32 `(v, b, d, k)` votes. The parent's is the last."""
        by_voter = ops.transpose(ops.cast(squash(shared), shared.dtype), (1, 0, 2))
        kernel = ops.reshape(self.kernel, (self.shared_capsules, self.shared_dim, -1))
        votes = ops.reshape(ops.matmul(by_voter, kernel), (self.shared_capsules, -1, self.dim, self.classes))
        if own_parents is not None:
            parents_vote = ops.transpose(ops.matmul(own_parents, self.parent_kernel), (1, 2, 0))
            votes = ops.concatenate([votes, ops.expand_dims(parents_vote, 0)])
        return ops.cast(votes, "float32")

    def compute_output_shape(self, inputs_shape: Shape, parents_shape: Shape | None = None) -> Shape:
        return (inputs_shape[0], self.classes, self.dim)

    def get_config(self) -> dict[str, Any]:
        names = ["classes", "dim", "iterations", "shared_capsules", "shared_dim"]
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in names},
            "parent_slots": None if self.parent_slots is None else self.parent_slots.tolist(),
        }


@serializable
class SparseTaxonomyRouting(SparseRouting):
    """Sparse routing with the three ways in which HT-CapsNet's parent level guides its children.

    The shared capsules, and not the classes, attend to the whole parent level. A class's votes are gated
    by their agreement with its own parent, and that parent's length sharpens its routing. The paper's
    layer norm is left out: here it costs accuracy.

    Args:
        mask: False routes equally sharply under every parent.
        agreement: False drops the gate and its weights.
        temperature, mask_slope, mask_center, mask_high, mask_low: As in `TaxonomyRouting`.
        fast_start: Starts the attention's output at zero.
    """

    def __init__(
        self,
        classes: int,
        dim: int,
        mask: bool = True,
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
        self.mask = mask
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
        super().build(inputs_shape, parents_shape)
        if parents_shape is None:
            return
        parent_dim, heads = parents_shape[-1], (self.num_heads, self.key_dim)
        self.query_kernel = self._add("query_kernel", (self.shared_dim, *heads))
        self.key_kernel = self._add("key_kernel", (parent_dim, *heads))
        self.value_kernel = self._add("value_kernel", (parent_dim, *heads))
        output_start = "zeros" if self.fast_start else "glorot_uniform"
        self.output_kernel = self._add("output_kernel", (*heads, self.shared_dim), output_start)
        if self.agreement:
            self.parent_transform = self._add("parent_transform", (parent_dim, self.dim), _normal(0.1))

    def call(self, inputs: Tensor, parents: Tensor = None) -> Tensor:
        if parents is None:
            return super().call(inputs)
        shared = self._project(inputs)
        own_parents = self._gather_parents(parents)
        votes = self._vote(shared + self._attend(shared, parents), own_parents)
        if self.agreement:
            votes *= self._gate(votes, own_parents)
        sharpness = self.temperature * (self._soften(own_parents) if self.mask else 1.0)
        return ops.cast(route_own_votes(votes, self.iterations, sharpness), inputs.dtype)

    def _attend(self, shared: Tensor, parents: Tensor) -> Tensor:
        """Returns what the shared capsules read from the parents, by multi-head attention without biases.

        The key and value kernels are applied on the shared capsules' side, which has the fewer capsules.
        """
        rows, parent_dim = self.shared_capsules * self.num_heads, parents.shape[-1]
        to_keys = ops.einsum("fhc,ehc->fhe", self.query_kernel, self.key_kernel) / math.sqrt(self.key_dim)
        queries = ops.matmul(shared, ops.reshape(to_keys, (self.shared_dim, -1)))
        scores = ops.einsum("bre,bje->brj", ops.reshape(queries, (-1, rows, parent_dim)), parents)
        mixed = ops.matmul(ops.cast(softmax(scores), parents.dtype), parents)
        by_capsule = ops.reshape(mixed, (-1, self.shared_capsules, self.num_heads * parent_dim))
        to_output = ops.einsum("ehc,hcf->hef", self.value_kernel, self.output_kernel)
        return ops.matmul(by_capsule, ops.reshape(to_output, (-1, self.shared_dim)))

    def _gate(self, votes: Tensor, own_parents: Tensor) -> Tensor:
        """Returns a `(v, b, 1, k)` factor, above 1 for a vote that agrees with what the parent expects."""
        expected = ops.transpose(ops.matmul(own_parents, self.parent_transform), (1, 2, 0))
        return 2 * ops.sigmoid(ops.sum(votes * ops.cast(expected, "float32"), axis=2, keepdims=True))

    def _soften(self, own_parents: Tensor) -> Tensor:
        """Returns the `(b, 1, k)` mask, which rises with the length of each class's parent."""
        lengths = ops.expand_dims(ops.transpose(measure_lengths(own_parents)), 1)
        step = ops.sigmoid(self.mask_slope * (lengths - self.mask_center))
        return self.mask_low + (self.mask_high - self.mask_low) * step

    def get_config(self) -> dict[str, Any]:
        names = ["mask", "agreement", "num_heads", "key_dim", "temperature", "fast_start"]
        names += ["mask_slope", "mask_center", "mask_high", "mask_low"]
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _normal(deviation: float) -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=deviation)
