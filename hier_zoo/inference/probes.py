"""Looking inside a model: its layers' outputs, and the gradients of its scores."""

from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime.gradients import differentiate
from hier_zoo.errors import InputError

BATCH_SIZE = 32


def compute_features(model: Any, images: np.ndarray) -> dict[str, np.ndarray]:
    """Computes `(n, features)` by level: the vector or capsules that its scores are read from, if any."""
    layers = {layer.name: layer for layer in model.layers}
    outputs = {
        name: layers[f"level{number}_features"].output
        for number, name in enumerate(model.taxonomy.level_names, start=1)
        if f"level{number}_features" in layers
    }
    if not outputs:
        raise InputError(f"{model.name} has no layers named level1_features, level2_features and so on.")
    found = _compute_outputs(model, list(outputs.values()), images)
    return {name: table.reshape(len(images), -1) for name, table in zip(outputs, found, strict=True)}


def compute_attention(model: Any, images: np.ndarray) -> np.ndarray:
    """Computes BA-CNN's `(n, level, branch)` weights."""
    if "attention" not in [layer.name for layer in model.layers]:
        raise InputError(f"{model.name} has no attention over branches; ba_cnn does.")
    return _compute_outputs(model, [model.get_layer("attention").output[1]], images)[0]


def compute_gradients(model: Any, images: np.ndarray, slots: np.ndarray) -> dict[str, np.ndarray]:
    """Computes, by level, the gradient of the score at `(n, depth)` slots with respect to the pixels."""
    pixels = ops.convert_to_tensor(images.astype(np.float32))
    names = model.taxonomy.level_names

    def sum_chosen_scores(pixels: Any) -> Any:
        # An image's scores do not depend on its batch, so one sum gives every image's gradient.
        scores = model(pixels, training=False)
        chosen = [ops.take_along_axis(scores[name], slots[:, [at]], axis=1) for at, name in enumerate(names)]
        return [ops.sum(values) for values in chosen]

    gradients = differentiate(sum_chosen_scores, pixels)
    return {name: np.asarray(gradient) for name, gradient in zip(names, gradients, strict=True)}


def _compute_outputs(model: Any, outputs: list[Any], images: np.ndarray) -> list[np.ndarray]:
    found = keras.Model(model.input, outputs).predict(images, BATCH_SIZE, verbose=0)
    return [np.asarray(table, np.float32) for table in keras.tree.flatten(found)]
