"""Confidence that means what it says: a scale per level, and the threshold for each precision."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol, Self

import numpy as np

from hier_zoo.decoding import BLOCK_CELLS, Answers, Decoder, read_slot_scores
from hier_zoo.errors import InputError
from hier_zoo.taxonomy import Taxonomy

# One scale per level needs few images, so the fit takes a sample of about this many (image, leaf) pairs.
FIT_CELLS = 5_000_000
FEWEST_FIT_IMAGES = 500
# Among a few confident answers, some run of right ones turns up by chance.
FEWEST_ANSWERS = 20
FEW_IMAGES = 50
# The precisions at which the curve is stored.
PRECISION_GRID = np.concatenate([np.arange(0, 900, 10), np.arange(900, 1000)]) / 1000
SHARPENING_FACTORS = (1.0, 1.25, 1.6, 2.0, 2.5, 3.2)
_SEQUENCES = ("level_scales", "precisions", "thresholds")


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

    @property
    def highest_precision(self) -> float:
        """The most that can be asked for, rounded down to three decimals."""
        return math.floor(self.precisions[-1] * 1000) / 1000

    def threshold(self, precision: float) -> float:
        """Gives the probability below which to back off, for a share `precision` of right answers."""
        if not isinstance(precision, Real) or not 0 < precision <= 1:
            raise InputError(f"precision is a share between 0 and 1, such as 0.95, not {precision!r}.")
        if precision > self.precisions[-1]:
            raise InputError(
                f"A precision of {precision:g} is out of reach: the most that this model's {self.images:,} "
                f"validation images support is {self.highest_precision:g}. "
                "Ask for that or less, or train with more images."
            )
        return self.thresholds[np.searchsorted(self.precisions, precision)]

    def to_dict(self) -> dict[str, Any]:
        """Gives plain data for JSON; `from_dict` reverses it."""
        return {name: list(getattr(self, name)) for name in _SEQUENCES} | {"images": self.images}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{name: tuple(stored[name]) for name in _SEQUENCES}, images=stored["images"])


class Scorer(Protocol):
    """What must be known of a model to read its raw scores. `flat` models train their leaves only."""

    taxonomy: Taxonomy
    calibration: Calibration | None
    flat: bool


def build_decoder(
    model: Scorer, method: str = "best_path", precision: float | None = None, within: Any = None
) -> Decoder:
    """Builds the decoder of a model's raw scores. The options are those of `hier_zoo.predict`.

    Predictions, metrics, the report, the figures and exported models all take their answers from it.
    """
    taxonomy, calibration = model.taxonomy, model.calibration
    threshold = None
    if precision is not None:
        if method != "best_path" or within is not None:
            raise InputError(
                "precision was fitted for method='best_path' over the whole tree, without within."
            )
        if calibration is None:
            raise InputError(
                "precision needs a calibrated model. hier_zoo.train calibrates whenever it has validation "
                "images; after plain fit, call hier_zoo.calibrate(model, images, labels) on held-out ones."
            )
        threshold = calibration.threshold(precision)
        if calibration.is_rough:
            message = (
                f"With only {calibration.images} validation images, new ones may get far less precision."
            )
            warnings.warn(message, stacklevel=2)
    if calibration is not None:
        scales = calibration.level_scales
    elif model.flat:  # Its coarser scores repeat those of the leaves, which would then count several times.
        scales = (0.0,) * (taxonomy.depth - 1) + (1.0,)
    else:
        scales = (1.0,) * taxonomy.depth
    return Decoder(taxonomy, scales, method, threshold, within)


def fit_calibration(taxonomy: Taxonomy, scores: Any, labels: Any, sharpens: bool = False) -> Calibration:
    """Fits a model's raw `scores` to the `labels` of images that it was not trained on.

    `sharpens` is for a model whose rare mistakes are very confident, as a blend's are. By likelihood
    alone, those few would make all its other answers timid.
    """
    levels = read_slot_scores(taxonomy, scores)
    truth = taxonomy.to_slots(taxonomy.encode(labels))
    if len(truth) != len(levels[0]):
        raise InputError(f"There are {len(truth):,} labels but scores for {len(levels[0]):,} images.")
    labelled = np.flatnonzero((truth >= 0).any(axis=1))
    if not len(labelled):
        raise InputError("Calibration needs validation images with known labels, and there are none.")
    sample_size = max(FEWEST_FIT_IMAGES, FIT_CELLS // taxonomy.num_leaves)
    sample = np.random.default_rng(0).permutation(labelled)[:sample_size]
    paths = taxonomy.leaf_slots
    tables = np.stack([table[sample].T[slots] for table, slots in zip(levels, paths.T, strict=True)])
    scales = tuple(fit_scales(tables, allow_paths(paths, truth[sample])).tolist())
    if sharpens:
        scales = _sharpen(taxonomy, scales, [table[sample] for table in levels], truth[sample])
    answers = Decoder(taxonomy, scales).answer_all(levels)
    credit = _credit_answers(answers, truth)
    precisions, thresholds = _trace_precision_curve(answers.reach[labelled], credit[labelled])
    return Calibration(scales, tuple(precisions.tolist()), tuple(thresholds.tolist()), len(labelled))


def allow_paths(paths: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Marks, as `(paths, n)`, the paths that agree with each label as far as it goes."""
    allowed = np.ones((len(paths), len(truth)), bool)
    for slots, true in zip(paths.T, truth.T, strict=True):
        allowed &= (slots[:, None] == true) | (true < 0)
    return allowed


def fit_scales(tables: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Finds the factors on `(tables, paths, n)` scores whose sum makes the `allowed` paths likeliest.

    Two priors, which fade as images are added, keep a small or perfectly separated set sane. One
    image's worth of weight goes to a uniformly random label, so confidence stays near n / (n + 1)
    at most. The logarithms of the scales are drawn towards their mean, so no table is switched off.
    """
    from scipy.optimize import minimize  # Slow to import, and not needed to apply a calibration.

    count = allowed.shape[1]
    blocks = _cut_into_blocks(tables, allowed)
    at_random = np.sum([block.sum(axis=(1, 2), dtype=float) for block, _ in blocks], axis=0) / allowed.size
    doubt = 1 / (count + 1)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        scales, spread = np.exp(logs), logs - logs.mean()
        loss = -doubt * (scales @ at_random - spread @ spread)
        slope = -doubt * at_random
        for block, is_allowed in blocks:
            # By `einsum`: BLAS would wake its threads for each of these small products.
            widened = block.astype(float)
            totals = np.einsum("t,tnp->np", scales, widened)
            every, every_shares = _measure_mass(totals)
            true, true_shares = _measure_mass(np.where(is_allowed, totals, -np.inf))
            loss += (every - (1 - doubt) * true) / count
            slope += np.einsum("tnp,np->t", widened, every_shares - (1 - doubt) * true_shares) / count
        return loss, slope * scales + 2 * doubt * spread

    # Start where the best path leads an average one by 3 nats, whatever the units of the scores.
    start = np.full(len(tables), np.log(3 / (-at_random.sum() or 3)))
    bounds = list(zip(start - 8, start + 8, strict=True))
    return np.exp(minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x)


def _sharpen(
    taxonomy: Taxonomy, scales: tuple[float, ...], levels: list[np.ndarray], truth: np.ndarray
) -> tuple[float, ...]:
    """Multiplies the scales by the factor that gives the leaves' confidences the best Brier score."""

    def measure_error(candidate: tuple[float, ...]) -> float:
        confidence, is_right = Decoder(taxonomy, candidate).answer_all(levels).judge_leaves(truth)
        # As in `fit_scales`, n right answers support a confidence of n / (n + 1) at most.
        targets = is_right * len(is_right) / (len(is_right) + 1)
        return float(np.sum((confidence - targets) ** 2))

    candidates = [tuple(factor * scale for scale in scales) for factor in SHARPENING_FACTORS]
    return min(candidates, key=measure_error)


def _cut_into_blocks(tables: np.ndarray, allowed: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Gives a few images at a time: `(tables, n, paths)` scores whose best is 0, and their allowed paths.

    Only one block is ever widened to float64. All of them would take a gigabyte at 10,000 leaves.
    """
    size = max(1, BLOCK_CELLS // (len(tables) * len(allowed)))
    blocks = []
    for start in range(0, allowed.shape[1], size):
        images = slice(start, start + size)
        block = tables[:, :, images].transpose(0, 2, 1).copy()
        blocks.append((block - block.max(axis=2, keepdims=True), allowed[:, images].T.copy()))
    return blocks


def _measure_mass(totals: np.ndarray) -> tuple[float, np.ndarray]:
    """Gives the log-sum-exp of each image's `(n, paths)` totals, summed over images, and its gradient."""
    peak = totals.max(axis=1, keepdims=True)
    weights = np.exp(totals - peak)
    mass = weights.sum(axis=1, keepdims=True)
    return float(np.sum(peak + np.log(mass))), weights / mass


def _credit_answers(answers: Answers, truth: np.ndarray) -> np.ndarray:
    """Gives the `(n, depth)` credit, from 0 to 1, for ending each answer at each level."""
    credit = (answers.slots == truth).astype(float)
    parent_credit = parent_confidence = np.ones(len(truth))
    for level, confidence in enumerate(answers.confidence.T):
        # Where the label is silent, full credit would overstate precision: give the model's own odds.
        odds = parent_credit * np.minimum(1, confidence / parent_confidence)
        credit[:, level] = np.where(truth[:, level] < 0, odds, credit[:, level])
        parent_credit, parent_confidence = credit[:, level], confidence
    return credit


def _trace_precision_curve(reach: np.ndarray, credit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives rising precisions, and the lowest threshold that reaches each."""
    thresholds, groups = np.unique(reach.ravel(), return_inverse=True)

    def sum_by_threshold(values: np.ndarray) -> np.ndarray:
        """Adds up, for each threshold, the value at the level where each answer then ends."""
        steps = np.diff(values, axis=1, prepend=0)
        steps_by_threshold = np.bincount(groups, steps.ravel())
        return steps_by_threshold[::-1].cumsum()[::-1]

    answers = sum_by_threshold(np.ones_like(credit))
    right = np.clip(sum_by_threshold(credit), 0, answers)
    # Wilson's lower bound at one standard error: the bare share would fall short on new images half the time.
    spread = np.sqrt(right * (1 - right / np.maximum(answers, 1)) + 0.25)
    precisions = (right + 0.5 - spread) / (answers + 1)
    precisions[answers < min(FEWEST_ANSWERS, answers.max())] = 0
    best_so_far = np.maximum.accumulate(precisions)
    reachable = np.minimum([*PRECISION_GRID, 1], best_so_far[-1])
    kept = np.unique(np.searchsorted(best_so_far, reachable))
    thresholds[0] = 0
    return precisions[kept], thresholds[kept]
