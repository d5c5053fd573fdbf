"""Linear classifiers on frozen features: shrinkage LDA and logistic regression, at every level."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse

from hier_zoo.data.splits import sample_every_class
from hier_zoo.taxonomy import Taxonomy

# The share of the covariance that is replaced by a sphere. Few photos need more.
LEAF_SHRINKAGES = (0.03, 0.2, 0.7)
COARSE_SHRINKAGES = (0.2,)
# With more classes, each kernel takes so much memory that the leaves also get a single shrinkage.
MOST_CLASSES = 2000
# scikit-learn's C, for features of length 1.
INVERSE_PENALTIES = (3, 30, 300)
# Logistic regression holds its rows in memory, and their probabilities.
MOST_REGRESSION_ROWS = 60_000
MOST_REGRESSION_CELLS = 10_000_000
BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Linear:
    """Scores a `level` from some `columns` of the features.

    One that `blends` is a member of the blend. One that `is_probe` learned from the photos alone.
    """

    name: str
    level: int
    columns: slice
    kernel: np.ndarray
    bias: np.ndarray
    blends: bool
    is_probe: bool = True

    def score(self, features: np.ndarray) -> np.ndarray:
        return features[:, self.columns] @ self.kernel + self.bias


@dataclass(frozen=True, eq=False)
class Classes:
    """What one level's classifier tells apart.

    Attributes:
        of_rows: Each training row's class, or -1 if it teaches this level nothing.
        of_slots: Each slot's class, or -1 if no photo speaks for it.
    """

    of_rows: np.ndarray
    of_slots: np.ndarray

    @property
    def count(self) -> int:
        return int(self.of_rows.max()) + 1


def measure_lead(scores: np.ndarray) -> float:
    """Returns how far a photo's best class leads an average one, on average."""
    return max(float(np.mean(scores.max(axis=1, keepdims=True) - scores)), 1e-6)


def find_classes(taxonomy: Taxonomy, slots: np.ndarray, level: int) -> Classes:
    """Numbers the slots that have photos. Those below a class that has no finer labels share a number."""
    of_rows, of_slots = np.full(len(slots), -1), np.full(taxonomy.slot_counts[level], -1)
    paths = taxonomy.leaf_slots
    for above in reversed(range(level + 1)):
        ends_here = (slots[:, above] >= 0) & (slots[:, above + 1 : level + 1] < 0).all(axis=1)
        taught = paths[of_slots[paths[:, level]] >= 0, above]
        new_nodes = np.setdiff1d(slots[ends_here, above], taught)
        numbers = np.full(taxonomy.slot_counts[above], -1)
        numbers[new_nodes] = of_slots.max() + 1 + np.arange(len(new_nodes))
        of_rows[ends_here] = numbers[slots[ends_here, above]]
        below = numbers[paths[:, above]] >= 0
        of_slots[paths[below, level]] = numbers[paths[below, above]]
    return Classes(of_rows, of_slots)


def fit_classifiers(
    taxonomy: Taxonomy,
    features: np.ndarray,
    slots: np.ndarray,
    parts: Sequence[slice],
    levels: Sequence[int],
    balanced: bool,
) -> list[Linear]:
    """Fits classifiers to each of the `parts` of the features, and at the leaves also to all of them.

    Rows whose `slots` are all -1 are left out, so that a fold needs no copy of the features.
    """
    whole = slice(0, features.shape[1])
    classifiers = []
    for level in levels:
        classes = find_classes(taxonomy, slots, level)
        is_leaf_level = level == taxonomy.depth - 1
        means, covariance = _measure_classes(features, classes)
        for columns in [*parts, whole] if is_leaf_level and len(parts) > 1 else parts:
            shrinkages = (
                LEAF_SHRINKAGES
                if is_leaf_level and taxonomy.num_leaves <= MOST_CLASSES
                else COARSE_SHRINKAGES
            )
            fits = list(_fit_lda(means[:, columns], covariance[columns, columns], shrinkages))
            lda_count = len(fits)
            if is_leaf_level:
                fits += _fit_regressions(features[:, columns], classes, balanced)
            for number, (name, kernel, bias) in enumerate(fits):
                # A slot without a class takes the last one's weights. The blend rules out its paths.
                by_slot = [values[..., classes.of_slots].astype(np.float32) for values in (kernel, bias)]
                # The regression on all parts is the usual probe. The blend has those on each part.
                blends = number < lda_count or columns in parts
                classifiers.append(Linear(name, level, columns, by_slot[0], by_slot[1], blends))
    return classifiers


def _measure_classes(features: np.ndarray, classes: Classes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the class means and the covariance within classes, reading a block of rows at a time."""
    rows = np.flatnonzero(classes.of_rows >= 0)
    blocks = np.array_split(rows, 1 + len(rows) // BLOCK_ROWS)
    sums = np.zeros((classes.count, features.shape[1]), np.float32)
    for block in blocks:
        membership = scipy.sparse.eye_array(classes.count, dtype="f", format="csc")[:, classes.of_rows[block]]
        sums += membership @ features[block]
    means = sums / np.bincount(classes.of_rows[rows]).astype(np.float32)[:, None]
    scatter = np.zeros((features.shape[1],) * 2, np.float32)
    for block in blocks:
        residuals = features[block] - means[classes.of_rows[block]]
        scatter += residuals.T @ residuals
    return means, scatter / max(1, len(rows) - classes.count)


def _fit_lda(
    means: np.ndarray, covariance: np.ndarray, shrinkages: Sequence[float]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    center = means.mean(axis=0)
    offsets = means - center
    # With one photo a class there is no covariance, and this floor makes the nearest mean win.
    variance = max(np.trace(covariance) / len(covariance), 0.01 * np.mean(offsets**2), 1e-12)
    for shrinkage in shrinkages:
        shrunk = (1 - shrinkage) * covariance
        shrunk[np.diag_indices_from(shrunk)] += shrinkage * variance
        kernel = scipy.linalg.cho_solve(scipy.linalg.cho_factor(shrunk), offsets.T)
        bias = -np.sum(offsets.T * kernel, axis=0) / 2 - center @ kernel
        yield f"LDA with shrinkage {shrinkage}", kernel, bias


def _fit_regressions(
    features: np.ndarray, classes: Classes, balanced: bool
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    rows = np.flatnonzero(classes.of_rows >= 0)
    rows = rows[sample_every_class(classes.of_rows[rows, None], MOST_REGRESSION_ROWS)]
    if classes.count < 2 or len(rows) * classes.count > MOST_REGRESSION_CELLS:
        return
    centered = features[rows]
    center = centered.mean(axis=0)
    centered -= center
    length = float(np.linalg.norm(centered) / np.sqrt(len(rows))) or 1.0
    centered /= length
    regression = LogisticRegression(warm_start=True, class_weight="balanced" if balanced else None)
    for inverse_penalty in INVERSE_PENALTIES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Held-out photos judge the result.
            warnings.filterwarnings("ignore", "The number of unique classes")
            regression.set_params(C=inverse_penalty).fit(centered, classes.of_rows[rows])
        kernel, bias = regression.coef_.T / length, regression.intercept_
        if classes.count == 2:  # scikit-learn then scores the second class alone.
            kernel, bias = np.hstack([-kernel, kernel]) / 2, np.hstack([-bias, bias]) / 2
        yield f"logistic regression with C={inverse_penalty}", kernel, bias - center @ kernel
