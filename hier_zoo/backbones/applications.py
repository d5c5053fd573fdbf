"""The `keras.applications` families as bodies."""

from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from hier_zoo.backbones.body import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Body,
    Size,
    Weights,
    is_published,
    require_full_width,
)
from hier_zoo.backbones.rebuilding import FEWEST_FILTERS, rebuilt
from hier_zoo.errors import InputError, require_known


@dataclass(frozen=True)
class Scaling:
    """What a family's `preprocess_input` does."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    reverse_channels: bool = False


CAFFE = Scaling((103.939, 116.779, 123.68), (1.0, 1.0, 1.0), reverse_channels=True)
TORCH = Scaling(IMAGENET_MEAN, IMAGENET_STD)
SYMMETRIC = Scaling((127.5, 127.5, 127.5), (127.5, 127.5, 127.5))
INSIDE = Scaling((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))


@dataclass(frozen=True)
class Application:
    constructor: str
    scaling: Scaling
    smallest: int = 32
    narrows: bool = True


APPLICATIONS = {
    **{f"vgg{n}": Application(f"VGG{n}", CAFFE) for n in (16, 19)},
    **{f"resnet{n}": Application(f"ResNet{n}", CAFFE) for n in (50, 101, 152)},
    **{f"resnet{n}_v2": Application(f"ResNet{n}V2", SYMMETRIC) for n in (50, 101, 152)},
    **{f"densenet{n}": Application(f"DenseNet{n}", TORCH) for n in (121, 169, 201)},
    **{f"efficientnet_b{n}": Application(f"EfficientNetB{n}", INSIDE) for n in range(8)},
    **{
        f"efficientnet_v2_{size.lower()}": Application(f"EfficientNetV2{size}", INSIDE)
        for size in ("B0", "B1", "B2", "B3", "S", "M", "L")
    },
    "mobilenet": Application("MobileNet", SYMMETRIC),
    "mobilenet_v2": Application("MobileNetV2", SYMMETRIC),
    **{
        f"mobilenet_v3_{size.lower()}": Application(f"MobileNetV3{size}", INSIDE)
        for size in ("Small", "Large")
    },
    **{
        f"convnext_{size.lower()}": Application(f"ConvNeXt{size}", INSIDE, narrows=False)
        for size in ("Tiny", "Small", "Base", "Large", "XLarge")
    },
    **{
        f"nasnet_{size.lower()}": Application(f"NASNet{size}", SYMMETRIC, narrows=False)
        for size in ("Mobile", "Large")
    },
    "inception_v3": Application("InceptionV3", SYMMETRIC, smallest=75),
    "inception_resnet_v2": Application("InceptionResNetV2", SYMMETRIC, smallest=75, narrows=False),
    "xception": Application("Xception", SYMMETRIC, smallest=71),
}
NAMES = tuple(APPLICATIONS)


def body(
    name: str, size: Size, *, weights: Weights = None, width: float = 1.0, momentum: float | None = None
) -> Body:
    """The named network without its classifier, for RGB images of `size` or the family's minimum.

    `width` scales the filters of a body with random weights; `momentum` is that of every batch norm.
    """
    require_known("backbone", name, NAMES)
    application = APPLICATIONS[name]
    if weights is not None:
        require_full_width(name, width)
    if width != 1 and not application.narrows:
        raise InputError(f"Backbone {name!r} has fixed widths: use width=1, or another such as 'resnet50'.")
    if not width > 0:
        raise InputError(f"width must be above 0, not {width}.")

    model = _constructed(name, (*(max(side, application.smallest) for side in size), 3), weights)
    if width != 1:
        model = rebuilt(model, width)
    for layer in model.layers:
        if momentum is not None and isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = momentum

    start, scaling = model.inputs[0], application.scaling
    if weights is not None and name.startswith("efficientnet_b"):
        start, scaling = model.get_layer("stem_conv_pad").input, _stored_scaling(model)
    network = keras.Model(start, stages(model), name=name)
    if weights is None and scaling is not INSIDE:
        return Body(network, None, None)
    return Body(network, scaling.mean, scaling.std, scaling.reverse_channels)


def silence_residuals(network: keras.Model) -> None:
    """Zeroes the last batch norm of each residual branch, so that a deep network starts as a shallow one.

    From Goyal et al. 2017, "Accurate, Large Minibatch SGD".
    """
    makers = {id(layer.output): (position, layer) for position, layer in enumerate(network.layers)}
    for layer in network.layers:
        if isinstance(layer, keras.layers.Add):
            _, last = max((makers[id(tensor)] for tensor in layer.input), key=lambda maker: maker[0])
            if isinstance(last, keras.layers.Dropout):
                _, last = makers[id(last.input)]
            if isinstance(last, keras.layers.BatchNormalization) and last.scale:
                last.gamma.assign(keras.ops.zeros_like(last.gamma))


def stages(model: keras.Model) -> list[keras.KerasTensor]:
    """The last feature map at each resolution: what each strided layer reads, and the output."""
    unpadded = {
        id(layer.output): layer.input
        for layer in model.layers
        if isinstance(layer, keras.layers.ZeroPadding2D | keras.layers.Cropping2D)
    }
    by_resolution = {}
    for features in [*(layer.input for layer in model.layers if _is_strided(layer)), model.outputs[0]]:
        while id(features) in unpadded:
            features = unpadded[id(features)]
        if features.shape[-1] >= FEWEST_FILTERS:  # Fewer channels are still the image.
            by_resolution[features.shape[1:3]] = features
    return [by_resolution[resolution] for resolution in sorted(by_resolution, reverse=True)]


def _is_strided(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.Sequential):
        return any(map(_is_strided, layer.layers))
    return max(getattr(layer, "strides", (1,))) > 1


def _constructed(name: str, input_shape: tuple[int, ...], weights: Weights) -> keras.Model:
    constructor = APPLICATIONS[name].constructor
    construct = getattr(keras.applications, constructor)
    wanted = f"a weights file of keras.applications.{constructor}(include_top=False)"
    if is_published(weights):
        try:
            return construct(include_top=False, input_shape=input_shape, weights="imagenet")
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            raise InputError(
                f"Could not get the ImageNet weights of {name!r}: {error}\n"
                f"Try again online, or pass weights=PATH, {wanted}."
            ) from error
    if weights is None:
        return construct(include_top=False, input_shape=input_shape, weights=None)
    path = Path(weights).expanduser()
    if not path.is_file():
        raise InputError(f"No weights file {path}. Pass weights='imagenet', or {wanted}.")
    try:
        return construct(include_top=False, input_shape=input_shape, weights=str(path))
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Could not load {path} into {name!r}: {reason}\nPass {wanted}.") from error


def _stored_scaling(efficientnet: keras.Model) -> Scaling:
    """The scaling among a trained EfficientNet's weights, to be applied ahead of the network instead.

    Keras' ImageNet files hold the standard deviation where the variance belongs. Keras makes up for it
    only when it downloads them, so the same file given by path would be scaled wrongly.
    """
    layer = next(layer for layer in efficientnet.layers if isinstance(layer, keras.layers.Normalization))
    mean, variance, _ = layer.get_weights()
    std = variance if np.allclose(255 * variance, IMAGENET_STD) else np.sqrt(variance)
    return Scaling(tuple((255 * mean).tolist()), tuple((255 * std).tolist()))
