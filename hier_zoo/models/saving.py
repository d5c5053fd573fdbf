"""Saving and loading models."""

import re
import zipfile
from pathlib import Path
from typing import Any

import keras

from hier_zoo import runs
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike, replacing
from hier_zoo.models.model import HierarchicalModel

ModelLike = HierarchicalModel | runs.Run | PathLike


def save(model: HierarchicalModel, path: PathLike) -> None:
    with replacing(path) as scratch:
        model.save(scratch)


def load(path: PathLike, custom_objects: Any = None, safe_mode: bool = True) -> HierarchicalModel:
    """Loads the model of a run folder, or a `.keras` file. Nothing is unpickled or downloaded.

    `custom_objects` and `safe_mode` are Keras' own, for models with unregistered or `Lambda` layers.
    """
    path = Path(path)
    if (path / "saved_model.pb").exists():
        raise InputError(f"{path} is a SavedModel: use tf.saved_model.load, or pass the run folder.")
    if path.is_dir():
        runs.read_record(path)
        if not (path / runs.MODEL).exists():
            finished = (path / runs.RESULT).exists()
            reason = "it was not kept" if finished else "repeat the call that began the run to finish it"
            raise InputError(f"The run in {path} has no {runs.MODEL}: {reason}.")
        path /= runs.MODEL
    if not path.exists():
        raise InputError(f"There is no run folder or .keras file at {path}.")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .keras file. If it was cut short, copy it again.")
    try:
        model = keras.saving.load_model(path, custom_objects, safe_mode=safe_mode)
    except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Could not load {path}: {cause_of(error)}") from error
    if not isinstance(model, HierarchicalModel):
        raise InputError(f"{path} holds a Keras model that hier_zoo did not build.")
    return model


def cause_of(error: Exception) -> str:
    """Keras wraps the cause of a failed load in a message that quotes the model's whole configuration."""
    cause = str(error).rpartition("Exception encountered: ")[2].partition("Full object config")[0]
    if missing := re.search(r"Could not locate (?:class|function) '(\w+)'", cause):
        return (
            f"it needs your {missing[1]}. Import its file first (hier-zoo --import FILE.py). If it was saved "
            "without @keras.saving.register_keras_serializable, pass "
            f"custom_objects={{{missing[1]!r}: {missing[1]}}} to hier_zoo.load."
        )
    return cause[:500]


def as_model(model: ModelLike) -> HierarchicalModel:
    if isinstance(model, runs.Run):
        return model.model
    if isinstance(model, keras.Model) and not isinstance(model, HierarchicalModel):
        raise InputError("Pass a model from hier_zoo.build or hier_zoo.load, a run, or the path of one.")
    return model if isinstance(model, HierarchicalModel) else load(model)
