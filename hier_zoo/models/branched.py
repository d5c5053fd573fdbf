"""The branched CNNs. Each maps images to logits by level.

`branch_units` is one width for all branches or one per level. `**trunk` are the options of `Trunk`.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import keras

from hier_zoo._runtime.common import Tensor
from hier_zoo.backbones import Features, Trunk
from hier_zoo.errors import InputError
from hier_zoo.layers import AttentionFusion, ConditionalPrior
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.models.parts import Branches, PerLevel, add_logits, build_classifier, concatenate
from hier_zoo.models.registry import register
from hier_zoo.objectives import TeacherForcing
from hier_zoo.taxonomy import Taxonomy

Link = Callable[[Tensor, Tensor], Tensor]
SEO_UNITS = (256, 1024, 4096)


def _add_branches(
    taxonomy: Taxonomy,
    trunk: Trunk,
    units: PerLevel | None,
    dropout: float,
    default_units: Sequence[int] | None = None,
    link_taps: Link | None = None,
    link_branches: Link | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Returns the input, and each level's branch output. A link passes a level's tensor on to the next."""
    features = trunk.features()
    branches = Branches(trunk, dropout)
    widths = branches.choose_units(units, default_units or trunk.record.branch_units, taxonomy.depth)
    taps = features.vectors(taxonomy.depth)
    if link_taps:
        taps = list(accumulate(taps, link_taps))
    hidden = branches.open(taxonomy, taps, widths)
    if link_branches:
        hidden = list(accumulate(hidden, link_branches))
    return features.images, branches.close(hidden)


def _require_one_width(model: str, units: PerLevel | None) -> None:
    if len(set(keras.tree.flatten(units))) > 1:
        raise InputError(f"{model} sums its branches, so branch_units must be equal, not {units!r}.")


@register(paper="Zhu & Bain 2017")
def b_cnn(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    branch_units: PerLevel | None = None,
    dropout: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """B-CNN: an independent branch per level, finer levels reading deeper blocks."""
    options = Trunk(backbone=backbone, **trunk)
    images, branches = _add_branches(taxonomy, options, branch_units, dropout)
    return build_classifier(images, branches, taxonomy)


@register(paper="Zhang et al. 2021")
def h_cnn(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    branch_units: PerLevel | None = None,
    dropout: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """H-CNN: each branch also reads the taps of the coarser levels."""
    options = Trunk(backbone=backbone, **trunk)
    images, branches = _add_branches(taxonomy, options, branch_units, dropout, link_taps=concatenate)
    return build_classifier(images, branches, taxonomy)


@register(paper="Seo & Shin 2019")
def h_cnn_seo(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "vgg19_style",
    branch_units: PerLevel | None = None,
    dropout: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """H-CNN for fashion: a B-CNN on a VGG19-style backbone."""
    options = Trunk(backbone=backbone, **trunk)
    images, branches = _add_branches(taxonomy, options, branch_units, dropout, SEO_UNITS)
    return build_classifier(images, branches, taxonomy)


@register(paper="Inoue et al. 2020")
def add_net(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    branch_units: PerLevel | None = None,
    dropout: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """Add-net: each branch's output is added to the next."""
    _require_one_width("add_net", branch_units)
    options = Trunk(backbone=backbone, **trunk)
    images, branches = _add_branches(
        taxonomy, options, branch_units, dropout, [256], link_branches=keras.ops.add
    )
    return build_classifier(images, branches, taxonomy)


@register(paper="Inoue et al. 2020")
def concat_net(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    branch_units: PerLevel | None = None,
    dropout: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """Concat-net: each branch's output is appended to the next."""
    options = Trunk(backbone=backbone, **trunk)
    images, branches = _add_branches(taxonomy, options, branch_units, dropout, link_branches=concatenate)
    return build_classifier(images, branches, taxonomy)


@register(paper="Pizarro et al. 2023")
def ba_cnn(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    branch_units: PerLevel | None = None,
    attention_units: int = 64,
    dropout: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """BA-CNN: every level attends to all branches, coarser and finer.

    BA-CNN* is `attention_units=2048` with `branch_units` 32 (CIFAR-10), 256 (CIFAR-100) or 16
    (Fashion-MNIST).
    """
    _require_one_width("ba_cnn", branch_units)
    options = Trunk(backbone=backbone, **trunk)
    images, branches = _add_branches(taxonomy, options, branch_units, dropout, [256])
    fused, _ = AttentionFusion(attention_units, name="attention")(branches)
    return build_classifier(images, keras.ops.unstack(fused, axis=1), taxonomy)


@register(paper="Kolisnik et al. 2021")
def condition_cnn(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_b",
    branch_units: PerLevel | None = None,
    dropout: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """Condition-CNN: a private block per level, and a learned prior from parent to child.

    The ReLU on the finer levels' own logits is in the authors' code.
    """
    options = Trunk(backbone=backbone, **trunk)
    levels = range(taxonomy.depth)
    shared = options.features()
    blocks = [options.add_block(shared.grid(), 5, units=3, prefix=f"level{level + 1}_") for level in levels]
    taps = Features(shared.images, blocks, spatial=True).vectors(taxonomy.depth)
    branches = Branches(options, dropout)
    widths = branches.choose_units(branch_units, SEO_UNITS, taxonomy.depth)
    hidden = branches.close(branches.open(taxonomy, taps, widths))
    logits = [add_logits(hidden[0], taxonomy, 0)]
    for level in levels[1:]:
        own = add_logits(hidden[level], taxonomy, level, "relu")
        logits.append(ConditionalPrior(name=f"level{level + 1}_prior")(own, logits[-1]))
    outputs = dict(zip(taxonomy.level_names, logits, strict=True))
    return HierarchicalModel(shared.images, outputs, taxonomy=taxonomy, objective=TeacherForcing())
