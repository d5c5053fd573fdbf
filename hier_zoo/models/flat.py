"""Flat baselines: trained on leaves alone, with each coarser class scored by its best leaf."""

from typing import Any

import keras

from hier_zoo._runtime.common import Tensor
from hier_zoo.backbones import Trunk
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.models.parts import Branches, add_ancestor_scores, add_logits
from hier_zoo.models.registry import register
from hier_zoo.taxonomy import Taxonomy


def _build_flat_classifier(images: Tensor, features: Tensor, taxonomy: Taxonomy) -> HierarchicalModel:
    logits = add_logits(features, taxonomy, taxonomy.depth - 1)
    return HierarchicalModel(images, add_ancestor_scores(logits, taxonomy), taxonomy=taxonomy, flat=True)


def _build_pooled_classifier(taxonomy: Taxonomy, backbone: Any, trunk: dict[str, Any]) -> HierarchicalModel:
    features = Trunk(backbone=backbone, **trunk).features()
    pooled = keras.layers.GlobalAveragePooling2D()(features.maps[-1])
    return _build_flat_classifier(features.images, pooled, taxonomy)


@register(paper="Pizarro et al. 2023")
def flat_cnn(
    taxonomy: Taxonomy,
    *,
    backbone: Any = "base_c",
    branch_units: int | None = None,
    dropout: float = 0.5,
    **trunk: Any,
) -> HierarchicalModel:
    """Flat CNN: B-CNN's finest branch alone."""
    options = Trunk(backbone=backbone, **trunk)
    features = options.features()
    branches = Branches(options, dropout)
    units = branches.choose_units(branch_units, options.record.branch_units, 1)
    [hidden] = branches.close(branches.open(taxonomy, features.vectors(1), units))
    return _build_flat_classifier(features.images, hidden, taxonomy)


@register(paper="Simonyan & Zisserman 2015")
def vgg16(taxonomy: Taxonomy, *, backbone: Any = "vgg16", **trunk: Any) -> HierarchicalModel:
    """Flat VGG16, with average pooling and one dense layer."""
    return _build_pooled_classifier(taxonomy, backbone, trunk)


@register(paper="Simonyan & Zisserman 2015")
def vgg19(taxonomy: Taxonomy, *, backbone: Any = "vgg19", **trunk: Any) -> HierarchicalModel:
    """Flat VGG19, with average pooling and one dense layer."""
    return _build_pooled_classifier(taxonomy, backbone, trunk)


@register(paper="He et al. 2016")
def resnet50(taxonomy: Taxonomy, *, backbone: Any = "resnet50", **trunk: Any) -> HierarchicalModel:
    """Flat ResNet-50, with average pooling and one dense layer."""
    return _build_pooled_classifier(taxonomy, backbone, trunk)


@register(paper="Tan & Le 2019")
def efficientnet_b7(
    taxonomy: Taxonomy, *, backbone: Any = "efficientnet_b7", **trunk: Any
) -> HierarchicalModel:
    """Flat EfficientNetB7, with average pooling and one dense layer."""
    return _build_pooled_classifier(taxonomy, backbone, trunk)
