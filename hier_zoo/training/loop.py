"""The epochs of one run: fitting, validating, stopping and saving checkpoints."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hier_zoo._runtime import batches
from hier_zoo._runtime.compilation_cache import retry_past_bad_entry
from hier_zoo._runtime.variables import assign, values_of
from hier_zoo.callbacks import BTStrategy, DynamicLevelWeights
from hier_zoo.data.dataset import Split
from hier_zoo.errors import InputError
from hier_zoo.metrics import score
from hier_zoo.recipes import Recipe
from hier_zoo.training.checkpoint import Checkpoint, History
from hier_zoo.training.compilation import Trainer
from hier_zoo.training.feeding import Feeder
from hier_zoo.training.progress import Progress
from hier_zoo.training.step import Step
from hier_zoo.training.user_callbacks import relaying

# A checkpoint is skipped while writing one would take more than this share of the time.
CHECKPOINT_SHARE = 0.1


@dataclass(frozen=True)
class Loop:
    """Trains by `recipe`. `on_checkpoint` is told the history before each checkpoint is written."""

    trainer: Trainer
    recipe: Recipe
    feeder: Feeder
    validation: Split | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()
    checkpoint_path: Path | None = None
    on_checkpoint: Callable[[History], None] | None = None
    verbose: bool = False

    @property
    def step(self) -> Step:
        return self.trainer.step

    def run(self) -> History:
        """Trains until the recipe or a callback ends it, from the checkpoint if there is one."""
        path, plan = self.checkpoint_path, self.step.plan
        checkpoint = Checkpoint.restore(path, self.step) if path and path.exists() else Checkpoint()
        history = checkpoint.history
        if plan.resident:
            self.step.resident.assign(self.feeder.split.images[:])
        progress = Progress(self.recipe.epochs, plan.steps_per_epoch, len(history)) if self.verbose else None
        next_save = 0.0
        with closing(progress) if progress else nullcontext(), relaying(self.callbacks, self.step) as relay:
            watchers = [watcher for watcher in (relay, progress) if watcher]
            while not self._is_finished(history):
                epoch = len(history)
                history.append(self._train_epoch(epoch, watchers))
                if progress:
                    progress.show_epoch(history[-1])
                if self.recipe.patience and self._find_best_epoch(history) == epoch:
                    checkpoint.best_weights = values_of(self.step.model_state)
                if relay:
                    relay.finish_epoch(epoch, history[-1])
                    if relay.wants_to_stop:
                        break
                began = time.monotonic()
                if path and self.on_checkpoint and began >= next_save:
                    self.on_checkpoint(history)
                    checkpoint.save(path, self.step)
                    next_save = began + (time.monotonic() - began) / CHECKPOINT_SHARE
        if checkpoint.best_weights:
            assign(self.step.model_state, checkpoint.best_weights)
        return history

    def _find_best_epoch(self, history: History) -> int:
        """Returns the epoch, from 0, with the best validation accuracy at the finest level."""
        metric = f"val_accuracy_{self.step.taxonomy.level_names[-1]}"
        return int(np.argmax([row[metric] for row in history]))

    def _is_finished(self, history: History) -> bool:
        if history and self.recipe.patience:
            epochs_since_best = len(history) - 1 - self._find_best_epoch(history)
            if epochs_since_best >= self.recipe.patience:
                return True
        return len(history) >= self.recipe.epochs

    def _train_epoch(self, epoch: int, watchers: list[keras.callbacks.Callback]) -> dict[str, float]:
        """Returns the epoch's row of the history."""
        row = {"epoch": epoch + 1, "seconds": 0.0}

        def record_level_weights(*_: Any) -> None:
            for number, weight in enumerate(self.step.level_weights.numpy(), start=1):
                row[f"level_weight_{number}"] = float(weight)

        recorder = keras.callbacks.LambdaCallback(on_epoch_begin=record_level_weights)
        began = time.perf_counter()
        callbacks = [*self._make_level_schedule(), *watchers, recorder]
        fit = partial(self._fit, epoch, callbacks)
        logs = retry_past_bad_entry(fit, self.step.optimizer, self.step.make_train_function)
        row["seconds"] = time.perf_counter() - began
        row["learning_rate"] = self._find_last_rate(epoch)
        row |= logs
        if not np.isfinite(row["loss"]):
            raise InputError(
                f"The loss became {row['loss']} in epoch {epoch + 1}, so training stopped and that epoch was "
                f"not saved. Try a learning_rate below {self.recipe.learning_rate:g}."
            )
        if self.validation is not None:
            metrics = self._validate(self.validation)
            row |= {f"val_{name}": metrics[name] for name in logs if name in metrics}
        return row

    def _make_level_schedule(self) -> list[keras.callbacks.Callback]:
        if self.recipe.bt_strategy:
            return [BTStrategy(self.recipe.bt_changes())]
        if self.recipe.level_weights == "dynamic":
            return [DynamicLevelWeights(self.recipe.reserved_weight)]
        return []

    def _fit(self, epoch: int, callbacks: list[keras.callbacks.Callback]) -> dict[str, float]:
        # One `fit` per epoch: its order then depends on (seed, epoch) alone, as resuming needs.
        with self.trainer.scope():
            logs = self.step.fit(
                self.feeder.feed_epoch(self.step.plan, epoch),
                steps_per_epoch=self.step.plan.steps_per_epoch,
                initial_epoch=epoch,
                epochs=epoch + 1,
                shuffle=False,
                callbacks=callbacks,
                verbose=0,
            ).history
        if "loss" not in logs:  # Keras takes TensorFlow's error at a truncated file for the end of the data.
            raise RuntimeError(f"Epoch {epoch + 1} ended before its first step.")
        return {name: float(values[-1]) for name, values in logs.items()}

    def _find_last_rate(self, epoch: int) -> float:
        rates = self.step.schedule.rates
        if rates is None:
            return float(keras.ops.convert_to_numpy(self.step.optimizer.learning_rate))
        return float(rates.numpy()[(epoch + 1) * self.step.plan.steps_per_epoch - 1])

    def _validate(self, split: Split) -> dict[str, float]:
        scores = self.trainer.compute_scores(split.images)
        metrics = score(self.step.taxonomy, split.labels, scores)
        if self.callbacks:  # Keras' callbacks watch `val_loss` by default. Nothing else needs it.
            metrics["loss"] = self._compute_loss(split, scores)
        return metrics

    def _compute_loss(self, split: Split, scores: dict[str, np.ndarray]) -> float:
        model, total = self.trainer.local.get_model(), 0.0
        for start in range(0, len(split), batches.batch_size()):
            rows = slice(start, start + batches.batch_size())
            images, labels = split.images[rows].astype("float32"), split.labels[rows]
            some_scores = {level: keras.ops.convert_to_tensor(table[rows]) for level, table in scores.items()}
            mean = model.compute_label_loss(images, labels, some_scores, None, False, self.step.level_loss)
            total += float(mean) * len(labels)
        return total / len(split)
