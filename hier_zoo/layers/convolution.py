"""A 3×3 convolution that trains fast on small feature maps on a CPU."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime import hardware
from hier_zoo._runtime.common import Tensor, serializable

# Interpolation points, in the order that keeps rounding errors small; the last is always infinity.
POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
TILE = 4
LARGEST_SIDE = 16
# Above one tile, the transforms only pay for themselves with this many filters.
MANY_FILTERS = 128
PLAIN_3X3 = {
    "kernel_size": (3, 3),
    "strides": (1, 1),
    "dilation_rate": (1, 1),
    "padding": "same",
    "groups": 1,
    "use_bias": True,
}


@serializable
class Conv3x3(keras.layers.Conv2D):
    """`Conv2D(filters, 3, padding="same")`, with the same weights and the same result.

    On a CPU, the backends' own gradients are up to 50 times slower on a 2×2 map than its arithmetic
    warrants. There, training steps on small maps use `winograd` instead. A CPU also computes half
    precision in float32, because XLA's bfloat16 convolutions there can return garbage.
    """

    def __init__(self, filters: int, kernel_size: Any = 3, padding: str = "same", **kwargs: Any) -> None:
        super().__init__(filters, kernel_size, padding=padding, **kwargs)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        largest_side = LARGEST_SIDE if self.filters >= MANY_FILTERS else TILE
        winograd_pays = training and max(inputs.shape[1:3]) <= largest_side
        is_half_precision = self.compute_dtype != "float32"
        if hardware.has_gpu() or not (winograd_pays or is_half_precision):
            return super().call(inputs)
        images, kernel = ops.cast(inputs, "float32"), ops.cast(self.kernel, "float32")
        if is_half_precision:
            # Changes no value. It keeps XLA from fusing the cast into the convolution, which gives garbage.
            images = ops.clip(images, -1e30, 1e30)
        convolved = winograd(images, kernel) if winograd_pays else self.convolution_op(images, kernel)
        return self.activation(ops.cast(convolved, self.compute_dtype) + self.bias)


def choose_convolution(config: Mapping[str, Any]) -> type[keras.layers.Conv2D]:
    """Returns `Conv3x3` if it can stand in for a `Conv2D` with these arguments, and otherwise `Conv2D`."""
    is_plain = all(config[key] == value for key, value in PLAIN_3X3.items() if key in config)
    return Conv3x3 if is_plain else keras.layers.Conv2D


def winograd(images: Tensor, kernel: Tensor) -> Tensor:
    """Computes a 3×3 "same" convolution as matrix products (Lavin & Gray 2016).

    A 4×4 tile takes 36 multiplications per channel pair, not 144.
    """
    _, height, width, channels = images.shape
    filters = kernel.shape[-1]
    rows, columns = _make_transforms(height), _make_transforms(width)
    # Transform the kernel, and then the tiles of the images along each axis.
    taps = ops.matmul(np.kron(rows.kernel, columns.kernel), ops.reshape(kernel, (9, -1)))
    taps = ops.reshape(taps, (rows.products, 1, columns.products, channels, filters))
    x = ops.reshape(ops.transpose(images, (1, 2, 0, 3)), (height, -1))
    x = ops.matmul(rows.inputs, x)
    x = ops.matmul(columns.inputs[None], ops.reshape(x, (len(rows.inputs), width, -1)))

    # Multiply. The taps are broadcast over the rows of tiles, which is cheaper than moving that axis.
    x = ops.matmul(ops.reshape(x, (rows.products, rows.tiles, columns.products, -1, channels)), taps)

    # Transform back along each axis.
    x = ops.matmul(columns.outputs[None], ops.reshape(x, (len(rows.inputs), len(columns.inputs), -1)))
    x = ops.matmul(rows.outputs, ops.reshape(x, (len(rows.inputs), -1)))
    return ops.transpose(ops.reshape(x, (height, width, -1, filters)), (2, 0, 1, 3))


class Transforms(NamedTuple):
    """Toom-Cook's three matrices for one axis of a map, which is cut into `tiles`."""

    inputs: np.ndarray  # (products × tiles, size)
    kernel: np.ndarray  # (products, 3)
    outputs: np.ndarray  # (size, products × tiles)

    @property
    def products(self) -> int:
        return len(self.kernel)

    @property
    def tiles(self) -> int:
        return len(self.inputs) // self.products


@cache
def _make_transforms(size: int) -> Transforms:
    if size == 1:  # Only the middle tap meets a pixel.
        return Transforms(*(np.array([row], "float32") for row in ([1], [0, 1, 0], [1])))
    tile = min(size, TILE)
    tiles = math.ceil(size / tile)
    products = tile + 2

    def evaluate(terms: int) -> np.ndarray:
        at_points = np.vander(POINTS[: products - 1], terms, increasing=True)
        at_infinity = np.eye(terms)[-1]
        return np.vstack([at_points, at_infinity])

    inputs, outputs = np.zeros((2, products, tiles, tiles * tile + 2))
    for number, start in enumerate(range(0, size, tile)):
        inputs[:, number, start : start + products] = np.linalg.inv(evaluate(products)).T
        outputs[:, number, start : start + tile] = evaluate(tile)
    inputs = inputs[..., 1 : size + 1].reshape(-1, size)  # Without the padding.
    outputs = outputs[..., :size].reshape(-1, size).T
    return Transforms(*(np.ascontiguousarray(matrix, "float32") for matrix in (inputs, evaluate(3), outputs)))
