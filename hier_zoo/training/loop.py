"""The epochs of one run: batches, validation, checkpoints and the progress bar."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm.auto import tqdm

from hier_zoo import runs
from hier_zoo.callbacks import BTStrategy, DynamicLevelWeights
from hier_zoo.data.dataset import Split
from hier_zoo.errors import InputError
from hier_zoo.metrics import score
from hier_zoo.recipes import Recipe
from hier_zoo.training import feeding
from hier_zoo.training.compilation import Trainer
from hier_zoo.training.step import Step, assign, values_of

# A checkpoint is skipped while writing one would take more than this share of the time.
CHECKPOINT_SHARE = 0.1
History = list[dict[str, float]]


@dataclass
class Progress:
    """What a run has reached. With the step's variables, it is all that resuming needs."""

    history: History = field(default_factory=list)
    best_weights: list[np.ndarray] = field(default_factory=list)

    def save(self, path: Path, step: Step) -> None:
        state = values_of([*step.model_state, *step.optimizer_state])
        arrays = {f"state{n}": value for n, value in enumerate(state)}
        arrays |= {f"best{n}": value for n, value in enumerate(self.best_weights)}
        runs.write_arrays(path, {"history": json.dumps(self.history), **arrays})

    @classmethod
    def restore(cls, path: Path, step: Step) -> "Progress":
        with runs.reading(path, "Delete it to start this run again."), np.load(path) as stored:
            state, best = (
                [stored[name] for name in stored if name.startswith(kind)] for kind in ("state", "best")
            )
            assign([*step.model_state, *step.optimizer_state], state)
            return cls(json.loads(stored["history"].item()), best)


@dataclass(frozen=True)
class Loop:
    """Trains by `recipe`. `on_checkpoint` is told the history before each checkpoint is written."""

    trainer: Trainer
    recipe: Recipe
    train: Split
    validation: Split | None
    seed: int
    checkpoint: Path | None
    on_checkpoint: Callable[[History], None]
    verbose: bool

    @property
    def step(self) -> Step:
        return self.trainer.step

    def run(self) -> History:
        resumed = self.checkpoint is not None and self.checkpoint.exists()
        progress = Progress.restore(self.checkpoint, self.step) if self.checkpoint and resumed else Progress()
        history, steps = progress.history, self.step.plan.steps_per_epoch
        rates, next_checkpoint = self.recipe.learning_rates(steps)[steps - 1 :: steps], 0.0
        if self.step.plan.resident:
            self.step.resident.assign(self.train.images[:])
        total, done = self.recipe.epochs * steps, len(history) * steps
        with tqdm(total=total, initial=done, unit="step", disable=not self.verbose, mininterval=1) as bar:
            while not self._finished(history):
                bar.set_description(f"Epoch {len(history) + 1}/{self.recipe.epochs}", refresh=False)
                history.append(self._epoch(len(history), float(rates[len(history)]), bar))
                shown = [name for name in ("loss", "exact_match", "val_exact_match") if name in history[-1]]
                bar.set_postfix({name: f"{history[-1][name]:.3f}" for name in shown}, refresh=False)
                if self.recipe.patience and self._best_epoch(history) == len(history):
                    progress.best_weights = values_of(self.step.model_state)
                if self.checkpoint and (began := time.monotonic()) >= next_checkpoint:
                    self.on_checkpoint(history)
                    progress.save(self.checkpoint, self.step)
                    next_checkpoint = began + (time.monotonic() - began) / CHECKPOINT_SHARE
        if progress.best_weights:
            assign(self.step.model_state, progress.best_weights)
        return history

    def _best_epoch(self, history: History) -> int:
        """From 1, by the finest level's validation accuracy."""
        return 1 + int(
            np.argmax([row[f"val_accuracy_{self.step.taxonomy.level_names[-1]}"] for row in history])
        )

    def _finished(self, history: History) -> bool:
        if (
            history
            and self.recipe.patience
            and len(history) - self._best_epoch(history) >= self.recipe.patience
        ):
            return True
        return len(history) >= self.recipe.epochs

    def _epoch(self, epoch: int, last_rate: float, bar: tqdm) -> dict[str, float]:
        step, recipe, steps = self.step, self.recipe, self.step.plan.steps_per_epoch
        began, row = time.perf_counter(), {"epoch": epoch + 1, "seconds": 0.0}

        def record_weights(*_: Any) -> None:
            row.update({f"level_weight_{n}": float(w) for n, w in enumerate(step.level_weights.numpy(), 1)})

        callbacks: list[keras.callbacks.Callback] = []
        if recipe.bt_strategy:
            callbacks.append(BTStrategy(recipe.bt_changes()))
        elif recipe.level_weights == "dynamic":
            callbacks.append(DynamicLevelWeights(recipe.reserved_weight))
        callbacks.append(keras.callbacks.LambdaCallback(on_epoch_begin=record_weights))
        if self.verbose:
            callbacks.append(_Advance(bar, epoch, steps))
        # One `fit` per epoch: its order then depends on (seed, epoch) alone, as resuming needs.
        with self.trainer.scope():
            logs = step.fit(
                feeding.epoch_of(self.train, step.taxonomy, step.plan, self.seed, epoch),
                steps_per_epoch=steps,
                initial_epoch=epoch,
                epochs=epoch + 1,
                shuffle=False,
                callbacks=callbacks,
                verbose=0,
            ).history
        row["seconds"] = time.perf_counter() - began
        row["learning_rate"] = last_rate
        row |= {name: float(values[-1]) for name, values in logs.items()}
        if not np.isfinite(row["loss"]):
            raise InputError(
                f"The loss became {row['loss']} in epoch {epoch + 1}, so training stopped and that epoch was "
                f"not saved. Try a learning_rate below {recipe.learning_rate:g}."
            )
        if self.validation is not None:
            metrics = score(
                step.taxonomy, self.validation.labels, self.trainer.scores(self.validation.images)
            )
            row |= {f"val_{name}": metrics[name] for name in logs if name in metrics}
        return row


class _Advance(keras.callbacks.Callback):
    async_safe = True  # Keras would otherwise wait for the device after every dispatch.

    def __init__(self, bar: tqdm, epoch: int, steps: int) -> None:
        super().__init__()
        self.bar = bar
        self.epoch = epoch
        self.steps = steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        done = self.epoch * self.steps + min(batch + 1, self.steps)
        self.bar.update(max(0, done - self.bar.n))
