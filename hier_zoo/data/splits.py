"""Seeded, stratified choices of rows. A stratum is a distinct label, be it a leaf or an inner node."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError


def check_fraction(name: str, fraction: Any) -> None:
    if not (isinstance(fraction, Real) and 0 <= float(fraction) < 1):
        raise InputError(f"{name} must be a fraction from 0 to below 1, such as 0.2, not {fraction!r}.")


def held_out_mask(
    labels: np.ndarray, fraction: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Marks about `fraction` of each class. Groups stay whole, and every class keeps an unmarked row."""
    if not fraction:
        return np.zeros(len(labels), bool)
    rng = np.random.default_rng(seed)
    strata = _strata(labels)
    sizes = np.bincount(strata)
    wanted = _quotas(sizes, fraction, rng).tolist()
    spare = (sizes - 1).tolist()
    members = _shuffled_groups(groups, len(labels), rng)
    held = np.zeros(members.max() + 1, bool)
    too_large = []
    for group, counts in enumerate(_group_contents(members, strata)):
        if any(count > spare[stratum] for stratum, count in counts):
            continue
        # Holding the group out must lower the squared distance from the quotas.
        if sum(count * (2 * wanted[stratum] - count) for stratum, count in counts) > 0:
            held[group] = True
            for stratum, count in counts:
                wanted[stratum] -= count
                spare[stratum] -= count
        elif any(wanted[stratum] > 0 for stratum, _ in counts):
            too_large.append((group, counts))
    # With a few large groups, overshooting a class's quota is better than never testing the class.
    untested = set(np.flatnonzero(np.array(spare) == sizes - 1).tolist())
    for group, counts in sorted(too_large, key=lambda entry: sum(count for _, count in entry[1])):
        needed = sum(count if stratum in untested else -count for stratum, count in counts) > 0
        if needed and all(count <= spare[stratum] for stratum, count in counts):
            held[group] = True
            for stratum, count in counts:
                spare[stratum] -= count
                untested.discard(stratum)
    return held[members]


def stratified_folds(
    labels: np.ndarray, folds: int, seed: int = 0, groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """The rows of each of `folds` disjoint parts, alike in size and classes. Groups stay whole."""
    members = _shuffled_groups(groups, len(labels), np.random.default_rng(seed))
    available = int(members.max(initial=-1)) + 1
    if not (isinstance(folds, Integral) and 2 <= folds <= available):
        units = "images" if groups is None else "groups"
        raise InputError(f"folds must be from 2 to the number of {units}, {available:,}, not {folds!r}.")
    strata = _strata(labels)
    contents = list(_group_contents(members, strata))
    sizes = np.bincount(members)
    filled = [[0] * folds for _ in range(strata.max() + 1)]
    totals = [0] * folds
    fold_of_group = np.empty(available, np.intp)
    for group in np.argsort(-sizes, kind="stable").tolist():
        counts = contents[group]
        *_, fold = min(
            (sum(count * filled[stratum][fold] for stratum, count in counts), totals[fold], fold)
            for fold in range(folds)
        )
        fold_of_group[group] = fold
        for stratum, count in counts:
            filled[stratum][fold] += count
            totals[fold] += count
    return [np.flatnonzero(fold_of_group[members] == fold) for fold in range(folds)]


def stratified_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` rows in ascending order, with the classes in proportion and as many of them as fit."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    strata = _strata(labels)[shuffled]
    rank = pd.Series(strata).groupby(strata).cumcount().to_numpy()
    return np.sort(shuffled[np.argsort(rank / np.bincount(strata)[strata], kind="stable")[:count]])


def class_weights(labels: np.ndarray) -> np.ndarray:
    """`(n,)` weights with mean 1, under which every distinct label weighs the same in total."""
    strata = _strata(labels)
    sizes = np.bincount(strata)
    return (len(strata) / (len(sizes) * sizes[strata])).astype(np.float32)


def linked_groups(*keys: Any) -> np.ndarray | None:
    """Group numbers that join rows sharing any of the keys, or None if every row stands alone."""
    from scipy.sparse import coo_array, csgraph

    codes = [_group_codes(key) for key in keys if key is not None]
    count = len(codes[0])
    first_rows = np.concatenate([np.unique(code, return_index=True)[1][code] for code in codes])
    rows = np.tile(np.arange(count), len(codes))
    links = coo_array((np.ones(len(rows), bool), (rows, first_rows)), shape=(count, count))
    found, groups = csgraph.connected_components(links, directed=False)
    return groups if found < count else None


def _strata(labels: np.ndarray) -> np.ndarray:
    codes = np.zeros(len(labels), np.int64)
    for column in np.atleast_2d(np.asarray(labels).T):
        column_codes, values = pd.factorize(column, sort=True)
        codes = pd.factorize(codes * len(values) + column_codes, sort=True)[0]
    return codes


def _group_codes(groups: Any) -> np.ndarray:
    """Group numbers from 0. A row whose group is missing is a group of its own."""
    codes, values = pd.factorize(pd.Series(groups))
    missing = codes < 0
    codes[missing] = len(values) + np.arange(missing.sum())
    return codes


def _shuffled_groups(groups: np.ndarray | None, count: int, rng: np.random.Generator) -> np.ndarray:
    codes = np.arange(count) if groups is None else _group_codes(groups)
    return rng.permutation(codes.max(initial=-1) + 1)[codes]


def _group_contents(members: np.ndarray, strata: np.ndarray) -> Iterator[list[tuple[int, int]]]:
    """For each group in turn, its (stratum, number of rows) pairs."""
    span = int(strata.max()) + 1
    pairs, counts = np.unique(members * span + strata, return_counts=True)
    contents: list[tuple[int, int]] = []
    current = 0
    for pair, count in zip(map(int, pairs), map(int, counts), strict=True):
        group, stratum = divmod(pair, span)
        if group != current:
            yield contents
            current, contents = group, []
        contents.append((stratum, count))
    yield contents


def _quotas(sizes: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Rows to hold out of each stratum, rounded by largest remainder so that the total is right too."""
    exact = sizes * fraction
    quotas = np.floor(exact + 1e-9).astype(np.int64)
    order = np.lexsort((rng.random(len(sizes)), quotas - exact))
    order = order[(quotas < sizes - 1)[order] & (quotas < exact)[order]]
    quotas[order[: max(1, round(exact.sum())) - quotas.sum()]] += 1
    return quotas
