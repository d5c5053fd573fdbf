"""Copies of stock Keras networks: narrower, or of our layers that train faster."""

from typing import Any

import keras

from hier_zoo.layers import BatchNormalization, Conv3x3, DepthwiseConv2D

FEWEST_FILTERS = 4
FASTER = {
    keras.layers.BatchNormalization: BatchNormalization,
    keras.layers.Conv2D: Conv3x3,
    keras.layers.DepthwiseConv2D: DepthwiseConv2D,
}
_PLAIN_3X3 = {
    "kernel_size": (3, 3),
    "strides": (1, 1),
    "dilation_rate": (1, 1),
    "padding": "same",
    "groups": 1,
    "use_bias": True,
}


def rebuilt(network: keras.Model, width: float = 1.0) -> keras.Model:
    """A copy with new weights, and `width` times the filters."""

    def copy(layer: Any) -> Any:
        config = layer.get_config()
        if "filters" in config and width != 1:
            config["filters"] = max(FEWEST_FILTERS, round(config["filters"] * width))
        if "target_shape" in config:  # Squeeze-and-excitation reshapes to its channel count.
            config["target_shape"] = (*config["target_shape"][:-1], -1)
        return _faster_kind(layer).from_config(config)

    return keras.models.clone_model(network, clone_function=copy)


def with_faster_layers(network: keras.Model) -> keras.Model:
    """A network that gives the same results, from a copy of the weights if any layer had to change."""
    if all(_faster_kind(layer) is type(layer) for layer in network.layers):
        return network
    faster, stock = rebuilt(network), {layer.name: layer for layer in network.layers}
    for layer in faster.layers:
        if layer.weights:
            layer.set_weights(stock[layer.name].get_weights())
    return faster


def _faster_kind(layer: Any) -> Any:
    kind = FASTER.get(type(layer), type(layer))
    if kind is Conv3x3 and any(getattr(layer, key) != value for key, value in _PLAIN_3X3.items()):
        return type(layer)
    return kind
