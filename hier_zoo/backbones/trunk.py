"""The trunk of every model: its input, pixel scaling and backbone, built from the shared options."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

import keras
import numpy as np

from hier_zoo._runtime.common import Tensor
from hier_zoo._runtime.footprint import Footprint
from hier_zoo.backbones import applications, base, custom, hub, joined, vgg16_start
from hier_zoo.backbones.built import BuiltBackbone, Size, Weights
from hier_zoo.backbones.catalog import BACKBONES, FROZEN_FEATURES, Backbone
from hier_zoo.backbones.rebuilding import use_faster_layers
from hier_zoo.errors import InputError, require_known
from hier_zoo.layers import Pixels

LARGEST_SIDE = 2048
# The papers' largest input. Beyond it taps are pooled, so that heads do not grow with the image.
PAPER_SIDE = 64

Item = TypeVar("Item")


def spread(items: Sequence[Item], depth: int) -> list[Item]:
    """Picks one item per level: the last `depth` of them, or all of them repeated evenly.

    >>> spread("abc", 2), spread("abc", 5)
    (['b', 'c'], ['a', 'b', 'b', 'c', 'c'])
    """
    if depth <= len(items):
        return list(items[len(items) - depth :])
    positions = np.linspace(0, len(items) - 1, depth)
    return [items[int(position + 0.5)] for position in positions]


@dataclass(frozen=True)
class Features:
    """A model's input and up to three maps, shallow to deep.

    `spatial` says that heads should keep positions apart, as on the papers' backbones.
    """

    images: Tensor
    maps: list[Tensor]
    spatial: bool

    def vectors(self, depth: int) -> list[Tensor]:
        """Returns a vector for each of `depth` levels. Finer levels read deeper maps."""
        reduce = keras.layers.Flatten if self.spatial else keras.layers.GlobalAveragePooling2D
        taps = [reduce(name=f"tap{number}")(map_) for number, map_ in enumerate(self.maps, start=1)]
        return spread(taps, depth)

    def grid(self, position: int = -1) -> Tensor:
        """Returns a map to cut into capsules. Unless `spatial`, it is pooled to at most 2×2."""
        map_ = self.maps[position]
        if self.spatial:
            return map_
        return _pool(map_, [math.ceil(side / 2) for side in map_.shape[1:3]])


@dataclass(frozen=True)
class Trunk(base.ConvStyle):
    """The input, pixel scaling and backbone of a model. Its fields are the options that every model takes.

    Attributes:
        input_shape: (height, width, channels), with 1 or 3 channels.
        backbone: A name in `BACKBONES`, or a Keras model that takes 0-255 pixels.
        weights: None for a random start, "imagenet" to download, or a local file or folder.
        frozen: Keeps a trained backbone fixed. Every level then reads one pooled vector, which
            `train` computes only once.
        backbone_size: The side to which images are resized for the backbone, inside the model.
        fast_start: Random weights start with residual branches, such as HT-CapsNet's attention, at zero.
        width: Scales every filter count.
        momentum: Of batch norm. The papers have 0.99, which lags in short runs.
        norm_first: Batch norm before ReLU, which trains faster; the papers have it after.
    """

    input_shape: tuple[int, ...] = (32, 32, 3)
    backbone: str | keras.Model | None = None
    weights: Weights = None
    frozen: bool = False
    backbone_size: int | None = None
    fast_start: bool = True

    def __post_init__(self) -> None:
        shape = self.input_shape
        is_three_counts = np.shape(shape) == (3,) and all(
            isinstance(size, int | np.integer) for size in shape
        )
        if not (is_three_counts and min(shape) > 0 and max(shape) <= LARGEST_SIDE and shape[2] in (1, 3)):
            raise InputError(
                f"input_shape must be (height, width, 1 or 3) with sides up to {LARGEST_SIDE}, not {shape!r}."
            )
        if self.backbone is None and self.weights is not None:
            raise InputError("This model's own backbone has no trained weights. Also pass a backbone.")
        if self.weights is not None and isinstance(self.backbone, str):
            if not self.record.has_published_weights:
                raise InputError(f"{self.backbone} has no trained weights. Use 'base_c', or weights=None.")
            if self.width != 1:
                raise InputError(
                    f"Trained weights fit {self.backbone} only at width=1, not width={self.width}."
                )
        if self.frozen and self.weights is None and not isinstance(self.backbone, keras.Model):
            raise InputError("frozen=True needs trained weights: pass a backbone and weights='imagenet'.")

    @property
    def record(self) -> Backbone:
        """The named backbone's record, or a blank one for a Keras model."""
        if isinstance(self.backbone, keras.Model):
            return Backbone()
        require_known("backbone", self.backbone, BACKBONES)
        return BACKBONES[str(self.backbone)]

    def clamp_size(self, smallest: int, largest: int = LARGEST_SIDE) -> Size:
        """Returns the height and width at which the backbone sees the images."""
        sides = (self.backbone_size,) * 2 if self.backbone_size else self.input_shape[:2]
        height, width = (int(np.clip(side, smallest, largest)) for side in sides)
        return height, width

    def make_input(self) -> Tensor:
        return keras.Input(tuple(map(int, self.input_shape)), dtype="float32", name="images")

    def standardize(self, images: Tensor, size: Size, rgb: bool = False) -> Tensor:
        """Resizes the images and scales them by the training data's statistics."""
        channels = 3 if rgb else images.shape[-1]
        return Pixels((*size, channels), name="pixels")(images)

    def features(self, smallest: int = base.SMALLEST_SIDE, rgb: bool = False) -> Features:
        """Builds the trunk. Images are enlarged to `smallest`, and with `rgb` grey is repeated."""
        images = self.make_input()
        size = self.clamp_size(smallest)
        if isinstance(self.backbone, keras.Model):
            return self._attach(images, custom.wrap(self.backbone, size))
        if self.record.is_papers_own:
            return self._build_papers_own(images, size, rgb)
        built = self.build_backbone(size)
        if self.fast_start and self.weights is None:
            applications.silence_residuals(built.model)
        if not self.frozen:  # The copy takes seconds, and only helps training.
            built = replace(built, model=use_faster_layers(built.model))
        return self._attach(images, built)

    def build_backbone(self, size: Size) -> BuiltBackbone:
        """Builds a backbone of Keras or of the Hub, as its publisher defines it."""
        name = str(self.backbone)
        if self.record.parts:
            return joined.build(name, self.record.parts, size, self.backbone_size, self.weights)
        application, repository = self.record.application, self.record.repository
        if repository and (application is None or hub.is_hub_weights(self.weights)):
            return hub.build(name, repository, size, self.weights)
        assert application is not None
        return applications.build(name, application, size, self.weights, self.width, self.momentum)

    def _build_papers_own(self, images: Tensor, size: Size, rgb: bool) -> Features:
        name, blocks = self.backbone, self.record.blocks
        if self.frozen:
            raise InputError(f"{name} cannot be frozen: its batch norms start untrained. Try 'dinov2_small'.")
        narrower = [base.ConvStyle(self.width / 2**halvings) for halvings in range(1, 12)]
        alternatives = [
            (f"width={style.width:g}", Footprint(style.count_weights(blocks))) for style in narrower
        ]
        Footprint(self.count_weights(blocks)).require_fit(f"The {name} backbone", alternatives)

        taps = self.add_blocks(self.standardize(images, size, rgb), blocks)
        if self.weights is not None:
            layers = keras.Model(images, taps).layers
            convolutions = {layer.name: layer for layer in layers if isinstance(layer, keras.layers.Conv2D)}
            vgg16_start.load(convolutions, self.weights)
        factors = [math.ceil(side / PAPER_SIDE) for side in size]
        return Features(images, [_pool(tap, factors) for tap in taps], spatial=True)

    def _attach(self, images: Tensor, built: BuiltBackbone) -> Features:
        """Puts the pixel scaling and the backbone behind `images`."""
        scaling = asdict(built.scaling) if built.scaling else {}
        pixels = Pixels(built.model.input_shape[1:], **scaling, name="pixels")(images)
        if self.frozen:
            built.model.trainable = False
        # A frozen backbone also keeps its dropout off, so that an image has one feature vector.
        outputs = built.model(pixels, training=False) if self.frozen else built.model(pixels)
        outputs = keras.tree.flatten(outputs)
        maps = outputs[-3:] if built.summary_index is None else [outputs[built.summary_index]]
        if self.frozen:
            maps = [keras.layers.GlobalAveragePooling2D(keepdims=True, name=FROZEN_FEATURES)(maps[-1])]
        return Features(images, maps, spatial=False)


def _pool(map_: Tensor, factors: Sequence[int]) -> Tensor:
    if max(factors) == 1:
        return map_
    return keras.layers.AveragePooling2D(tuple(factors), padding="same")(map_)
