"""Scoring predictions against the truth. docs/metrics.md defines every metric."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, harmonic_mean
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, require_known
from hier_zoo.metrics.counts import CONVENTIONS, example_counts, is_edge, ratio, sole_parent, summarise
from hier_zoo.metrics.score_tables import argmax_slots, checked_scores, holds_scores
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import join_path

TOP_K = (1, 2, 5)
# Small enough for a block's temporary arrays to stay in the processor's cache.
BLOCK_ROWS = 1 << 14


def score(taxonomy: Taxonomy, truth: Any, prediction: Any, convention: str = "pooled") -> dict[str, float]:
    """Scores `prediction` against `truth`, and returns every metric by name.

    Truth and prediction are leaf ids, `(n, depth)` class ids, names, name paths, or a table with a
    column per level such as `predict` returns. A prediction may also be scores per level: each
    level's argmax is scored, and top-k accuracies are added. `convention` picks the hierarchical
    precision, recall and F1: `"pooled"` (BA-CNN, HiClass) or `"per_image"` (HT-CapsNet).

    >>> taxonomy = Taxonomy.from_paths([("pet", "cat"), ("pet", "dog"), ("wild", "fox")])
    >>> metrics = score(taxonomy, ["cat", "fox"], ["dog", "fox"])
    >>> metrics["exact_match"], metrics["h_f1"]
    (0.5, 0.75)
    """
    require_known("convention", convention, CONVENTIONS)
    true_ids, predicted_ids, levels = _encode(taxonomy, truth, prediction)
    totals: dict[str, Any] = defaultdict(float)
    for start in range(0, len(true_ids), BLOCK_ROWS):
        true = np.asfortranarray(true_ids[start : start + BLOCK_ROWS])
        predicted = np.asfortranarray(predicted_ids[start : start + BLOCK_ROWS])
        counts = example_counts(taxonomy, taxonomy.to_slots(true), predicted, conventions=[convention])
        depth, wrong, severity = judge_answers(taxonomy, true, predicted)
        counts |= {"depth": depth, "wrong": wrong, "severity": severity}
        counts["given"] = (depth > 0) & (counts["labelled"] > 0)
        counts["at_leaf"] = taxonomy.to_slots(predicted)[:, -1] >= 0
        for name, values in counts.items():
            totals[name] += values.sum()
    metrics = summarise(taxonomy, totals, convention)
    for level, name in enumerate(taxonomy.level_names):
        images, right = _count_by_class(taxonomy, level, true_ids, predicted_ids)
        recalls = ratio(right, images)
        metrics[f"macro_accuracy_{name}"] = ratio(recalls.sum(), np.count_nonzero(images))
    metrics["mistake_severity"] = ratio(totals["severity"], totals["wrong"])
    metrics["answer_precision"] = ratio(totals["given"] - totals["wrong"], totals["given"])
    metrics["answer_depth"] = totals["depth"] / len(true_ids)
    metrics["answered_at_leaf"] = totals["at_leaf"] / len(true_ids)
    if levels:
        metrics |= _score_top_k(taxonomy, true_ids, levels)
    return {name: float(value) for name, value in metrics.items()}


def judge_answers(
    taxonomy: Taxonomy, true_ids: np.ndarray, predicted_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives, per image, the depth of its answer, whether that is wrong, and by how many levels.

    The answer is the deepest predicted class. It is right if it lies on the true path, as far as
    that is known. The severity of a wrong one is the number of true classes below the deepest that
    it shares: in an even tree, the height of the lowest common ancestor.
    """
    count = len(true_ids)
    depth, missed = np.zeros((2, count), np.int8)
    answered, compared, wrong, met = np.zeros((4, count), bool)
    for level in reversed(range(taxonomy.depth)):
        true, guess = true_ids[:, level], predicted_ids[:, level]
        if level == taxonomy.depth - 1:
            node = guess
        else:
            # Above an answer, its own parent replaces a prediction that does not lead to it.
            keep = ~answered | is_edge(taxonomy, level + 1, guess, node)
            node = guess if keep.all() else np.where(keep, guess, sole_parent(taxonomy, level + 1, node))
        known = true >= 0
        comparable = known & (node >= 0)
        answered |= node >= 0
        wrong |= comparable & ~compared & (node != true)  # The deepest comparable level decides.
        compared |= comparable
        met |= comparable & (node == true)
        depth += answered
        missed += known & ~met
    return depth, wrong, missed * wrong


def per_class(taxonomy: Taxonomy, truth: Any, prediction: Any) -> pd.DataFrame:
    """Gives a row per class: level, class, path, images, predicted, right, precision, recall and f1.

    Takes what `score` takes. A ratio with nothing to divide, such as the recall of a class
    without images, is NaN.
    """
    true_ids, predicted_ids, _ = _encode(taxonomy, truth, prediction)
    scored = taxonomy.to_slots(true_ids) >= 0
    frames = []
    for level, (name, classes) in enumerate(taxonomy.classes.items()):
        images, right = _count_by_class(taxonomy, level, true_ids, predicted_ids)
        guesses = predicted_ids[scored[:, level], level]
        predicted = np.bincount(guesses[guesses >= 0], minlength=len(classes))
        columns = {"class": classes, "path": class_paths(taxonomy, level), "images": images}
        frames.append(pd.DataFrame({"level": name, **columns, "predicted": predicted, "right": right}))
    table = pd.concat(frames, ignore_index=True)
    return table.assign(
        precision=table["right"] / table["predicted"],
        recall=table["right"] / table["images"],
        f1=2 * table["right"] / (table["images"] + table["predicted"]),
    )


def class_paths(taxonomy: Taxonomy, level: int) -> list[str]:
    """Writes each class of a level as `a > b > c`; a class with several parents by its first path."""
    ids, first_leaves = np.unique(taxonomy.leaf_paths[:, level], return_index=True)
    return [join_path(taxonomy.leaves[leaf][: level + 1]) for leaf in first_leaves[ids >= 0]]


def correctness_by_depth(taxonomy: Taxonomy, truth: Any, prediction: Any) -> pd.DataFrame:
    """Counts labelled images by the depth of their answer (0 is none): level, answers, share, precision."""
    true_ids, predicted_ids, _ = _encode(taxonomy, truth, prediction)
    labelled = (true_ids >= 0).any(axis=1)
    depth, wrong, _ = judge_answers(taxonomy, true_ids[labelled], predicted_ids[labelled])
    answers = pd.Series(np.bincount(depth, minlength=taxonomy.depth + 1))
    right = np.bincount(depth[~wrong], minlength=taxonomy.depth + 1)
    columns = {"level": ["", *taxonomy.level_names], "answers": answers, "share": answers / len(depth)}
    return pd.DataFrame({**columns, "precision": (right / answers)[1:]}).rename_axis("depth")


def calibration_error(confidence: Any, correct: Any, bins: int = 15) -> float:
    """Computes the expected calibration error (Guo et al. 2017): the mean gap of confidence and accuracy.

    Answers are grouped into `bins` of equal width, and each bin counts by its number of answers.

    >>> calibration_error([0.75, 0.75, 0.75, 0.75], [True, True, False, False])
    0.25
    """
    table = reliability(confidence, correct, bins)
    return float(np.average((table["confidence"] - table["accuracy"]).abs(), weights=table["answers"]))


def reliability(confidence: Any, correct: Any, bins: int = 15) -> pd.DataFrame:
    """Gives a row per bin that holds answers: their mean confidence, accuracy and number."""
    confidence, correct = np.asarray(confidence, float), np.asarray(correct, float)
    if confidence.ndim != 1 or confidence.shape != correct.shape or not len(correct):
        raise InputError(
            f"Pass one confidence and one outcome per answer, not {confidence.shape} and {correct.shape}."
        )
    if not np.all((confidence >= 0) & (confidence <= 1 + 1e-5)):
        raise InputError("Confidences must be probabilities, between 0 and 1.")
    bin_numbers = np.ceil(confidence * bins).clip(1, bins)
    groups = pd.DataFrame({"confidence": confidence, "accuracy": correct}).groupby(bin_numbers)
    return groups.mean().assign(answers=groups.size()).reset_index(drop=True)


def mean_average_precision(taxonomy: Taxonomy, truth: Any, scores: Any) -> dict[str, float]:
    """Computes `map_<level>`, `harmonic_map` and `arithmetic_map` from scores that compare across images.

    A level's value is the mean one-against-rest average precision of its classes that have images.
    """
    from sklearn.metrics import average_precision_score  # Takes most of a second to import.

    levels = checked_scores(taxonomy, scores)
    true_ids, _, _ = _encode(taxonomy, truth, levels)
    slots = taxonomy.to_slots(true_ids)
    by_level = {}
    for name, ids, true, table in zip(taxonomy.level_names, true_ids.T, slots.T, levels, strict=True):
        known = true >= 0
        present = np.unique(ids[ids >= 0])
        if len(present):
            precisions = [average_precision_score(true[known] == at, table[known, at]) for at in present]
            by_level[f"map_{name}"] = float(np.mean(precisions))
    return by_level | _average_levels("map", list(by_level.values()))


def _encode(
    taxonomy: Taxonomy, truth: Any, prediction: Any
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Gives true ids, predicted ids, and the scores that those were read from, if any."""
    true_ids, levels = taxonomy.encode(truth), []
    if holds_scores(prediction):
        levels = checked_scores(taxonomy, prediction)
        predicted_ids = taxonomy.to_ids(argmax_slots(taxonomy, levels))
    else:
        predicted_ids = taxonomy.encode(prediction, paths_only=False)
    if len(true_ids) != len(predicted_ids):
        raise InputError(f"There are {len(true_ids):,} labels but {len(predicted_ids):,} predictions.")
    if not len(true_ids) or true_ids.max() < 0:
        raise InputError("There is nothing to score: no image has a known label.")
    return true_ids, predicted_ids, levels


def _count_by_class(
    taxonomy: Taxonomy, level: int, true_ids: np.ndarray, predicted_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Counts, per class of a level, its images and how many of them were recognised."""
    true = true_ids[:, level]
    # One pass counts both: each class, and -1 before them, has a cell for wrong and one for right.
    cells = 2 * (true + 1) + (true == predicted_ids[:, level])
    table = np.bincount(cells, minlength=2 * taxonomy.class_counts[level] + 2).reshape(-1, 2)[1:]
    return table.sum(axis=1), table[:, 1]


def _score_top_k(taxonomy: Taxonomy, true_ids: np.ndarray, levels: list[np.ndarray]) -> dict[str, float]:
    ranks = {}
    for name, true, table in zip(taxonomy.level_names, true_ids.T, levels, strict=True):
        own = np.take_along_axis(table, true[:, None], axis=1)
        # Ties go to the lower id, as in argmax.
        ahead = (table > own) | ((table == own) & (np.arange(table.shape[1]) < true[:, None]))
        if true.max() >= 0:
            ranks[name] = np.count_nonzero(ahead, axis=1)[true >= 0]
    metrics: dict[str, float] = {}
    for k in TOP_K:
        by_level = {f"top{k}_accuracy_{name}": float(np.mean(rank < k)) for name, rank in ranks.items()}
        if k > 1:
            metrics |= by_level
        metrics |= _average_levels(f"accuracy_top{k}", list(by_level.values()))
    return metrics


def _average_levels(name: str, values: Sequence[float]) -> dict[str, float]:
    return {f"harmonic_{name}": float(harmonic_mean(values)), f"arithmetic_{name}": fmean(values)}
