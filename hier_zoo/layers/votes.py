"""Capsule votes, as the two sums that routing takes of them."""

from typing import Any

import keras
from keras import ops

from hier_zoo._runtime import hardware, kernels
from hier_zoo._runtime.common import Tensor


class Votes:
    """The votes `v[b, i, k] = inputs[b, i] @ kernel[i, :, k]`. Training states how many `sums` it takes.

    Every sum is one batched product with one table. Where e is below both d and the batch size, the
    votes are never formed: the table is the kernel, and intermediates have size e in place of d.
    One `einsum` a sum would be shorter, but TensorFlow's transposes the whole table each time.
    """

    def __init__(self, inputs: Tensor, kernel: Tensor, sums: int = 0) -> None:
        self.inputs = inputs
        self.count, size, self.classes, self.dim = kernel.shape
        # TensorFlow's CPU fuses nothing, so there votes up to twice that size are still the faster way.
        largest = 2 * size if hardware.is_tensorflow_cpu() else size
        is_small_batch = inputs.shape[0] is not None and inputs.shape[0] <= size
        self.formed = self.dim <= largest or is_small_batch
        if self.formed:
            votes = ops.matmul(_swap_first_axes(inputs), ops.reshape(kernel, (self.count, size, -1)))
            by_image_and_class = _swap_first_axes(ops.reshape(votes, (self.count, -1, self.dim)))
            self.table = Table(by_image_and_class, 1, sums)
        else:
            by_class = _swap_first_axes(ops.reshape(kernel, (-1, self.classes, self.dim)))
            self.table = Table(by_class, ops.shape(inputs)[0], sums)

    def weighted_sum(self, coupling: Tensor) -> Tensor:
        """Sums each class's votes, weighted by `coupling`: `(b, k, i)` -> `(b, k, d)`."""
        coupling = ops.cast(coupling, self.inputs.dtype)
        if self.formed:
            summed = self.table.multiply(ops.reshape(coupling, (-1, 1, self.count)))
            return ops.reshape(summed, (-1, self.classes, self.dim))
        weighted = ops.expand_dims(_swap_first_axes(coupling), -1) * self.inputs
        rows = ops.reshape(weighted, (self.classes, -1, self.table.values.shape[1]))
        return _swap_first_axes(self.table.multiply(rows))

    def agreement(self, capsules: Tensor) -> Tensor:
        """Takes the dot product of each vote with its class's capsule: `(b, k, d)` -> float32 `(b, k, i)`."""
        capsules = ops.cast(capsules, self.inputs.dtype)
        if self.formed:
            agreed = self.table.multiply(ops.reshape(capsules, (-1, 1, self.dim)), transposed=True)
            return ops.cast(ops.reshape(agreed, (-1, self.classes, self.count)), "float32")
        pulled_back = self.table.multiply(_swap_first_axes(capsules), transposed=True)
        by_input = ops.reshape(pulled_back, (self.classes, -1, *self.inputs.shape[1:]))
        return ops.cast(_swap_first_axes(ops.sum(by_input * self.inputs, axis=-1)), "float32")


class Table:
    """A stack of matrices `(s, m, n)` that is multiplied `uses` times by `rows` rows each.

    Automatic differentiation would write a gradient as large as the table for every product, and add
    them up. Here each product hands back only that gradient's two thin factors, as the gradients of
    a pair of placeholders, and one product of all the factors gives the sum.
    With `uses=0`, as for inference and export, the products are plain.
    """

    def __init__(self, values: Tensor, rows: Any, uses: int) -> None:
        self.values = values
        self.placeholders = None
        if uses:
            stack = ops.shape(values)[0]
            pair = [ops.zeros((stack, rows, size), values.dtype) for size in values.shape[1:]]
            self.placeholders = list(_collect_factors(values, *pair, uses=uses))
            self.values = ops.stop_gradient(values)

    def multiply(self, rows: Tensor, transposed: bool = False) -> Tensor:
        """Multiplies `(s, r, m)` rows into `(s, r, n)`, or the reverse if `transposed`."""
        if self.placeholders is None:
            return _multiply(rows, self.values, transposed)
        left, right, *self.placeholders = self.placeholders
        return _multiply_deferring_gradient(rows, self.values, left, right, transposed=transposed)


@kernels.custom_gradient
def _collect_factors(values: Tensor, left: Tensor, right: Tensor, *, uses: int) -> Any:
    """Returns `uses` copies of a pair of placeholders, and turns their gradients into that of `values`."""

    def gradient(*upstream: Any) -> tuple[Tensor, None, None]:
        factors = keras.tree.flatten(upstream)
        lefts = ops.concatenate(factors[0::2], axis=1)
        rights = ops.concatenate(factors[1::2], axis=1)
        return ops.einsum("srm,srn->smn", lefts, rights), None, None

    return [ops.zeros_like(placeholder) for placeholder in (left, right) * uses], gradient


@kernels.custom_gradient
def _multiply_deferring_gradient(
    rows: Tensor, values: Tensor, *_placeholders: Tensor, transposed: bool
) -> Any:
    """Multiplies, and hands the two factors of the gradient of `values` to the two placeholders."""

    def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
        left, right = (upstream, rows) if transposed else (rows, upstream)
        return _multiply(upstream, values, not transposed), None, left, right

    return _multiply(rows, values, transposed), gradient


def _multiply(rows: Tensor, values: Tensor, transposed: bool) -> Tensor:
    return ops.einsum("srn,smn->srm", rows, values) if transposed else ops.matmul(rows, values)


def _swap_first_axes(tensor: Tensor) -> Tensor:
    return ops.transpose(tensor, (1, 0, 2))
