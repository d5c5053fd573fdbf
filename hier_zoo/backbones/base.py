"""The papers' own VGG-like backbones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import keras

from hier_zoo._runtime.common import Tensor
from hier_zoo.layers import BatchNormalization
from hier_zoo.layers.convolution import choose_convolution

FILTERS = (64, 128, 256, 512, 512)
POOLED_BLOCKS = 4
SMALLEST_SIDE = 2**POOLED_BLOCKS


@dataclass(frozen=True)
class ConvStyle:
    """How convolutions are built. `Trunk` explains the options."""

    width: float = 1.0
    momentum: float = 0.9
    norm_first: bool = False

    def scale_width(self, count: int) -> int:
        return max(4, round(count * self.width))

    def add_norm(self, x: Tensor, name: str) -> Tensor:
        return BatchNormalization(momentum=self.momentum, name=f"{name}_norm")(x)

    def add_unit(
        self, x: Tensor, filters: int, name: str, size: int = 3, stride: int = 1, padding: str = "same"
    ) -> Tensor:
        """Adds a convolution with its ReLU and batch norm."""
        geometry = {"kernel_size": (size, size), "strides": (stride, stride), "padding": padding}
        activation = None if self.norm_first else "relu"
        convolution = choose_convolution(geometry)
        x = convolution(self.scale_width(filters), **geometry, activation=activation, name=name)(x)
        x = self.add_norm(x, name)
        return keras.layers.ReLU(name=f"{name}_relu")(x) if self.norm_first else x

    def add_block(self, x: Tensor, number: int, units: int, prefix: str = "") -> Tensor:
        """Adds block `number`, counted from 1, with VGG16's layer names."""
        for unit in range(1, units + 1):
            x = self.add_unit(x, FILTERS[number - 1], f"{prefix}block{number}_conv{unit}")
        if number > POOLED_BLOCKS:
            return x
        return keras.layers.MaxPooling2D(2, name=f"{prefix}block{number}_pool")(x)

    def add_blocks(self, x: Tensor, blocks: Sequence[int]) -> list[Tensor]:
        """Adds a whole backbone, and returns its taps: the outputs of blocks 2, 3 and the last."""
        outputs = []
        for number, units in enumerate(blocks, start=1):
            x = self.add_block(x, number, units)
            outputs.append(x)
        return [outputs[1], outputs[2], outputs[-1]]

    def list_kernel_shapes(self, blocks: Sequence[int]) -> dict[str, tuple[int, ...]]:
        """Returns the kernel shapes that `add_blocks` would make for RGB images, by layer name."""
        shapes: dict[str, tuple[int, ...]] = {}
        channels = 3
        for number, units in enumerate(blocks, start=1):
            filters = self.scale_width(FILTERS[number - 1])
            for unit in range(1, units + 1):
                shapes[f"block{number}_conv{unit}"] = (3, 3, channels, filters)
                channels = filters
        return shapes

    def count_weights(self, blocks: Sequence[int]) -> int:
        return sum(map(math.prod, self.list_kernel_shapes(blocks).values()))
