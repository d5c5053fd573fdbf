"""From the arguments of `train` to a checked recipe, builder options and a record of both."""

import platform
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from importlib import import_module
from typing import Any

import keras
import numpy as np

import hier_zoo
from hier_zoo import recipes
from hier_zoo._runtime import hardware
from hier_zoo.data import Dataset, pixels
from hier_zoo.errors import InputError, require_known
from hier_zoo.models import registry
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.recipes import Recipe, level_weights

RECIPE_FIELDS = [field.name for field in fields(Recipe) if field.name not in ("name", "options")]


def resolved_recipe(
    model: str | HierarchicalModel, data: Dataset, recipe: str | Recipe, overrides: Mapping[str, Any]
) -> Recipe:
    """The recipe with the overrides applied. Its `options` are all that `build` will be given."""
    settings = {name: value for name, value in overrides.items() if name in RECIPE_FIELDS}
    options = {name: value for name, value in overrides.items() if name not in RECIPE_FIELDS}
    if isinstance(model, str):
        name, family, accepted = model, registry.entry(model).family, registry.entry(model).defaults
    else:
        name, family, accepted = model.name, "capsule" if model.score_kind == "lengths" else "cnn", {}
        _require_match(model, data)
    for option in options:
        kind = f"{name} option" if accepted else "option for a model that is already built:"
        require_known(kind, option, [*RECIPE_FIELDS, *accepted])
    if tuple(options.get("input_shape", data.input_shape)) != data.input_shape:
        raise InputError(
            f"input_shape is {options['input_shape']}, but the images are {data.input_shape}. "
            "Load them with image_size=..., or have the model resize them with backbone_size=..."
        )
    if not isinstance(recipe, Recipe):
        known = options if isinstance(model, str) else {"frozen": False, **model.options}
        job = recipes.Job(
            name, family, data.name, len(data.train), data.input_shape, known, hardware.has_gpu()
        )
        recipe = recipes.resolve(recipe, job)
    every_option = registry.every_option()
    for option in recipe.options:  # One recipe serves many models, so another model's option is passed over.
        require_known("recipe option", option, every_option)
    defaults = {"dtype": hardware.fastest_dtype(), "input_shape": data.input_shape, **recipe.options}
    if options.get("backbone", defaults.get("backbone")) != defaults.get("backbone"):
        defaults.pop("weights", None)  # They belong to the recipe's own backbone.
    if "level_weights" in settings:
        settings.setdefault("bt_strategy", False)
    options = {name: value for name, value in defaults.items() if name in accepted} | options
    if isinstance(model, str):
        registry.check_options(model, options)
    recipe = replace(recipe, **settings, options=options)
    return replace(recipe, level_weights=registry.recorded(recipe.level_weights))


def _require_match(model: HierarchicalModel, data: Dataset) -> None:
    model.require_taxonomy(data.taxonomy)
    if tuple(model.input_shape[1:]) != data.input_shape:
        raise InputError(
            f"The model takes images of shape {model.input_shape[1:]}, but the data has {data.input_shape}. "
            f"Build it with input_shape={data.input_shape}."
        )


def starting_level_weights(model: HierarchicalModel, recipe: Recipe) -> np.ndarray:
    taxonomy, rule = model.taxonomy, recipe.level_weights
    if not isinstance(rule, str):
        return level_weights.given(rule, taxonomy.level_names)
    if model.flat:
        return level_weights.leaf_only(taxonomy.depth)
    if rule in ("equal", "favouring_leaves"):
        return getattr(level_weights, rule)(taxonomy.depth)
    return level_weights.by_size(taxonomy.slot_counts)


def pixel_statistics(images: pixels.Images) -> tuple[float, float]:
    """One mean and standard deviation over all pixels and channels."""
    tally = sum(np.bincount(block.ravel(), minlength=256) for block in pixels.blocks(images))
    mean = np.average(np.arange(256), weights=tally)
    return float(mean), max(1.0, float(np.sqrt(np.average((np.arange(256) - mean) ** 2, weights=tally))))


def settings(model: str | HierarchicalModel, data: Dataset, recipe: Recipe, seed: int) -> dict[str, Any]:
    """What tells this run from any other, as JSON data."""
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    options = (
        dict(recipe.options) if isinstance(model, str) else {**model.options, "size": model.count_params()}
    )
    training = asdict(replace(recipe, options={}))
    del training["options"]
    return registry.recorded(
        {
            "model": model if isinstance(model, str) else model.name,
            "options": options,
            "recipe": training,
            "seed": seed,
            "data": {
                "name": data.name,
                **{part: len(split or ()) for part, split in splits.items()},
                **{f"{part}_fingerprint": split.fingerprint() for part, split in splits.items() if split},
            },
        }
    )


def environment(xla: bool, devices: int) -> dict[str, Any]:
    backend = keras.backend.backend()
    versions = {
        "hier_zoo": hier_zoo.__version__,
        "python": platform.python_version(),
        "keras": keras.version(),
    }
    versions |= {name: import_module(name).__version__ for name in ("numpy", backend)}
    return {
        "hardware": hardware.describe(),
        "backend": backend,
        "xla": xla,
        "devices": devices,
        "versions": versions,
    }
