"""Seeded choices of rows. A stratum is a distinct label, be it a leaf or an inner node."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.data.pixels import digest
from hier_zoo.errors import InputError


def check_fraction(name: str, fraction: Any) -> None:
    if not (isinstance(fraction, Real) and 0 <= float(fraction) < 1):
        raise InputError(f"{name} must be a fraction from 0 to below 1, such as 0.2, not {fraction!r}.")


def draw_lots(identities: np.ndarray, salt: str) -> np.ndarray:
    """Returns a number from 0 to 1 for each image, which depends on its identity and `salt` alone."""
    # The mixing step of SplitMix64 (Steele, Lea and Flood 2014). Changing it changes every user's split.
    mixed = identities ^ np.uint64(digest(salt.encode()))
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return mixed / 2**64


def hold_out_by_lot(
    labels: np.ndarray, lots: np.ndarray, fraction: float, groups: np.ndarray | None = None
) -> np.ndarray:
    """Marks the rows whose lot is below `fraction`, so that a row's side does not depend on the others.

    A group is marked only if all its rows are. Tiny sets need two exceptions: a group of classes that
    have nothing else to train on is unmarked, and if no mark is left, the lowest lot to spare gets one.
    """
    strata = _number_strata(labels)
    groups = np.arange(len(lots)) if groups is None else groups
    lots = pd.Series(lots).groupby(groups).transform("max").to_numpy()
    held = lots < fraction
    trained = np.bincount(strata, weights=~held)
    needed = np.isin(groups, groups[trained[strata] == 0])
    for rows in reversed(_list_groups(np.flatnonzero(needed), groups, lots)):
        if not trained[strata[rows]].any():
            held[rows] = False
            np.add.at(trained, strata[rows], 1)
    if fraction and not held.any():
        for rows in _list_groups(np.arange(len(lots)), groups, lots):
            classes, counts = np.unique(strata[rows], return_counts=True)
            if (counts < trained[classes]).all():
                held[rows] = True
                break
    return held


def _list_groups(rows: np.ndarray, groups: np.ndarray, lots: np.ndarray) -> list[np.ndarray]:
    """Divides `rows` by group, with the lowest lot first."""
    positions = pd.Series(rows).groupby(groups[rows]).indices.values()
    return sorted((rows[members] for members in positions), key=lambda members: lots[members[0]])


def hold_out_by_class(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Marks `fraction` of each class, to the nearest row, and never the whole of one."""
    generator = np.random.default_rng(seed)
    strata = _number_strata(labels)
    sizes = np.bincount(strata)
    exact = sizes * fraction
    quotas = np.floor(exact + 1e-9).astype(np.int64)
    # The largest remainders are rounded up, so that the total is right too.
    by_remainder = np.lexsort((generator.random(len(sizes)), quotas - exact))
    can_grow = (quotas < sizes - 1) & (quotas < exact)
    shortfall = max(1, round(exact.sum())) - quotas.sum()
    quotas[by_remainder[can_grow[by_remainder]][:shortfall]] += 1
    turns = pd.Series(generator.permutation(len(labels))).groupby(strata).rank()
    return turns.to_numpy() <= quotas[strata]


def stratified_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Picks `count` rows, in ascending order, with the classes in proportion and as many of them as fit."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    strata = _number_strata(labels)[shuffled]
    rank = pd.Series(strata).groupby(strata).cumcount().to_numpy()
    progress = rank / np.bincount(strata)[strata]
    return np.sort(shuffled[np.argsort(progress, kind="stable")[:count]])


def sample_every_class(labels: np.ndarray, count: int) -> np.ndarray:
    """Picks about `count` rows with the classes in proportion, and at least one of each."""
    if len(labels) <= count:
        return np.arange(len(labels))
    first_of_each = np.unique(labels, axis=0, return_index=True)[1]
    return np.union1d(stratified_sample(labels, count, 0), first_of_each)


def stratified_folds(
    labels: np.ndarray, folds: int, seed: int = 0, groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """Returns the rows of each of `folds` disjoint parts, alike in size and classes. Groups stay whole."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    if groups is not None:
        codes, _ = pd.factorize(np.asarray(groups, object))
        groups = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)  # A blank stands alone.
    available = len(labels) if groups is None else len(np.unique(groups))
    if not (isinstance(folds, Integral) and 2 <= folds <= available):
        units = "images" if groups is None else "groups"
        raise InputError(f"folds must be from 2 to the number of {units}, {available:,}, not {folds!r}.")
    strata = _number_strata(labels)
    if np.bincount(strata).max() < folds:  # scikit-learn needs one class that reaches every fold.
        strata[:] = 0
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [
            rows for _, rows in kind(folds, shuffle=True, random_state=seed).split(strata, strata, groups)
        ]


def class_weights(labels: np.ndarray) -> np.ndarray:
    """Returns `(n,)` weights with mean 1, under which every distinct label weighs the same in total."""
    from sklearn.utils.class_weight import compute_sample_weight

    return compute_sample_weight("balanced", _number_strata(labels)).astype(np.float32)


def _number_strata(labels: np.ndarray) -> np.ndarray:
    """Numbers the distinct labels in ascending order."""
    table = pd.DataFrame(labels)
    return table.groupby(list(table)).ngroup().to_numpy(copy=True)
