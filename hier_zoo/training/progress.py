"""Showing a run's progress: a bar on a terminal or in a notebook, and a line per epoch in a log."""

import statistics
import sys
from typing import Any

import keras
from tqdm.auto import tqdm

SHOWN = ("loss", "exact_match", "val_exact_match")


class Progress(keras.callbacks.Callback):
    """Counts the steps of `epochs` epochs, of which `first_epoch` were done before."""

    async_safe = True  # Keras would otherwise wait for the device after every dispatch.

    def __init__(self, epochs: int, steps: int, first_epoch: int) -> None:
        super().__init__()
        self.epochs = epochs
        self.steps = steps
        self.epoch = first_epoch
        self.epoch_seconds: list[float] = []
        if first_epoch:
            print(f"Resuming after epoch {first_epoch} of {epochs}.", file=sys.stderr)
        # With None, tqdm turns itself off where the output is a file.
        self.bar = tqdm(
            total=epochs * steps, initial=first_epoch * steps, unit="step", disable=None, mininterval=1
        )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch
        self.bar.set_description(f"Epoch {epoch + 1}/{self.epochs}", refresh=False)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        done = self.epoch * self.steps + min(batch + 1, self.steps)
        self.bar.update(max(0, done - self.bar.n))

    def show_epoch(self, row: dict[str, float]) -> None:
        figures = ", ".join(f"{name} {row[name]:.3f}" for name in SHOWN if name in row)
        if not self.bar.disable:
            self.bar.set_postfix_str(figures, refresh=False)
            return
        done = self.epoch + 1
        self.epoch_seconds.append(row["seconds"])
        # An epoch that compiled or was paused says nothing of those to come.
        usual = statistics.median_low(self.epoch_seconds)
        left = tqdm.format_interval(usual * (self.epochs - done))
        print(f"Epoch {done}/{self.epochs}: {figures}; {left} left", file=sys.stderr, flush=True)

    def close(self) -> None:
        self.bar.close()
