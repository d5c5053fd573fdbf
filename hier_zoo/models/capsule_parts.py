"""The sizes, trunks and outputs that the capsule builders share."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from hier_zoo._runtime.common import Tensor
from hier_zoo._runtime.footprint import Footprint
from hier_zoo.backbones.base import SMALLEST_SIDE
from hier_zoo.backbones.trunk import PAPER_SIDE, Trunk, spread
from hier_zoo.layers import CapsuleLengths, PrimaryCapsules
from hier_zoo.layers.capsules import capsule_count
from hier_zoo.models.model import CAPSULES, HierarchicalModel
from hier_zoo.models.parts import PerLevel, per_level, with_ancestors
from hier_zoo.objectives import Objective, Reconstruction
from hier_zoo.taxonomy import Taxonomy

# From each level's class count and capsule size to the (count, size) of the capsules routed into it.
Wiring = Callable[[Sequence[int], Sequence[int]], list[tuple[int, int]]]


def capsule_sizes(given: PerLevel | None, top: int, depth: int) -> list[int]:
    """By default `top`, halved at each level down to 4."""
    if given is None:
        return [max(4, top >> level) for level in range(depth)]
    return per_level("capsule_dims", given, depth)


def primary_capsules(trunk: Trunk, dim: int) -> tuple[Tensor, Tensor]:
    """The input and its primary capsules. Small or grey images become 32×32 RGB, as in the authors' code."""
    features = trunk.features(smallest=32, rgb=True)
    return features.images, PrimaryCapsules(dim, name="primary_capsules")(features.grid())


def branched_maps(trunk: Trunk, depth: int) -> tuple[Tensor, list[Tensor]]:
    """The input and a map per level, from H-CapsNet's own trunk unless a backbone is given."""
    if trunk.backbone is not None:
        features = trunk.features()
        return features.images, [features.grid(at) for at in spread(range(len(features.maps)), depth)]
    images = trunk.make_input()
    x = trunk.standardize(images, trunk.clamp_size(SMALLEST_SIDE, PAPER_SIDE))
    fashion = tuple(x.shape[1:]) == (28, 28, 1)
    if fashion:
        x = trunk.add_unit(trunk.add_unit(x, 32, "conv1", padding="valid"), 64, "conv2", padding="valid")
    else:
        x = trunk.add_block(x, 1, 2)
    maps = []
    for number, reach in enumerate(spread((1, 2, 3), depth), start=1):
        branch = x
        if fashion:
            units = [(512, 7, 3)] if reach == 1 else [(128, 3, 1), (256, 3, 1), (512, 3, 3)]
            for unit, (filters, size, stride) in enumerate(units, start=1):
                branch = trunk.add_unit(branch, filters, f"level{number}_conv{unit}", size, stride, "valid")
        else:
            for block in range(2, 2 + reach):
                branch = trunk.add_block(branch, block, 2, prefix=f"level{number}_")
        maps.append(branch)
    return images, maps


def capsnet_map(trunk: Trunk) -> tuple[Tensor, Tensor]:
    """The input and one map, from CapsNet's two convolutions unless a backbone is given."""
    if trunk.backbone is not None:
        features = trunk.features()
        return features.images, features.grid()
    images = trunk.make_input()
    x = trunk.standardize(images, trunk.clamp_size(28, PAPER_SIDE))
    x = keras.layers.Conv2D(trunk.scale_width(256), 9, activation="relu", name="conv1")(x)
    return images, keras.layers.Conv2D(trunk.scale_width(256), 9, strides=2, name="conv2")(x)


def from_primary(*primaries: Tensor) -> Wiring:
    """Each level is routed from primary capsules: one set for all, or a set each."""
    return lambda classes, _: [tuple(primary.shape[1:]) for primary in spread(primaries, len(classes))]


def from_primary_and_parents(primary: Tensor) -> Wiring:
    values = math.prod(primary.shape[1:])
    return lambda classes, dims: [
        tuple(primary.shape[1:]),
        *((capsule_count(values, dim) + count, dim) for count, dim in zip(classes[:-1], dims, strict=False)),
    ]


def from_children(primary: Tensor) -> Wiring:
    return lambda classes, dims: [*zip(classes[1:], dims[1:], strict=True), tuple(primary.shape[1:])]


def require_fit(
    classes: Sequence[int], dims: Sequence[int], wiring: Wiring, iterations: int, heads: int = 0
) -> None:
    """Stops before allocating routing layers that cannot be trained on this machine."""

    def footprint(classes: Sequence[int], dims: Sequence[int]) -> Footprint:
        weights = values = 0
        levels = zip(wiring(classes, dims), classes, dims, [classes[0], *classes], strict=False)
        for (inputs, input_dim), count, dim, parents in levels:
            weights += inputs * input_dim * count * dim
            values += (
                inputs * count * iterations * (2 * min(input_dim, dim) + 6) + 3 * heads * count * parents
            )
        return Footprint(weights, values)

    def smaller_capsules() -> Iterator[tuple[str, Footprint]]:
        for halvings in range(1, 6):
            smaller = [max(4, dim >> halvings) for dim in dims]
            yield f"capsule_dims={smaller}", footprint(classes, smaller)

    fewer_levels = (
        (f"the top {depth} levels, taxonomy.truncated({depth})", footprint(classes[:depth], dims[:depth]))
        for depth in range(len(classes) - 1, 0, -1)
    )
    dense = [("the model 'ba_cnn', whose outputs grow only with the classes", Footprint(512 * sum(classes)))]
    footprint(classes, dims).require_fit("The capsule layers", smaller_capsules(), fewer_levels, dense)


def reconstruction(
    images: Tensor, capsules: Sequence[Tensor], units: Sequence[int], merge: bool
) -> Reconstruction:
    """Decoders from `capsules` to the image as the trunk sees it."""
    image_shape = keras.Model(images, list(capsules)).get_layer("pixels").shape
    shapes = [level.shape[1:] for level in capsules]

    def footprint(units: Sequence[int]) -> Footprint:
        layers = ([math.prod(shape), *units, math.prod(image_shape)] for shape in shapes)
        return Footprint(sum(a * b for sizes in layers for a, b in zip(sizes, sizes[1:], strict=False)))

    smaller = ((f"decoder_units=[{size}]", footprint([size])) for size in (512, 128, 32))
    footprint(units).require_fit("The decoders", smaller)
    return Reconstruction(shapes, image_shape, units, merge)


def capsule_classifier(
    images: Tensor,
    capsules: Sequence[Tensor],
    taxonomy: Taxonomy,
    objective: Objective | None = None,
    flat: bool = False,
) -> HierarchicalModel:
    """Scores each class by its capsule's length. A flat model has the finest level's capsules only."""
    lengths = [CapsuleLengths()(level) for level in capsules]
    outputs: dict[str, Any] = (
        with_ancestors(lengths[0], taxonomy)
        if flat
        else dict(zip(taxonomy.level_names, lengths, strict=True))
    )
    if isinstance(objective, Reconstruction):
        outputs[CAPSULES] = list(capsules)
    return HierarchicalModel(
        images, outputs, taxonomy=taxonomy, score_kind="lengths", flat=flat, objective=objective
    )
