"""The backbones of `keras.applications`."""

from functools import partial
from pathlib import Path

import keras
import numpy as np

from hier_zoo.backbones.built import BuiltBackbone, Size, Weights, is_published
from hier_zoo.backbones.catalog import IMAGENET, RAW, Application, Scaling
from hier_zoo.backbones.rebuilding import FEWEST_FILTERS, rebuild
from hier_zoo.errors import InputError


def build(
    name: str, application: Application, size: Size, weights: Weights, width: float, momentum: float
) -> BuiltBackbone:
    """Builds the application without its classifier, for RGB images of `size` or its smallest side.

    `width` scales the filters, and `momentum` is that of every batch norm.
    """
    if width != 1 and not application.takes_width:
        raise InputError(f"Backbone {name!r} has fixed widths: use width=1, or another such as 'resnet50'.")
    sides = [max(side, application.smallest_side) for side in size]
    model = _construct(name, application.constructor, (*sides, 3), weights)
    if width != 1:
        model = rebuild(model, width)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = momentum

    start = model.inputs[0]
    scaling: Scaling | None = application.scaling
    if weights is not None and application.stores_scaling:
        start = model.get_layer("stem_conv_pad").input
        scaling = _read_stored_scaling(model)
    elif weights is None and scaling != RAW:
        scaling = None
    return BuiltBackbone(keras.Model(start, _find_stages(model), name=name), scaling)


def silence_residuals(backbone: keras.Model) -> None:
    """Zeroes the last batch norm of each residual branch, so that a deep backbone starts as a shallow one.

    From Goyal et al. 2017, "Accurate, Large Minibatch SGD".
    """
    layers = backbone.layers
    position_of = {id(layer.output): position for position, layer in enumerate(layers)}
    for layer in layers:
        if not isinstance(layer, keras.layers.Add):
            continue
        # Of the two summands, the residual branch is the one that ends later.
        last = layers[max(position_of[id(summand)] for summand in layer.input)]
        if isinstance(last, keras.layers.Dropout):
            last = layers[position_of[id(last.input)]]
        if isinstance(last, keras.layers.BatchNormalization) and last.scale:
            last.gamma.assign(keras.ops.zeros_like(last.gamma))


def _find_stages(model: keras.Model) -> list[keras.KerasTensor]:
    """Finds the last feature map at each resolution: what each strided layer reads, and the output."""
    unpadded = {
        id(layer.output): layer.input
        for layer in model.layers
        if isinstance(layer, keras.layers.ZeroPadding2D | keras.layers.Cropping2D)
    }
    before_strides = [layer.input for layer in model.layers if _is_strided(layer)]
    by_resolution = {}
    for features in [*before_strides, model.outputs[0]]:
        while id(features) in unpadded:
            features = unpadded[id(features)]
        if features.shape[-1] >= FEWEST_FILTERS:  # Fewer channels are still the image.
            by_resolution[features.shape[1:3]] = features
    return [by_resolution[resolution] for resolution in sorted(by_resolution, reverse=True)]


def _is_strided(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.Sequential):
        return any(map(_is_strided, layer.layers))
    return max(getattr(layer, "strides", (1,))) > 1


def _construct(name: str, constructor: str, input_shape: tuple[int, ...], weights: Weights) -> keras.Model:
    construct = partial(getattr(keras.applications, constructor), include_top=False, input_shape=input_shape)
    if weights is None:
        return construct(weights=None)
    wanted = f"a weights file of keras.applications.{constructor}(include_top=False)"
    if is_published(weights):
        try:
            return construct(weights="imagenet")
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            raise InputError(
                f"Could not get the ImageNet weights of {name!r}: {error}\n"
                f"Try again online, or pass weights=PATH, {wanted}."
            ) from error
    path = Path(weights).expanduser()
    if not path.is_file():
        raise InputError(f"No weights file {path}. Pass weights='imagenet', or {wanted}.")
    try:
        return construct(weights=str(path))
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Could not load {path} into {name!r}: {reason}\nPass {wanted}.") from error


def _read_stored_scaling(efficientnet: keras.Model) -> Scaling:
    """Reads the scaling among a trained EfficientNet's weights, to be applied ahead of it instead.

    Keras' ImageNet files hold the standard deviation where the variance belongs. Keras makes up for it
    only when it downloads them, so the same file given by path would be scaled wrongly.
    """
    layer = next(layer for layer in efficientnet.layers if isinstance(layer, keras.layers.Normalization))
    mean, variance, _ = layer.get_weights()
    std = variance if np.allclose(255 * variance, IMAGENET.std) else np.sqrt(variance)
    return Scaling(tuple((255 * mean).tolist()), tuple((255 * std).tolist()))
