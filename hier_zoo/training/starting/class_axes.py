"""Finding the axes of a model's weights that run over a level's classes.

No layer has to declare them. The same builder is run on a small tree of other sizes, and an axis that
grows in step with a level belongs to that level.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import keras

from hier_zoo.models import build
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.taxonomy import Taxonomy

# Keras numbers unnamed layers by how many the process has made.
_SERIAL_NUMBER = re.compile(r"_(\d+)(?=_|$)")
# Capsule sizes are rarely multiples of a prime from here on.
_SMALLEST_PRIME = 11

LayerKey = tuple[str, int]


@dataclass(frozen=True)
class ClassAxis:
    """An axis that ends in `block` entries for each slot of a `level`. Entries before those are shared."""

    level: int
    block: int


def list_layers(model: HierarchicalModel) -> dict[LayerKey, keras.Layer]:
    """Returns the layers that have weights, by a name and a rank that every build of the model shares."""
    by_name = defaultdict(list)
    for layer in [*model.layers, model.objective]:
        if layer.weights:
            by_name[_SERIAL_NUMBER.sub("", layer.name)].append(layer)
    return {
        (name, rank): layer
        for name, layers in by_name.items()
        for rank, layer in enumerate(sorted(layers, key=_find_serial_numbers))
    }


def find_class_axes(
    model: HierarchicalModel, options: Mapping[str, Any]
) -> dict[LayerKey, list[list[ClassAxis | None]] | None]:
    """Returns, by layer and weight, each axis's classes if it has any. `options` built the model.

    A layer is None if it depends on the tree in some other way.
    """
    counts = model.taxonomy.slot_counts
    small_counts = _choose_counts(counts)
    leaves = [[str(min(leaf, size - 1)) for size in small_counts] for leaf in range(small_counts[-1])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The model's own build has given them.
        small = list_layers(build(model.name, Taxonomy.from_paths(leaves), **options))
    return {
        key: _explain_layer(layer, small[key], counts, small_counts) if key in small else None
        for key, layer in list_layers(model).items()
    }


def _find_serial_numbers(layer: keras.Layer) -> list[int]:
    return list(map(int, _SERIAL_NUMBER.findall(layer.name)))


def _choose_counts(counts: Sequence[int]) -> list[int]:
    """Returns small, rising class counts that differ from `counts` by a different prime at each level."""
    chosen, gaps = [2], set()
    for actual in counts:
        for candidate in count(chosen[-1]):
            gap = abs(candidate - actual)
            is_prime = all(gap % divisor for divisor in range(2, int(gap**0.5) + 1))
            if is_prime and gap >= _SMALLEST_PRIME and gap not in gaps:
                chosen.append(candidate)
                gaps.add(gap)
                break
    return chosen[1:]


def _explain_layer(
    layer: keras.Layer, small: keras.Layer, counts: Sequence[int], small_counts: Sequence[int]
) -> list[list[ClassAxis | None]] | None:
    if [weight.ndim for weight in layer.weights] != [weight.ndim for weight in small.weights]:
        return None
    explained = []
    for weight, small_weight in zip(layer.weights, small.weights, strict=True):
        axes: list[ClassAxis | None] = []
        for length, small_length in zip(weight.shape, small_weight.shape, strict=True):
            candidates = []
            for level, (classes, small_classes) in enumerate(zip(counts, small_counts, strict=True)):
                block, rest = divmod(length - small_length, classes - small_classes)
                if not rest and 0 < block * classes <= length:
                    candidates.append(ClassAxis(level, block))
            if length != small_length and not candidates:
                return None
            # The one that leaves the fewest entries unexplained.
            axes.append(max(candidates, key=lambda axis: axis.block * counts[axis.level], default=None))
        explained.append(axes)
    return explained
