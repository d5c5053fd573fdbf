"""What the classes' names say about a photo, by SigLIP 2, for classes with few photos or none."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from hier_zoo import __version__
from hier_zoo.backbones import BACKBONES, hub, joined, text
from hier_zoo.backbones.built import is_published
from hier_zoo.backbones.checkpoints import CHECKPOINT, download
from hier_zoo.data import pixels
from hier_zoo.data.splits import sample_every_class
from hier_zoo.errors import InputError
from hier_zoo.familiarity import scale_to_unit_length
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import NamePath
from hier_zoo.training.pretrained.choice import find_record
from hier_zoo.training.pretrained.feature_store import opening_store
from hier_zoo.training.pretrained.linear import Linear

BACKBONE = "siglip2_base"
# With this many photos of every class, names add too little to repay reading them.
ENOUGH_PHOTOS = 10
MOST_SAMPLED_PHOTOS = 4000
# Nats for a whole unit of cosine between a photo and a text. SigLIP's own factor is about the same.
SHARPNESS = 100.0
# A class with photos starts at least this many nats ahead of those without. It starts further ahead if
# their names would otherwise win more than this share of its photos.
LEAST_HEAD_START = 2.0
MOST_LOST_SHARE = 0.02
# Names count if they find their own photos this many standard errors better than chance.
SIGNIFICANCE = 2.3
FEWEST_CLASSES = 3


@dataclass(frozen=True, eq=False)
class Names:
    """Scores every path by its name: `features[:, columns] @ kernel + bias`, in nats.

    Attributes:
        head_starts: By path: what is added to its score, if it has photos, against one that has none.
    """

    columns: slice
    kernel: np.ndarray
    bias: np.ndarray
    head_starts: np.ndarray

    def make_classifier(self, taxonomy: Taxonomy) -> Linear:
        path_of_slot = _find_paths_of_leaves(taxonomy)
        kernel, bias = self.kernel[:, path_of_slot], self.bias[path_of_slot]
        return Linear(
            "the names", taxonomy.depth - 1, self.columns, kernel, bias, blends=True, is_probe=False
        )


def fit_names(model: HierarchicalModel, features: np.ndarray, slots: np.ndarray) -> Names | None:
    """Returns None unless some class has few photos, and the names describe the training photos."""
    taxonomy = model.taxonomy
    backbone = model.options.get("backbone")
    parts = find_record(model.options).parts or (backbone,)
    rows = np.flatnonzero(slots[:, -1] >= 0)
    counts = np.bincount(slots[rows, -1], minlength=taxonomy.slot_counts[-1])
    if BACKBONE not in parts or counts.min() >= ENOUGH_PHOTOS or np.sum(counts > 0) < FEWEST_CLASSES:
        return None
    weights = model.options["weights"]
    if len(parts) > 1 and not is_published(weights):
        weights = Path(weights, BACKBONE)
    try:
        vectors = embed_names(taxonomy, weights)
    except InputError as error:
        warnings.warn(f"The classes' names are not used. {error}", stacklevel=2)
        return None

    columns = joined.find_columns(model, features.shape[1])[parts.index(BACKBONE)]
    rows = rows[sample_every_class(slots[rows], MOST_SAMPLED_PHOTOS)]
    photos = features[rows][:, columns]
    own_paths = _find_paths_of_leaves(taxonomy)[slots[rows, -1]]
    kernel = vectors.T * np.float32(SHARPNESS / np.linalg.norm(photos, axis=1).mean())
    # Some names suit every photo of a collection. Measuring from its average photo evens that out.
    bias = -_average_classes(photos, own_paths).mean(axis=0) @ kernel
    scores = photos @ kernel + bias
    if not _describe_own_photos(scores, own_paths):
        return None
    without_photos = counts[taxonomy.leaf_slots[:, -1]] == 0
    return Names(columns, kernel, bias, _choose_head_starts(scores, own_paths, without_photos))


def embed_names(taxonomy: Taxonomy, weights: Any) -> np.ndarray:
    """Returns a unit vector for each path. `weights` is "imagenet", or a copy of SigLIP's repository."""
    checkpoint, tokenizer = _locate_text_tower(weights)
    by_path = [_write_prompts(leaf) for leaf in taxonomy.leaves]
    prompts = [prompt for pair in by_path for prompt in pair]
    digests = np.array([pixels.digest(prompt.encode()) for prompt in prompts], np.uint64)
    status = checkpoint.stat()
    tower = repr([__version__, checkpoint.resolve(), status.st_size, status.st_mtime_ns])
    with opening_store(pixels.digest(tower.encode()).to_bytes(8)) as store:
        missing = [row for row, digest in enumerate(digests) if store.read(digest) is None]
        if missing:
            store.write(
                digests[missing], text.embed_texts([prompts[row] for row in missing], checkpoint, tokenizer)
            )
        vectors = np.array([store.read(digest) for digest in digests])
        store.mark_used(digests)
    summed = vectors.reshape(len(by_path), -1, vectors.shape[1]).sum(axis=1)
    return scale_to_unit_length(summed)


def _find_paths_of_leaves(taxonomy: Taxonomy) -> np.ndarray:
    """Returns a path for each slot of the finest level: the first, if it has several parents."""
    return np.unique(taxonomy.leaf_slots[:, -1], return_index=True)[1]


def _locate_text_tower(weights: Any) -> tuple[Path, Path]:
    if is_published(weights):
        repository = BACKBONES[BACKBONE].repository
        assert repository is not None
        instead = f"weights=FOLDER, a copy of that repository with {CHECKPOINT} and {text.TOKENIZER}"
        return download(repository.name, CHECKPOINT, instead), download(
            repository.name, text.TOKENIZER, instead
        )
    folder = hub.find_local_folder(weights)
    for file in (folder / CHECKPOINT, folder / text.TOKENIZER):
        if not file.is_file():
            raise InputError(f"There is no {file}. Copy it there from SigLIP 2's repository.")
    return folder / CHECKPOINT, folder / text.TOKENIZER


def _write_prompts(leaf: NamePath) -> tuple[str, str]:
    """Describes a class in two ways, with the class above it."""
    *above, name = (re.sub(r"[-_]+", " ", part) for part in leaf)
    if not above:
        return name, f"a photo of {name}."
    return f"{name} {above[-1]}", f"a photo of {name}, a type of {above[-1]}."


def _average_classes(table: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Returns the mean row of each class that occurs, in the order of their numbers."""
    return np.stack([table[classes == number].mean(axis=0) for number in np.unique(classes)])


def _describe_own_photos(scores: np.ndarray, own_paths: np.ndarray) -> bool:
    """Whether each class's photos suit its own name better than others, as they would not with codes."""
    by_class = _average_classes(scores[:, np.unique(own_paths)], own_paths)
    count = len(by_class)
    better_names = np.sum(by_class >= by_class.diagonal()[:, None], axis=1) - 1
    # By chance, a class's own name is equally likely to come in any place.
    standard_error = np.sqrt((count**2 - 1) / 12 / count)
    return not better_names.any() or (count - 1) / 2 - better_names.mean() > SIGNIFICANCE * standard_error


def _choose_head_starts(scores: np.ndarray, own_paths: np.ndarray, without_photos: np.ndarray) -> np.ndarray:
    """Names learned nothing from the training photos, so those serve here as held-out ones would."""
    head_starts = np.full(len(without_photos), LEAST_HEAD_START)
    if not without_photos.any():
        return head_starts
    leads = scores[:, without_photos].max(axis=1) - scores[np.arange(len(scores)), own_paths]
    paths, classes = np.unique(own_paths, return_inverse=True)
    mean_leads = _average_classes(leads, own_paths)
    if spare_photos := len(leads) - len(paths):
        deviation = np.sqrt(np.sum((leads - mean_leads[classes]) ** 2) / spare_photos)
    else:  # With one photo a class, the spread between classes has to stand in.
        deviation = leads.std()
    margin = NormalDist().inv_cdf(1 - MOST_LOST_SHARE) * deviation
    head_starts[paths] = np.maximum(LEAST_HEAD_START, mean_leads + margin)
    return head_starts
