"""A 3×3 convolution that trains fast on small feature maps on a CPU."""

from functools import cache
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo import hardware
from hier_zoo.layers.common import Tensor, serializable

# Interpolation points, in the order that keeps rounding errors small; the last is always infinity.
POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
TILE = 4
LARGEST_SIDE = 16
# Above one tile, the transforms only pay for themselves with this many filters.
MANY_FILTERS = 128


@serializable
class Conv3x3(keras.layers.Conv2D):
    """`Conv2D(filters, 3, padding="same")`, with the same weights and the same result.

    On a CPU, the backends' own gradients are up to 50 times slower on a 2×2 map than its arithmetic
    warrants. There, training steps on small maps use `winograd` instead. Half precision that the
    CPU would only emulate is computed in float32.
    """

    def __init__(self, filters: int, kernel_size: Any = 3, padding: str = "same", **kwargs: Any) -> None:
        super().__init__(filters, kernel_size, padding=padding, **kwargs)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        largest = LARGEST_SIDE if self.filters >= MANY_FILTERS else TILE
        small = training and max(inputs.shape[1:3]) <= largest
        stock_is_best = (
            not small if self.compute_dtype == "float32" else self.compute_dtype == hardware.fastest_dtype()
        )
        if stock_is_best or hardware.has_gpu():
            return super().call(inputs)
        images, kernel = ops.cast(inputs, "float32"), ops.cast(self.kernel, "float32")
        if self.compute_dtype != "float32":
            # Changes no value. It keeps XLA from fusing the cast into the convolution, which gives garbage.
            images = ops.clip(images, -1e30, 1e30)
        convolved = (winograd if small else self.convolution_op)(images, kernel)
        return self.activation(ops.cast(convolved, self.compute_dtype) + self.bias)


def winograd(images: Tensor, kernel: Tensor) -> Tensor:
    """A 3×3 "same" convolution as matrix products (Lavin & Gray 2016).

    A 4×4 tile takes 36 multiplications per channel pair, not 144. Axes: p and q count the products,
    and i and j the tiles, down and across.
    """
    (_, height, width, channels), filters = images.shape, kernel.shape[-1]
    (rows_in, row_taps, rows_out), (columns_in, column_taps, columns_out) = map(_along_axis, (height, width))
    p, q = len(row_taps), len(column_taps)
    i = len(rows_in) // p

    def swapped(values: Tensor, *shape: int) -> Tensor:
        return ops.transpose(ops.reshape(values, (*shape, -1)), (0, 2, 1, 3))

    x = ops.matmul(rows_in, ops.reshape(ops.transpose(images, (1, 2, 0, 3)), (height, -1)))
    x = ops.matmul(columns_in[None], ops.reshape(x, (p * i, width, -1)))
    tiles = ops.reshape(swapped(x, p, i, q), (p * q, -1, channels))
    taps = ops.matmul(np.kron(row_taps, column_taps), ops.reshape(kernel, (9, -1)))
    x = swapped(ops.matmul(tiles, ops.reshape(taps, (p * q, channels, filters))), p, q, i)
    x = ops.matmul(columns_out[None], ops.reshape(x, (p * i, len(columns_in), -1)))
    x = ops.matmul(rows_out, ops.reshape(x, (p * i, -1)))
    return ops.transpose(ops.reshape(x, (height, width, -1, filters)), (2, 0, 1, 3))


@cache
def _along_axis(size: int) -> tuple[np.ndarray, ...]:
    """Toom-Cook's input `(product × tile, size)`, kernel `(product, 3)` and output transforms."""
    if size == 1:  # Only the middle tap meets a pixel.
        return tuple(np.array([row], "float32") for row in ([1], [0, 1, 0], [1]))
    tile = min(size, TILE)
    tiles, products = -(-size // tile), tile + 2

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: products - 1], terms, increasing=True), np.eye(terms)[-1]])

    inputs, outputs = np.zeros((2, products, tiles, tiles * tile + 2))
    for number, start in enumerate(range(0, size, tile)):
        inputs[:, number, start : start + products] = np.linalg.inv(evaluation(products)).T
        outputs[:, number, start : start + tile] = evaluation(tile)
    matrices = (
        inputs[..., 1 : size + 1].reshape(-1, size),
        evaluation(3),
        outputs[..., :size].reshape(-1, size).T,
    )
    return tuple(np.ascontiguousarray(matrix, "float32") for matrix in matrices)
