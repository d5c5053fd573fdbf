"""A user's own Keras model as a backbone."""

import keras

from hier_zoo.backbones.built import BuiltBackbone, Size
from hier_zoo.backbones.catalog import Scaling
from hier_zoo.errors import InputError


def wrap(model: keras.Model, size: Size) -> BuiltBackbone:
    """Wraps `model`, sharing its weights. It is fed raw 0-255 pixels, at `size` unless it fixes its own.

    It may return one feature map or vector, or a list or dict of them. They become the stages, largest
    map first and otherwise in the order given; a vector counts as a 1x1 map.
    """
    structure, shape = _describe_input(model, size)
    images = keras.Input(shape)
    try:
        outputs = model(keras.tree.map_structure(lambda _: images, structure))
    except (ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"Backbone {model.name!r} cannot take images of shape {shape}: {error}") from error
    # Flattening a dict would put its keys in alphabetical order.
    in_order = keras.tree.flatten(_dict_values(model, outputs) if isinstance(outputs, dict) else outputs)
    maps = [_as_map(model, output) for output in in_order]
    maps.sort(key=lambda map_: map_.shape[1] * map_.shape[2], reverse=True)
    unscaled = Scaling(mean=(0.0,) * shape[-1], std=(1.0,) * shape[-1])
    return BuiltBackbone(keras.Model(images, maps, name=f"{model.name}_stages"), unscaled)


def _describe_input(model: keras.Model, size: Size) -> tuple[object, tuple[int, ...]]:
    """Returns how the model's one input is nested, and its shape with whatever is free filled in."""
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return 0, (*size, 3)
    if len(inputs) != 1 or len(inputs[0].shape) != 4:
        raise InputError(
            f"Backbone {model.name!r} must have one input of shape (batch, height, width, channels), "
            f"not {', '.join(str(tensor.shape) for tensor in inputs)}."
        )
    shape = tuple(fixed or free for fixed, free in zip(inputs[0].shape[1:], (*size, 3), strict=True))
    return 0 if isinstance(model, keras.Sequential) else model.input, shape


def _dict_values(model: keras.Model, outputs: dict[str, keras.KerasTensor]) -> list[keras.KerasTensor]:
    declared = getattr(model, "output", None)
    return [outputs[key] for key in (declared if isinstance(declared, dict) else outputs)]


def _as_map(model: keras.Model, output: keras.KerasTensor) -> keras.KerasTensor:
    if len(output.shape) not in (2, 4) or None in output.shape[1:]:
        raise InputError(
            f"Backbone {model.name!r} returns shape {output.shape}. Each output must be a feature map "
            "(batch, height, width, channels) or a vector (batch, channels); pool or reshape tokens first."
        )
    return keras.layers.Reshape((1, 1, -1))(output) if len(output.shape) == 2 else output
