from itertools import product

import numpy as np
import pandas as pd
import pytest

from hier_zoo.metrics import statistics


def one_winner(models, runs=10):
    rng = np.random.default_rng(models)
    scores = pd.DataFrame(rng.uniform(0.80, 0.85, (runs, models)), columns=list("abcdefg")[:models])
    return scores.assign(a=rng.uniform(0.90, 0.95, runs))


@pytest.mark.parametrize(("models", "floor"), [(5, 0.0195), (6, 0.0293), (7, 0.0410)])
def test_published_floors(models, floor):
    p_values = statistics.wilcoxon_bonferroni(one_winner(models), "a")
    assert [round(p, 4) for p in p_values.values()] == [floor] * (models - 1)
    assert statistics.find_leaders(one_winner(models)) == ["a"]


@pytest.mark.parametrize("seed", range(5))
def test_wilcoxon_equals_counting_every_sign_pattern(seed):
    scores = pd.DataFrame(np.random.default_rng(seed).normal([1, 0], 1, (8, 2)), columns=["a", "b"])
    differences = scores["a"] - scores["b"]
    ranks = differences.abs().rank().to_numpy()
    sums = np.abs(np.array(list(product([-1, 1], repeat=8))) @ ranks)
    expected = np.mean(sums >= abs(np.sign(differences) @ ranks))
    assert statistics.wilcoxon_bonferroni(scores, "a")["b"] == pytest.approx(expected)


def test_friedman_of_a_fixed_order():
    # With three models the statistic is 2n, and chi-squared on two degrees has the tail exp(-x/2).
    assert statistics.friedman(pd.DataFrame([[1, 2, 3]] * 6)) == pytest.approx(np.exp(-6))


def test_too_few_runs_or_equal_scores_have_no_leader():
    assert statistics.find_leaders(one_winner(5, runs=8)) == []
    assert statistics.find_leaders(one_winner(5, runs=9)) == ["a"]
    equal = pd.DataFrame(0.5, index=range(10), columns=list("abc"))
    assert statistics.friedman(equal) == 1
    assert statistics.wilcoxon_bonferroni(equal, "a") == {"b": 1, "c": 1}
    assert statistics.find_leaders(equal) == []


def test_a_model_not_significantly_behind_shares_the_lead():
    scores = one_winner(5)
    scores["b"] = scores["a"] + np.resize([0.001, -0.002], 10)
    assert statistics.find_leaders(scores) == ["a", "b"]
