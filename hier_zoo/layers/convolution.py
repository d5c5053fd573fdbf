"""A 3×3 convolution that trains fast on small feature maps on a CPU."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from hier_zoo._runtime import hardware
from hier_zoo._runtime.common import Tensor, serializable
from hier_zoo.layers import winograd

SMALL_TILE, LARGE_TILE = 4, 8
# Large tiles multiply less, but make the kernel three times as large. That pays in a batch of many pixels.
MANY_PIXELS = 4096
USUAL_BATCH = 32
# Beyond a small tile, the transforms only pay for themselves with this many channels and filters.
MANY_CHANNELS = 64
# On maps beyond these sides, the backend's own convolution is the faster.
LARGEST_SIDES = {"float32": 32, "bfloat16": 8}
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
    """`Conv2D(filters, 3, padding="same")`, with the same weights and, but for rounding, the same result.

    On a CPU, the backends' own gradients are up to 50 times slower on a 2×2 map than its arithmetic
    warrants. There, training steps on small maps use `winograd` instead. Only oneDNN computes in half
    precision on a CPU; XLA's bfloat16 convolutions there can return garbage, so it gets float32.
    """

    def __init__(self, filters: int, kernel_size: Any = 3, padding: str = "same", **kwargs: Any) -> None:
        super().__init__(filters, kernel_size, padding=padding, **kwargs)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if hardware.has_gpu():
            return super().call(inputs)
        is_native = self.compute_dtype == "bfloat16" and hardware.is_onednn_bfloat16()
        dtype = "bfloat16" if is_native else "float32"
        winograd_pays = training and max(inputs.shape[1:3]) <= self._find_largest_side(dtype)
        if dtype == self.compute_dtype and not winograd_pays:
            return super().call(inputs)
        images, kernel = ops.cast(inputs, dtype), ops.cast(self.kernel, dtype)
        if dtype != self.compute_dtype:
            # Changes no value. It keeps XLA from fusing the cast into the convolution, which gives garbage.
            images = ops.clip(images, -1e30, 1e30)
        if winograd_pays:
            convolved = winograd.convolve(images, kernel, _choose_tile(*inputs.shape[:3]))
        else:
            convolved = self.convolution_op(images, kernel)
        # Not `ops.add`: TensorFlow's CPU would sum that gradient in bfloat16, and lose most of it.
        biased = convolved + ops.cast(self.bias, dtype)
        return self.activation(ops.cast(biased, self.compute_dtype))

    def _find_largest_side(self, dtype: str) -> int:
        """Returns the side of the largest map on which `winograd` is the faster."""
        is_wide = min(self.kernel.shape[2:]) >= MANY_CHANNELS
        return LARGEST_SIDES[dtype] if is_wide else SMALL_TILE


def _choose_tile(batch: int | None, height: int, width: int) -> int:
    """Returns the side of `winograd`'s tiles. A batch of unknown size is taken for a usual one."""
    pixels = (batch or USUAL_BATCH) * height * width
    return LARGE_TILE if pixels >= MANY_PIXELS else SMALL_TILE


def choose_convolution(config: Mapping[str, Any]) -> type[keras.layers.Conv2D]:
    """Returns `Conv3x3` if it can stand in for a `Conv2D` with these arguments, and otherwise `Conv2D`."""
    is_plain = all(config[key] == value for key, value in PLAIN_3X3.items() if key in config)
    return Conv3x3 if is_plain else keras.layers.Conv2D
