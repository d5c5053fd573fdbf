"""Looking inside a model: its layers' outputs, and the gradients of its scores."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from hier_zoo.errors import InputError

BATCH_SIZE = 32


def level_features(model: Any, images: np.ndarray) -> dict[str, np.ndarray]:
    """`(n, features)` by level: the vector or capsules that its scores are read from, where it has any."""
    layers = {layer.name: layer for layer in model.layers}
    outputs = {
        name: layers[f"level{number}_features"].output
        for number, name in enumerate(model.taxonomy.level_names, start=1)
        if f"level{number}_features" in layers
    }
    if not outputs:
        raise InputError(f"{model.name} has no layers named level1_features, level2_features and so on.")
    found = _evaluated(model, list(outputs.values()), images)
    return {name: table.reshape(len(images), -1) for name, table in zip(outputs, found, strict=True)}


def attention_weights(model: Any, images: np.ndarray) -> np.ndarray:
    """BA-CNN's `(n, level, branch)` weights."""
    if "attention" not in [layer.name for layer in model.layers]:
        raise InputError(f"{model.name} has no attention over branches; ba_cnn does.")
    return _evaluated(model, [model.get_layer("attention").output[1]], images)[0]


def score_gradients(model: Any, images: np.ndarray, slots: np.ndarray) -> dict[str, np.ndarray]:
    """By level, the gradient of each image's score at its `(n, depth)` slot with respect to its pixels."""
    pixels = keras.ops.convert_to_tensor(images.astype(np.float32))
    names = model.taxonomy.level_names

    def chosen_scores(pixels: Any) -> Any:
        # An image's scores do not depend on its batch, so one sum gives every image's gradient.
        scores: Mapping[str, Any] = model(pixels, training=False)
        chosen = [
            keras.ops.take_along_axis(scores[name], slots[:, [at]], axis=1) for at, name in enumerate(names)
        ]
        return [keras.ops.sum(values) for values in chosen]

    if keras.backend.backend() == "jax":
        import jax

        gradients = jax.jit(jax.jacrev(chosen_scores))(pixels)
    else:
        import tensorflow as tf

        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(pixels)
            totals = chosen_scores(pixels)
        gradients = [tape.gradient(total, pixels) for total in totals]
    return {name: np.asarray(gradient) for name, gradient in zip(names, gradients, strict=True)}


def _evaluated(model: Any, outputs: list[Any], images: np.ndarray) -> list[np.ndarray]:
    found = keras.Model(model.input, outputs).predict(images, BATCH_SIZE, verbose=0)
    return [np.asarray(table, np.float32) for table in keras.tree.flatten(found)]
