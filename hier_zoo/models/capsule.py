"""The capsule networks. Each maps images to capsule lengths by level.

`capsule_dims` is one size for all levels or one per level; where it defaults to None, sizes halve from
`top_capsule_dim` down to 4. `routing` is "dense", the papers', or "sparse"; None takes dense where it fits.
`**trunk` are the options of `Trunk`.
"""

from collections.abc import Sequence
from typing import Any

import keras

from hier_zoo.backbones import Trunk
from hier_zoo.errors import InputError
from hier_zoo.layers import (
    CapsuleRouting,
    JoinParents,
    PrimaryCapsules,
    SparseRouting,
    SparseTaxonomyRouting,
    TaxonomyRouting,
)
from hier_zoo.models import capsule_parts as parts
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.models.parts import PerLevel, expand_per_level
from hier_zoo.models.registry import register
from hier_zoo.models.routing_choice import RoutingPlan, Wiring, from_children, from_primary
from hier_zoo.objectives import ConsistencyPenalty
from hier_zoo.taxonomy import Taxonomy


def _make_routing_layers(
    taxonomy: Taxonomy, dims: Sequence[int], wiring: Wiring, iterations: int, routing: str | None
) -> list[keras.Layer]:
    """Makes a routing layer for each of the finest `len(dims)` levels. None of them reads its parents."""
    first = taxonomy.depth - len(dims)
    classes = taxonomy.slot_counts[first:]
    is_dense = RoutingPlan(classes, dims, wiring, iterations).choose(routing) == "dense"
    layer = CapsuleRouting if is_dense else SparseRouting
    return [
        layer(count, dim, iterations=iterations, name=f"level{number}_features")
        for number, (count, dim) in enumerate(zip(classes, dims, strict=True), start=first + 1)
    ]


def _list_parent_slots(taxonomy: Taxonomy, level: int) -> list[list[int]] | None:
    return taxonomy.parents[level].tolist() if level else None


@register(paper="Sabour et al. 2017", family="capsule")
def capsnet(
    taxonomy: Taxonomy,
    *,
    capsule_dims: int = 16,
    primary_dim: int = 8,
    routing: str | None = None,
    routing_iterations: int = 2,
    decoder_units: Sequence[int] | None = None,
    **trunk: Any,
) -> HierarchicalModel:
    """Flat CapsNet: two convolutions, one routed layer and a decoder."""
    options = Trunk(**trunk)
    images, map_ = parts.add_capsnet_map(options)
    primary = PrimaryCapsules(primary_dim, name="primary_capsules")(map_)
    dims = expand_per_level("capsule_dims", capsule_dims, 1)
    [layer] = _make_routing_layers(taxonomy, dims, from_primary(primary), routing_iterations, routing)
    capsules = [layer(primary)]
    decoder = parts.build_decoders(options, images, capsules, decoder_units, merge=False)
    return parts.build_classifier(images, capsules, taxonomy, decoder, flat=True)


@register(paper="Noor et al. 2022", family="capsule")
def ml_capsnet(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    capsule_dims: PerLevel = 16,
    primary_dim: int = 8,
    routing: str | None = None,
    routing_iterations: int = 2,
    **trunk: Any,
) -> HierarchicalModel:
    """ML-CapsNet: every level is routed from the primary capsules, independently."""
    images, primary = parts.add_primary_capsules(Trunk(backbone=backbone, **trunk), primary_dim)
    dims = expand_per_level("capsule_dims", capsule_dims, taxonomy.depth)
    levels = _make_routing_layers(taxonomy, dims, from_primary(primary), routing_iterations, routing)
    return parts.build_classifier(images, [layer(primary) for layer in levels], taxonomy)


@register(paper="Noor et al. 2023", family="capsule")
def buh_capsnet(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    capsule_dims: PerLevel = 16,
    primary_dim: int = 8,
    routing_iterations: int = 2,
    **trunk: Any,
) -> HierarchicalModel:
    """BUH-CapsNet: bottom-up; each level is routed from the next finer one."""
    images, primary = parts.add_primary_capsules(Trunk(backbone=backbone, **trunk), primary_dim)
    dims = expand_per_level("capsule_dims", capsule_dims, taxonomy.depth)
    # It has no sparse form: routed through shared capsules, its coarser levels shrink to nothing.
    RoutingPlan(taxonomy.slot_counts, dims, from_children(primary), routing_iterations).require_dense_fit()
    capsules = [primary]
    for level in reversed(range(taxonomy.depth)):
        name = f"level{level + 1}_features"
        layer = CapsuleRouting(taxonomy.slot_counts[level], dims[level], routing_iterations, name=name)
        capsules.insert(0, layer(capsules[0]))
    return parts.build_classifier(images, capsules[:-1], taxonomy)


@register(paper="Noor & Robles-Kelly 2024", family="capsule")
def h_capsnet(
    taxonomy: Taxonomy,
    *,
    capsule_dims: PerLevel = 16,
    primary_dim: int = 8,
    routing: str | None = None,
    routing_iterations: int = 2,
    decoder_units: Sequence[int] | None = None,
    **trunk: Any,
) -> HierarchicalModel:
    """H-CapsNet: a convolutional branch, a routed layer and a decoder per level."""
    options = Trunk(**trunk)
    images, maps = parts.add_h_capsnet_maps(options, taxonomy.depth)
    primaries = [PrimaryCapsules(primary_dim)(map_) for map_ in maps]
    dims = expand_per_level("capsule_dims", capsule_dims, taxonomy.depth)
    levels = _make_routing_layers(taxonomy, dims, from_primary(*primaries), routing_iterations, routing)
    capsules = [layer(primary) for layer, primary in zip(levels, primaries, strict=True)]
    decoders = parts.build_decoders(options, images, capsules, decoder_units, merge=True)
    return parts.build_classifier(images, capsules, taxonomy, decoders)


@register(paper="Noor et al. 2024", family="capsule")
def hd_capsnet(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    capsule_dims: PerLevel | None = None,
    top_capsule_dim: int = 32,
    primary_dim: int = 8,
    routing: str | None = None,
    routing_iterations: int = 2,
    consistency_weight: float = 0.2,
    **trunk: Any,
) -> HierarchicalModel:
    """HD-CapsNet: each level is routed from the primary capsules and its parents, with a consistency loss."""
    images, primary = parts.add_primary_capsules(Trunk(backbone=backbone, **trunk), primary_dim)
    dims = parts.choose_capsule_dims(capsule_dims, top_capsule_dim, taxonomy.depth)
    plan = RoutingPlan(
        taxonomy.slot_counts, dims, from_primary(primary), routing_iterations, reads_parents=True
    )
    is_dense = plan.choose(routing) == "dense"
    capsules: list[Any] = []
    for level, (classes, dim) in enumerate(zip(taxonomy.slot_counts, dims, strict=True)):
        settings: dict[str, Any] = {"iterations": routing_iterations, "name": f"level{level + 1}_features"}
        parents = capsules[-1] if level else None
        if is_dense:
            inputs = JoinParents()(primary, parents) if level else primary
            capsules.append(CapsuleRouting(classes, dim, **settings)(inputs))
        else:
            layer = SparseRouting(classes, dim, _list_parent_slots(taxonomy, level), **settings)
            capsules.append(layer(primary, parents) if level else layer(primary))
    return parts.build_classifier(images, capsules, taxonomy, ConsistencyPenalty(consistency_weight))


@register(paper="Noor et al. 2025", family="capsule")
def ht_capsnet(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    capsule_dims: PerLevel | None = None,
    top_capsule_dim: int = 64,
    primary_dim: int = 8,
    routing: str | None = None,
    routing_iterations: int = 3,
    mask: bool = True,
    agreement: bool = True,
    num_heads: int = 16,
    key_dim: int = 32,
    mask_slope: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """HT-CapsNet: HD-CapsNet's wiring with taxonomy-aware routing, agreement gates and attention.

    The paper's ablations are `mask=False` and `agreement=False`. `TaxonomyRouting` and
    `SparseTaxonomyRouting` explain the rest.
    """
    dims = parts.choose_capsule_dims(capsule_dims, top_capsule_dim, taxonomy.depth)
    if min(dims) < 2:
        raise InputError(f"Layer norm erases a capsule of size 1, so capsule_dims cannot be {dims}.")
    options = Trunk(backbone=backbone, **trunk)
    images, primary = parts.add_primary_capsules(options, primary_dim)
    plan = RoutingPlan(
        taxonomy.slot_counts,
        dims,
        from_primary(primary),
        routing_iterations,
        reads_parents=True,
        heads=num_heads,
    )
    is_dense = plan.choose(routing) == "dense"
    capsules: list[Any] = []
    for level, (classes, dim) in enumerate(zip(taxonomy.slot_counts, dims, strict=True)):
        parent_slots = _list_parent_slots(taxonomy, level)
        settings: dict[str, Any] = {
            "agreement": agreement,
            "iterations": routing_iterations,
            "num_heads": num_heads,
            "key_dim": key_dim,
            "mask_slope": mask_slope,
            "fast_start": options.fast_start,
            "name": f"level{level + 1}_features",
        }
        if is_dense:
            layer = TaxonomyRouting(classes, dim, parent_slots=parent_slots if mask else None, **settings)
        else:
            layer = SparseTaxonomyRouting(classes, dim, parent_slots=parent_slots, mask=mask, **settings)
        if level == 0:
            capsules.append(layer(primary))
        else:
            parents = capsules[-1]
            inputs = JoinParents()(primary, parents) if is_dense else primary
            capsules.append(layer(inputs, parents))
    return parts.build_classifier(images, capsules, taxonomy)
