"""Capsule votes, as the two sums that routing takes of them."""

from typing import Any

import keras
from keras import ops

from hier_zoo._runtime import hardware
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
        self.formed = self.dim <= largest or (inputs.shape[0] or self.dim) <= size
        if self.formed:
            votes = ops.matmul(_swapped(inputs), ops.reshape(kernel, (self.count, size, -1)))
            self.table = Table(_swapped(ops.reshape(votes, (self.count, -1, self.dim))), 1, sums)
        else:
            by_class = _swapped(ops.reshape(kernel, (-1, self.classes, self.dim)))
            self.table = Table(by_class, ops.shape(inputs)[0], sums)

    def weighted_sum(self, coupling: Tensor) -> Tensor:
        """`(b, k, i)` -> `(b, k, d)`"""
        coupling = ops.cast(coupling, self.inputs.dtype)
        if self.formed:
            summed = self.table.product(ops.reshape(coupling, (-1, 1, self.count)))
            return ops.reshape(summed, (-1, self.classes, self.dim))
        weighted = ops.expand_dims(_swapped(coupling), -1) * self.inputs
        rows = ops.reshape(weighted, (self.classes, -1, self.table.values.shape[1]))
        return _swapped(self.table.product(rows))

    def agreement(self, capsules: Tensor) -> Tensor:
        """`(b, k, d)` -> `(b, k, i)`, in float32"""
        capsules = ops.cast(capsules, self.inputs.dtype)
        if self.formed:
            agreed = self.table.product(ops.reshape(capsules, (-1, 1, self.dim)), transposed=True)
            return ops.cast(ops.reshape(agreed, (-1, self.classes, self.count)), "float32")
        pulled_back = self.table.product(_swapped(capsules), transposed=True)
        by_input = ops.reshape(pulled_back, (self.classes, -1, *self.inputs.shape[1:]))
        return ops.cast(_swapped(ops.sum(by_input * self.inputs, axis=-1)), "float32")


class Table:
    """A stack of matrices `(s, m, n)` that is multiplied `uses` times by `rows` rows each.

    Automatic differentiation would write a gradient as large as the table for every product, and add
    them up. Here each product hands back only that gradient's two thin factors, as the gradients of
    a pair of placeholders, and one product of all the factors gives the sum.
    With `uses=0`, as for inference and export, the products are plain.
    """

    def __init__(self, values: Tensor, rows: Any, uses: int) -> None:
        @ops.custom_gradient
        def placeholders(values: Tensor) -> tuple[list[Tensor], Any]:
            def gradient(*upstream: Any) -> Tensor:
                factors = keras.tree.flatten(upstream)
                left, right = (ops.concatenate(factors[side::2], axis=1) for side in (0, 1))
                return ops.einsum("srm,srn->smn", left, right)

            shapes = [(ops.shape(values)[0], rows, size) for size in values.shape[1:]] * uses
            return [ops.zeros(shape, values.dtype) for shape in shapes], gradient

        self.placeholders = list(placeholders(values)) if uses else None
        self.values = ops.stop_gradient(values) if uses else values

    def product(self, rows: Tensor, transposed: bool = False) -> Tensor:
        """`(s, r, m)` -> `(s, r, n)`, or the reverse if `transposed`."""
        if self.placeholders is None:
            return _product(rows, self.values, transposed)

        @ops.custom_gradient
        def deferred(rows: Tensor, values: Tensor, *_: Tensor) -> tuple[Tensor, Any]:
            def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
                factors = (upstream, rows) if transposed else (rows, upstream)
                return _product(upstream, values, not transposed), None, *factors

            return _product(rows, values, transposed), gradient

        return deferred(rows, self.values, self.placeholders.pop(0), self.placeholders.pop(0))


def _product(rows: Tensor, values: Tensor, transposed: bool) -> Tensor:
    return ops.einsum("srn,smn->srm", rows, values) if transposed else ops.matmul(rows, values)


def _swapped(tensor: Tensor) -> Tensor:
    return ops.transpose(tensor, (1, 0, 2))
