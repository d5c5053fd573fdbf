"""The `paper` and `quick` profiles: their data and their settings."""

from dataclasses import replace
from typing import Any

import numpy as np

from hier_zoo.data.dataset import Dataset
from hier_zoo.data.splits import stratified_folds
from hier_zoo.studies.ht_capsnet import TIMED_BATCHES
from hier_zoo.studies.planning import Trial
from hier_zoo.studies.study import Row, Study

PROFILES = ("paper", "quick")
SPLIT_SEED = 42
TIMED_IMAGES = 2000
MOST_QUICK_TEST_IMAGES = 2000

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
    "ht_capsnet": {"backbone": "base_b", "top_capsule_dim": 16, "num_heads": 2, "key_dim": 8},
}


def choose_protocol(study: Study, profile: str) -> dict[str, Any]:
    """Gives the settings that replace the paper's in every row."""
    if profile == "paper":
        return {}
    return {"epochs": study.quick_epochs, **QUICK, **_QUICK_BY_PAPER[study.paper]}


def choose_overrides(study: Study, row: Row, profile: str) -> dict[str, Any]:
    """Gives the arguments of `hier_zoo.train` beside the paper's recipe."""
    strategy = {} if row.bt_strategy is None else {"bt_strategy": row.bt_strategy}
    smaller = _QUICK_BY_BUILDER.get(row.builder, {}) if profile == "quick" else {}
    return {**row.options, **strategy, **choose_protocol(study, profile), **smaller}


def limit_images(study: Study, profile: str) -> tuple[int | None, int | None]:
    """Gives the most training and test images that a run uses. None means all."""
    if profile == "quick":
        return study.quick_images, min(study.quick_images, MOST_QUICK_TEST_IMAGES)
    return (TIMED_BATCHES * 32, TIMED_IMAGES) if study.baseline else (None, None)


def select_data(study: Study, trial: Trial, profile: str, data: Dataset) -> Dataset:
    """Cuts `data` to the trial's depth, and to its fold or its paper's validation share."""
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
