"""The papers' own VGG-like trunks."""

from dataclasses import dataclass

import keras

from hier_zoo.layers import BatchNormalization, Conv3x3
from hier_zoo.layers.common import Tensor

FILTERS = (64, 128, 256, 512, 512)
POOLED_BLOCKS = 4
SMALLEST_SIDE = 2**POOLED_BLOCKS
# Convolutions per block.
BLOCKS = {"base_b": (2, 2, 2, 2), "base_c": (2, 2, 3, 3, 3), "vgg19_style": (2, 2, 4, 4, 4)}


@dataclass(frozen=True)
class ConvStyle:
    """How convolutions are built.

    Attributes:
        width: Scales every filter count.
        momentum: Of batch norm. The papers have 0.99, which lags in short runs.
        norm_first: Batch norm before ReLU, which trains faster; the papers have it after.
    """

    width: float = 1.0
    momentum: float = 0.9
    norm_first: bool = False

    def scaled(self, count: int) -> int:
        return max(4, round(count * self.width))

    def norm(self, x: Tensor, name: str) -> Tensor:
        return BatchNormalization(momentum=self.momentum, name=f"{name}_norm")(x)

    def unit(
        self, x: Tensor, filters: int, name: str, size: int = 3, stride: int = 1, padding: str = "same"
    ) -> Tensor:
        activation = None if self.norm_first else "relu"
        kind = Conv3x3 if (size, stride, padding) == (3, 1, "same") else keras.layers.Conv2D
        convolution = kind(
            self.scaled(filters), size, strides=stride, padding=padding, activation=activation, name=name
        )
        x = self.norm(convolution(x), name)
        return keras.layers.ReLU(name=f"{name}_relu")(x) if self.norm_first else x

    def block(self, x: Tensor, number: int, units: int, prefix: str = "") -> Tensor:
        """Block `number`, from 1, with VGG16's layer names."""
        for unit in range(1, units + 1):
            x = self.unit(x, FILTERS[number - 1], f"{prefix}block{number}_conv{unit}")
        if number > POOLED_BLOCKS:
            return x
        return keras.layers.MaxPooling2D(2, name=f"{prefix}block{number}_pool")(x)

    def weight_count(self, name: str) -> int:
        widths = [
            self.scaled(FILTERS[block]) for block, units in enumerate(BLOCKS[name]) for _ in range(units)
        ]
        return sum(9 * before * after for before, after in zip([3, *widths], widths, strict=False))

    def taps(self, name: str, x: Tensor) -> list[Tensor]:
        """The outputs of blocks 2, 3 and the last."""
        outputs = []
        for number, units in enumerate(BLOCKS[name], start=1):
            x = self.block(x, number, units)
            outputs.append(x)
        return [outputs[1], outputs[2], outputs[-1]]
