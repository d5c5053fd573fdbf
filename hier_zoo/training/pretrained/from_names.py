"""`hier_zoo.build_from_names`: a model that has seen no photo."""

import keras
import numpy as np

from hier_zoo.backbones import BACKBONES, FROZEN_FEATURES
from hier_zoo.files import PathLike
from hier_zoo.layers import Blend
from hier_zoo.models import build
from hier_zoo.models.frozen import can_use_int8
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.training.pretrained import blending, names


def build_from_names(taxonomy: Taxonomy, *, weights: PathLike = "imagenet") -> HierarchicalModel:
    """Builds a model that answers from the names of the classes alone, without any training photo.

    It suits names that describe what is seen, such as "Granny Smith" under "Apple". Its confidences are
    uncalibrated, and it calls no photo unfamiliar. With photos of three classes or more, use `train`.

    Args:
        taxonomy: The classes.
        weights: "imagenet" (the default) downloads SigLIP 2, 1.5 GB. Or a folder with a copy of it.
    """
    side = BACKBONES[names.BACKBONE].side
    backbone = {
        "backbone": names.BACKBONE,
        "weights": weights,
        "input_shape": (side, side, 3),
        "frozen": True,
    }
    # The blend gives its small head no say.
    model = build("flat_cnn", taxonomy, branch_units=1, **backbone)
    model.int8_features = can_use_int8(model)
    kernel = names.SHARPNESS * names.embed_names(taxonomy, weights).T
    layer = Blend(taxonomy.leaf_slots.tolist(), name="blend")
    layer.build((None, len(kernel)), [(None, count) for count in taxonomy.slot_counts])
    layer.set_weights([kernel, np.zeros(taxonomy.num_leaves), np.zeros(taxonomy.depth)])
    unit_features = keras.layers.UnitNormalization()(model.get_layer(FROZEN_FEATURES).output)
    return blending.attach(model, layer, unit_features)
