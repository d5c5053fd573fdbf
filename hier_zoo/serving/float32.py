"""A copy of a model that computes in float32 throughout, as every export does."""

from typing import Any

import keras

from hier_zoo._runtime.process import borrowing_generators


def copy_in_float32(model: keras.Model) -> keras.Model:
    """Rebuilds the model from its configuration, because each layer stores its own precision."""
    with borrowing_generators():
        copy = type(model).from_config(_widen(model.get_config()))
    for weight, original in zip(copy.weights, model.weights, strict=True):
        weight.assign(original)
    return copy


def _widen(config: Any) -> Any:
    if isinstance(config, dict) and config.get("class_name") == "DTypePolicy":
        return "float32"
    if isinstance(config, dict):
        return {key: False if key == "may_round" else _widen(value) for key, value in config.items()}
    if type(config) in (list, tuple):
        return type(config)(map(_widen, config))
    return config
