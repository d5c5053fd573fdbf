"""Telling apart models that a run's settings do not describe: built ones, and those with a user's parts.

The rule: a run folder belongs to a model that has the same layers, computes the same from the same
weights, and starts from the same weights. Random weights fresh from `build` count as the same.
"""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from hier_zoo._runtime import hardware
from hier_zoo._runtime.variables import Snapshot
from hier_zoo.models import origin, registry
from hier_zoo.models.model import HierarchicalModel

PROBE_IMAGES = 4
PROBE_SCORES = 16
# Keras numbers unnamed layers by how many the process has made, and records where code happens to lie.
_INCIDENTAL = re.compile(r'(_\d+)+(?=["_])|"(code|module)": "[^"]*"')


def is_described_by_settings(model: str | HierarchicalModel, options: Mapping[str, Any]) -> bool:
    """Whether `model` names a builder of the zoo, on a backbone of the zoo."""
    if not isinstance(model, str) or isinstance(options.get("backbone"), keras.Model):
        return False
    return registry.entry(model).builder.__module__.startswith("hier_zoo.")


def identify(model: HierarchicalModel, is_seeded: bool) -> dict[str, Any]:
    """Returns what a run folder remembers of `model`. `is_seeded` says that `train` built it."""
    start: str | None = origin.digest_weights(model)
    if model.origin is not None and start == model.origin.as_built:
        # The weights that a builder loads by itself are seen only where the rest are repeatable.
        start = start if is_seeded and model.origin.given is None else model.origin.given
    configs = [keras.saving.serialize_keras_object(layer) for layer in [*model.layers, model.objective]]
    text = _INCIDENTAL.sub("", json.dumps([config["config"] for config in configs], default=str))
    return {"start": start, "layers": hashlib.sha256(text.encode()).hexdigest()[:16], "probe": _probe(model)}


def find_difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """Says how two identities differ, if they do."""
    same_layers = stored.get("layers") == wanted.get("layers")
    if same_layers and stored.get("start") != wanted.get("start"):
        return "the model starts from other weights; keras.utils.set_random_seed repeats random ones"
    if not same_layers or not _agree(stored.get("probe"), wanted.get("probe")):
        return "the model's layers or code have changed"
    return None


def _agree(first: list[float] | None, second: list[float] | None) -> bool:
    tolerance = 3e-2 if hardware.has_gpu() else 1e-4  # A GPU rounds differently in each process.
    return np.allclose(first or 0, second or 0, tolerance, tolerance, equal_nan=True)


def _probe(model: HierarchicalModel) -> list[float]:
    """Returns the loss and some scores on fixed images, under fixed weights that silence no branch."""
    generator = np.random.default_rng(0)
    images = generator.integers(0, 256, (PROBE_IMAGES, *model.input_shape[1:])).astype("float32")
    leaves = generator.integers(0, model.taxonomy.num_leaves, PROBE_IMAGES)
    before = Snapshot(model.variables)
    try:
        for weight in model.trainable_weights:
            fan_in = math.prod(weight.shape[:-1])
            weight.assign(generator.standard_normal(weight.shape, np.float32) / math.sqrt(fan_in))
        for variable in model.non_trainable_variables:
            if "seed_generator" in variable.path:
                variable.assign(np.ones(variable.shape))
        model.level_weights.assign(np.ones(model.taxonomy.depth))
        inputs = keras.ops.convert_to_tensor(images)
        scores = model(inputs, training=True)
        loss = model.compute_loss(inputs, leaves, scores, level_loss=model.default_loss())
    finally:
        before.restore()
    finest = keras.ops.convert_to_numpy(scores[model.taxonomy.level_names[-1]])
    largest = float(np.abs(finest).max()) or 1.0  # Capsule lengths can be far below the tolerance.
    return [float(loss), largest, *(finest.ravel()[:PROBE_SCORES] / largest).tolist()]
