"""The settings of a training run, and the facts that a named recipe is fitted to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from hier_zoo.errors import InputError, require_known

LEVEL_WEIGHT_RULES = ("equal", "favouring_leaves", "by_size", "dynamic", "dynamic_as_released")


@dataclass(frozen=True)
class Recipe:
    """Says how to train a model. Every field is also a keyword of `hier_zoo.train`.

    The defaults below are those of a bare `Recipe()`. The named recipes, "tuned" and "paper", choose
    their own; `run.settings["recipe"]` shows what a run used.

    Args:
        name: A label for the run's record. Default: "custom".
        options: Options of `hier_zoo.build`; a model passes over those it lacks. Default: {}.
        epochs: Passes over the training images. Default: 30.
        batch_size: Images in a step. The last batch is filled up from the first. Default: 128.
        optimizer: "adam", or "sgd" with Nesterov momentum 0.9. Default: "adam".
        learning_rate: The schedule's peak. Default: 0.001.
        weight_decay: Decoupled, as in AdamW. Default: 0.0.
        label_smoothing: For models whose scores are logits. Default: 0.0.
        schedule: "cosine" (after warming up for a sixth of the steps), "steps", "exponential", or
            "constant", under which callbacks may set the rate. Default: "cosine".
        planned_epochs: The epochs in `rate_drops`, `decay_start` and `bt_epochs` count from 0 in a run
            of this length, and stretch or shrink to `epochs`. Default: 60.
        rate_drops: For "steps": pairs of an epoch and the factor from then on. Default: ().
        decay_start: For "exponential": the epoch after which the rate decays. Default: 10.
        decay_rate: For "exponential": the factor per epoch. Default: 0.95.
        level_weights: Each level's share of the loss: a list, a dict by level, "equal", "by_size",
            "favouring_leaves", "dynamic" (by training error, each epoch) or "dynamic_as_released"
            (each batch, as in HT-CapsNet's code). Default: "favouring_leaves".
        reserved_weight: Dynamic level weights sum to 1 minus this. Default: 0.0.
        bt_strategy: Moves the loss from the coarsest level to the finest, in place of
            `level_weights`. Default: False.
        bt_epochs: The epochs at which it moves. Default: (11, 21, 31).
        standardize: Scales an untrained model's pixels by the training images' mean and deviation.
            False feeds it 0-255. Default: True.
        flip: Mirrors half of the images. Default: False.
        shift: Moves images by up to this share of a side. Default: 0.0.
        cutout: Blanks a box of this share of a side. Default: 0.0.
        mixup: The α of MixUp's beta distribution; 0 is off. Default: 0.0.
        balance_classes: Weights rare classes up to equal influence. Default: False.
        validation: The share held out, if the data has no validation split. Default: 0.1.
        patience: Stops after this many epochs without a better validation accuracy at the finest
            level, and keeps the best weights. Default: None.
        decoder: How `run.metrics` reads the scores; see `hier_zoo.decode`. Default: "best_path".
        blend: On a frozen backbone, blends the heads with linear classifiers, in shares that suit
            held-out images. It applies to a model given by name. Default: False.
        use_names: In a blend on SigLIP 2, lets the classes' names help those with few photos or none.
            Default: False.
        int8_features: On an x86 CPU, runs a frozen transformer in int8, in training and in `predict`.
            Default: False.

    Example:
        >>> recipe = Recipe(epochs=3, optimizer="sgd", learning_rate=0.5, options={"width": 0.25},
        ...                 schedule="steps", planned_epochs=3, rate_drops=((2, 0.25),))
        >>> recipe.learning_rates(steps_per_epoch=1).tolist()
        [0.5, 0.5, 0.125]

        Pass it as `hier_zoo.train("ba_cnn", data, recipe)`.
    """

    name: str = "custom"
    options: Mapping[str, Any] = field(default_factory=dict)
    epochs: int = 30
    batch_size: int = 128
    optimizer: str = "adam"
    learning_rate: float = 0.001
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    schedule: str = "cosine"
    planned_epochs: int = 60
    rate_drops: tuple[tuple[int, float], ...] = ()
    decay_start: int = 10
    decay_rate: float = 0.95
    level_weights: Any = "favouring_leaves"
    reserved_weight: float = 0.0
    bt_strategy: bool = False
    bt_epochs: tuple[int, ...] = (11, 21, 31)
    standardize: bool = True
    flip: bool = False
    shift: float = 0.0
    cutout: float = 0.0
    mixup: float = 0.0
    balance_classes: bool = False
    validation: float = 0.1
    patience: int | None = None
    decoder: str = "best_path"
    blend: bool = False
    use_names: bool = False
    int8_features: bool = False

    def __post_init__(self) -> None:
        require_known("optimizer", self.optimizer, ("adam", "sgd"))
        require_known("schedule", self.schedule, ("cosine", "steps", "exponential", "constant"))
        require_known("decoder", self.decoder, ("best_path", "independent", "top_down", "least_risk"))
        if isinstance(self.level_weights, str):
            require_known("level_weights rule", self.level_weights, LEVEL_WEIGHT_RULES)
        counts = ["epochs", "batch_size", "planned_epochs"]
        if self.patience is not None:
            counts.append("patience")
        for name in counts:
            self._require(name, Integral, 1, math.inf, "a whole number from 1 up")
        for name in ("learning_rate", "weight_decay", "mixup", "decay_rate"):
            self._require(name, Real, 0, math.inf, "a number from 0 up")
        for name in ("label_smoothing", "shift", "cutout", "validation", "reserved_weight"):
            self._require(name, Real, 0, 1, "a share, at least 0 and below 1")
        for name in (
            "bt_strategy",
            "standardize",
            "flip",
            "balance_classes",
            "blend",
            "use_names",
            "int8_features",
        ):
            self._require(name, bool, 0, 2, "True or False")

    def _require(self, name: str, kind: type, low: float, high: float, wanted: str) -> None:
        value: Any = getattr(self, name)
        is_of_kind = isinstance(value, kind)
        if not (is_of_kind and low <= value < high):
            raise InputError(f"{name} must be {wanted}, not {value!r}.")

    @property
    def augments(self) -> bool:
        return bool(self.flip or self.shift or self.cutout or self.mixup)

    def learning_rates(self, steps_per_epoch: int) -> np.ndarray:
        """Returns the rate of every step of the run."""
        total = self.epochs * steps_per_epoch
        steps = np.arange(total)
        planned_epoch = steps * self.planned_epochs // total
        if self.schedule == "cosine":
            warm_up = max(1, total // 6)
            falling = (1 + np.cos(np.pi * (steps - warm_up) / max(1, total - warm_up))) / 2
            factors = np.where(steps < warm_up, (steps + 1) / warm_up, falling)
        elif self.schedule == "exponential":
            factors = self.decay_rate ** np.maximum(0, planned_epoch - self.decay_start)
        else:
            factors = np.ones(total)
            for epoch, factor in self.rate_drops if self.schedule == "steps" else ():
                factors[planned_epoch >= epoch] = factor
        return (self.learning_rate * factors).astype(np.float32)

    def bt_changes(self) -> tuple[float, ...]:
        """Returns `bt_epochs` in this run's epochs. An epoch belongs to the stage that holds its middle."""
        return tuple(epoch * self.epochs / self.planned_epochs - 0.5 for epoch in self.bt_epochs)


@dataclass(frozen=True)
class Job:
    """What a named recipe is fitted to.

    Attributes:
        family: "cnn" or "capsule".
        options: The user's own builder options.
        pretrained: Whether the backbone starts from trained weights.
        papers_backbone: Whether it is one of the papers' own.
        batch_norm, fine_tuning_rate: As in the backbone's record.
        pretrained_side: The side to which images should be resized for it, if it is pretrained.
    """

    model: str
    family: str
    dataset: str
    train_images: int
    input_shape: tuple[int, ...]
    options: Mapping[str, Any]
    gpu: bool
    pretrained: bool = False
    papers_backbone: bool = True
    batch_norm: bool = True
    fine_tuning_rate: float = 0.0005
    pretrained_side: int | None = None
