"""From the results of runs under one set of conditions to figures beside the published ones."""

from collections.abc import Iterator

import pandas as pd

from hier_zoo.metrics import statistics
from hier_zoo.studies import reference
from hier_zoo.studies.ba_cnn import SCORES
from hier_zoo.studies.results import ROW
from hier_zoo.studies.study import Study

FLAT = "Flat CNN"


def summarise(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """Gives a line per row and metric: published, published_spread, ours, spread, n, gap and bold.

    A spread is the sample standard deviation over runs.
    """
    if study.baseline:
        results = pd.concat([results, _compute_changes(study, results)])
    keys = [*ROW, "metric"]
    ours = results.groupby(keys, sort=False)["value"].agg(ours="mean", spread="std", n="count")
    theirs = reference.read_published(study).set_index(keys)
    theirs = theirs.rename(columns={"value": "published", "spread": "published_spread"})
    summary = ours.join(theirs).reset_index()
    summary["gap"] = summary["ours"] - summary["published"]
    summary["bold"] = False
    for bt_strategy, metric, scores in pair_scores(results) if study.tested else ():
        in_block = summary["bt_strategy"].isin([bt_strategy, ""]) & (summary["metric"] == metric)
        summary["bold"] |= in_block & summary["model"].isin(statistics.find_leaders(scores))
    return summary[[*keys, "published", "published_spread", "ours", "spread", "n", "gap", "bold"]]


def _compute_changes(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """Gives each figure's percent change from the baseline's, under the table's next metric."""
    pairing = ["variant", "seed", "metric"]
    is_baseline = results["model"] == study.baseline
    plain = results[is_baseline].set_index(pairing)["value"].rename("plain")
    paired = results[~is_baseline].join(plain, on=pairing, how="inner")
    names = list(study.metrics)
    change_of = dict(zip(names[::2], names[1::2], strict=True))
    percent = 100 * (paired["value"] / paired["plain"] - 1)
    return paired.assign(metric=paired["metric"].map(change_of), value=percent)


def pair_scores(results: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yields each BT setting and metric, with a column per model and a row per seed that all have.

    As in the paper, the flat model joins both settings, and only for leaf accuracy.
    """
    for bt_strategy in ("true", "false"):
        in_block = results["bt_strategy"] == bt_strategy
        if not in_block.any():
            continue
        for metric in SCORES:
            joins = (results["model"] == FLAT) & (metric == "accuracy_level3")
            chosen = results[(in_block | joins) & (results["metric"] == metric)]
            scores = chosen.pivot(index="seed", columns="model", values="value").dropna()
            yield bt_strategy, metric, scores[list(dict.fromkeys(chosen["model"]))]


def compute_p_values(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """Runs Friedman's test on each block, and Wilcoxon's against the proposed model and the best."""
    dataset, found = results["dataset"].iloc[0], []
    for bt_strategy, metric, scores in pair_scores(results):
        if min(scores.shape) < 2:
            continue
        block = {"bt_strategy": bt_strategy, "metric": metric, "n": len(scores), "models": scores.shape[1]}
        tests = [("friedman", "", "", statistics.friedman(scores))]
        proposed = [model for model in ("BA-CNN*", "BA-CNN") if model in scores][:1]
        for leader in dict.fromkeys([*proposed, str(scores.mean().idxmax())]):
            against = statistics.wilcoxon_bonferroni(scores, leader)
            tests += [("wilcoxon", leader, model, p) for model, p in against.items()]
        found += [
            {"dataset": dataset, "test": test, "reference_model": leader, "model": model, **block, "ours": p}
            for test, leader, model, p in tests
        ]
    if not found:
        return pd.DataFrame()
    keys = ["dataset", "test", "bt_strategy", "reference_model", "model", "metric"]
    theirs = reference.read_p_values(study).set_index(keys)["p_value"].rename("published")
    return pd.DataFrame(found).dropna(subset="ours").join(theirs, on=keys)
