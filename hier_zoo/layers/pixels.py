"""The first layer of every model."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from hier_zoo._runtime.common import Shape, Tensor, serializable


@serializable
class Pixels(keras.layers.Layer):
    """Turns 0-255 pixels into what a trunk expects: resized to `shape`, grey repeated, standardised.

    Without `mean` and `std` the scale is a placeholder that `adapt` may replace. With them it
    belongs to pretrained weights and stays fixed, and resizing is bicubic rather than bilinear.
    """

    def __init__(
        self,
        shape: Sequence[int],
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        reverse_channels: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.shape = tuple(shape)
        self.fixed = None if mean is None or std is None else (tuple(mean), tuple(std))
        self.reverse_channels = reverse_channels

    def build(self, input_shape: Shape) -> None:
        if self.fixed is None:
            self.mean, self.std = (
                self.add_weight(
                    shape=(), initializer=keras.initializers.Constant(start), trainable=False, name=name
                )
                for name, start in (("mean", 120.0), ("std", 64.0))
            )

    def adapt(self, mean: float, std: float) -> None:
        if self.fixed is None:
            self.mean.assign(mean)
            self.std.assign(std)

    def resized(self, images: Tensor) -> Tensor:
        images = ops.cast(images, "float32")
        if tuple(images.shape[1:3]) != self.shape[:2]:
            rows, columns = (self._resampling(images.shape[axis + 1], self.shape[axis]) for axis in (0, 1))
            images = ops.einsum("bhwc,yh->bywc", ops.einsum("bhwc,xw->bhxc", images, columns), rows)
        if images.shape[-1] != self.shape[-1]:
            images = ops.repeat(ops.mean(images, axis=-1, keepdims=True), self.shape[-1], axis=-1)
        return images

    def _resampling(self, before: int, after: int) -> np.ndarray:
        """Pillow's antialiased filter as a matrix: the same on every backend, and XLA can compile it."""
        method = Image.Resampling.BILINEAR if self.fixed is None else Image.Resampling.BICUBIC
        return np.asarray(Image.fromarray(np.eye(before, dtype="float32")).resize((before, after), method))

    def call(self, images: Tensor) -> Tensor:
        images = self.resized(images)
        if self.reverse_channels:
            images = ops.flip(images, axis=-1)
        mean, std = (self.mean, self.std) if self.fixed is None else np.array(self.fixed, "float32")
        return (images - mean) / std

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.shape)

    def get_config(self) -> dict[str, Any]:
        mean, std = self.fixed or (None, None)
        own = {"shape": self.shape, "mean": mean, "std": std, "reverse_channels": self.reverse_channels}
        return {**super().get_config(), **own}
