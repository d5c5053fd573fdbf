"""A frozen backbone's features, computed once for each photo."""

import hashlib
import math
import sys
import tempfile
from dataclasses import replace

import keras
import numpy as np
from tqdm.auto import tqdm

from hier_zoo import __version__
from hier_zoo._runtime import batches, hardware
from hier_zoo.backbones import BACKBONES, FROZEN_FEATURES
from hier_zoo.data import pixels
from hier_zoo.data.dataset import Split
from hier_zoo.files import cache_folder
from hier_zoo.models import origin
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.recipes import Recipe
from hier_zoo.training.pretrained.feature_store import FeatureStore, opening_store


def can_cache_features(model: HierarchicalModel, recipe: Recipe) -> bool:
    """Whether each image has one feature vector throughout training, and the loss needs nothing else."""
    is_frozen = any(layer.name == FROZEN_FEATURES for layer in model.layers)
    if not is_frozen or recipe.augments or model.objective.needs_images:
        return False
    return not _make_extractor(model).trainable_weights


class FeatureCache:
    """Stores features under a hash of the backbone and the pixels, so that none is stale."""

    def __init__(self, model: HierarchicalModel, verbose: bool) -> None:
        self.extractor = _make_extractor(model)
        self.verbose = verbose
        backbone, scaling = model.options.get("backbone"), model.get_layer("pixels").get_config()
        layout = [__version__, backbone, model.options.get("backbone_size"), model.input_shape, scaling]
        precision = [model.get_layer(FROZEN_FEATURES).compute_dtype, hardware.has_native_bfloat16()]
        content = hashlib.sha256(repr([layout, precision, origin.digest_weights(self.extractor)]).encode())
        if backbone not in BACKBONES:  # Equal weights in other layers would give other features.
            probe = np.random.default_rng(0).integers(0, 256, (1, *model.input_shape[1:]), np.uint8)
            content.update(batches.outputs(self.extractor, probe).tobytes())
        self.identity = content.digest()[:12]

    def replace_images(self, split: Split, name: str) -> Split:
        """Returns `split` with features in place of its images. They lie in a file, not in memory."""
        digests, shape = pixels.digests(split.images), tuple(self.extractor.output.shape[1:])
        with opening_store(self.identity) as store, tempfile.TemporaryFile(dir=cache_folder()) as file:
            features = np.memmap(file, np.float32, "w+", shape=(len(split), math.prod(shape)))
            missing = []
            for row, digest in enumerate(digests):
                vector = store.read(digest)
                if vector is None:
                    missing.append(row)
                else:
                    features[row] = vector
            store.mark_used(np.delete(digests, missing))
            if missing:
                self._compute(split.images, np.array(missing), digests, store, features, name)
                store.evict()
        return replace(split, images=features.reshape(len(split), *shape))

    def _compute(
        self,
        images: pixels.Images,
        rows: np.ndarray,
        digests: np.ndarray,
        store: FeatureStore,
        features: np.ndarray,
        name: str,
    ) -> None:
        """Fills in those rows of `features`, and stores them."""
        lazy, done = pixels.SelectedImages(images, rows), 0
        pause = 1 if sys.stderr.isatty() else 60  # A log needs no line for every second.
        shown = {"desc": f"Features of {name} photos", "unit": "photo", "disable": not self.verbose}
        with tqdm(total=len(rows), mininterval=pause, maxinterval=pause, **shown) as bar:
            for vectors in batches.batches(self.extractor, lazy):
                batch_rows = rows[done : done + len(vectors)]
                features[batch_rows] = vectors.reshape(len(vectors), -1)
                store.write(digests[batch_rows], vectors)
                done += len(vectors)
                bar.update(len(vectors))


def _make_extractor(model: HierarchicalModel) -> keras.Model:
    return keras.Model(model.input, model.get_layer(FROZEN_FEATURES).output)
