"""A frozen backbone's features, computed once for each photo."""

import math
import sys
import tempfile
from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from hier_zoo.backbones import FROZEN_FEATURES
from hier_zoo.data import pixels
from hier_zoo.data.dataset import Split
from hier_zoo.files import cache_folder
from hier_zoo.models.frozen import FrozenBackbone, make_extractor
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.recipes import Recipe
from hier_zoo.training.pretrained.feature_store import FeatureStore, opening_store


def can_cache_features(model: HierarchicalModel, recipe: Recipe) -> bool:
    """Whether each image has one feature vector throughout training, and the loss needs nothing else."""
    is_frozen = any(layer.name == FROZEN_FEATURES for layer in model.layers)
    if not is_frozen or recipe.augments or model.objective.needs_images:
        return False
    return not make_extractor(model).trainable_weights


class FeatureCache:
    """Stores features under a hash of the backbone and the pixels, so that none is stale."""

    def __init__(self, model: HierarchicalModel, verbose: bool) -> None:
        self.backbone = FrozenBackbone(model)
        self.identity = self.backbone.identity
        self.verbose = verbose

    def replace_images(self, split: Split, name: str) -> Split:
        """Returns `split` with features in place of its images. They lie in a file, not in memory."""
        digests, shape = pixels.digests(split.images), tuple(self.backbone.extractor.output.shape[1:])
        with (
            opening_store(self.identity) as store,
            tempfile.TemporaryFile(dir=cache_folder()) as file,
        ):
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
            for vectors in self.backbone.compute_batches(lazy):
                batch_rows = rows[done : done + len(vectors)]
                features[batch_rows] = vectors.reshape(len(vectors), -1)
                store.write(digests[batch_rows], vectors)
                done += len(vectors)
                bar.update(len(vectors))
