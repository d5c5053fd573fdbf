"""The significance tests of Pizarro et al. 2023 (BA-CNN), Tables 8 to 18.

`scores` is always a table with a column per model and a row per run, paired by row; higher is better.
"""

import math

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05


def friedman(scores: pd.DataFrame) -> float:
    """Gives the p-value for "all models rank alike". NaN with fewer than three models or two runs."""
    if scores.shape[1] < 3 or len(scores) < 2:
        return math.nan
    if (scores.nunique(axis=1) == 1).all():
        return 1.0
    return float(stats.friedmanchisquare(*scores.to_numpy().T).pvalue)


def wilcoxon_bonferroni(scores: pd.DataFrame, reference: str) -> dict[str, float]:
    """Gives each other model's two-sided signed-rank p-value against `reference`, corrected, at most 1.

    The factor is the number of all pairs of models, as in the paper, not only of the pairs tested.
    """
    factor = math.comb(scores.shape[1], 2)
    p_values = {}
    for model in scores.columns.drop(reference):
        # Rounded, so that differences which are equal as counts of images also tie as floats.
        differences = np.round((scores[reference] - scores[model]).to_numpy(), 10)
        testable = len(differences) > 1 and differences.any()
        p_values[model] = min(1.0, factor * float(stats.wilcoxon(differences).pvalue)) if testable else 1.0
    return p_values


def count_runs_needed(models: int) -> int:
    """Counts the fewest runs with which one of `models` can be significantly ahead.

    Winning all of n runs gives p = 2 / 2**n before the correction.

    >>> count_runs_needed(5), count_runs_needed(7)
    (9, 10)
    """
    return math.floor(math.log2(2 * math.comb(models, 2) / ALPHA)) + 1


def find_leaders(scores: pd.DataFrame) -> list[str]:
    """Finds the model with the best mean, and those not significantly behind it.

    Empty when the runs separate no models: too few of them, or Friedman's test does not reject.
    """
    if scores.shape[1] < 2 or len(scores) < count_runs_needed(scores.shape[1]) or friedman(scores) >= ALPHA:
        return []
    best = str(scores.mean().idxmax())
    tied = [model for model, p in wilcoxon_bonferroni(scores, best).items() if p >= ALPHA]
    return [best, *tied] if len(tied) < scores.shape[1] - 1 else []
