"""Training a model into a run."""

import math
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from hier_zoo import runs
from hier_zoo._runtime import hardware
from hier_zoo._runtime.devices import check as check_devices
from hier_zoo._runtime.devices import uses_xla
from hier_zoo.backbones import FROZEN_FEATURES
from hier_zoo.calibration import fit_calibration
from hier_zoo.data import Dataset, load_dataset
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike
from hier_zoo.inference.evaluation import metrics_of
from hier_zoo.layers import Pixels
from hier_zoo.models import build, saving
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.recipes import Recipe
from hier_zoo.runs import HeldOut, Run
from hier_zoo.training import feeding, frozen, own_models, setup
from hier_zoo.training.compilation import trainer_for
from hier_zoo.training.loop import History, Loop
from hier_zoo.training.step import Plan


def train(
    model: str | HierarchicalModel,
    data: Dataset | PathLike,
    recipe: str | Recipe = "tuned",
    out: PathLike | None = None,
    *,
    seed: int = 0,
    verbose: bool = True,
    jit_compile: bool | None = None,
    devices: int = 1,
    keep_model: bool = True,
    **overrides: Any,
) -> Run:
    """Trains a model, calibrates it on validation images and scores it on the test split.

    Args:
        model: A name from `list_models`, or a built model, which is trained in place.
        data: A dataset, or the name or path of one.
        recipe: "tuned", "paper", "ba_cnn_paper", "ht_capsnet_paper" or a `Recipe`.
        out: The run folder. The same call resumes an unfinished run there and returns a finished one;
            a folder that holds a different run is refused.
        jit_compile: Whether to use XLA. By default it is on, except for TensorFlow on a CPU.
        devices: How many GPUs share each batch.
        keep_model: False leaves the model and the report out of the folder, to save disk in studies.
        overrides: Fields of `Recipe`, such as `epochs`, and options of `build`, such as `width`.
    """
    if not isinstance(model, str | HierarchicalModel):
        raise InputError(f"model must be a name or come from hier_zoo.build, not {type(model).__name__}.")
    data = load_dataset(data) if isinstance(data, str | os.PathLike) else data
    if not isinstance(data, Dataset):
        raise InputError(
            f"data must be a Dataset, not {type(data).__name__}. Make one with hier_zoo.load_dataset(...) or "
            "hier_zoo.Dataset.from_arrays(images, labels, taxonomy)."
        )
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    recipe = setup.resolved_recipe(model, data, recipe, overrides)
    # The split does not depend on the seed, so that runs can be compared.
    data = data.with_validation(recipe.validation)
    if recipe.patience and data.validation is None:
        raise InputError("patience needs validation images. Pass validation=0.1.")
    hardware.warn_of_unused_gpu()
    check_devices(devices, recipe.batch_size)
    environment = setup.environment(uses_xla(devices, jit_compile), devices)
    folder = None if out is None else Path(out)
    settings = setup.settings(model, data, recipe, seed)
    run = Run(folder, data.taxonomy, settings, environment, pd.DataFrame(), {}, None, None)
    by_name = isinstance(model, str) and not isinstance(recipe.options.get("backbone"), keras.Model)
    architecture = (model, data.taxonomy) if by_name else None

    @cache
    def built() -> HierarchicalModel:
        if not isinstance(model, str):
            return model
        keras.utils.set_random_seed(int(seed))
        return build(model, data.taxonomy, **recipe.options)

    if own_models.is_own(model):
        architecture = None  # Sharing a compiled step needs a copy, which own layers may not allow.
        if folder:
            own_models.check_saving(built())
            environment["design"] = own_models.design(built())
    with (
        runs.claimed(folder, settings, data.taxonomy, environment.get("design")) if folder else nullcontext()
    ):
        if folder and (folder / runs.RESULT).exists():
            return _finished(folder, model, verbose)
        run.model = built()
        _fit(run, data, recipe, architecture, verbose)
        if folder:
            _store(run, folder, data, keep_model)
    return run


def _finished(folder: Path, model: str | HierarchicalModel, verbose: bool) -> Run:
    if verbose:
        print(f"The run in {folder} is already finished.", file=sys.stderr)
    run = Run.open(folder)
    if not isinstance(model, str):
        model.set_weights(run.model.get_weights())
        model.calibration, run.model = run.calibration, model
    return run


def _fit(run: Run, data: Dataset, recipe: Recipe, architecture: Any, verbose: bool) -> None:
    """Trains `run.model`, and fills in the rest of `run`."""
    model, taxonomy = run.model, run.taxonomy
    model.level_weights.assign(setup.starting_level_weights(model, recipe))
    if model.flat:  # No rule may move its weights off the leaves.
        recipe = replace(recipe, bt_strategy=False, level_weights="equal")
    for layer in model.layers:
        if isinstance(layer, Pixels) and layer.fixed is None:
            layer.adapt(*(setup.pixel_statistics(data.train.images) if recipe.standardize else (0.0, 1.0)))
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    start = FROZEN_FEATURES if frozen.applies(model, recipe) else None
    features = frozen.FeatureCache(model, verbose).of if start else lambda split: split
    inputs = {part: features(split) for part, split in splits.items() if split is not None}
    steps = math.ceil(len(data.train) / recipe.batch_size)
    xla, devices = run.environment["xla"], run.environment["devices"]
    resident = feeding.resident_inputs(inputs["train"], devices)
    dispatch = feeding.steps_per_dispatch(steps, bool(resident)) if xla else 1
    plan = Plan(recipe, steps, start, xla, dispatch, devices, resident)

    def record(history: History) -> None:
        run.history = pd.DataFrame(history)
        if run.folder:
            run.write_progress(run.folder)

    checkpoint, seed = run.folder and run.folder / runs.CHECKPOINT, run.settings["seed"]
    with trainer_for(model, plan, architecture) as trainer:
        loop = Loop(
            trainer, recipe, inputs.pop("train"), inputs.get("validation"), seed, checkpoint, record, verbose
        )
        record(loop.run())
        scored = {
            part: HeldOut(part, held.labels, trainer.scores(held.images)) for part, held in inputs.items()
        }
    if calibrating := scored.get("validation"):
        run.calibration = fit_calibration(taxonomy, calibrating.scores, calibrating.labels)
    model.calibration = run.calibration
    run.held_out = scored.get("test", calibrating)
    if run.held_out:
        run.metrics = metrics_of(model, run.held_out.labels, run.held_out.scores, recipe.decoder)
    run.metrics |= {
        "parameters": sum(math.prod(weight.shape) for weight in model.trainable_weights),
        "total_parameters": model.count_params() - _bookkeeping(model),
        "train_seconds": float(run.history["seconds"].sum()),
    }


def _bookkeeping(model: HierarchicalModel) -> int:
    """How many weights the papers' totals lack: the level weights and the pixel statistics."""
    return model.taxonomy.depth + sum(
        len(layer.weights) for layer in model.layers if isinstance(layer, Pixels)
    )


def _store(run: Run, folder: Path, data: Dataset, keep_model: bool) -> None:
    if keep_model:
        from hier_zoo.reporting.report import write_report  # Matplotlib is slow to import.

        saving.save(run.model, folder / runs.MODEL)
        split = getattr(data, run.held_out.split) if run.held_out else None
        write_report(run, images=split and split.images, files=split and split.files)
    run.write_result(folder)
