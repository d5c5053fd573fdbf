"""A user's Keras callbacks, which see one `fit` of their own model although `train` calls one per epoch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras

from hier_zoo.errors import InputError
from hier_zoo.training.step import Step

RATE_SETTERS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


def check_callbacks(callbacks: Any, has_schedule: bool) -> None:
    for callback in callbacks:
        name = type(callback).__name__
        if not isinstance(callback, keras.callbacks.Callback):
            raise InputError(f"callbacks must be a list of Keras callbacks, but it holds a {name}.")
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise InputError("Leave out BackupAndRestore: with out=FOLDER, train resumes by itself.")
        if isinstance(callback, RATE_SETTERS) and has_schedule:
            raise InputError(f'{name} sets the learning rate, as the recipe does. Pass schedule="constant".')


class Relay(keras.callbacks.Callback):
    """Passes a step's events on to the user's callbacks. `finish_epoch` follows after validation."""

    def __init__(self, callbacks: keras.callbacks.CallbackList) -> None:
        super().__init__()
        self.callbacks = callbacks
        self.last_logs: dict[str, float] = {}

    @property
    def wants_to_stop(self) -> bool:
        return self.callbacks.model.stop_training

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.callbacks.on_epoch_begin(epoch, logs)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.callbacks.on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step = self.model  # On JAX, asking for it puts the step's state back into the variables.
        self.callbacks.on_train_batch_end(batch, logs)
        step.stop_training = self.wants_to_stop

    def finish_epoch(self, epoch: int, row: dict[str, float]) -> None:
        self.last_logs = {name: value for name, value in row.items() if name not in ("epoch", "seconds")}
        self.callbacks.on_epoch_end(epoch, self.last_logs)


@contextmanager
def relaying(callbacks: Sequence[keras.callbacks.Callback], step: Step) -> Iterator[Relay | None]:
    """Begins and ends training for `callbacks`. Meanwhile, their model shows the step's optimiser."""
    if not callbacks:
        yield None
        return
    model, plan = step.get_model(), step.plan
    compiled_optimizer = getattr(model, "optimizer", None)
    model.optimizer, model.stop_training = step.optimizer, False
    try:
        sizes = {"epochs": plan.recipe.epochs, "steps": plan.steps_per_epoch}
        relay = Relay(keras.callbacks.CallbackList(list(callbacks), model=model, verbose=0, **sizes))
        relay.callbacks.on_train_begin()
        yield relay
        relay.callbacks.on_train_end(relay.last_logs)
    finally:
        model.optimizer = compiled_optimizer
