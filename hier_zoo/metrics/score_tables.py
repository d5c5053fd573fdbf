"""Reading a model's per-level scores, in the forms users hold them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hier_zoo.errors import InputError
from hier_zoo.taxonomy import Taxonomy


def holds_scores(prediction: Any) -> bool:
    """Whether `prediction` is a table of scores per level, as opposed to ids or names."""
    if not isinstance(prediction, Mapping | list | tuple):
        return False
    entries = map(np.asarray, prediction.values() if isinstance(prediction, Mapping) else prediction[:1])
    # A single column is a column of labels, unless it holds floats.
    return any(entry.ndim == 2 and (entry.shape[1] > 1 or entry.dtype.kind == "f") for entry in entries)


def checked_scores(taxonomy: Taxonomy, scores: Any) -> list[np.ndarray]:
    """Checks a dict by level or a list from coarse to fine. Gives `(n, slots or classes)` arrays."""
    names = taxonomy.level_names
    if isinstance(scores, Mapping):
        if missing := [name for name in names if name not in scores]:
            raise InputError(f"The scores lack the levels {missing}; they have {list(scores)}.")
        scores = [scores[name] for name in names]
    if not isinstance(scores, Sequence) or len(scores) != taxonomy.depth:
        raise InputError(f"Pass one table of scores per level: a dict with the keys {names}, or a list.")
    levels = [np.asarray(table) for table in scores]
    for name, table, classes, slots in zip(
        names, levels, taxonomy.class_counts, taxonomy.slot_counts, strict=True
    ):
        if table.ndim != 2 or table.shape[1] not in (classes, slots) or table.dtype.kind in "OUST":
            widths = classes if classes == slots else f"{classes} or {slots}"
            raise InputError(
                f"The scores of {name!r} are {table.dtype} of shape {table.shape}. "
                f"They must be numbers, in one row per image and {widths} columns."
            )
        if len(table) != len(levels[0]):
            raise InputError(
                f"{name!r} has scores for {len(table)} images, {names[0]!r} for {len(levels[0])}."
            )
        if (broken := np.isnan(table)).any():
            raise InputError(
                f"The scores of {name!r} hold NaN (row {broken.any(axis=1).argmax()}). "
                "If the model's training diverged, train it with a lower learning rate."
            )
    return levels


def argmax_slots(taxonomy: Taxonomy, levels: Sequence[np.ndarray]) -> np.ndarray:
    """Gives `(n, depth)` slots: each level's own argmax.

    Scores without carried slots cannot say "no class here", so the answer then ends at a leaf.
    """
    columns: list[np.ndarray] = []
    for level, table in enumerate(levels):
        best = table.argmax(axis=1)
        if table.shape[1] < taxonomy.slot_counts[level]:
            carried = taxonomy.carried_slots(level)[columns[-1]]
            best = np.where(carried >= 0, carried, best)
        columns.append(best)
    return np.stack(columns, axis=1).astype(np.int32)
