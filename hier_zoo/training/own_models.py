"""Models that users write themselves, whose code may change between two calls of `train`."""

import ast
import hashlib
import inspect
import json
import re
import textwrap
import warnings
from itertools import chain
from typing import Any

import keras

from hier_zoo.errors import InputError
from hier_zoo.models import registry, saving
from hier_zoo.models.model import HierarchicalModel


def is_own(model: str | HierarchicalModel) -> bool:
    name = model if isinstance(model, str) else model.name
    return name not in registry.list_models() or not _is_library(registry.entry(name).builder)


def design(model: HierarchicalModel) -> str:
    """A hash of the layers' settings, and of the code of the builder and of the user's own layers."""
    layers = _within(model)
    classes = dict.fromkeys(base for layer in layers for base in type(layer).__mro__ if not _is_library(base))
    functions: list[Any] = [
        member for base in classes for member in vars(base).values() if inspect.isfunction(member)
    ]
    if model.name in registry.list_models():
        functions.append(registry.entry(model.name).builder)
    settings = [
        keras.saving.serialize_keras_object(layer)["config"] for layer in [*model.layers, model.objective]
    ]
    # Keras numbers unnamed layers by how many the process has made, and stores a lambda with its file's name.
    unnumbered = re.sub(r'(_\d+)+(?=")|"code": "[^"]*"', "", json.dumps(settings, default=str))
    return hashlib.sha256(repr([unnumbered, *map(_code, functions)]).encode()).hexdigest()[:16]


def check_saving(model: HierarchicalModel) -> None:
    """Says before training, not after, that the model cannot be saved or loaded."""
    try:
        config = keras.saving.serialize_keras_object(model)
    except (NotImplementedError, TypeError) as error:
        raise InputError(
            f"{model.name} could not be saved, so it is not trained: {str(error).strip()}"
        ) from error
    try:
        keras.saving.deserialize_keras_object(config)
    except (ValueError, TypeError) as error:
        warnings.warn(
            f"Once saved, {model.name} will not load by itself: {saving.cause_of(error)}", stacklevel=3
        )


def _is_library(definition: Any) -> bool:
    return definition.__module__.partition(".")[0] in ("hier_zoo", "keras", "tensorflow", "builtins")


def _within(model: HierarchicalModel) -> list[keras.Layer]:
    """The model, its layers, and the layers that those hold."""
    found = [model]
    for layer in found:
        attributes = (value if isinstance(value, list) else [value] for value in vars(layer).values())
        for inner in chain(layer.layers if isinstance(layer, keras.Model) else [], *attributes):
            if isinstance(inner, keras.Layer) and inner not in found:
                found.append(inner)
    return found


def _code(function: Any) -> str:
    """Without comments and layout. Code typed at a prompt has no source."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):
        return function.__code__.co_code.hex()
