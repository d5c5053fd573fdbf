"""Serialisable layers, written once in `keras.ops`.

Axes in docstrings and `einsum`: b batch, i input capsules, k classes, j parent classes,
e and d input and output capsule sizes, h heads, c head size.
"""

from hier_zoo.layers.attention import AttentionFusion
from hier_zoo.layers.blend import Blend
from hier_zoo.layers.capsules import CapsuleLengths, JoinParents, PrimaryCapsules, Squash
from hier_zoo.layers.convolution import Conv3x3
from hier_zoo.layers.depthwise import DepthwiseConv2D
from hier_zoo.layers.heads import AncestorScores, ConditionalPrior
from hier_zoo.layers.normalization import BatchNormalization
from hier_zoo.layers.pixels import Pixels
from hier_zoo.layers.routing import CapsuleRouting, TaxonomyRouting
from hier_zoo.layers.sparse_routing import SparseRouting, SparseTaxonomyRouting
from hier_zoo.layers.transformer import AttentionPooling, PatchEmbedding, TransformerBlock

__all__ = [
    "AncestorScores",
    "AttentionFusion",
    "AttentionPooling",
    "BatchNormalization",
    "Blend",
    "CapsuleLengths",
    "CapsuleRouting",
    "ConditionalPrior",
    "Conv3x3",
    "DepthwiseConv2D",
    "JoinParents",
    "PatchEmbedding",
    "Pixels",
    "PrimaryCapsules",
    "SparseRouting",
    "SparseTaxonomyRouting",
    "Squash",
    "TaxonomyRouting",
    "TransformerBlock",
]
