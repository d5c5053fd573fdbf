"""Per-level losses. Both take one-hot or mixed targets and raw scores."""

from typing import Any

import keras
from keras import ops

from hier_zoo._runtime.common import Tensor, serializable


@serializable
class MarginLoss(keras.losses.Loss):
    """The margin loss on capsule lengths n (Sabour et al. 2017, Eq. 4).

    sum_k y[k] * max(0, present - n[k])² + absent_weight * (1 - y[k]) * max(0, n[k] - absent)²
    """

    def __init__(
        self, present: float = 0.9, absent: float = 0.1, absent_weight: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.present = present
        self.absent = absent
        self.absent_weight = absent_weight

    def call(self, targets: Tensor, lengths: Tensor) -> Tensor:
        too_short = ops.square(ops.relu(self.present - lengths))
        too_long = ops.square(ops.relu(lengths - self.absent))
        return ops.sum(targets * too_short + self.absent_weight * (1 - targets) * too_long, axis=-1)

    def get_config(self) -> dict[str, Any]:
        own = {"present": self.present, "absent": self.absent, "absent_weight": self.absent_weight}
        return {**super().get_config(), **own}


@serializable
class CrossEntropy(keras.losses.Loss):
    """Cross-entropy on logits. Unlike Keras' own, it accepts a level with a single class."""

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.label_smoothing = label_smoothing

    def call(self, targets: Tensor, logits: Tensor) -> Tensor:
        smoothed = targets * (1 - self.label_smoothing) + self.label_smoothing / logits.shape[-1]
        return -ops.sum(smoothed * ops.log_softmax(logits), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "label_smoothing": self.label_smoothing}


class BatchMean(keras.losses.Loss):
    """Averages per-image losses. Keras then applies sample weights and scales for replicas."""

    def call(self, _: Tensor, per_image: Tensor) -> Tensor:
        return per_image
