"""Rules for weighting the levels' losses. Each is named as in a `Recipe`; its weights sum to 1."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hier_zoo.errors import InputError


def equal(depth: int) -> np.ndarray:
    """Weights levels equally, except that three levels get the BA-CNN paper's 0.33, 0.33, 0.34."""
    return np.array([0.33, 0.33, 0.34]) if depth == 3 else np.full(depth, 1 / depth)


def leaf_only(depth: int) -> np.ndarray:
    return np.eye(depth)[-1]


def favouring_leaves(depth: int) -> np.ndarray:
    """Gives 0.7 to the finest level, and to the others shares that rise with depth.

    >>> favouring_leaves(3).round(2).tolist()
    [0.1, 0.2, 0.7]
    """
    rising = np.arange(1, depth)
    return np.append(0.3 * rising / rising.sum(), 0.7) if depth > 1 else np.ones(1)


def by_size(class_counts: Sequence[int]) -> np.ndarray:
    """Gives more weight to levels with fewer classes (Noor et al. 2025, Eq. 20)."""
    shares = 1 - np.array(class_counts) / sum(class_counts)
    return shares / shares.sum() if len(shares) > 1 else np.ones(1)


def by_error(start: Any, accuracies: Any, current: Any, *, as_released: bool = False, xp: Any = np) -> Any:
    """Weights levels in proportion to `(1 - accuracy) * start` (Noor et al. 2025, Eq. 21).

    The authors' code computes `1 - accuracy * start`, which `as_released` selects. Where no level
    errs, the `current` weights stay.
    """
    shares = 1 - accuracies * start if as_released else (1 - accuracies) * start
    total = xp.sum(shares)
    return xp.where(total > 0, shares / xp.maximum(total, 1e-12), current)


def branch_training(depth: int, epoch: float, changes: Sequence[float]) -> np.ndarray:
    """Moves the focus from the coarsest level to the finest: the BT-Strategy (Zhu & Bain 2017).

    `changes` are the first epochs of the later stages. Three levels have three; for another depth,
    `depth` changes are spread over the same span.

    >>> [branch_training(3, epoch, (11, 21, 31)).round(2).tolist() for epoch in (10, 11, 30, 31)]
    [[0.98, 0.01, 0.01], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7], [0.0, 0.0, 1.0]]
    """
    starts = np.interp(np.linspace(0, len(changes) - 1, depth), range(len(changes)), changes)
    stage = int(np.sum(starts <= epoch))
    if stage == depth:
        return leaf_only(depth)
    if stage == depth - 1:
        return favouring_leaves(depth)
    focus = 0.8 if stage else 0.98
    return np.where(np.arange(depth) == stage, focus, (1 - focus) / (depth - 1))


def check_weights(weights: Mapping[str, float] | Sequence[float], level_names: Sequence[str]) -> np.ndarray:
    """Returns a user's weights, given by level name or coarsest first, as an array. They are not scaled."""
    if isinstance(weights, Mapping):
        if set(weights) != set(level_names):
            raise InputError(f"Level weights name {list(weights)}, but the levels are {list(level_names)}.")
        weights = [weights[name] for name in level_names]
    values = np.asarray(weights)
    if values.shape != (len(level_names),) or values.dtype.kind not in "iuf" or not (values >= 0).all():
        raise InputError(f"Level weights need a number from 0 up for each of {level_names}, not {weights!r}.")
    return values.astype(float)
