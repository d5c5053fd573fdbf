"""The sizes, backbones and outputs that the capsule builders share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import keras

from hier_zoo._runtime.common import Tensor
from hier_zoo._runtime.footprint import Footprint
from hier_zoo.backbones.base import SMALLEST_SIDE
from hier_zoo.backbones.trunk import PAPER_SIDE, Trunk, spread
from hier_zoo.layers import CapsuleLengths, PrimaryCapsules
from hier_zoo.models.model import CAPSULES, HierarchicalModel
from hier_zoo.models.parts import PerLevel, add_ancestor_scores, expand_per_level
from hier_zoo.objectives import Objective, Reconstruction
from hier_zoo.taxonomy import Taxonomy


def choose_capsule_dims(given: PerLevel | None, top: int, depth: int) -> list[int]:
    """Returns each level's capsule size: by default `top`, halved at each level down to 4."""
    if given is None:
        return [max(4, top // 2**level) for level in range(depth)]
    return expand_per_level("capsule_dims", given, depth)


def add_primary_capsules(trunk: Trunk, dim: int) -> tuple[Tensor, Tensor]:
    """Returns the input and its primary capsules."""
    # Small or grey images become 32×32 RGB, as in the authors' code.
    features = trunk.features(smallest=32, rgb=True)
    return features.images, PrimaryCapsules(dim, name="primary_capsules")(features.grid())


def add_h_capsnet_maps(trunk: Trunk, depth: int) -> tuple[Tensor, list[Tensor]]:
    """Returns the input and a map per level, from H-CapsNet's own convolutions unless a backbone is given."""
    if trunk.backbone is not None:
        features = trunk.features()
        positions = spread(range(len(features.maps)), depth)
        return features.images, [features.grid(position) for position in positions]
    images = trunk.make_input()
    shared = trunk.standardize(images, trunk.clamp_size(SMALLEST_SIDE, PAPER_SIDE))
    if tuple(shared.shape[1:]) == (28, 28, 1):
        return images, _add_fashion_maps(trunk, shared, depth)
    shared = trunk.add_block(shared, 1, units=2)
    maps = []
    for level, last_block in enumerate(spread((2, 3, 4), depth), start=1):
        branch = shared
        for block in range(2, last_block + 1):
            branch = trunk.add_block(branch, block, units=2, prefix=f"level{level}_")
        maps.append(branch)
    return images, maps


def _add_fashion_maps(trunk: Trunk, pixels: Tensor, depth: int) -> list[Tensor]:
    """Adds the unpadded convolutions that H-CapsNet's authors have for Fashion-MNIST."""
    shared = trunk.add_unit(pixels, 32, "conv1", padding="valid")
    shared = trunk.add_unit(shared, 64, "conv2", padding="valid")
    # Each unit's filters, kernel size and stride.
    shallow = [(512, 7, 3)]
    deep = [(128, 3, 1), (256, 3, 1), (512, 3, 3)]
    maps = []
    for level, units in enumerate(spread((shallow, deep, deep), depth), start=1):
        branch = shared
        for unit, (filters, size, stride) in enumerate(units, start=1):
            branch = trunk.add_unit(branch, filters, f"level{level}_conv{unit}", size, stride, "valid")
        maps.append(branch)
    return maps


def add_capsnet_map(trunk: Trunk) -> tuple[Tensor, Tensor]:
    """Returns the input and one map, from CapsNet's two convolutions unless a backbone is given."""
    if trunk.backbone is not None:
        features = trunk.features()
        return features.images, features.grid()
    images = trunk.make_input()
    x = trunk.standardize(images, trunk.clamp_size(28, PAPER_SIDE))
    x = keras.layers.Conv2D(trunk.scale_width(256), 9, activation="relu", name="conv1")(x)
    return images, keras.layers.Conv2D(trunk.scale_width(256), 9, strides=2, name="conv2")(x)


def build_decoders(
    trunk: Trunk, images: Tensor, capsules: Sequence[Tensor], given_units: Sequence[int] | None, merge: bool
) -> Reconstruction:
    """Builds decoders from `capsules` to the image as the backbone sees it."""
    default_units = [trunk.scale_width(512), trunk.scale_width(1024)]
    units = default_units if given_units is None else keras.tree.flatten(given_units)
    image_shape = keras.Model(images, list(capsules)).get_layer("pixels").shape
    shapes = [level.shape[1:] for level in capsules]

    def estimate(units: Sequence[int]) -> Footprint:
        decoders = [[math.prod(shape), *units, math.prod(image_shape)] for shape in shapes]
        return Footprint(sum(before * after for sizes in decoders for before, after in pairwise(sizes)))

    smaller = ((f"decoder_units=[{size}]", estimate([size])) for size in (512, 128, 32))
    estimate(units).require_fit("The decoders", smaller)
    return Reconstruction(shapes, image_shape, units, merge)


def build_classifier(
    images: Tensor,
    capsules: Sequence[Tensor],
    taxonomy: Taxonomy,
    objective: Objective | None = None,
    flat: bool = False,
) -> HierarchicalModel:
    """Scores each class by its capsule's length. A flat model has the finest level's capsules only."""
    lengths = [CapsuleLengths()(level) for level in capsules]
    if flat:
        outputs = add_ancestor_scores(lengths[0], taxonomy)
    else:
        outputs = dict(zip(taxonomy.level_names, lengths, strict=True))
    if isinstance(objective, Reconstruction):
        outputs[CAPSULES] = list(capsules)
    return HierarchicalModel(
        images, outputs, taxonomy=taxonomy, score_kind="lengths", flat=flat, objective=objective
    )
