"""How likely each label is to be wrong, by classifiers that never saw its photo.

Labels are taken to go wrong along the tree: one is either right, or drawn at random from the classes
below one of the true class's ancestors. How often each happens, and how far the classifiers can be
trusted, are fitted to the labels by maximum likelihood. Bayes' rule then gives each label's odds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from hier_zoo.auditing.neighbours import SAMPLE_ROWS, split_into_blocks
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.training.pretrained import linear

FOLDS = 5
# The leads, in nats, of a photo's best class over an average one that are tried.
LEADS = np.geomspace(1, 100, 25)
# Imagined photos that keep the rates of a small set sane: wrong ones in all, and right ones.
PRIOR_WRONG = 1
PRIOR_RIGHT = 20
FITTING_ROUNDS = 50
# Log-likelihoods within so many nats are not told apart.
EQUAL_FIT = 2
# Classifiers often overlook a class that few photos taught them. Each photo multiplies that chance by this.
OVERLOOKING = 0.2


@dataclass(frozen=True)
class Verdicts:
    """What the classifiers make of each photo.

    Attributes:
        doubt: The probability that the label is wrong. NaN if no other fold has a photo of its class.
        suggested: The `(n, depth)` slots of the likeliest class that contradicts the label.
    """

    doubt: np.ndarray
    suggested: np.ndarray


def deal_folds(classes: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """Returns the rows of each fold. Groups are dealt class by class, so even a class of two is divided."""
    group_classes = np.full(groups.max() + 1, -1)
    np.maximum.at(group_classes, groups, classes)
    lots = np.random.default_rng(0).random(len(group_classes))
    turns = np.argsort(np.lexsort((lots, group_classes)))
    return [np.flatnonzero(turns[groups] % FOLDS == fold) for fold in range(min(FOLDS, len(turns)))]


def judge_labels(
    taxonomy: Taxonomy,
    features: np.ndarray,
    slots: np.ndarray,
    classes: linear.Classes,
    folds: Sequence[np.ndarray],
) -> Verdicts:
    """Judges each fold's labels by the others'. `classes` are those of the finest level."""
    count, reaches = len(slots), taxonomy.depth + 1
    masses = np.zeros((len(LEADS), count, reaches), np.float32)
    sizes = np.zeros((count, reaches))
    teacher_counts = np.zeros(count)
    suggested = slots.copy()
    for fold in folds:
        teachers = np.setdiff1d(np.flatnonzero(classes.of_rows >= 0), fold)
        taught, firsts, class_sizes = np.unique(
            classes.of_rows[teachers], return_index=True, return_counts=True
        )
        class_labels = slots[teachers[firsts]]
        numbers, first_slots = np.unique(classes.of_slots, return_index=True)
        score = _fit_scorer(taxonomy, features, slots, teachers, first_slots[np.isin(numbers, taught)])
        for rows in split_into_blocks(fold, taxonomy.num_leaves * reaches):
            scores = score(features[rows])
            relatives = _mark_relatives(slots[rows], class_labels)
            sizes[rows] = relatives.sum(axis=2)
            teacher_counts[rows] = relatives[:, -1] @ class_sizes
            suggested[rows] = class_labels[np.where(relatives[:, -1], -np.inf, scores).argmax(axis=1)]
            for number, lead in enumerate(LEADS.astype(np.float32)):
                masses[number, rows] = np.einsum("nrc,nc->nr", relatives, softmax(lead * scores, axis=1))
    is_judged = (teacher_counts > 0) & (slots >= 0).any(axis=1)
    doubt = np.full(count, np.nan)
    if is_judged.any():
        doubt[is_judged] = _compute_doubt(masses[:, is_judged], sizes[is_judged], teacher_counts[is_judged])
    return Verdicts(doubt, suggested)


def _fit_scorer(
    taxonomy: Taxonomy, features: np.ndarray, slots: np.ndarray, teachers: np.ndarray, columns: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Fits the linear classifiers to the rows `teachers`, and returns a function from features to scores.

    It scores the finest level's slots `columns` by the classifiers' mean, with each scaled to a lead of 1.
    """
    known_slots = np.full_like(slots, -1)
    known_slots[teachers] = slots[teachers]
    whole, finest = slice(0, features.shape[1]), taxonomy.depth - 1
    classifiers = linear.fit_classifiers(taxonomy, features, known_slots, [whole], [finest], balanced=True)
    sample = features[:: 1 + len(features) // SAMPLE_ROWS]
    leads = [linear.measure_lead(classifier.score(sample)[:, columns]) for classifier in classifiers]

    def score(block: np.ndarray) -> np.ndarray:
        scaled = [classifier.score(block) / lead for classifier, lead in zip(classifiers, leads, strict=True)]
        return np.mean(scaled, axis=0)[:, columns]

    return score


def _mark_relatives(labels: np.ndarray, class_labels: np.ndarray) -> np.ndarray:
    """Marks, as `(n, depth + 1, classes)`, the classes below each node from the root down to the label."""
    depth = labels.shape[1]
    relatives = np.ones((len(labels), depth + 1, len(class_labels)), bool)
    for level in range(depth):
        own = labels[:, level, None]
        relatives[:, level + 1] = np.where(own < 0, relatives[:, level], own == class_labels[:, level])
    # A class with several parents is listed under one of them only, but is below them all.
    return np.logical_or.accumulate(relatives[:, ::-1], axis=1)[:, ::-1]


def _compute_doubt(masses: np.ndarray, sizes: np.ndarray, teacher_counts: np.ndarray) -> np.ndarray:
    """Returns the probability that each label is wrong.

    Args:
        masses: `(leads, n, depth + 1)`: the probability that the true class is below each of the
            label's ancestors, and last below the label itself.
        sizes: `(n, depth + 1)`: how many classes are below each.
        teacher_counts: How many photos taught the classifiers each label's class.
    """
    chance_of_label = sizes[:, -1:] / sizes
    # An overlooked class loses its photos to its relatives, just as wrong labels do.
    overlooking = OVERLOOKING**teacher_counts
    best_fit = -np.inf
    for mass in masses:
        likelihoods = mass * chance_of_label
        overlooked = overlooking * likelihoods[:, :-1].mean(axis=1)
        likelihoods[:, -1] = (1 - overlooking) * likelihoods[:, -1] + overlooked
        rates, fit = _fit_rates(likelihoods)
        best_fit = max(best_fit, fit)
        # Where classes are well apart, hesitant classifiers explain the labels as well as errors do.
        # So the largest lead wins among those that fit about equally.
        if fit > best_fit - EQUAL_FIT:
            # A label that was drawn at random may still have hit the true class.
            lucky = mass[:, -1] * (chance_of_label[:, :-1] @ rates[:-1])
            right = lucky + likelihoods[:, -1] * rates[-1]
            doubt = 1 - right / (likelihoods @ rates)
    return np.clip(doubt, 0, 1)


def _fit_rates(likelihoods: np.ndarray) -> tuple[np.ndarray, float]:
    """Fits the shares of a mixture by expectation-maximisation. Also returns its log-posterior."""
    depth = likelihoods.shape[1] - 1
    prior = np.array([PRIOR_WRONG / depth] * depth + [PRIOR_RIGHT])
    rates = prior / prior.sum()
    for _ in range(FITTING_ROUNDS):
        counts = prior + rates * (likelihoods.T @ (1 / (likelihoods @ rates)))
        rates = counts / counts.sum()
    return rates, float(np.log(likelihoods @ rates).sum() + prior @ np.log(rates))
