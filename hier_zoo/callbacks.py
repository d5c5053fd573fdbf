"""Keras callbacks that change a model's level weights during `fit`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from hier_zoo.recipes import level_weights

# The weights are always reached through `self.model`: on JAX that is what syncs the step's state.


class BTStrategy(keras.callbacks.Callback):
    """Moves the loss from the coarsest level to the finest, changing at the epochs `changes` (from 0)."""

    def __init__(self, changes: Sequence[float] = (11, 21, 31)) -> None:
        super().__init__()
        self.changes = changes

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        depth = self.model.taxonomy.depth
        self.model.level_weights.assign(level_weights.branch_training(depth, epoch, self.changes))


class DynamicLevelWeights(keras.callbacks.Callback):
    """After each epoch, weights each level by its training error (Noor et al. 2025, Eq. 21).

    The weights sum to `1 - reserved`; H-CapsNet reserves 0.0005 for its reconstruction.
    """

    def __init__(self, reserved: float = 0.0) -> None:
        super().__init__()
        self.reserved = reserved

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        taxonomy, total = self.model.taxonomy, 1 - self.reserved
        accuracies = np.array([logs[f"accuracy_{level}"] for level in taxonomy.level_names])
        start, current = level_weights.by_size(taxonomy.slot_counts), self.model.level_weights.numpy()
        self.model.level_weights.assign(total * level_weights.by_error(start, accuracies, current / total))
