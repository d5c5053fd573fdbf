"""The data of a run, from whatever `train` is given."""

import os
from collections.abc import Mapping
from typing import Any

from hier_zoo.data import Dataset, load_dataset, official
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.recipes import Recipe
from hier_zoo.training import pipelines
from hier_zoo.training.pretrained.choice import apply_effort, choose_side


def load_for_training(
    model: str | HierarchicalModel,
    source: PathLike,
    recipe: str | Recipe,
    overrides: Mapping[str, Any],
    **loading: Any,
) -> Dataset:
    """Loads `source` at the size that the model needs, unless `loading` gives an `image_size`."""
    is_photos = source not in official.NAMES
    options = {**getattr(recipe, "options", {}), **apply_effort(model, recipe, overrides, is_photos)}
    if not isinstance(model, str):
        loading.setdefault("image_size", model.input_shape[1:])
        if is_photos and loading.get("taxonomy") is None:
            loading["taxonomy"] = model.taxonomy
    elif "input_shape" in options:
        loading.setdefault("image_size", options["input_shape"])
    else:
        loading["largest_side"] = choose_side(options)
    return load_dataset(source, **loading)


def prepare_data(
    model: str | HierarchicalModel,
    data: Any,
    recipe: str | Recipe,
    overrides: Mapping[str, Any],
    taxonomy: Any,
    validation_data: Any,
) -> Dataset:
    """Returns the `Dataset` of a name, a path, a `tf.data` pipeline or a `Dataset`."""
    if pipelines.is_pipeline(data):
        return pipelines.survey(data, taxonomy or getattr(model, "taxonomy", None), validation_data)
    if validation_data is not None:
        raise InputError(
            "validation_data goes with a tf.data pipeline. For arrays, use "
            "hier_zoo.Dataset.from_arrays(images, labels, taxonomy, validation=(images, labels))."
        )
    if isinstance(data, str | os.PathLike):
        return load_for_training(model, data, recipe, overrides, taxonomy=taxonomy)
    if not isinstance(data, Dataset):
        raise InputError(
            f"data must be a Dataset, not {type(data).__name__}. Make one with hier_zoo.load_dataset(...) or "
            "hier_zoo.Dataset.from_arrays(images, labels, taxonomy)."
        )
    if taxonomy is not None:
        raise InputError("A Dataset has its taxonomy already. Give taxonomy= to load_dataset instead.")
    return data
