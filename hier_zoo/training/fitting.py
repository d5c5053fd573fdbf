"""Fitting a built model to a dataset, and scoring it."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import pandas as pd

from hier_zoo import runs
from hier_zoo._runtime import devices
from hier_zoo._runtime.variables import Snapshot, assign
from hier_zoo.backbones import FROZEN_FEATURES
from hier_zoo.calibration import fit_calibration
from hier_zoo.data import Dataset, pixels
from hier_zoo.data.dataset import Split
from hier_zoo.errors import InputError
from hier_zoo.inference.evaluation import metrics_of
from hier_zoo.layers import Pixels
from hier_zoo.metrics import score
from hier_zoo.models import origin
from hier_zoo.models.frozen import can_use_int8, make_extractor
from hier_zoo.models.model import CompiledChoices, HierarchicalModel
from hier_zoo.recipes import Recipe, level_weights
from hier_zoo.runs import HeldOut, Run
from hier_zoo.training import memory
from hier_zoo.training.checkpoint import History
from hier_zoo.training.compilation import Trainer, borrowing_trainer
from hier_zoo.training.feeding import Feeder
from hier_zoo.training.loop import Loop
from hier_zoo.training.pretrained import features
from hier_zoo.training.pretrained.finishing import Finisher, choose_folds
from hier_zoo.training.step import Plan, Step


@dataclass(frozen=True)
class Fitting:
    """Trains `run.model`, and fills in the rest of `run`.

    Attributes:
        pipeline: A user's `tf.data` pipeline, for which `data.train` only stands in.
        architecture: Equal for runs that can share a compiled step, or None.
        fresh_weights: The values that an earlier run's weights have replaced, by the `id` of their weight.
    """

    run: Run
    data: Dataset
    pipeline: Any
    recipe: Recipe
    compiled: CompiledChoices
    callbacks: Sequence[keras.callbacks.Callback]
    xla: bool
    devices: int
    architecture: Any
    verbose: bool
    fresh_weights: Mapping[int, np.ndarray]

    def complete_run(self) -> None:
        model = self.run.model
        can_cache = self.pipeline is None and features.can_cache_features(model, self.recipe)
        starting_state = Snapshot(_list_changing_variables(model, can_cache))
        try:
            self._set_start(model)
            inputs, start = self._gather_inputs(model, can_cache)
            if not memory.fits_in_memory(lambda: self._train(inputs, start)):
                raise InputError(self._explain_shortage(inputs["train"], start, starting_state))
        except BaseException:
            # With its starting weights back, the same call finds this model's checkpoint again.
            if self.run.folder:
                starting_state.restore()
            raise
        self._score(self.run.model)

    def _set_start(self, model: HierarchicalModel) -> None:
        model.level_weights.assign(_choose_level_weights(model, self.recipe.level_weights))
        adaptable = [layer for layer in model.layers if isinstance(layer, Pixels) and layer.fixed is None]
        # Trained weights rely on the scaling that they were trained with.
        if adaptable and origin.is_untrained(model):
            mean, std = _measure_pixels(self.data.train.images) if self.recipe.standardize else (0.0, 1.0)
            for layer in adaptable:
                layer.adapt(mean, std)

    def _gather_inputs(
        self, model: HierarchicalModel, can_cache: bool
    ) -> tuple[dict[str, Split], str | None]:
        """Returns what the step is fed, by split, and the layer where that enters if it is not images."""
        named = {"train": self.data.train, "validation": self.data.validation, "test": self.data.test}
        splits = {part: split for part, split in named.items() if split is not None}
        model.int8_features = can_cache and self.recipe.int8_features and can_use_int8(model)
        if not can_cache:
            return splits, None
        cache = features.FeatureCache(model, self.verbose)
        return {part: cache.replace_images(split, part) for part, split in splits.items()}, FROZEN_FEATURES

    def _make_plan(self, recipe: Recipe, train: Split, start: str | None) -> Plan:
        if self.run.model.flat:  # No rule may move its weights off the leaves.
            recipe = replace(recipe, bt_strategy=False, level_weights="equal")
        steps = math.ceil(len(train) / recipe.batch_size)
        fits_on_gpu = devices.can_keep_resident(train.images, self.devices, self.xla)
        is_resident = fits_on_gpu and self.pipeline is None
        resident = (tuple(train.images.shape), train.images[:1].dtype.name) if is_resident else None
        per_dispatch = devices.choose_steps_per_dispatch(steps, is_resident) if self.xla else 1
        return Plan(recipe, self.compiled, steps, start, self.xla, per_dispatch, self.devices, resident)

    def _train(self, inputs: Mapping[str, Split], start: str | None) -> None:
        run, model, train = self.run, self.run.model, inputs["train"]
        plan = self._make_plan(self.recipe, train, start)
        blends = self.recipe.blend and start is not None
        folds = choose_folds(train) if blends and "validation" not in inputs else []
        with borrowing_trainer(model, plan, self.architecture) as trainer:
            feeder = Feeder(train, run.taxonomy, run.settings["seed"], self.pipeline)
            # Heads from an earlier run know the photos of a fold already, so folds start from fresh ones.
            state = Step(model, plan).model_state if folds and self.fresh_weights else []
            fresh = [self.fresh_weights.get(id(weight), weight.numpy()) for weight in state]
            fold_scores = [(rows, _score_fold(trainer, plan.recipe, feeder, rows, fresh)) for rows in folds]
            checkpoint = run.folder and run.folder / runs.CHECKPOINT
            watching = (self.callbacks, checkpoint, self._record_history, self.verbose)
            self._record_history(
                Loop(trainer, plan.recipe, feeder, inputs.get("validation"), *watching).run()
            )
            scored = {
                part: HeldOut(
                    part, split.labels, trainer.compute_scores(split.images), files=_locate(split, run)
                )
                for part, split in inputs.items()
                if part != "train"
            }
        validation = scored.get("validation")
        run.held_out = scored.get("test", validation)
        finisher = Finisher(run, inputs, fold_scores, scored)
        model.familiarity = None
        if blends:
            finisher.blend(self.recipe.balance_classes, self.recipe.use_names)
        elif validation:
            run.calibration = fit_calibration(run.taxonomy, validation.scores, validation.labels)
        if start is not None:
            finisher.learn_familiarity()
        run.model.calibration = run.calibration

    def _record_history(self, history: History) -> None:
        self.run.history = pd.DataFrame(history)
        if self.run.folder:
            self.run.write_progress(self.run.folder)

    def _explain_shortage(self, train: Split, start: str | None, state: Snapshot) -> str:
        model, folder = self.run.model, self.run.folder

        def try_step(batch_size: int) -> None:
            state.restore()  # A failed step may have given the weights' memory away.
            plan = self._make_plan(replace(self.recipe, batch_size=batch_size), train, start)
            plan = replace(plan, steps_per_epoch=1, steps_per_execution=1)
            feeder = Feeder(train, model.taxonomy, 0, self.pipeline)
            with borrowing_trainer(model, plan, None) as trainer, trainer.scope():
                trainer.step.fit(feeder.feed_epoch(plan, 0), steps_per_epoch=1, shuffle=False, verbose=0)

        saved = folder is not None and (folder / runs.CHECKPOINT).exists()
        message = memory.explain_shortage(self.recipe.batch_size, self.devices, try_step, saved)
        state.restore()
        return message

    def _score(self, model: HierarchicalModel) -> None:
        run, held_out = self.run, self.run.held_out
        if held_out:
            run.metrics = metrics_of(model, held_out.labels, held_out.scores, self.recipe.decoder)
        if held_out and held_out.probe_leaves is not None:
            probe = score(run.taxonomy, held_out.labels, held_out.probe_leaves)
            run.metrics["probe_exact_match"] = probe["exact_match"]
        if held_out and held_out.unfamiliar is not None:
            run.metrics["unfamiliar"] = float(held_out.unfamiliar.mean())
        # The papers' totals have neither the level weights nor the pixel statistics.
        statistics = sum(len(layer.weights) for layer in model.layers if isinstance(layer, Pixels))
        run.metrics |= {
            "parameters": sum(math.prod(weight.shape) for weight in model.trainable_weights),
            "total_parameters": model.count_params() - model.taxonomy.depth - statistics,
            "train_seconds": float(run.history["seconds"].sum()),
        }


def _list_changing_variables(model: HierarchicalModel, features_are_cached: bool) -> list[keras.Variable]:
    """Leaves out a backbone that no step will touch. The scaling of its pixels may still be adapted."""
    if not features_are_cached:
        return model.variables
    fixed_layers = [layer for layer in make_extractor(model).layers if not isinstance(layer, Pixels)]
    fixed = {id(variable) for layer in fixed_layers for variable in layer.variables}
    return [variable for variable in model.variables if id(variable) not in fixed]


def _locate(split: Split, run: Run) -> np.ndarray | None:
    """Returns the paths of the files from the run's folder, so that the folders above both stay private."""
    if split.files is None:
        return None
    if run.folder is None:  # Nothing is stored.
        return np.array([os.path.realpath(file) for file in split.files])
    folder = run.folder.resolve()
    try:
        return np.array([os.path.relpath(os.path.realpath(file), folder) for file in split.files])
    except ValueError:  # On Windows, they lie on another drive.
        return None


def _score_fold(
    trainer: Trainer, recipe: Recipe, feeder: Feeder, rows: np.ndarray, start: list[np.ndarray]
) -> dict[str, np.ndarray]:
    """Trains without `rows`, from any `start`, and returns their scores. The trainer is then as before."""
    before = Snapshot([*trainer.step.model_state, *trainer.step.optimizer_state])
    if start:
        assign(trainer.step.model_state, start)
    Loop(trainer, recipe, replace(feeder, left_out=rows)).run()
    scores = trainer.compute_scores(feeder.split.images[rows])
    before.restore()
    return scores


def _choose_level_weights(model: HierarchicalModel, rule: Any) -> np.ndarray:
    taxonomy = model.taxonomy
    if not isinstance(rule, str):
        return level_weights.check_weights(rule, taxonomy.level_names)
    if model.flat:
        return level_weights.leaf_only(taxonomy.depth)
    if rule == "equal":
        return level_weights.equal(taxonomy.depth)
    if rule == "favouring_leaves":
        return level_weights.favouring_leaves(taxonomy.depth)
    return level_weights.by_size(taxonomy.slot_counts)  # Where the dynamic rules start, too.


def _measure_pixels(images: pixels.Images) -> tuple[float, float]:
    """Returns one mean and one standard deviation over all pixels and channels."""
    values = np.arange(256)
    counts = sum(np.bincount(block.ravel(), minlength=256) for block in pixels.blocks(images))
    mean = np.average(values, weights=counts)
    variance = np.average((values - mean) ** 2, weights=counts)
    return float(mean), max(1.0, float(np.sqrt(variance)))
