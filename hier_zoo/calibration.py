"""Confidence that means what it says: a scale per level, and the threshold for each precision."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from hier_zoo.decoding import PathScores, carried_down, row_blocks
from hier_zoo.errors import InputError
from hier_zoo.metrics.score_tables import checked_scores
from hier_zoo.taxonomy import Taxonomy

# One scale per level needs few images, so the fit takes a sample of about this many (image, leaf) pairs.
FIT_CELLS = 5_000_000
FEWEST_FIT_IMAGES = 500
# Among a few confident answers, some run of right ones turns up by chance.
FEWEST_ANSWERS = 20
FEW_IMAGES = 50
# The precisions at which the curve is stored.
PRECISION_GRID = np.concatenate([np.arange(0, 900, 10), np.arange(900, 1000)]) / 1000


@dataclass(frozen=True)
class Calibration:
    """What `fit_calibration` learned from `images` validation images.

    Attributes:
        level_scales: The factor on each level's raw scores (see `hier_zoo.decoding`).
        precisions: Rising precisions that backing off reached on those images.
        thresholds: The lowest threshold that reached each.
    """

    level_scales: tuple[float, ...]
    precisions: tuple[float, ...]
    thresholds: tuple[float, ...]
    images: int

    @property
    def is_rough(self) -> bool:
        return self.images < FEW_IMAGES

    def threshold(self, precision: float) -> float:
        """The probability below which to back off, so that a share `precision` of the answers is right."""
        if not isinstance(precision, Real) or not 0 < precision <= 1:
            raise InputError(f"precision is a share between 0 and 1, such as 0.95, not {precision!r}.")
        if precision > self.precisions[-1]:
            raise InputError(
                f"A precision of {precision:g} is out of reach: the most that this model's {self.images:,} "
                f"validation images support is {np.floor(self.precisions[-1] * 1000) / 1000:g}. "
                "Ask for that or less, or train with more images."
            )
        if self.is_rough:
            warnings.warn(
                f"With only {self.images} validation images, the precision on new ones may be far lower.",
                stacklevel=2,
            )
        return self.thresholds[np.searchsorted(self.precisions, precision)]

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON; `from_dict` reverses it."""
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        scales, precisions, thresholds = (
            tuple(stored[name]) for name in ("level_scales", "precisions", "thresholds")
        )
        return cls(scales, precisions, thresholds, stored["images"])


def fit_calibration(taxonomy: Taxonomy, scores: Any, labels: Any) -> Calibration:
    """Fits a model's raw `scores` to the `labels` of images that it was not trained on."""
    levels = carried_down(taxonomy, checked_scores(taxonomy, scores))
    truth = taxonomy.to_slots(taxonomy.encode(labels))
    if len(truth) != len(levels[0]):
        raise InputError(f"There are {len(truth):,} labels but scores for {len(levels[0]):,} images.")
    labelled = np.flatnonzero((truth >= 0).any(axis=1))
    if not len(labelled):
        raise InputError("Calibration needs validation images with known labels, and there are none.")
    sample = np.random.default_rng(0).permutation(labelled)[
        : max(FEWEST_FIT_IMAGES, FIT_CELLS // taxonomy.num_leaves)
    ]
    scales = _fit_scales(taxonomy, [table[sample].astype(float) for table in levels], truth[sample])
    reach, credit = _graded_answers(taxonomy, levels, truth, scales)
    precisions, thresholds = _precision_curve(reach[labelled], credit[labelled])
    return Calibration(
        tuple(scales.tolist()), tuple(precisions.tolist()), tuple(thresholds.tolist()), len(labelled)
    )


def _fit_scales(taxonomy: Taxonomy, levels: list[np.ndarray], truth: np.ndarray) -> np.ndarray:
    """Maximises the likelihood of the labels; a partial one counts every path that it allows.

    Two priors, which fade as images are added, keep a small or perfectly separated set sane. One
    image's worth of weight goes to a uniformly random label, so confidence stays near n / (n + 1)
    at most. The logarithms of the scales are drawn towards their mean, so no level is switched off.
    """
    from scipy.optimize import minimize  # Slow to import, and not needed to apply a calibration.

    count = len(truth)
    unscaled = PathScores(taxonomy, levels)
    allowed = np.ones((taxonomy.num_leaves, count), bool)
    for slots, true in zip(taxonomy.leaf_slots.T, truth.T, strict=True):
        allowed &= (slots[:, None] == true) | (true < 0)

    def expected_scores(weights: np.ndarray) -> np.ndarray:
        """Per level, the score expected under the paths' weights, averaged over images."""
        sums = zip(unscaled.by_slot(weights), unscaled.levels, strict=True)
        return np.array([np.einsum("sn,sn->", weight, table) for weight, table in sums]) / count

    def log_mass(totals: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean log-sum-exp of the paths' totals, and its gradient in the scales."""
        peak = totals.max(axis=0)
        weights = np.exp(totals - peak)
        mass = weights.sum(axis=0)
        return np.mean(peak + np.log(mass)), expected_scores(weights / mass)

    at_random = expected_scores(np.full(allowed.shape, 1 / taxonomy.num_leaves))
    doubt = 1 / (count + 1)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        scales, spread = np.exp(logs), logs - logs.mean()
        totals = unscaled.scaled_totals(scales)
        every, every_slope = log_mass(totals)
        true, true_slope = log_mass(np.where(allowed, totals, -np.inf))
        loss = every - (1 - doubt) * true - doubt * (scales @ at_random - spread @ spread)
        slope = every_slope - (1 - doubt) * true_slope - doubt * at_random
        return loss, slope * scales + 2 * doubt * spread

    # Start where the best path leads an average one by 3 nats, whatever the units of the scores.
    start = np.log(3 / (-at_random.sum() or 3))
    bounds = [(start - 8, start + 8)] * taxonomy.depth
    fitted = minimize(
        objective, np.full(taxonomy.depth, start), jac=True, bounds=bounds, options={"ftol": 1e-7}
    )
    return np.exp(fitted.x)


def _graded_answers(
    taxonomy: Taxonomy, levels: list[np.ndarray], truth: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per image and level of its best path: the threshold it reaches, and the credit for ending there."""
    blocks = []
    for block in row_blocks(taxonomy, levels):
        paths = PathScores(taxonomy, [table.astype(np.float32) for table in block], scales)
        best = paths.choose("best_path")
        blocks.append((best, paths.reach(best), np.stack(paths.confidences(best), axis=1)))
    slots, reach, confidence = map(np.concatenate, zip(*blocks, strict=True))
    credit = (slots == truth).astype(float)
    above, above_confidence = np.ones((2, len(truth)))
    for level in range(taxonomy.depth):
        # Where the label is silent, full credit would overstate precision: give the model's own odds.
        likely = above * np.minimum(1, confidence[:, level] / above_confidence)
        above = credit[:, level] = np.where(truth[:, level] < 0, likely, credit[:, level])
        above_confidence = confidence[:, level]
    return reach, credit


def _precision_curve(reach: np.ndarray, credit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising precisions, and the lowest threshold that gives each."""
    thresholds, groups = np.unique(reach.ravel(), return_inverse=True)

    def at_or_above(changes: np.ndarray) -> np.ndarray:
        return np.bincount(groups, np.diff(changes, axis=1, prepend=0).ravel())[::-1].cumsum()[::-1]

    # Wilson's lower bound at one standard error: the bare share would fall short on new images half the time.
    answers = at_or_above(np.ones_like(credit))
    right = np.clip(at_or_above(credit), 0, answers)
    spread = np.sqrt(right * (1 - right / np.maximum(answers, 1)) + 0.25)
    precisions = (right + 0.5 - spread) / (answers + 1)
    precisions[answers < min(FEWEST_ANSWERS, answers.max())] = 0
    best_so_far = np.maximum.accumulate(precisions)
    kept = np.unique(np.searchsorted(best_so_far, np.minimum([*PRECISION_GRID, 1], best_so_far[-1])))
    thresholds[0] = 0
    return precisions[kept], thresholds[kept]
