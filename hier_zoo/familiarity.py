"""Telling "none of these" by how far a photo's features lie from the nearest training photo's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hier_zoo.data.splits import sample_every_class

# The key under which a model's outputs hold the frozen features.
FEATURES = "__features__"
MOST_REFERENCES = 8192
FEWEST_HELD_OUT = 10
# The threshold starts where this share of held-out photos would be turned away.
LOW_SHARE = 0.01
# New photos differ more than held-out ones, which often come from the same shoot. So it then moves this
# share of the way down to the cosine between any two training photos.
MARGIN = 0.2
BLOCK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Familiarity:
    """The training photos' features, and the cosine that a photo must reach with one of them.

    Attributes:
        references: `(photos, features)` unit vectors, in float16.
    """

    references: np.ndarray
    threshold: float

    @cached_property
    def _columns(self) -> np.ndarray:
        return self.references.T.astype(np.float32)

    def measure(self, features: Any, xp: Any = np) -> Any:
        """Returns each photo's cosine with its nearest reference. `xp` is NumPy or `keras.ops`."""
        vectors = xp.reshape(features, (-1, self.references.shape[1]))
        lengths = xp.sqrt(xp.sum(vectors * vectors, axis=1)) + 1e-12
        return xp.max(xp.matmul(vectors, self._columns), axis=1) / lengths

    def measure_all(self, features: np.ndarray) -> np.ndarray:
        starts = range(0, len(features), BLOCK_ROWS)
        return np.concatenate([self.measure(features[start : start + BLOCK_ROWS]) for start in starts])

    def rejects(self, features: Any, xp: Any = np) -> Any:
        return self.measure(features, xp) < self.threshold


def fit_familiarity(
    features: np.ndarray, labels: np.ndarray, validation: np.ndarray | None, folds: Sequence[np.ndarray]
) -> Familiarity | None:
    """Fits the threshold to the `validation` features or, without any, to `folds` of the training rows.

    Returns None if too few photos were held out to tell.
    """
    rows = np.arange(len(features))
    references = _choose_references(features, labels, rows)
    cosines = [] if validation is None else [Familiarity(references, 0).measure_all(validation)]
    for fold in folds:
        others = _choose_references(features, labels, np.delete(rows, fold))
        cosines.append(Familiarity(others, 0).measure_all(features[fold]))
    if sum(map(len, cosines)) < FEWEST_HELD_OUT:
        return None
    lowest = np.quantile(np.concatenate(cosines), LOW_SHARE)
    sample = references[:: 1 + len(references) // BLOCK_ROWS].astype(np.float32)
    any_two = np.median(sample @ sample.T)
    return Familiarity(references, float(lowest - MARGIN * max(0, lowest - any_two)))


def _choose_references(features: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the unit vectors of those `rows`, or of a sample of them in which every class has one."""
    vectors = features[rows[sample_every_class(labels[rows], MOST_REFERENCES)]]
    return scale_to_unit_length(vectors).astype(np.float16)


def scale_to_unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
