"""The first layer of every model."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.initializers import Constant
from PIL import Image

from hier_zoo._runtime.common import Shape, Tensor, serializable


@serializable
class Pixels(keras.layers.Layer):
    """Turns 0-255 pixels into what a backbone expects: resized to `shape`, grey repeated, standardised.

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
            self.mean = self.add_weight(shape=(), initializer=Constant(120.0), trainable=False, name="mean")
            self.std = self.add_weight(shape=(), initializer=Constant(64.0), trainable=False, name="std")

    def adapt(self, mean: float, std: float) -> None:
        if self.fixed is None:
            self.mean.assign(mean)
            self.std.assign(std)

    def resize(self, images: Tensor) -> Tensor:
        images = ops.cast(images, "float32")
        if tuple(images.shape[1:3]) != self.shape[:2]:
            images = ops.einsum("bhwc,xw->bhxc", images, self._make_filter(images.shape[2], self.shape[1]))
            images = ops.einsum("bhwc,yh->bywc", images, self._make_filter(images.shape[1], self.shape[0]))
        if images.shape[-1] != self.shape[-1]:
            images = ops.repeat(ops.mean(images, axis=-1, keepdims=True), self.shape[-1], axis=-1)
        return images

    def _make_filter(self, before: int, after: int) -> np.ndarray:
        """Returns Pillow's antialiased filter as a matrix, which every backend and XLA treat alike."""
        method = Image.Resampling.BILINEAR if self.fixed is None else Image.Resampling.BICUBIC
        identity = Image.fromarray(np.eye(before, dtype="float32"))
        return np.asarray(identity.resize((before, after), method))

    def call(self, images: Tensor) -> Tensor:
        images = self.resize(images)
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
