"""From per-level scores to answers, written once for NumPy and for `keras.ops` (passed as `xp`).

A path's score is the sum over levels of the level's scale times the score at the path's slot. The
softmax of those is one distribution over the leaves, and a class's probability is the sum over the
paths through it. A short branch has a carried slot at every deeper level, so all paths add up
equally many terms.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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
STATUSES = ("leaf", "unsure", "unfamiliar")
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
        method: `"best_path"`, the default, is the path with the highest product of probabilities.
            `"top_down"` takes the likeliest child at each step. `"least_risk"` is the leaf with the
            least expected tree distance to the truth. `"independent"` is each level's own argmax,
            which need not be a path.
        within: A class, by name or path. Only paths through it are considered. Default: all paths.
        top_k: Return the `top_k` best paths, as `(n, top_k, depth)`. Default: the best one.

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
    candidates = _select_paths(taxonomy, within)
    found = []
    for block in _split_rows(taxonomy, levels):
        logs = [_log(table) for table in block]
        paths = PathScores(taxonomy, _carry_down(taxonomy, logs), candidates=candidates)
        if top_k is not None:
            slots, _ = paths.rank(top_k)
        elif method == "independent":
            # Only the columns that were given compete: the added ones repeat another level's score.
            allowed = [paths.mask_scores(level).T[:, : table.shape[1]] for level, table in enumerate(block)]
            slots = argmax_slots(taxonomy, allowed)
        else:
            slots = paths.choose(method)
        found.append(slots)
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
    """Turns raw scores into `(n, depth)` slots and `{level: (n, slots)}` probabilities. See `Decoder`."""
    return Decoder(taxonomy, level_scales, method, threshold, within)(scores, xp)


def summarize_answers(
    taxonomy: Taxonomy, slots: Array, unfamiliar: Array, xp: Any = np
) -> tuple[Array, Array]:
    """Gives each answer's place in `STATUSES`, and the level of its deepest name, or -1 for no name."""
    is_named = (slots >= 0) & (slots < np.array(taxonomy.class_counts, "int32"))
    deepest = xp.max(xp.where(is_named, np.arange(taxonomy.depth, dtype="int32"), -1), axis=1)
    status = xp.where(unfamiliar, 2, cast(slots[:, -1] < 0, "int32", xp))
    return status, xp.where(unfamiliar, -1, deepest)


def name_column(name: str, taxonomy: Taxonomy) -> str:
    """Adds underscores to the name of an output until no level has it."""
    while name in taxonomy.level_names:
        name += "_"
    return name


@dataclass(frozen=True, eq=False)
class Answers:
    """The path chosen for each image, down to its leaf. All three are `(n, depth)`.

    Attributes:
        slots: The path.
        confidence: The probability of each of its slots.
        reach: The highest threshold at which the answer still extends to each level.
    """

    slots: Array
    confidence: Array
    reach: Array

    def back_off(self, threshold: float | None, xp: Any = np) -> Array:
        """Gives the slots, with -1 below the deepest class that is at least `threshold` probable."""
        return self.slots if threshold is None else xp.where(self.reach >= threshold, self.slots, -1)

    def judge_leaves(self, true_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each image labelled to a leaf, gives the chosen leaf's confidence and whether it is right."""
        known = true_slots[:, -1] >= 0
        return self.confidence[known, -1], self.slots[known, -1] == true_slots[known, -1]


@dataclass(frozen=True, eq=False)
class Decoder:
    """Turns raw scores into answers. `hier_zoo.calibration.build_decoder` makes a model's own.

    Attributes:
        level_scales: The factor on each level's scores. Default: 1 for all.
        method, within: As in `decode`.
        threshold: An answer ends at its deepest class that is at least this probable. Default: at a leaf.
    """

    taxonomy: Taxonomy
    level_scales: Sequence[float] | None = None
    method: str = "best_path"
    threshold: float | None = None
    within: Any = None

    def __post_init__(self) -> None:
        require_known("decoding method", self.method, METHODS)

    def __call__(self, scores: Any, xp: Any = np, unfamiliar: Array = None) -> tuple[Array, dict[str, Array]]:
        """Gives a batch's `(n, depth)` slots, -1 below an answer, and `{level: (n, slots)}` probabilities.

        Images marked `unfamiliar` keep their whole path, as the nearest class.
        """
        paths = self._add_up(scores, xp)
        if self.threshold is None:
            slots = paths.choose(self.method)
        else:
            answers = paths.answer(self.method)
            slots = answers.back_off(self.threshold, xp)
            if unfamiliar is not None:
                slots = xp.where(unfamiliar[:, None], answers.slots, slots)
        tables = [xp.transpose(table) for table in paths.slot_probabilities]
        return slots, dict(zip(self.taxonomy.level_names, tables, strict=True))

    def answer_all(self, scores: Any) -> Answers:
        """Answers any number of images, a block of rows at a time."""
        levels = checked_scores(self.taxonomy, scores)
        blocks = [self._add_up(block, np).answer(self.method) for block in _split_rows(self.taxonomy, levels)]
        return Answers(
            slots=np.concatenate([block.slots for block in blocks]),
            confidence=np.concatenate([block.confidence for block in blocks]),
            reach=np.concatenate([block.reach for block in blocks]),
        )

    def rank_paths(self, scores: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Gives the likeliest paths as `(n, count, depth)` class ids, and their probabilities."""
        slots, probabilities = self._add_up(scores, np).rank(count)
        return self.taxonomy.to_ids(slots), probabilities

    def _add_up(self, scores: Any, xp: Any) -> "PathScores":
        if xp is np:
            levels = read_slot_scores(self.taxonomy, scores)
        else:
            levels = [scores[name] for name in self.taxonomy.level_names]
        levels = [cast(table, "float32", xp) for table in levels]
        candidates = _select_paths(self.taxonomy, self.within)
        return PathScores(self.taxonomy, levels, self.level_scales, candidates, xp)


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
        self.taxonomy = taxonomy
        self.xp = xp
        self.candidates = taxonomy.leaf_slots if candidates is None else candidates
        self.level_scales = [1.0] * taxonomy.depth if level_scales is None else level_scales
        tables = [np.ascontiguousarray(table.T) if xp is np else xp.transpose(table) for table in levels]
        # Centred before scaling, so that float32 spends its digits on the differences.
        self.levels = [table - xp.max(table, axis=0) for table in tables]

    @cached_property
    def totals(self) -> Array:
        """Each path's total, with each level's scores multiplied by its scale."""
        pairs = zip(self.levels, self.level_scales, strict=True)
        # LiteRT's converter fails on a product with 0.
        scaled = [table * float(scale) if scale else self.xp.zeros_like(table) for table, scale in pairs]
        return self._sum_along_paths(scaled)

    @cached_property
    def path_probabilities(self) -> Array:
        weights = self.xp.exp(self.totals - self.xp.max(self.totals, axis=0))
        # Added up through the tree, which loses fewer small terms than one long sum.
        return weights / self.xp.sum(self.sum_by_slot(weights)[0], axis=0)

    @cached_property
    def slot_probabilities(self) -> list[Array]:
        return [self.xp.minimum(table, 1.0) for table in self.sum_by_slot(self.path_probabilities)]

    def sum_by_slot(self, weights: Array) -> list[Array]:
        """Adds up, per level, the `weights` of the paths through each slot."""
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

    def mask_scores(self, level: int) -> Array:
        """Gives a level's scores, with -inf at the slots on no candidate path."""
        allowed = np.isin(np.arange(self.taxonomy.slot_counts[level]), self.candidates[:, level])
        return self.xp.where(allowed[:, None], self.levels[level], -np.inf)

    def choose(self, method: str) -> Array:
        """Gives the `(n, depth)` slots that `method` picks."""
        xp = self.xp
        if method == "independent":
            best = [_find_best_rows(self.mask_scores(level), xp) for level in range(self.taxonomy.depth)]
            return cast(xp.stack(best, axis=1), "int32", xp)
        if method == "top_down":
            merit = self._rate_by_descent()
        elif method == "least_risk":
            merit = self._rate_by_risk()
        else:
            merit = self.totals
        return xp.take(self.candidates, _find_best_rows(merit, xp), axis=0)

    def answer(self, method: str) -> Answers:
        """Gives the paths that `method` picks, with their confidences."""
        xp = self.xp
        slots = self.choose(method)
        confidence = [
            xp.take_along_axis(table, slots[None, :, level], axis=0)[0]
            for level, table in enumerate(self.slot_probabilities)
        ]
        # Only a class with several parents can be likelier than the class above it.
        reach = list(confidence)
        for level in reversed(range(len(reach) - 1)):
            reach[level] = xp.maximum(reach[level], reach[level + 1])
        return Answers(slots, xp.stack(confidence, axis=1), xp.stack(reach, axis=1))

    def rank(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Gives the slots and probabilities of the `count` best paths, or of all if fewer. NumPy only."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"The number of paths must be a whole number, at least 1, not {count!r}.")
        count = min(count, len(self.candidates))
        costs = np.ascontiguousarray(-self.totals.T)
        # Only the paths that reach the cut-off are sorted. Ties go to the lower leaf id.
        cut_off = np.partition(costs, count - 1, axis=1)[:, [count - 1]]
        rows, paths = np.nonzero(costs <= cut_off)
        ranked = paths[np.lexsort((costs[rows, paths], rows))]
        row_starts = np.searchsorted(rows, np.arange(len(costs)))
        best = ranked[row_starts[:, None] + np.arange(count)]
        return self.candidates[best], np.take_along_axis(self.path_probabilities.T, best, axis=1)

    def _rate_by_risk(self) -> Array:
        """Gives a merit per path, highest for the least expected tree distance to the truth."""
        gains = []
        for level, probabilities in enumerate(self.slot_probabilities):
            is_class = np.arange(self.taxonomy.slot_counts[level]) < self.taxonomy.class_counts[level]
            # A class on the answer adds 1 to the distance if it is false, and saves 1 if it is true.
            gains.append(self.xp.where(is_class[:, None], 2 * probabilities - 1, 0.0))
        return self._sum_along_paths(gains)

    def _sum_along_paths(self, tables: Sequence[Array]) -> Array:
        return sum(
            self.xp.take(table, slots, axis=0) for table, slots in zip(tables, self.candidates.T, strict=True)
        )

    def _rate_by_descent(self) -> Array:
        """Gives a merit per path, highest for the one that takes the best child at every step."""
        xp, alive = self.xp, None
        for table, slots in zip(self.levels, self.candidates.T, strict=True):
            merit = xp.take(table, slots, axis=0)
            if alive is not None:
                merit = xp.where(alive, merit, -np.inf)
            through = xp.equal(slots[:, None], xp.take(slots, _find_best_rows(merit, xp), axis=0))
            alive = through if alive is None else alive & through
        return merit


def read_slot_scores(taxonomy: Taxonomy, scores: Any) -> list[np.ndarray]:
    """Checks raw scores, and gives them as one `(n, slots)` table per level."""
    return _carry_down(taxonomy, checked_scores(taxonomy, scores))


def _select_paths(taxonomy: Taxonomy, within: Any) -> np.ndarray:
    """Gives the `(paths, depth)` slots of the paths through the class `within`, or of all for None."""
    if within is None:
        return taxonomy.leaf_slots
    (ids,) = taxonomy.encode([within])
    agrees = (taxonomy.leaf_paths == ids) | (ids < 0)
    return taxonomy.leaf_slots[agrees.all(axis=1)]


def _carry_down(taxonomy: Taxonomy, levels: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Widens scores for classes to slots: a short branch repeats its leaf's score."""
    widened = [levels[0]]
    for level, table in enumerate(levels[1:], start=1):
        carriers = taxonomy.parents[level][table.shape[1] :, 0]
        widened.append(np.hstack([table, widened[-1][:, carriers]]) if len(carriers) else table)
    return widened


def _split_rows(taxonomy: Taxonomy, levels: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Yields the scores in blocks whose tables stay small; at least one, so that shapes survive."""
    rows = max(16, BLOCK_CELLS // taxonomy.num_leaves)
    for start in range(0, max(1, len(levels[0])), rows):
        yield [table[start : start + rows] for table in levels]


def _log(probabilities: np.ndarray) -> np.ndarray:
    logs = np.full(probabilities.shape, LOG_ZERO)
    return np.log(probabilities, where=probabilities > 0, out=logs, dtype=float)


def _find_best_rows(table: Array, xp: Any) -> Array:
    """Gives each column's argmax. On floats, Keras' own uses operators that ONNX and LiteRT lack."""
    if xp is np:
        return table.argmax(axis=0)
    return xp.argmax(cast(table >= xp.max(table, axis=0), "int32", xp), axis=0)


def _segment_sum(rows: Array, groups: np.ndarray, count: int, xp: Any) -> Array:
    if xp is not np:
        return xp.segment_sum(rows, groups, num_segments=count)
    size = len(groups)
    membership = sparse.csc_array((np.ones(size, rows.dtype), groups, np.arange(size + 1)), (count, size))
    return membership @ rows
