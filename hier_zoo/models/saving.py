"""Writing and reading `.keras` files."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import keras

from hier_zoo._runtime.process import borrowing_generators
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike, replacing
from hier_zoo.models.model import HierarchicalModel


def save(model: HierarchicalModel, path: PathLike) -> None:
    with replacing(path) as scratch:
        model.save(scratch)


def load_file(path: Path, custom_objects: Any = None, safe_mode: bool = True) -> HierarchicalModel:
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .keras file. If it was cut short, copy it again.")
    try:
        with borrowing_generators():  # Keras draws starting weights before it reads the stored ones.
            model = keras.saving.load_model(path, custom_objects, safe_mode=safe_mode)
    except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Could not load {path}: {_explain_failure(error)}") from error
    if not isinstance(model, HierarchicalModel):
        raise InputError(f"{path} holds a Keras model that hier_zoo did not build.")
    return model


def check_saving(model: HierarchicalModel) -> None:
    """Says before training, not after, that a model with a user's own layers cannot be saved or loaded."""
    try:
        config = keras.saving.serialize_keras_object(model)
    except (NotImplementedError, TypeError) as error:
        cause = str(error).strip()
        raise InputError(f"{model.name} could not be saved, so it is not trained: {cause}") from error
    try:
        with borrowing_generators():
            keras.saving.deserialize_keras_object(config)
    except (ValueError, TypeError) as error:
        cause = _explain_failure(error)
        warnings.warn(f"Once saved, {model.name} will not load by itself: {cause}", stacklevel=4)


def _explain_failure(error: Exception) -> str:
    """Digs the cause of a failed load out of Keras' message, which quotes the whole configuration."""
    cause = str(error).rpartition("Exception encountered: ")[2].partition("Full object config")[0]
    if missing := re.search(r"Could not locate (?:class|function) '(\w+)'", cause):
        return (
            f"it needs your {missing[1]}. Import its file first (hier-zoo --import FILE.py). If it was saved "
            "without @keras.saving.register_keras_serializable, pass "
            f"custom_objects={{{missing[1]!r}: {missing[1]}}} to hier_zoo.load."
        )
    return cause[:500]
