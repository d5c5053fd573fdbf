"""What `hier_zoo.predict` runs of a Keras model."""

from typing import Any

import keras
import numpy as np

from hier_zoo._runtime import batches
from hier_zoo.backbones import FROZEN_FEATURES
from hier_zoo.data.pixels import Images
from hier_zoo.familiarity import FEATURES
from hier_zoo.models.frozen import FrozenBackbone

# Biases and gains. Reading them takes milliseconds, and no training leaves them all as they were.
MOST_WATCHED_WEIGHTS = 1024


class Scorer:
    """Computes a frozen backbone's features as training did, and then the scores from them."""

    def __init__(self, model: Any) -> None:
        self.backbone = FrozenBackbone(model)
        weights = self.backbone.extractor.weights
        self._watched = [weight for weight in weights if np.prod(weight.shape) <= MOST_WATCHED_WEIGHTS]
        self._state = self._read_state()
        if self.backbone.is_int8:
            features = model.get_layer(FROZEN_FEATURES).output
            self.layers = keras.Model(features, model.list_outputs(with_features=False))
        else:
            self.layers = keras.Model(model.input, model.list_outputs(with_features=True))

    def __call__(self, images: Images) -> dict[str, np.ndarray]:
        """Returns the scores by level, and the `FEATURES`."""
        if not self.backbone.is_int8:
            return batches.outputs(self.layers, images)
        features = np.concatenate(list(self.backbone.compute_batches(images)))
        return batches.outputs(self.layers, features) | {FEATURES: features}

    def is_stale(self) -> bool:
        """Whether the backbone has changed since its int8 copy was made."""
        return self._state != self._read_state()

    def _read_state(self) -> list[bytes]:
        if not self.backbone.model.int8_features:
            return []
        return [weight.numpy().tobytes() for weight in self._watched]
