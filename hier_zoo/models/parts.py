"""The dense branches and the outputs that the CNN builders share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

from hier_zoo._runtime.common import Tensor
from hier_zoo._runtime.footprint import Footprint
from hier_zoo.backbones.trunk import Trunk, spread
from hier_zoo.errors import InputError
from hier_zoo.layers import AncestorScores
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.taxonomy import Taxonomy

PerLevel = int | Sequence[int]


def per_level(option: str, value: PerLevel, depth: int) -> list[int]:
    values = [int(item) for item in keras.tree.flatten(value)]
    if not isinstance(value, Sequence):
        return values * depth
    if len(values) != depth:
        raise InputError(f"{option} needs one number, or one for each of {depth} levels, not {value!r}.")
    return values


@dataclass(frozen=True)
class Branches:
    """One two-layer dense branch per level, before the batch norm and dropout that close it."""

    trunk: Trunk
    dropout: float

    def units(self, given: PerLevel | None, default: Sequence[int], depth: int) -> list[int]:
        """Default widths shrink with the trunk's, though not below 64."""
        scaled = [max(64, self.trunk.scale_width(units)) for units in spread(default, depth)]
        return scaled if given is None else per_level("branch_units", given, depth)

    def open(self, taxonomy: Taxonomy, taps: Sequence[Tensor], units: Sequence[int]) -> list[Tensor]:
        """Branches for the finest `len(taps)` levels."""
        first = taxonomy.depth - len(taps)

        def footprint(widths: Sequence[int]) -> Footprint:
            sizes = zip(taps, widths, taxonomy.slot_counts[first:], strict=True)
            return Footprint(sum(width * (tap.shape[-1] + width + classes) for tap, width, classes in sizes))

        smaller = (2**power for power in range(10, 3, -1))
        footprint(units).require_fit(
            "The branches", ((f"branch_units={width}", footprint([width] * len(taps))) for width in smaller)
        )
        branches = []
        for number, (x, width) in enumerate(zip(taps, units, strict=True), start=first + 1):
            x = keras.layers.Dense(width, "relu", name=f"level{number}_dense1")(x)
            x = self._regularized(x, f"level{number}_dense1")
            branches.append(keras.layers.Dense(width, "relu", name=f"level{number}_dense2")(x))
        return branches

    def close(self, branches: Sequence[Tensor]) -> list[Tensor]:
        return [self._regularized(x, f"branch{number}") for number, x in enumerate(branches, start=1)]

    def _regularized(self, x: Tensor, name: str) -> Tensor:
        return keras.layers.Dropout(self.dropout, name=f"{name}_dropout")(self.trunk.add_norm(x, name))


def joined(first: Tensor, second: Tensor) -> Tensor:
    return keras.layers.Concatenate()([first, second])


def level_logits(features: Tensor, taxonomy: Taxonomy, level: int, activation: str | None = None) -> Tensor:
    features = keras.layers.Identity(name=f"level{level + 1}_features")(features)
    name = f"level{level + 1}_logits"
    return keras.layers.Dense(taxonomy.slot_counts[level], activation, dtype="float32", name=name)(features)


def classifier(images: Tensor, features: Sequence[Tensor], taxonomy: Taxonomy) -> HierarchicalModel:
    """Reads each level's logits from its feature vector."""
    logits = {
        name: level_logits(features[level], taxonomy, level)
        for level, name in enumerate(taxonomy.level_names)
    }
    return HierarchicalModel(images, logits, taxonomy=taxonomy)


def with_ancestors(leaf_scores: Tensor, taxonomy: Taxonomy) -> dict[str, Any]:
    """A flat model's scores at every level."""
    slots = taxonomy.leaf_slots.T.tolist()
    coarse = {
        name: AncestorScores(slots[-1], slots[level], name=f"level{level + 1}_scores")(leaf_scores)
        for level, name in enumerate(taxonomy.level_names[:-1])
    }
    return {**coarse, taxonomy.level_names[-1]: leaf_scores}
