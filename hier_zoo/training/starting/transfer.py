"""Giving a new model what an earlier one learnt, class by class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from hier_zoo.models.model import HierarchicalModel
from hier_zoo.taxonomy.changes import Changes
from hier_zoo.training.starting.class_axes import ClassAxis, LayerKey, find_class_axes, list_layers

_LEVEL_IN_NAME = re.compile(r"^(level|branch)(\d+)(?=_)")


@dataclass
class Transfer:
    """What `transfer_weights` did.

    Attributes:
        replaced: The values that it replaced, by the `id` of their weight.
        fresh_layers: The names of the layers that the earlier model could not fill.
    """

    replaced: dict[int, np.ndarray] = field(default_factory=dict)
    fresh_layers: list[str] = field(default_factory=list)


def transfer_weights(
    earlier: HierarchicalModel, model: HierarchicalModel, options: Mapping[str, Any], changes: Changes
) -> Transfer:
    """Copies the weights of `earlier` into `model`, which `options` built. New classes keep their start."""
    transfer, earlier_layers = Transfer(), list_layers(earlier)
    class_axes = find_class_axes(model, options)
    for key, layer in list_layers(model).items():
        source, axes = earlier_layers.get(_find_earlier_key(key, changes)), class_axes[key]
        is_whole = False
        if source is not None and axes is not None and len(source.weights) == len(layer.weights):
            weights = zip(source.weights, layer.weights, axes, strict=True)
            filled = [_fill_weight(*triple, changes, transfer) for triple in weights]
            is_whole = all(filled)
        if not is_whole:
            transfer.fresh_layers.append(layer.name)
    return transfer


def _find_earlier_key(key: LayerKey, changes: Changes) -> LayerKey:
    """Renumbers a layer that is named after its level. An added level gets 0, which no layer has."""

    def renumber(match: re.Match[str]) -> str:
        level = dict(enumerate(changes.old_levels, start=1)).get(int(match[2]))
        return f"{match[1]}{0 if level is None else level + 1}"

    name, rank = key
    is_same_depth = changes.old.taxonomy.depth == changes.new.taxonomy.depth
    return key if is_same_depth else (_LEVEL_IN_NAME.sub(renumber, name), rank)


def _fill_weight(
    source: keras.Variable,
    target: keras.Variable,
    axes: Sequence[ClassAxis | None],
    changes: Changes,
    transfer: Transfer,
) -> bool:
    """Copies the entries that both weights have. Returns False if their shapes do not correspond."""
    if source.ndim != target.ndim:
        return False
    lengths = zip(source.shape, target.shape, axes, strict=True)
    pairs = [pair for entry in lengths if (pair := _pair_entries(*entry, changes))]
    if len(pairs) < target.ndim:
        return False
    before, learnt = np.array(target.numpy()), np.asarray(source.numpy())
    if any(axes):
        sources, targets = zip(*pairs, strict=True)
        kept, learnt = learnt[np.ix_(*sources)], before.copy()
        learnt[np.ix_(*targets)] = kept
    if not np.array_equal(before, learnt):  # A frozen backbone is the same, and needs no second copy.
        transfer.replaced[id(target)] = before
        target.assign(learnt)
    return True


def _pair_entries(
    old_length: int, length: int, axis: ClassAxis | None, changes: Changes
) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the positions along an old axis and where they go along the new one, if the two correspond."""
    if axis is None:
        return (np.arange(length), np.arange(length)) if old_length == length else None
    old_level, old_slots = changes.old_levels[axis.level], changes.map_slots(axis.level)
    shared = length - axis.block * len(old_slots)
    if old_level is None or old_length != shared + axis.block * changes.old.taxonomy.slot_counts[old_level]:
        return None

    def locate(slots: np.ndarray) -> np.ndarray:
        blocks = shared + axis.block * slots[:, None] + np.arange(axis.block)
        return np.concatenate([np.arange(shared), blocks.ravel()])

    kept = np.flatnonzero(old_slots >= 0)
    return locate(old_slots[kept]), locate(kept)
