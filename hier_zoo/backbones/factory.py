"""The one way from options to an input, pixel scaling and the feature maps that heads read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import keras
import numpy as np

from hier_zoo._runtime.footprint import Footprint
from hier_zoo.backbones import applications, base, custom, hub, vgg16_start
from hier_zoo.backbones.body import Body, Size, Weights, require_full_width
from hier_zoo.backbones.rebuilding import with_faster_layers
from hier_zoo.errors import InputError, require_known
from hier_zoo.layers import Pixels
from hier_zoo.layers.common import Tensor

NAMES = tuple(dict.fromkeys([*base.BLOCKS, *applications.NAMES, *hub.NAMES]))
FROZEN_FEATURES = "frozen_features"
LARGEST_SIDE = 2048
# The papers' largest input. Beyond it taps are pooled, so that heads do not grow with the image.
PAPER_SIDE = 64

Item = TypeVar("Item")


def spread(items: Sequence[Item], depth: int) -> list[Item]:
    """One item per level: the last `depth` of them, or all of them repeated evenly.

    >>> spread("abc", 2), spread("abc", 5)
    (['b', 'c'], ['a', 'b', 'b', 'c', 'c'])
    """
    if depth <= len(items):
        return list(items[len(items) - depth :])
    return [items[int(position + 0.5)] for position in np.linspace(0, len(items) - 1, depth)]


@dataclass(frozen=True)
class Features:
    """A model's input and up to three maps, shallow to deep.

    `spatial` says that heads should keep positions apart, as on the papers' trunks.
    """

    images: Tensor
    maps: list[Tensor]
    spatial: bool

    def vectors(self, depth: int) -> list[Tensor]:
        """What each level's dense branch reads; finer levels read deeper."""
        reduce = keras.layers.Flatten if self.spatial else keras.layers.GlobalAveragePooling2D
        return spread([reduce(name=f"tap{number}")(map_) for number, map_ in enumerate(self.maps, 1)], depth)

    def grid(self, position: int = -1) -> Tensor:
        """A map to cut into capsules."""
        map_ = self.maps[position]
        return map_ if self.spatial else _pooled(map_, [math.ceil(side / 2) for side in map_.shape[1:3]])


@dataclass(frozen=True)
class Trunk(base.ConvStyle):
    """The options that every model takes.

    Attributes:
        input_shape: (height, width, channels), with 1 or 3 channels.
        backbone: One of `NAMES`, or a Keras model that takes 0-255 pixels.
        weights: None, "imagenet", or a local file or folder.
        frozen: Keeps a trained backbone fixed. Every level then reads one pooled vector, which
            `train` computes only once.
        backbone_size: The side to which images are resized for the backbone, inside the model.
        fast_start: Random weights start with residual branches, such as HT-CapsNet's attention, at zero.
    """

    input_shape: tuple[int, ...] = (32, 32, 3)
    backbone: str | keras.Model | None = None
    weights: Weights = None
    frozen: bool = False
    backbone_size: int | None = None
    fast_start: bool = True

    def __post_init__(self) -> None:
        shape = self.input_shape
        if not (
            np.shape(shape) == (3,)
            and all(isinstance(size, int | np.integer) and 0 < size <= LARGEST_SIDE for size in shape)
            and shape[2] in (1, 3)
        ):
            raise InputError(
                f"input_shape must be (height, width, 1 or 3) with sides up to {LARGEST_SIDE}, not {shape!r}."
            )
        if self.backbone is None and self.weights is not None:
            raise InputError("This model's own trunk has no trained weights. Also pass a backbone.")
        if self.frozen and self.weights is None and not isinstance(self.backbone, keras.Model):
            raise InputError("frozen=True needs trained weights: pass a backbone and weights='imagenet'.")

    def size(self, smallest: int = 1, largest: int = LARGEST_SIDE) -> Size:
        height, width = (self.backbone_size,) * 2 if self.backbone_size else self.input_shape[:2]
        return min(max(height, smallest), largest), min(max(width, smallest), largest)

    def input(self) -> Tensor:
        return keras.Input(tuple(map(int, self.input_shape)), dtype="float32", name="images")

    def pixels(self, images: Tensor, size: Size, rgb: bool = False) -> Tensor:
        """Standardised pixels, for a trunk with random weights."""
        return Pixels((*map(int, size), 3 if rgb else images.shape[-1]), name="pixels")(images)

    def features(self, smallest: int = base.SMALLEST_SIDE, rgb: bool = False) -> Features:
        """Builds the backbone. Images are enlarged to `smallest`, and with `rgb` grey is repeated."""
        images, size = self.input(), self.size(smallest)
        if isinstance(self.backbone, keras.Model):
            return self._from_body(images, custom.body(self.backbone, size))
        require_known("backbone", self.backbone, NAMES)
        name = str(self.backbone)
        if name in base.BLOCKS:
            return self._from_base(images, name, size, rgb)
        if hub.serves(name, self.weights):
            body = hub.body(name, size, weights=self.weights, width=self.width)
        else:
            body = applications.body(
                name, size, weights=self.weights, width=self.width, momentum=self.momentum
            )
        if self.fast_start and self.weights is None:
            applications.silence_residuals(body.network)
        if not self.frozen:  # The copy takes seconds, and only helps training.
            body = replace(body, network=with_faster_layers(body.network))
        return self._from_body(images, body)

    def _from_base(self, images: Tensor, name: str, size: Size, rgb: bool) -> Features:
        if self.frozen:
            raise InputError(f"{name} cannot be frozen: its batch norms start untrained. Try 'dinov2_small'.")
        if self.weights is not None:
            require_full_width(name, self.width)
        narrower = (replace(self, width=self.width / 2**halvings) for halvings in range(1, 12))
        Footprint(self.weight_count(name)).require_fit(
            f"The {name} backbone",
            ((f"width={trunk.width:g}", Footprint(trunk.weight_count(name))) for trunk in narrower),
        )
        taps = self.taps(name, self.pixels(images, size, rgb))
        if self.weights is not None:
            layers = keras.Model(images, taps).layers
            convolutions = {layer.name: layer for layer in layers if isinstance(layer, keras.layers.Conv2D)}
            vgg16_start.load(convolutions, self.weights)
        factors = [math.ceil(side / PAPER_SIDE) for side in size]
        return Features(images, [_pooled(tap, factors) for tap in taps], spatial=True)

    def _from_body(self, images: Tensor, body: Body) -> Features:
        network, summary = body.network, body.summary_index
        pixels = Pixels(network.input_shape[1:], body.mean, body.std, body.reverse_channels, name="pixels")
        if self.frozen:
            network.trainable = False
        # A frozen backbone also keeps its dropout off, so that an image has one feature vector.
        maps = keras.tree.flatten(network(pixels(images), **({"training": False} if self.frozen else {})))
        if self.frozen:
            pool = keras.layers.GlobalAveragePooling2D(keepdims=True, name=FROZEN_FEATURES)
            return Features(images, [pool(maps[-1 if summary is None else summary])], spatial=False)
        return Features(images, maps[-3:] if summary is None else [maps[summary]], spatial=False)


def _pooled(map_: Tensor, factors: Sequence[int]) -> Tensor:
    return keras.layers.AveragePooling2D(tuple(factors), padding="same")(map_) if max(factors) > 1 else map_
