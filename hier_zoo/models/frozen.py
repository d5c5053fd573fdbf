"""A model's frozen backbone, run by itself in the fastest way. Training and prediction both use it."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import keras
import numpy as np

from hier_zoo import __version__
from hier_zoo._runtime import batches, hardware
from hier_zoo.backbones import BACKBONES, FROZEN_FEATURES
from hier_zoo.data import pixels
from hier_zoo.models import origin
from hier_zoo.serving import int8_backbone

# Converting a smaller backbone would take longer than it saves.
FEWEST_INT8_WEIGHTS = 10_000_000


def make_extractor(model: keras.Model) -> keras.Model:
    return keras.Model(model.input, model.get_layer(FROZEN_FEATURES).output)


def can_use_int8(model: Any) -> bool:
    """Whether the backbone is one of the zoo's transformers, and this machine runs it faster in int8."""
    record = BACKBONES.get(model.options.get("backbone"))
    if not (record and record.is_transformer and int8_backbone.is_available()):
        return False
    return make_extractor(model).count_params() >= FEWEST_INT8_WEIGHTS


class FrozenBackbone:
    """Turns images into a model's frozen features, in int8 if the model's `int8_features` allows it."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.extractor = make_extractor(model)
        self.is_int8 = model.int8_features and can_use_int8(model)

    @cached_property
    def identity(self) -> bytes:
        """A hash of all that the features depend on, besides the pixels."""
        model = self.model
        backbone, scaling = model.options.get("backbone"), model.get_layer("pixels").get_config()
        layout = [__version__, backbone, model.options.get("backbone_size"), model.input_shape, scaling]
        if self.is_int8:
            precision = ["int8", int8_backbone.has_vnni()]
        else:
            precision = [model.get_layer(FROZEN_FEATURES).compute_dtype, hardware.has_native_bfloat16()]
        content = hashlib.sha256(repr([layout, precision, origin.digest_weights(self.extractor)]).encode())
        if backbone not in BACKBONES:  # Equal weights in other layers would give other features.
            probe = np.random.default_rng(0).integers(0, 256, (1, *model.input_shape[1:]), np.uint8)
            content.update(batches.outputs(self.extractor, probe).tobytes())
        return content.digest()[:12]

    def compute_batches(self, images: pixels.Images) -> Iterator[np.ndarray]:
        if not self.is_int8:
            yield from batches.batches(self.extractor, images)
            return
        size = max(batches.batch_size(), 8 * self._int8.cores * self._int8.batch_size)
        for start in range(0, len(images), size):
            yield self._int8(pixels.as_uint8(images[start : start + size]))

    @cached_property
    def _int8(self) -> int8_backbone.Int8Backbone:
        return int8_backbone.Int8Backbone(self.extractor, self.identity)
