"""Blending a model's heads with linear classifiers, in the shares that best explain held-out photos.

On frozen features a linear classifier is hard to beat, most of all with few photos. In a blend, the
heads and the coarser levels count only as far as they add to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np

from hier_zoo._runtime.common import Tensor
from hier_zoo.backbones import FROZEN_FEATURES
from hier_zoo.calibration import FEWEST_FIT_IMAGES, FIT_CELLS, allow_paths
from hier_zoo.layers import Blend
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.training.pretrained.linear import Linear, find_classes, measure_lead
from hier_zoo.training.pretrained.names import Names
from hier_zoo.training.pretrained.shares import fit_factors

# Taken from the score of a path that no training photo speaks for.
UNTAUGHT_PENALTY = 50.0
# Without held-out photos, the best path leads an average one by this many nats.
BLIND_LEAD = 8.0
# The names then have this share of the say, since every class has only one photo.
BLIND_NAMES_SHARE = 0.6
Scores = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Trial:
    """Classifiers and heads that were fitted to some photos, and what they make of others.

    Attributes:
        taught: Marks the paths that the training photos speak for.
        features, slots: Of the held-out photos.
        head_scores: The heads' raw scores of those photos, coarsest first.
    """

    classifiers: list[Linear]
    taught: np.ndarray
    features: np.ndarray
    slots: np.ndarray
    head_scores: list[np.ndarray]

    @property
    def members(self) -> list[Linear]:
        return [member for member in self.classifiers if member.blends]


@dataclass(frozen=True)
class Shares:
    """The factor on each linear classifier's scores, and on each level's head."""

    classifiers: Sequence[float]
    heads: Sequence[float]


def mark_taught_paths(taxonomy: Taxonomy, slots: np.ndarray) -> np.ndarray:
    leaves = find_classes(taxonomy, slots, taxonomy.depth - 1)
    return leaves.of_slots[taxonomy.leaf_slots[:, -1]] >= 0


def mark_answerable(taxonomy: Taxonomy, trial: Trial) -> np.ndarray:
    """Marks the held-out photos whose class the trial has seen. A class's only photo cannot be got right."""
    is_labelled = (trial.slots >= 0).any(axis=1)
    return np.any(allow_paths(taxonomy.leaf_slots[trial.taught], trial.slots) & is_labelled, axis=0)


def fit_shares(taxonomy: Taxonomy, trials: Sequence[Trial], head_levels: Sequence[int]) -> Shares | None:
    """Finds the shares that suit the held-out labels. Returns None if there are none to go by."""
    most_rows = max(FEWEST_FIT_IMAGES, FIT_CELLS // 4 // taxonomy.num_leaves) // len(trials)
    generator = np.random.default_rng(0)
    chosen = [
        generator.permutation(np.flatnonzero(mark_answerable(taxonomy, trial)))[:most_rows]
        for trial in trials
    ]
    ends = np.cumsum([len(rows) for rows in chosen])
    if not ends[-1]:
        return None
    tables = np.empty((len(trials[0].members) + len(head_levels), taxonomy.num_leaves, ends[-1]), np.float32)
    allowed = np.empty(tables.shape[1:], bool)
    for trial, rows, end in zip(trials, chosen, ends, strict=True):
        columns = slice(end - len(rows), end)
        scored = [(member.level, member.score(trial.features[rows])) for member in trial.members]
        scored += [(level, trial.head_scores[level][rows]) for level in head_levels]
        for table, (level, scores) in zip(tables, scored, strict=True):
            table[:, columns] = _along_paths(taxonomy, level, scores, trial.taught)
        allowed[:, columns] = allow_paths(taxonomy.leaf_slots, trial.slots[rows]) & trial.taught[:, None]
    # In equal units, the prior that draws the shares together treats all members alike.
    units = np.maximum(-tables.mean(axis=(1, 2)), 1e-6)
    tables /= units[:, None, None]
    scales = fit_factors(tables, allowed) / units
    count = len(trials[0].members)
    heads = np.zeros(taxonomy.depth)
    heads[list(head_levels)] = scales[count:]
    return Shares(scales[:count].tolist(), heads.tolist())


def guess_shares(taxonomy: Taxonomy, classifiers: Sequence[Linear], features: np.ndarray) -> Shares:
    """Gives the leaves' classifiers an equal say, where no photo could be held out to judge them."""
    are_names = np.array([not member.is_probe for member in classifiers])
    are_probes = np.array([member.level == taxonomy.depth - 1 for member in classifiers]) & ~are_names
    says = are_probes / are_probes.sum()
    if are_names.any():
        says = np.where(are_names, BLIND_NAMES_SHARE, (1 - BLIND_NAMES_SHARE) * says)
    shares = []
    for member, say in zip(classifiers, says.tolist(), strict=True):
        lead = measure_lead(member.score(features[:FEWEST_FIT_IMAGES]))
        shares.append(BLIND_LEAD * say / lead)
    return Shares(shares, [0.0] * taxonomy.depth)


def choose_probe(taxonomy: Taxonomy, trials: Sequence[Trial]) -> int:
    """Returns the position of the leaves' classifier that gets the most held-out photos right."""
    right = np.zeros(len(trials[0].classifiers))
    for trial in trials:
        for position, member in enumerate(trial.classifiers):
            if member.level < taxonomy.depth - 1 or not member.is_probe:
                right[position] = -np.inf
            else:
                paths = classify(taxonomy, member, trial.taught, trial.features)
                right[position] += np.sum(taxonomy.leaf_slots[paths, -1] == trial.slots[:, -1])
    return int(right.argmax())


def classify(taxonomy: Taxonomy, classifier: Linear, taught: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Returns the leaf ids that one of the leaves' classifiers gives by itself."""
    paths = np.flatnonzero(taught)
    return paths[classifier.score(features)[:, taxonomy.leaf_slots[paths, -1]].argmax(axis=1)]


def make_layer(
    taxonomy: Taxonomy,
    classifiers: Sequence[Linear],
    taught: np.ndarray,
    shares: Shares,
    width: int,
    names: Names | None,
) -> Blend:
    """Folds all the classifiers into one kernel, with a column for each path."""
    kernel = np.zeros((width, taxonomy.num_leaves), np.float32)
    bias = np.zeros(taxonomy.num_leaves, np.float32)
    for member, share in zip(classifiers, shares.classifiers, strict=True):
        slots = taxonomy.leaf_slots[:, member.level]
        kernel[member.columns] += share * member.kernel[:, slots]
        bias += share * member.bias[slots]
    # An untaught path scores as the average taught one does, less the penalty.
    kernel[:, ~taught] = kernel[:, taught].mean(axis=1, keepdims=True)
    bias[~taught] = bias[taught].mean() - UNTAUGHT_PENALTY
    weights, named = [kernel, bias, np.array(shares.heads)], []
    if names and not taught.all():
        named = np.flatnonzero(~taught).tolist()
        name_kernel = np.zeros_like(kernel)
        name_kernel[names.columns] = names.kernel
        weights += [name_kernel, names.bias + names.head_starts * taught]
    layer = Blend(taxonomy.leaf_slots.tolist(), named, name="blend")
    layer.build((None, width), [(None, count) for count in taxonomy.slot_counts])
    layer.set_weights(weights)
    return layer


def apply_layer(
    taxonomy: Taxonomy, layer: Blend, features: np.ndarray, heads: Sequence[np.ndarray]
) -> Scores:
    blocks = []
    for rows in np.array_split(
        np.arange(len(features)), 1 + len(features) * taxonomy.num_leaves // FIT_CELLS
    ):
        outputs = layer(features[rows], [table[rows] for table in heads])
        blocks.append([keras.ops.convert_to_numpy(table) for table in outputs])
    tables = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    return dict(zip(taxonomy.level_names, tables, strict=True))


def attach(model: HierarchicalModel, layer: Blend, features: Tensor = None) -> HierarchicalModel:
    """Returns the model with the blend on top, which reads `features` or else the frozen ones."""
    names = model.taxonomy.level_names
    features = model.get_layer(FROZEN_FEATURES).output if features is None else features
    scores = layer(features, [model.output[level] for level in names])
    # Flat, because the coarser scores now follow from the leaves'.
    known = {"taxonomy": model.taxonomy, "flat": True, "options": model.options, "name": model.name}
    known["int8_features"] = model.int8_features
    return HierarchicalModel(model.input, dict(zip(names, scores, strict=True)), **known)


def _along_paths(taxonomy: Taxonomy, level: int, scores: np.ndarray, taught: np.ndarray) -> np.ndarray:
    """Spreads `(n, slots)` scores to `(paths, n)`, with each photo's best at 0 and untaught paths last."""
    table = scores[:, taxonomy.leaf_slots[:, level]].T
    table[~taught] = table[taught].min(axis=0)
    return table - table.max(axis=0)
