"""From the arguments of `train` to a checked recipe, and the record of a run's settings."""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from inspect import signature
from typing import Any

import keras
import numpy as np

from hier_zoo import __version__
from hier_zoo._runtime import hardware
from hier_zoo.data import Dataset
from hier_zoo.errors import InputError, require_known
from hier_zoo.models import registry
from hier_zoo.models.model import CompiledChoices, HierarchicalModel
from hier_zoo.recipes import Job, Recipe, make_recipe
from hier_zoo.training.pretrained.choice import (
    add_published_weights,
    apply_effort,
    choose_side,
    find_record,
    is_pretrained,
)

RECIPE_FIELDS = [field.name for field in fields(Recipe) if field.name not in ("name", "options")]
OPTIMIZER_FIELDS = {"optimizer", "learning_rate", "weight_decay", "schedule"}
WIDE = 0.5  # On a CPU, narrower backbones gain little from bfloat16.


def resolve_recipe(
    model: str | HierarchicalModel, data: Dataset, recipe: str | Recipe, overrides: Mapping[str, Any]
) -> Recipe:
    """Returns the recipe with the overrides applied. Its `options` are all that `build` will be given."""
    overrides = apply_effort(model, recipe, overrides, data.from_photos)
    settings = {name: value for name, value in overrides.items() if name in RECIPE_FIELDS}
    options = {name: value for name, value in overrides.items() if name not in RECIPE_FIELDS}
    _check_options(model, data, options)
    if not isinstance(recipe, Recipe):
        recipe = make_recipe(recipe, _describe_job(model, data, options))
    every_option = registry.every_option()
    for option in recipe.options:
        require_known("recipe option", option, every_option)

    if isinstance(model, str):
        defaults = {"input_shape": data.input_shape, **recipe.options}
        if options.get("backbone", defaults.get("backbone")) != defaults.get("backbone"):
            defaults.pop("weights", None)  # They belong to the recipe's own backbone.
        side = choose_side(defaults | options)
        if data.has_default_size and side < max(data.input_shape[:2]):
            defaults.setdefault("backbone_size", side)
        # One recipe serves many models, so another model's option is passed over.
        accepted = registry.entry(model).defaults
        defaults = {name: value for name, value in defaults.items() if name in accepted}
        options = add_published_weights(defaults | options)
        registry.check_options(model, options)
        options = {"dtype": _choose_dtype(accepted | options), **options}
    else:
        if settings.get("blend"):
            raise InputError("blend adds a layer, so it needs a model's name and not a built model.")
        settings["blend"] = False
        if model.compiled_choices.loss_weights is not None:
            settings.setdefault("level_weights", model.compiled_choices.loss_weights)
    if "level_weights" in settings:
        settings.setdefault("bt_strategy", False)
    recipe = replace(recipe, **settings, options=options)
    return replace(recipe, level_weights=registry.as_json(recipe.level_weights))


def honour_compile(
    model: str | HierarchicalModel, recipe: str | Recipe, overrides: Mapping[str, Any]
) -> CompiledChoices:
    """Returns what the user compiled the model with, less what the call of `train` sets anew."""
    if isinstance(model, str):
        return CompiledChoices()
    choices = model.compiled_choices
    asks_for_smoothing = overrides.get("label_smoothing", getattr(recipe, "label_smoothing", 0))
    if choices.loss is not None and asks_for_smoothing:
        raise InputError(
            f"The model is compiled with the loss {type(choices.loss).__name__}, which label_smoothing "
            "cannot change. Pass label_smoothing=0, and set the smoothing in that loss."
        )
    if isinstance(recipe, Recipe) or OPTIMIZER_FIELDS & overrides.keys():
        return replace(choices, optimizer=None)
    return choices


def record_settings(
    model: str | HierarchicalModel,
    data: Dataset,
    recipe: Recipe,
    seed: int,
    compiled: CompiledChoices,
    callbacks: Sequence[keras.callbacks.Callback],
) -> dict[str, Any]:
    """Returns what tells this run from any other, as JSON data."""
    if isinstance(model, str):
        name, options = model, dict(recipe.options)
    else:
        name = re.sub(r"^(hierarchical_model)_\d+$", r"\1", model.name)  # Keras numbers unnamed models.
        options = {**model.options, "size": model.count_params()}
    training = asdict(replace(recipe, options={}))
    del training["options"]
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    sizes = {part: len(split or ()) for part, split in splits.items()}
    fingerprints = {f"{part}_fingerprint": split.fingerprint() for part, split in splits.items() if split}
    settings: dict[str, Any] = {"model": name, "options": options, "recipe": training, "seed": seed}
    settings["data"] = {"name": data.name, **sizes, **fingerprints}
    for part, chosen in (("loss", compiled.loss), ("optimizer", compiled.optimizer)):
        if chosen is not None:
            settings[f"compiled_{part}"] = chosen.get_config() | {"name": type(chosen).__name__}
    if callbacks:
        settings["callbacks"] = [_describe_callback(callback) for callback in callbacks]
    return registry.as_json(settings)


def record_environment(xla: bool, devices: int) -> dict[str, Any]:
    versions = {
        "hier_zoo": __version__,
        "python": platform.python_version(),
        "keras": keras.version(),
        "numpy": np.__version__,
        hardware.backend(): hardware.backend_version(),
    }
    return {
        "hardware": hardware.describe(),
        "backend": hardware.backend(),
        "xla": xla,
        "devices": devices,
        "versions": versions,
    }


def _choose_dtype(options: Mapping[str, Any]) -> str:
    is_wide_3x3 = find_record(options).is_papers_own and options.get("width", 1) >= WIDE
    return hardware.fastest_dtype(is_wide_3x3)


def _check_options(model: str | HierarchicalModel, data: Dataset, options: Mapping[str, Any]) -> None:
    if isinstance(model, str):
        for option in options:
            require_known(
                f"{model} option", option, ["effort", *RECIPE_FIELDS, *registry.entry(model).defaults]
            )
        if tuple(options.get("input_shape", data.input_shape)) != data.input_shape:
            raise InputError(
                f"input_shape is {options['input_shape']}, but the images are {data.input_shape}. "
                "Load them with image_size=..., or have the model resize them with backbone_size=..."
            )
        return
    model.require_taxonomy(data.taxonomy)
    if tuple(model.input_shape[1:]) != data.input_shape:
        raise InputError(
            f"The model takes images of shape {model.input_shape[1:]}, but the data has {data.input_shape}. "
            f"Build it with input_shape={data.input_shape}."
        )
    for option in options:
        require_known("option for a model that is already built:", option, RECIPE_FIELDS)


def _describe_job(model: str | HierarchicalModel, data: Dataset, options: Mapping[str, Any]) -> Job:
    if isinstance(model, str):
        name, family, pretrained = model, registry.entry(model).family, is_pretrained(options)
    else:
        name, family = model.name, "capsule" if model.score_kind == "lengths" else "cnn"
        options = {"frozen": False, **model.options}
        pretrained = options.get("weights") is not None
    defaults = registry.entry(name).defaults if name in registry.list_models() else {}
    chosen = options.get("backbone", defaults.get("backbone"))
    backbone = find_record({"backbone": chosen})
    side: int | None = choose_side(options)
    if backbone.parts or not isinstance(chosen, str):  # These resize images by themselves, or not at all.
        side = None
    elif not data.has_default_size:
        side = max(*data.input_shape[:2], choose_side(options))
    return Job(
        name,
        family,
        data.name,
        len(data.train),
        data.input_shape,
        options,
        hardware.has_gpu(),
        pretrained,
        papers_backbone=chosen is None or backbone.is_papers_own,
        batch_norm=backbone.has_batch_norm,
        fine_tuning_rate=backbone.fine_tuning_rate,
        pretrained_side=side,
    )


def _describe_callback(callback: keras.callbacks.Callback) -> dict[str, Any]:
    """Returns its class and the numbers it was made with. Where it writes does not change a run."""
    arguments = {name: getattr(callback, name, None) for name in signature(type(callback)).parameters}
    numbers = {name: value for name, value in arguments.items() if isinstance(value, int | float)}
    return {"class": type(callback).__name__, "monitor": arguments.get("monitor"), **numbers}
