"""The metrics as per-example counts, written once for NumPy and for `keras.ops` (passed as `xp`).

Counts add up over batches, and `summarise` turns their totals into metrics. Only classes count as
nodes: a slot that carries a short branch down means "no class here". A level at which the truth is
unknown is not scored; one below a true leaf is, because any class predicted there is wrong.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import and_, or_
from typing import Any

import numpy as np

from hier_zoo.errors import require_known
from hier_zoo.taxonomy import Taxonomy

Array = Any
CONVENTIONS = ("pooled", "per_image")


def cast(values: Array, dtype: str, xp: Any) -> Array:
    return np.asarray(values, dtype) if xp is np else xp.cast(values, dtype)


def ratio(part: Array, whole: Array, xp: Any = np) -> Array:
    """Divides `part` by `whole`, giving 0 where there is nothing to divide."""
    return part / xp.maximum(whole, 1e-30)


def count_names(taxonomy: Taxonomy) -> list[str]:
    """Lists the keys of `example_counts`."""
    nothing = np.zeros((0, taxonomy.depth), np.int32)
    return list(example_counts(taxonomy, nothing, nothing))


def example_counts(
    taxonomy: Taxonomy,
    truth_slots: Array,
    predicted_slots: Array,
    xp: Any = np,
    conventions: Sequence[str] = CONVENTIONS,
) -> dict[str, Array]:
    """Counts each example, as `(n,)` floats by name. In the slots, -1 is unknown or not predicted."""

    def as_float(flags: Array) -> Array:
        return cast(flags, "float64" if xp is np else "float32", xp)

    def count_true(flags: Sequence[Array]) -> Array:
        return as_float(sum(cast(flag, "int32", xp) for flag in flags))

    scored = [truth_slots[:, level] >= 0 for level in range(taxonomy.depth)]
    truth = _split_class_columns(taxonomy, truth_slots, xp)
    predicted = _split_class_columns(taxonomy, predicted_slots, xp)
    has_class = [ids >= 0 for ids in truth]
    agrees = [xp.equal(true, guess) for true, guess in zip(truth, predicted, strict=True)]
    right = [has & same for has, same in zip(has_class, agrees, strict=True)]
    labelled = reduce(or_, scored)
    exact = reduce(and_, [same | ~known for same, known in zip(agrees, scored, strict=True)], labelled)
    steps = [
        (predicted[level] < 0) | is_edge(taxonomy, level, predicted[level - 1], predicted[level], xp)
        for level in range(1, taxonomy.depth)
    ]
    everyone = xp.ones_like(labelled)
    counts = {
        "examples": as_float(everyone),
        "labelled": as_float(labelled),
        "exact": as_float(exact),
        "consistent": as_float(reduce(and_, steps, everyone)),
        "predicted_nodes": count_true([(ids >= 0) & at for ids, at in zip(predicted, scored, strict=True)]),
    }
    for level in range(taxonomy.depth):
        counts[f"true_{level}"] = as_float(has_class[level])
        counts[f"right_{level}"] = as_float(right[level])
    if "per_image" in conventions:
        nodes = _add_ancestors(taxonomy, predicted, xp)
        size = count_true([(ids >= 0) & scored[level] for level, ids in nodes])
        hits = count_true([xp.equal(ids, truth[level]) & has_class[level] for level, ids in nodes])
        true_size = count_true(has_class)
        counts["answered"] = as_float(size > 0)
        counts["precision"] = ratio(hits, size, xp)
        counts["recall"] = ratio(hits, true_size, xp)
        counts["f1"] = ratio(2 * hits, size + true_size, xp)
    return counts


def summarise(
    taxonomy: Taxonomy, totals: Mapping[str, Array], convention: str = "pooled", xp: Any = np
) -> dict[str, Array]:
    """Computes the metrics from the sums of `example_counts`.

    `"pooled"` (Pizarro et al., BA-CNN) adds up nodes over all images before dividing. `"per_image"`
    (Noor et al., HT-CapsNet) adds the ancestors of every predicted node, then averages over images.
    """
    require_known("convention", convention, CONVENTIONS)
    right = [totals[f"right_{level}"] for level in range(taxonomy.depth)]
    true = [totals[f"true_{level}"] for level in range(taxonomy.depth)]
    fractions = {
        f"accuracy_{name}": (right[level], true[level]) for level, name in enumerate(taxonomy.level_names)
    }
    fractions["exact_match"] = totals["exact"], totals["labelled"]
    fractions["consistency"] = totals["consistent"], totals["examples"]
    if convention == "pooled":
        fractions["h_precision"] = sum(right), totals["predicted_nodes"]
        fractions["h_recall"] = sum(right), sum(true)
        fractions["h_f1"] = 2 * sum(right), totals["predicted_nodes"] + sum(true)
    else:
        fractions["h_precision"] = totals["precision"], totals["answered"]
        fractions["h_recall"] = totals["recall"], totals["labelled"]
        fractions["h_f1"] = totals["f1"], totals["labelled"]
    return {name: ratio(part, whole, xp) for name, (part, whole) in fractions.items()}


def sole_parent(taxonomy: Taxonomy, level: int, children: Array, xp: Any = np) -> Array:
    """Gives the parent of each class of `level`; -1 for a class with several, and for -1."""
    return xp.take(_list_parents(taxonomy)[level][:, 0], children, axis=0)


def is_edge(taxonomy: Taxonomy, level: int, parents: Array, children: Array, xp: Any = np) -> Array:
    """Whether each child, of `level`, lies under its parent. One with several may leave it open (-1)."""
    table = _list_parents(taxonomy)[level]
    if table.shape[1] == 1:
        return xp.equal(xp.take(table[:, 0], children, axis=0), parents)
    return xp.any(xp.equal(xp.take(table, children, axis=0), parents[:, None]), axis=1)


@lru_cache(maxsize=8)
def _list_parents(taxonomy: Taxonomy) -> list[np.ndarray]:
    """Gives `taxonomy.parents`, led by a column of sole parents where needed, with a last row for -1."""
    tables = []
    for parents in taxonomy.parents:
        if parents.shape[1] > 1:
            several = (parents != parents[:, :1]).any(axis=1)
            parents = np.column_stack([np.where(several, -1, parents[:, 0]), parents])
        tables.append(np.pad(parents, [(0, 1), (0, 0)], constant_values=-1).astype(np.int32))
    return tables


def _split_class_columns(taxonomy: Taxonomy, slots: Array, xp: Any) -> list[Array]:
    """Splits `(n, depth)` slots into a column of class ids per level, with -1 for carried slots."""
    slots = cast(slots, "int32", xp)
    columns = []
    for level, classes in enumerate(taxonomy.class_counts):
        column = slots[:, level]
        has_carried_slots = classes < taxonomy.slot_counts[level]
        columns.append(xp.where(column < classes, column, -1) if has_carried_slots else column)
    return columns


def _add_ancestors(taxonomy: Taxonomy, predicted: list[Array], xp: Any) -> list[tuple[int, Array]]:
    """Gives (level, ids) columns that hold each predicted node and ancestor once, and otherwise -1."""
    nodes: list[tuple[int, Array]] = []
    below: list[Array] = []
    for level in reversed(range(taxonomy.depth)):
        here = [predicted[level]]
        for children in below:
            parents = sole_parent(taxonomy, level + 1, children, xp)
            is_repeat = reduce(or_, [xp.equal(parents, seen) for seen in here])
            here.append(xp.where(is_repeat, -1, parents))
        nodes += [(level, ids) for ids in here]
        below = here
    return nodes
