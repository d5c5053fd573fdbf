"""Labels inside the compiled step: slots for the metrics, one-hot targets for the losses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from hier_zoo._runtime.common import Tensor
from hier_zoo.errors import InputError
from hier_zoo.taxonomy import Taxonomy


def one_hot(taxonomy: Taxonomy, slots: Tensor) -> list[Tensor]:
    """`(b, depth)` slots as one `(b, k)` target per level; an unknown level is all zeros."""
    return [
        ops.cast(ops.equal(slots[:, level : level + 1], np.arange(count, dtype="int32")), "float32")
        for level, count in enumerate(taxonomy.slot_counts)
    ]


def are_soft(taxonomy: Taxonomy, labels: Any) -> bool:
    """Whether `labels` is a dict of one-hot or mixed `(b, k)` targets by level."""
    return isinstance(labels, Mapping) and all(
        tuple(getattr(labels.get(level), "shape", ()))[1:] == (count,)
        for level, count in zip(taxonomy.level_names, taxonomy.slot_counts, strict=True)
    )


def read(taxonomy: Taxonomy, labels: Any) -> tuple[Tensor, list[Tensor], Tensor]:
    """Returns `(b, depth)` slots, targets per level, and whether every id was in range.

    `labels` are leaf ids, `(b, depth)` class ids, or a dict by level of ids or soft targets.
    """
    if labels is None:
        raise InputError("No labels were given. Pass them as `y`, or yield (images, labels) batches.")
    if are_soft(taxonomy, labels):
        targets = [ops.cast(labels[level], "float32") for level in taxonomy.level_names]
        columns = [ops.where(ops.sum(target, -1) > 0, ops.argmax(target, -1), -1) for target in targets]
        return ops.stack(columns, axis=1), targets, True
    if isinstance(labels, Mapping):
        if missing := [level for level in taxonomy.level_names if level not in labels]:
            raise InputError(f"The labels lack the levels {missing}; they have {list(labels)}.")
        labels = ops.stack([ops.reshape(labels[level], (-1,)) for level in taxonomy.level_names], axis=1)
    if isinstance(labels, list | tuple) or tuple(labels.shape[1:]) not in {(), (1,), (taxonomy.depth,)}:
        raise InputError(
            f"Labels must be leaf ids, {taxonomy.depth} class ids per image, or a dict by level name."
        )
    ids = ops.cast(labels, "int32")
    if tuple(ids.shape[1:]) in {(), (1,)}:
        ids = ops.reshape(ids, (-1,))
        limits: Any = taxonomy.num_leaves
        slots = _look_up(np.vstack([taxonomy.leaf_slots, np.full(taxonomy.depth, -1, "int32")]), ids)
    else:
        limits = np.array(taxonomy.class_counts, "int32")
        columns = [ids[:, 0]]
        for level in range(1, taxonomy.depth):
            carried = _look_up(taxonomy.carried_slots(level), columns[-1])
            columns.append(ops.where(ids[:, level] < 0, carried, ids[:, level]))
        slots = ops.stack(columns, axis=1)
    return slots, one_hot(taxonomy, slots), ops.all(ops.logical_and(ids >= -1, ids < limits))


def _look_up(table: np.ndarray, ids: Tensor) -> Tensor:
    """Rows of `table`, with its last row for -1. Backends disagree on ids past the end."""
    return ops.take(table, ops.clip(ids, -1, len(table) - 1), axis=0)
