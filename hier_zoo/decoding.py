"""From per-level scores to answers, written once for NumPy and for `keras.ops` (passed as `xp`).

A path's score is the sum over levels of the level's scale times the score at the path's slot. The
softmax of those is one distribution over the leaves, and a class's probability is the sum over the
paths through it. A short branch has a carried slot at every deeper level, so all paths add up
equally many terms.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hier_zoo.errors import InputError, require_known
from hier_zoo.metrics.counts import Array, cast
from hier_zoo.metrics.score_tables import argmax_slots, checked_scores
from hier_zoo.taxonomy import Taxonomy

METHODS = ("best_path", "top_down", "least_risk", "independent")
# Stands for log(0): finite, yet below the logarithm of any product of positive floats along a path.
LOG_ZERO = -1e5
BLOCK_CELLS = 1 << 20


def decode(
    taxonomy: Taxonomy,
    probabilities: Any,
    method: str = "best_path",
    *,
    within: Any = None,
    top_k: int | None = None,
) -> np.ndarray:
    """Turns `{level: (n, classes)}` probabilities into `(n, depth)` class ids, -1 below a leaf.

    Args:
        method: `"best_path"` is the path with the highest product of probabilities. `"top_down"`
            takes the likeliest child at each step. `"least_risk"` is the leaf with the least
            expected tree distance to the truth. `"independent"` is each level's own argmax, which
            need not be a path.
        within: A class, by name or path. Only paths through it are considered.
        top_k: Return the `top_k` best paths, as `(n, top_k, depth)`.

    >>> taxonomy = Taxonomy.from_paths([("pet", "cat"), ("pet", "dog"), ("wild", "fox")])
    >>> decode(taxonomy, {"level1": [[0.8, 0.2]], "level2": [[0.25, 0.35, 0.4]]}).tolist()
    [[0, 1]]
    """
    require_known("decoding method", method, METHODS)
    levels = checked_scores(taxonomy, probabilities)
    for name, table in zip(taxonomy.level_names, levels, strict=True):
        if table.size and (table.min() < 0 or table.max() == np.inf):
            raise InputError(
                f"The probabilities of {name!r} range from {table.min():.3g} to {table.max():.3g}. "
                "If they are logits, apply a softmax to each level first."
            )
    if top_k is not None and method != "best_path":
        raise InputError(f"top_k ranks whole paths, so it needs method='best_path', not {method!r}.")
    candidates, found = paths_within(taxonomy, within), []
    for block in row_blocks(taxonomy, levels):
        logs = [
            np.log(table, where=table > 0, out=np.full(table.shape, LOG_ZERO), dtype=float) for table in block
        ]
        paths = PathScores(taxonomy, carried_down(taxonomy, logs), candidates=candidates)
        if top_k is not None:
            found.append(paths.top(top_k)[0])
        elif method == "independent":
            given = [paths.allowed_scores(level).T[:, : table.shape[1]] for level, table in enumerate(block)]
            found.append(argmax_slots(taxonomy, given))
        else:
            found.append(paths.choose(method))
    return taxonomy.to_ids(np.concatenate(found))


def answer(
    taxonomy: Taxonomy,
    scores: Mapping[str, Array],
    *,
    level_scales: Sequence[float] | None = None,
    method: str = "best_path",
    threshold: float | None = None,
    within: Any = None,
    xp: Any = np,
) -> tuple[Array, dict[str, Array]]:
    """A model's raw scores as `(n, depth)` slots and `{level: (n, slots)}` probabilities.

    With a `threshold`, an answer ends at its deepest class that is at least that probable, and
    holds -1 below. `method` and `within` are as in `decode`.
    """
    require_known("decoding method", method, METHODS)
    paths = _from_raw(taxonomy, scores, level_scales, within, xp)
    slots = paths.choose(method)
    if threshold is not None:
        slots = xp.where(paths.reach(slots) >= threshold, slots, -1)
    by_level = zip(taxonomy.level_names, paths.slot_probabilities, strict=True)
    return slots, {name: xp.transpose(table) for name, table in by_level}


def top_paths(
    taxonomy: Taxonomy,
    scores: Mapping[str, Array],
    k: int,
    *,
    level_scales: Sequence[float] | None = None,
    within: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The `k` likeliest paths under raw scores: `(n, k, depth)` class ids and `(n, k)` probabilities."""
    slots, probabilities = _from_raw(taxonomy, scores, level_scales, within, np).top(k)
    return taxonomy.to_ids(slots), probabilities


class PathScores:
    """The scores of a batch, added up along the `candidates`: `(paths, depth)` slots, by default all.

    Tables are `(slots or paths, n)`, images last, so that gathers and segment sums move whole rows.
    """

    def __init__(
        self,
        taxonomy: Taxonomy,
        levels: Sequence[Array],
        level_scales: Any = None,
        candidates: np.ndarray | None = None,
        xp: Any = np,
    ) -> None:
        self.taxonomy, self.xp = taxonomy, xp
        self.candidates = taxonomy.leaf_slots if candidates is None else candidates
        self.level_scales = [1.0] * taxonomy.depth if level_scales is None else level_scales
        tables = [np.ascontiguousarray(table.T) if xp is np else xp.transpose(table) for table in levels]
        # Centred before scaling, so that float32 spends its digits on the differences.
        self.levels = [table - xp.max(table, axis=0) for table in tables]

    @cached_property
    def totals(self) -> Array:
        return self.scaled_totals(self.level_scales)

    def scaled_totals(self, scales: Any) -> Array:
        return self._along_paths(
            [table * float(scale) for table, scale in zip(self.levels, scales, strict=True)]
        )

    @cached_property
    def path_probabilities(self) -> Array:
        weights = self.xp.exp(self.totals - self.xp.max(self.totals, axis=0))
        # Added up through the tree, which loses fewer small terms than one long sum.
        return weights / self.xp.sum(self.by_slot(weights)[0], axis=0)

    @cached_property
    def slot_probabilities(self) -> list[Array]:
        return [self.xp.minimum(table, 1.0) for table in self.by_slot(self.path_probabilities)]

    def by_slot(self, weights: Array) -> list[Array]:
        """Per level, the sum of the paths' `weights` through each slot."""
        taxonomy = self.taxonomy
        sums: list[Array] = []
        for level in reversed(range(taxonomy.depth)):
            # Summing children keeps the cost linear, and no rounding puts a parent below its child.
            if sums and taxonomy.parents[level + 1].shape[1] == 1:
                rows, groups = sums[0], taxonomy.parents[level + 1][:, 0]
            else:
                rows, groups = weights, self.candidates[:, level]
            sums.insert(0, _segment_sum(rows, groups, taxonomy.slot_counts[level], self.xp))
        return sums

    def allowed_scores(self, level: int) -> Array:
        """A level's scores, with -inf at the slots on no candidate path."""
        allowed = np.isin(np.arange(self.taxonomy.slot_counts[level]), self.candidates[:, level])
        return self.xp.where(allowed[:, None], self.levels[level], -np.inf)

    def choose(self, method: str) -> Array:
        """`(n, depth)` slots."""
        xp = self.xp
        if method == "independent":
            best = [xp.argmax(self.allowed_scores(level), axis=0) for level in range(self.taxonomy.depth)]
            return cast(xp.stack(best, axis=1), "int32", xp)
        if method == "top_down":
            merit = self._greedy_descent()
        elif method == "least_risk":
            # A class on the answer adds 1 to the distance if it is false, and saves 1 if it is true.
            sizes = zip(
                self.slot_probabilities, self.taxonomy.class_counts, self.taxonomy.slot_counts, strict=True
            )
            merit = self._along_paths(
                [
                    xp.where(np.arange(slots)[:, None] < classes, 2 * table - 1, 0.0)
                    for table, classes, slots in sizes
                ]
            )
        else:
            merit = self.totals
        return xp.take(self.candidates, xp.argmax(merit, axis=0), axis=0)

    def confidences(self, slots: Array) -> list[Array]:
        """Per level, the `(n,)` probabilities of `slots`."""
        return [
            self.xp.take_along_axis(table, slots[None, :, level], axis=0)[0]
            for level, table in enumerate(self.slot_probabilities)
        ]

    def reach(self, slots: Array) -> Array:
        """`(n, depth)`: the highest threshold at which the answer still extends to each level."""
        columns = self.confidences(slots)
        # Only a class with several parents can be likelier than the class above it.
        for level in reversed(range(len(columns) - 1)):
            columns[level] = self.xp.maximum(columns[level], columns[level + 1])
        return self.xp.stack(columns, axis=1)

    def top(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The slots and probabilities of the `k` best paths, or of all if there are fewer. NumPy only."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"The number of paths must be a whole number, at least 1, not {k!r}.")
        costs, k = np.ascontiguousarray(-self.totals.T), min(k, len(self.candidates))
        # Only the paths that reach the k-th best total are sorted. Ties go to the lower leaf id.
        rows, paths = np.nonzero(costs <= np.partition(costs, k - 1, axis=1)[:, k - 1 : k])
        ranked = paths[np.lexsort((costs[rows, paths], rows))]
        order = ranked[np.searchsorted(rows, np.arange(len(costs)))[:, None] + np.arange(k)]
        return self.candidates[order], np.take_along_axis(self.path_probabilities.T, order, axis=1)

    def _along_paths(self, tables: Sequence[Array]) -> Array:
        return sum(
            self.xp.take(table, slots, axis=0) for table, slots in zip(tables, self.candidates.T, strict=True)
        )

    def _greedy_descent(self) -> Array:
        """A merit per path, highest for the one that takes the best child at every step."""
        xp, alive = self.xp, None
        for table, slots in zip(self.levels, self.candidates.T, strict=True):
            merit = xp.take(table, slots, axis=0)
            if alive is not None:
                merit = xp.where(alive, merit, -np.inf)
            through = xp.equal(slots[:, None], xp.take(slots, xp.argmax(merit, axis=0), axis=0))
            alive = through if alive is None else alive & through
        return merit


def paths_within(taxonomy: Taxonomy, within: Any) -> np.ndarray:
    """The `(paths, depth)` slots of the paths through the class `within`, or of all for None."""
    if within is None:
        return taxonomy.leaf_slots
    (ids,) = taxonomy.encode([within])
    return taxonomy.leaf_slots[((taxonomy.leaf_paths == ids) | (ids < 0)).all(axis=1)]


def carried_down(taxonomy: Taxonomy, levels: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Scores for classes only, widened to slots: a short branch repeats its leaf's score."""
    widened = [levels[0]]
    for level, table in enumerate(levels[1:], start=1):
        carriers = taxonomy.parents[level][table.shape[1] :, 0]
        widened.append(np.hstack([table, widened[-1][:, carriers]]) if len(carriers) else table)
    return widened


def row_blocks(taxonomy: Taxonomy, levels: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """The scores in runs of rows whose tables stay small; at least one, so that shapes survive."""
    rows = max(16, BLOCK_CELLS // taxonomy.num_leaves)
    for start in range(0, max(1, len(levels[0])), rows):
        yield [table[start : start + rows] for table in levels]


def _from_raw(taxonomy: Taxonomy, scores: Any, level_scales: Any, within: Any, xp: Any) -> PathScores:
    if xp is np:
        levels = carried_down(taxonomy, checked_scores(taxonomy, scores))
    else:
        levels = [scores[name] for name in taxonomy.level_names]
    levels = [cast(table, "float32", xp) for table in levels]
    return PathScores(taxonomy, levels, level_scales, paths_within(taxonomy, within), xp)


def _segment_sum(rows: Array, groups: np.ndarray, count: int, xp: Any) -> Array:
    if xp is not np:
        return xp.segment_sum(rows, groups, num_segments=count)
    size = len(groups)
    return sparse.csc_array((np.ones(size, rows.dtype), groups, np.arange(size + 1)), (count, size)) @ rows
