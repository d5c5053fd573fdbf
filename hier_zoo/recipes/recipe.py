"""Recipes: builder options plus training settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from hier_zoo.errors import InputError, require_known

NAMES = ("tuned", "paper", "ba_cnn_paper", "ht_capsnet_paper")
LEVEL_WEIGHT_RULES = ("equal", "favouring_leaves", "by_size", "dynamic", "dynamic_as_released")
# The side at which the tuned recipe feeds a pretrained backbone on a CPU.
PRETRAINED_SIDE = 140


@dataclass(frozen=True)
class Recipe:
    """How to train. Any field can be overridden in `hier_zoo.train`; docs/training.md describes each.

    Schedules count epochs from 0 in a run of `planned_epochs`, and stretch or shrink to `epochs`.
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

    def __post_init__(self) -> None:
        require_known("optimizer", self.optimizer, ("adam", "sgd"))
        require_known("schedule", self.schedule, ("cosine", "steps", "exponential"))
        require_known("decoder", self.decoder, ("best_path", "independent", "top_down", "least_risk"))
        if isinstance(self.level_weights, str):
            require_known("level_weights rule", self.level_weights, LEVEL_WEIGHT_RULES)
        for name in ("epochs", "batch_size", "planned_epochs", *(["patience"] * (self.patience is not None))):
            self._require(name, Integral, 1, math.inf, "a whole number from 1 up")
        for name in ("learning_rate", "weight_decay", "mixup", "decay_rate"):
            self._require(name, Real, 0, math.inf, "a number from 0 up")
        for name in ("label_smoothing", "shift", "cutout", "validation", "reserved_weight"):
            self._require(name, Real, 0, 1, "a share, at least 0 and below 1")
        for name in ("bt_strategy", "standardize", "flip", "balance_classes"):
            self._require(name, bool, 0, 2, "True or False")

    def _require(self, name: str, kind: type, low: float, high: float, wanted: str) -> None:
        value: Any = getattr(self, name)
        if not (isinstance(value, kind) and low <= getattr(self, name) < high):
            raise InputError(f"{name} must be {wanted}, not {value!r}.")

    def learning_rates(self, steps_per_epoch: int) -> np.ndarray:
        """The rate of every step."""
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
            for epoch, factor in self.rate_drops:
                factors[planned_epoch >= epoch] = factor
        return (self.learning_rate * factors).astype(np.float32)

    def bt_changes(self) -> tuple[float, ...]:
        """`bt_epochs` in this run's epochs. An epoch belongs to the stage that holds its middle."""
        return tuple(epoch * self.epochs / self.planned_epochs - 0.5 for epoch in self.bt_epochs)


@dataclass(frozen=True)
class Job:
    """What a named recipe is fitted to. `options` are the user's own builder options."""

    model: str
    family: str
    dataset: str
    train_images: int
    input_shape: tuple[int, ...]
    options: Mapping[str, Any]
    gpu: bool


def resolve(name: str, job: Job) -> Recipe:
    require_known("recipe", name, NAMES)
    if name == "tuned":
        return tuned(job)
    if name == "ba_cnn_paper" or (name == "paper" and job.model in _BA_CNN_PAPER_MODELS):
        return replace(ba_cnn_paper(job), name=name)
    recipe = replace(ht_capsnet_paper(job), name=name)
    if name == "paper" and job.model in ("h_capsnet", "hd_capsnet"):
        # These two have published protocols of their own.
        small = job.dataset in _SMALL_IMAGE_SETS
        batch_size = 32 if job.model == "h_capsnet" else 16 if job.dataset in _FINE_GRAINED else 64
        return replace(
            recipe, epochs=100, planned_epochs=100, decay_start=9, shift=0.1 * small, batch_size=batch_size
        )
    return recipe


_BA_CNN_PAPER_MODELS = ("flat_cnn", "b_cnn", "h_cnn", "add_net", "concat_net", "ba_cnn")
_FASHION = ("fashion_mnist", "fashion_mnist_sample")
_SMALL_IMAGE_SETS = (*_FASHION, "cifar10", "cifar100")
_FINE_GRAINED = ("cub200", "stanford_cars")


def ba_cnn_paper(job: Job) -> Recipe:
    """Pizarro et al. 2023, as their code runs it. Other datasets get CIFAR-10's schedule."""
    options: dict[str, Any] = {"momentum": 0.99, "fast_start": False}
    if job.dataset in ("cifar10", "cifar100") and job.model in _BA_CNN_PAPER_MODELS:
        options |= {"backbone": "base_c", "weights": "imagenet"}
    recipe = Recipe(
        options=options,
        epochs=60,
        optimizer="sgd",
        learning_rate=0.003,
        schedule="steps",
        rate_drops=((43, 1 / 6), (53, 1 / 30)),
        level_weights="equal",
        bt_strategy=True,
        validation=0.0,
        decoder="independent",
    )
    if job.dataset == "cifar100":
        drops = ((56, 0.2), (71, 0.05))
        return replace(recipe, epochs=80, planned_epochs=80, learning_rate=0.001, rate_drops=drops)
    if job.dataset in _FASHION:
        drops = ((43, 0.2), (53, 0.05))
        return replace(
            recipe, learning_rate=0.001, rate_drops=drops, bt_epochs=(16, 26, 36), standardize=False
        )
    return recipe


def ht_capsnet_paper(job: Job) -> Recipe:
    """Noor et al. 2025: one protocol for HT-CapsNet and all its baselines."""
    options: dict[str, Any] = {"momentum": 0.99, "fast_start": False}
    if job.model == "ht_capsnet":
        options |= {"backbone": "efficientnet_b7", "weights": "imagenet"}
    elif job.model in ("b_cnn", "ml_capsnet", "buh_capsnet", "hd_capsnet"):
        options["backbone"] = "base_b"
    if job.model == "hd_capsnet" and job.dataset in (*_FINE_GRAINED, "marine_tree"):
        options["top_capsule_dim"] = 64
    return Recipe(
        options=options,
        epochs=200,
        planned_epochs=200,
        batch_size=32,
        schedule="exponential",
        level_weights="dynamic" if job.family == "capsule" else "equal",
        reserved_weight=0.0005 if job.model == "h_capsnet" else 0.0,
        mixup=0.2,
        validation=0.0,
        decoder="independent",
    )


def is_pretrained(options: Mapping[str, Any]) -> bool:
    """Whether builder options start the backbone from trained weights. A user's own model counts."""
    backbone = options.get("backbone")
    named = isinstance(backbone, str | None)
    return not named or backbone in _PRETRAINED_ONLY or options.get("weights") is not None


def tuned(job: Job) -> Recipe:
    """The most accuracy per second that we have found. A CPU gets a narrower trunk and a shorter run."""
    backbone = job.options.get("backbone")
    pretrained = is_pretrained(job.options)
    on_base = backbone in (None, "base_b", "base_c", "vgg19_style") and job.model not in _OWN_BODY
    frozen = job.options.get("frozen", pretrained and not on_base and not job.gpu)
    options: dict[str, Any] = {"norm_first": True, "dropout": 0.1}
    if not pretrained and (on_base or backbone is None) and not job.gpu:
        options["width"] = 0.25
    if not job.gpu:
        options |= {"num_heads": 4, "key_dim": 16, "top_capsule_dim": 32}
    if pretrained and not on_base:
        options["frozen"] = frozen
        if backbone in _PRETRAINED_ONLY:
            options |= {"backbone": backbone, "weights": "imagenet"}
        if isinstance(backbone, str | None):
            options["backbone_size"] = max(*job.input_shape[:2], 224 if job.gpu else PRETRAINED_SIDE)
    budget, most_epochs = (2_000_000, 100) if job.gpu else (300_000, 30)
    if pretrained:
        budget //= 8
    recipe = Recipe(
        name="tuned",
        options=options,
        epochs=min(max(round(budget / job.train_images), 5), most_epochs),
        batch_size=min(256 if job.gpu else 64, max(8, job.train_images // 8)),
        learning_rate=0.003,
        weight_decay=0.05,
        label_smoothing=0.1,
        validation=min(0.1, 5000 / job.train_images),
    )
    if frozen:
        return replace(recipe, learning_rate=0.001, options=options | {"dropout": 0.5})
    recipe = replace(recipe, flip=True, shift=0.125 if job.gpu else 0.07, cutout=0.4 * job.gpu)
    if pretrained and not on_base:
        return replace(recipe, learning_rate=0.00005 if backbone == "dinov2_small" else 0.0005)
    if (backbone or job.model) in ("vgg16", "vgg19"):  # They have no batch norm.
        return replace(recipe, learning_rate=0.0001 if job.gpu else 0.0005)
    if job.gpu and job.family == "cnn" and on_base:
        return replace(recipe, optimizer="sgd", learning_rate=0.1, weight_decay=0.005)
    return replace(recipe, learning_rate=0.006) if job.family == "cnn" and on_base else recipe


_OWN_BODY = ("vgg16", "vgg19", "resnet50", "efficientnet_b7")
_PRETRAINED_ONLY = ("resnet18", "dinov2_small")
