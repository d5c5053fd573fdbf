"""Copies of stock Keras backbones: narrower, or made of our layers that train faster."""

from typing import Any

import keras

from hier_zoo.layers import BatchNormalization, Conv3x3, DepthwiseConv2D
from hier_zoo.layers.convolution import choose_convolution

FEWEST_FILTERS = 4
FASTER = {
    keras.layers.BatchNormalization: BatchNormalization,
    keras.layers.Conv2D: Conv3x3,
    keras.layers.DepthwiseConv2D: DepthwiseConv2D,
}


def rebuild(backbone: keras.Model, width: float = 1.0) -> keras.Model:
    """Makes a copy with new weights, and `width` times the filters."""

    def copy(layer: Any) -> Any:
        config = layer.get_config()
        if "filters" in config and width != 1:
            config["filters"] = max(FEWEST_FILTERS, round(config["filters"] * width))
        if "target_shape" in config:  # Squeeze-and-excitation reshapes to its channel count.
            config["target_shape"] = (*config["target_shape"][:-1], -1)
        return _choose_class(layer).from_config(config)

    return keras.models.clone_model(backbone, clone_function=copy)


def use_faster_layers(backbone: keras.Model) -> keras.Model:
    """Returns a backbone that gives the same results: a copy, if any layer has a faster version."""
    if all(_choose_class(layer) is type(layer) for layer in backbone.layers):
        return backbone
    stock = {layer.name: layer for layer in backbone.layers}
    faster = rebuild(backbone)
    for layer in faster.layers:
        if layer.weights:
            layer.set_weights(stock[layer.name].get_weights())
    return faster


def _choose_class(layer: Any) -> Any:
    if type(layer) is keras.layers.Conv2D:
        return choose_convolution(layer.get_config())
    return FASTER.get(type(layer), type(layer))
