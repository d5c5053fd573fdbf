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


def expand_per_level(option: str, value: PerLevel, depth: int) -> list[int]:
    """Returns an option's value for each level, from one number or a list of them."""
    values = [int(item) for item in keras.tree.flatten(value)]
    if not isinstance(value, Sequence):
        return values * depth
    if len(values) != depth:
        raise InputError(f"{option} needs one number, or one for each of {depth} levels, not {value!r}.")
    return values


@dataclass(frozen=True)
class Branches:
    """Builds a two-layer dense branch per level. A model may link them between `open` and `close`."""

    trunk: Trunk
    dropout: float

    def choose_units(self, given: PerLevel | None, default: Sequence[int], depth: int) -> list[int]:
        """Returns each branch's width. Default ones shrink with the backbone's, though not below 64."""
        scaled = [max(64, self.trunk.scale_width(units)) for units in spread(default, depth)]
        return scaled if given is None else expand_per_level("branch_units", given, depth)

    def open(self, taxonomy: Taxonomy, taps: Sequence[Tensor], units: Sequence[int]) -> list[Tensor]:
        """Adds the dense layers of the finest `len(taps)` levels."""
        first = taxonomy.depth - len(taps)

        def estimate(widths: Sequence[int]) -> Footprint:
            sizes = zip(taps, widths, taxonomy.slot_counts[first:], strict=True)
            return Footprint(sum(width * (tap.shape[-1] + width + classes) for tap, width, classes in sizes))

        smaller_widths = (1024, 512, 256, 128, 64, 32, 16)
        remedies = [(f"branch_units={width}", estimate([width] * len(taps))) for width in smaller_widths]
        estimate(units).require_fit("The branches", remedies)
        branches = []
        for number, (x, width) in enumerate(zip(taps, units, strict=True), start=first + 1):
            x = keras.layers.Dense(width, "relu", name=f"level{number}_dense1")(x)
            x = self._regularize(x, f"level{number}_dense1")
            branches.append(keras.layers.Dense(width, "relu", name=f"level{number}_dense2")(x))
        return branches

    def close(self, branches: Sequence[Tensor]) -> list[Tensor]:
        """Adds the batch norm and dropout that end each branch."""
        return [self._regularize(x, f"branch{number}") for number, x in enumerate(branches, start=1)]

    def _regularize(self, x: Tensor, name: str) -> Tensor:
        return keras.layers.Dropout(self.dropout, name=f"{name}_dropout")(self.trunk.add_norm(x, name))


def concatenate(first: Tensor, second: Tensor) -> Tensor:
    return keras.layers.Concatenate()([first, second])


def add_logits(features: Tensor, taxonomy: Taxonomy, level: int, activation: str | None = None) -> Tensor:
    features = keras.layers.Identity(name=f"level{level + 1}_features")(features)
    name = f"level{level + 1}_logits"
    return keras.layers.Dense(taxonomy.slot_counts[level], activation, dtype="float32", name=name)(features)


def build_classifier(images: Tensor, features: Sequence[Tensor], taxonomy: Taxonomy) -> HierarchicalModel:
    """Reads each level's logits from its feature vector."""
    logits = {
        name: add_logits(features[level], taxonomy, level) for level, name in enumerate(taxonomy.level_names)
    }
    return HierarchicalModel(images, logits, taxonomy=taxonomy)


def add_ancestor_scores(leaf_scores: Tensor, taxonomy: Taxonomy) -> dict[str, Any]:
    """Returns a flat model's scores at every level."""
    slots = taxonomy.leaf_slots.T.tolist()
    coarse = {
        name: AncestorScores(slots[-1], slots[level], name=f"level{level + 1}_scores")(leaf_scores)
        for level, name in enumerate(taxonomy.level_names[:-1])
    }
    return {**coarse, taxonomy.level_names[-1]: leaf_scores}
