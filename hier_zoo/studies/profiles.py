"""The `paper` and `quick` profiles: their data, their settings and what they cost."""

from dataclasses import replace
from typing import Any

import numpy as np

from hier_zoo.data.dataset import Dataset
from hier_zoo.data.official.catalog import CATALOG
from hier_zoo.data.splits import stratified_folds
from hier_zoo.studies.ht_capsnet import TIMED_BATCHES
from hier_zoo.studies.planning import Trial
from hier_zoo.studies.study import Row, Study

PROFILES = ("paper", "quick")
SPLIT_SEED = 42
TIMED_IMAGES = 2000

# The papers' optimisers and batch-norm momentum barely move in a few hundred steps.
QUICK = {
    "width": 0.125,
    "weights": None,
    "optimizer": "adam",
    "learning_rate": 0.003,
    "schedule": "cosine",
    "momentum": 0.9,
}
_QUICK_BY_PAPER: dict[str, dict[str, Any]] = {
    "ba_cnn": {"batch_size": 64, "dropout": 0.1, "norm_first": True, "standardize": True},
    "ht_capsnet": {"backbone_size": 32, "fast_start": True},
}
_QUICK_BY_BUILDER: dict[str, dict[str, Any]] = {
    "hd_capsnet": {"backbone": "base_b", "top_capsule_dim": 16},
    "ht_capsnet": {
        "backbone": "base_b",
        "top_capsule_dim": 16,
        "num_heads": 2,
        "key_dim": 8,
    },
}


def protocol(study: Study, profile: str) -> dict[str, Any]:
    """How every row departs from its paper's recipe."""
    return {"epochs": study.quick[1], **QUICK, **_QUICK_BY_PAPER[study.paper]} if profile == "quick" else {}


def overrides(study: Study, row: Row, profile: str) -> dict[str, Any]:
    """The arguments of `hier_zoo.train` beside the paper's recipe."""
    strategy = {} if row.bt_strategy is None else {"bt_strategy": row.bt_strategy}
    smaller = _QUICK_BY_BUILDER.get(row.builder, {}) if profile == "quick" else {}
    return {**row.options, **strategy, **protocol(study, profile), **smaller}


def sizes(study: Study, profile: str) -> tuple[int | None, int | None]:
    """The most training and test images that a run uses."""
    if profile == "quick":
        return study.quick[0], min(study.quick[0], 2000)
    return (TIMED_BATCHES * 32, TIMED_IMAGES) if study.baseline else (None, None)


def trial_data(study: Study, trial: Trial, profile: str, data: Dataset) -> Dataset:
    if trial.row.depth and trial.row.depth < data.taxonomy.depth:
        data = data.truncated(trial.row.depth)
    if trial.fold is not None:
        # The official test split takes no part in the search.
        held = stratified_folds(data.train.labels, trial.folds, SPLIT_SEED)[trial.fold]
        rest = np.setdiff1d(np.arange(len(data.train)), held)
        return replace(data, train=data.train.take(rest), test=data.train.take(held))
    if profile == "quick" or study.timed:
        return data
    # Noor et al. set these shares aside for validation, so we neither train nor test on them.
    if data.name == "marine_tree":
        return data.with_validation(0.12, SPLIT_SEED)
    if data.name in ("cub200", "stanford_cars") and data.test is not None:
        test, validation = data.test.divided(0.499, SPLIT_SEED, "validation")
        return replace(data, test=test, validation=validation)
    return data


def estimated_seconds(study: Study, trial: Trial, profile: str, gpu: bool) -> float:
    """A rough forecast of one run, without its compilation. docs/reproduction.md gives the basis."""
    facts, settings = CATALOG[trial.row.dataset], overrides(study, trial.row, profile)
    images = min(facts.train, sizes(study, profile)[0] or facts.train) * (1 - 1 / (trial.folds or np.inf))
    usual_epochs = 200 if study.paper == "ht_capsnet" else 80 if trial.row.dataset == "cifar100" else 60
    area = max(1, facts.shape[0] * facts.shape[1] / 32**2)
    large = _on_efficientnet(study, trial.row, profile)
    if gpu:
        per_second = 730 if large else (60_000 if study.paper == "ba_cnn" else 20_000) / area
    elif profile == "quick":
        per_second = 80 if large else 1000 if study.paper == "ba_cnn" else 200
    else:
        per_second = (10 if large else 70) / area
    return float(settings.get("epochs", usual_epochs) * images / per_second)


def compilation_seconds(study: Study, row: Row, profile: str, gpu: bool) -> float:
    return (30 if gpu else 10) * (6 if _on_efficientnet(study, row, profile) else 1)


def _on_efficientnet(study: Study, row: Row, profile: str) -> bool:
    usual = "efficientnet_b7" if row.builder in ("efficientnet_b7", "ht_capsnet") else None
    return overrides(study, row, profile).get("backbone", usual) == "efficientnet_b7"
