"""A frozen backbone's features, computed once and kept on disk."""

import hashlib
from contextlib import suppress
from dataclasses import replace

import keras
import numpy as np
from tqdm.auto import tqdm

from hier_zoo._runtime import batches
from hier_zoo.backbones import BACKBONES, FROZEN_FEATURES, Backbone
from hier_zoo.data import pixels
from hier_zoo.data.dataset import Split
from hier_zoo.files import cache_folder, replacing
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.recipes import Recipe


def applies(model: HierarchicalModel, recipe: Recipe) -> bool:
    """Whether each image has one feature vector throughout training, and the loss needs nothing else."""
    frozen = any(layer.name == FROZEN_FEATURES for layer in model.layers)
    augmented = recipe.flip or recipe.shift or recipe.cutout or recipe.mixup
    return frozen and not (augmented or model.objective.needs_images or _extractor(model).trainable_weights)


def _extractor(model: HierarchicalModel) -> keras.Model:
    return keras.Model(model.input, model.get_layer(FROZEN_FEATURES).output)


class FeatureCache:
    """Features are stored under a hash of the backbone's weights and the pixels, so none is stale."""

    def __init__(self, model: HierarchicalModel, verbose: bool) -> None:
        self.extractor = _extractor(model)
        self.verbose = verbose
        if BACKBONES.get(model.options.get("backbone", ""), Backbone()).faster_with_xla:
            self.extractor.jit_compile = True
        scaling, backbone = model.get_layer("pixels"), model.get_layer(FROZEN_FEATURES)
        layout = (model.input_shape, scaling.get_config(), backbone.compute_dtype, backbone.input.shape)
        self.identity = hashlib.sha256(repr(layout).encode())
        for weight in self.extractor.get_weights():
            self.identity.update(weight.tobytes())
        # Equal weights in other layers would give other features, so one output is hashed as well.
        probe = np.random.default_rng(0).integers(0, 256, (1, *model.input_shape[1:]), np.uint8)
        self.identity.update(batches.outputs(self.extractor, probe).tobytes())

    def of(self, split: Split) -> Split:
        """`split`, with features in place of its images."""
        key = self.identity.copy()
        key.update(pixels.digests(split.images).tobytes())
        path = cache_folder() / "features" / f"{key.hexdigest()[:32]}.npy"
        with suppress(OSError, ValueError, EOFError):
            return replace(split, images=np.load(path))
        features, done = np.empty((len(split), *self.extractor.output.shape[1:]), np.float32), 0
        with tqdm(desc="Backbone features", total=len(split), unit="image", disable=not self.verbose) as bar:
            for batch in batches.batches(self.extractor, split.images):
                features[done : (done := done + len(batch))] = batch
                bar.update(len(batch))
        with replacing(path) as scratch:
            np.save(scratch, features)
        return replace(split, images=features)
