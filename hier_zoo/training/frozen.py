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


def can_cache_features(model: HierarchicalModel, recipe: Recipe) -> bool:
    """Whether each image has one feature vector throughout training, and the loss needs nothing else."""
    is_frozen = any(layer.name == FROZEN_FEATURES for layer in model.layers)
    is_augmented = recipe.flip or recipe.shift or recipe.cutout or recipe.mixup
    if not is_frozen or is_augmented or model.objective.needs_images:
        return False
    return not _make_extractor(model).trainable_weights


class FeatureCache:
    """Stores features under a hash of the backbone's weights and the pixels, so that none is stale."""

    def __init__(self, model: HierarchicalModel, verbose: bool) -> None:
        self.extractor = _make_extractor(model)
        self.verbose = verbose
        if BACKBONES.get(model.options.get("backbone", ""), Backbone()).faster_with_xla:
            self.extractor.jit_compile = True
        scaling, pooling = model.get_layer("pixels"), model.get_layer(FROZEN_FEATURES)
        layout = (model.input_shape, scaling.get_config(), pooling.compute_dtype, pooling.input.shape)
        self.identity = hashlib.sha256(repr(layout).encode())
        for weight in self.extractor.get_weights():
            self.identity.update(weight.tobytes())
        # Equal weights in other layers would give other features, so one output is hashed as well.
        probe = np.random.default_rng(0).integers(0, 256, (1, *model.input_shape[1:]), np.uint8)
        self.identity.update(batches.outputs(self.extractor, probe).tobytes())

    def replace_images(self, split: Split) -> Split:
        """Returns `split` with features in place of its images."""
        key = self.identity.copy()
        key.update(pixels.digests(split.images).tobytes())
        path = cache_folder() / "features" / f"{key.hexdigest()[:32]}.npy"
        with suppress(OSError, ValueError, EOFError):
            return replace(split, images=np.load(path))
        features = self._compute_features(split.images)
        with replacing(path) as scratch:
            np.save(scratch, features)
        return replace(split, images=features)

    def _compute_features(self, images: pixels.Images) -> np.ndarray:
        features = np.empty((len(images), *self.extractor.output.shape[1:]), np.float32)
        start = 0
        with tqdm(desc="Backbone features", total=len(images), unit="image", disable=not self.verbose) as bar:
            for batch in batches.batches(self.extractor, images):
                features[start : start + len(batch)] = batch
                start += len(batch)
                bar.update(len(batch))
        return features


def _make_extractor(model: HierarchicalModel) -> keras.Model:
    return keras.Model(model.input, model.get_layer(FROZEN_FEATURES).output)
