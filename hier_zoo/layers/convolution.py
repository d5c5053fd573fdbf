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
LARGEST_SIDE = 8
# Above one tile, the transforms only pay for themselves with this many channels.
MANY_CHANNELS = 128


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
        side, channels = max(inputs.shape[1:3]), inputs.shape[3]
        small = training and side <= (LARGEST_SIDE if channels >= MANY_CHANNELS else TILE)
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
    """A 3×3 "same" convolution as four matrix products (Lavin & Gray 2016).

    A 4×4 tile takes 36 multiplications per channel pair, not 144.
    """
    (_, height, width, channels), filters = images.shape, kernel.shape[-1]
    from_pixels, from_taps, to_pixels = _transforms(height, width)
    products = len(from_taps)
    pixels = ops.reshape(ops.transpose(images, (1, 2, 0, 3)), (height * width, -1))
    tiles = ops.reshape(ops.matmul(from_pixels, pixels), (products, -1, channels))
    taps = ops.reshape(ops.matmul(from_taps, ops.reshape(kernel, (9, -1))), (products, channels, filters))
    outputs = ops.matmul(to_pixels, ops.reshape(ops.matmul(tiles, taps), (len(from_pixels), -1)))
    return ops.transpose(ops.reshape(outputs, (height, width, -1, filters)), (2, 0, 1, 3))


@cache
def _transforms(height: int, width: int) -> tuple[np.ndarray, ...]:
    """Matrices over whole maps. Transformed values are ordered by product, then by tile."""
    (rows_in, row_taps, rows_out), (columns_in, column_taps, columns_out) = map(_along_axis, (height, width))
    from_pixels = np.einsum("pih,qjw->pqijhw", rows_in, columns_in).reshape(-1, height * width)
    to_pixels = np.einsum("pih,qjw->hwpqij", rows_out, columns_out).reshape(height * width, -1)
    return tuple(
        matrix.astype("float32") for matrix in (from_pixels, np.kron(row_taps, column_taps), to_pixels)
    )


def _along_axis(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook's input `(product, tile, size)`, kernel `(product, 3)` and output transforms."""
    if size == 1:  # Only the middle tap meets a pixel.
        return np.ones((1, 1, 1)), np.array([[0.0, 1.0, 0.0]]), np.ones((1, 1, 1))
    tile = min(size, TILE)
    tiles, products = -(-size // tile), tile + 2

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: products - 1], terms, increasing=True), np.eye(terms)[-1]])

    inputs, outputs = np.zeros((2, products, tiles, tiles * tile + 2))
    for number, start in enumerate(range(0, size, tile)):
        inputs[:, number, start : start + products] = np.linalg.inv(evaluation(products)).T
        outputs[:, number, start : start + tile] = evaluation(tile)
    return inputs[..., 1 : size + 1], evaluation(3), outputs[..., :size]
