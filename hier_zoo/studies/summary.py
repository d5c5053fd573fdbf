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
    """A line per row and metric: published, published_spread, ours, spread, n, gap and bold.

    A spread is the sample standard deviation over runs.
    """
    if study.baseline:
        results = pd.concat([results, _changes(study, results)])
    ours = results.groupby([*ROW, "metric"], sort=False)["value"].agg(ours="mean", spread="std", n="count")
    theirs = reference.published(study).set_index([*ROW, "metric"])
    summary = ours.join(theirs.set_axis(["published", "published_spread"], axis=1)).reset_index()
    leading = set()
    for bt_strategy, metric, scores in paired_scores(results) if study.tested else ():
        leading |= {
            (model, "" if model == FLAT else bt_strategy, metric) for model in statistics.leaders(scores)
        }
    cells = summary[["model", "bt_strategy", "metric"]].itertuples(index=False, name=None)
    summary = summary.assign(
        gap=summary["ours"] - summary["published"], bold=[cell in leading for cell in cells]
    )
    return summary[[*ROW, "metric", "published", "published_spread", "ours", "spread", "n", "gap", "bold"]]


def _changes(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """Each figure's percent change from the baseline's, under the metric that follows it in the table."""
    pairing = ["variant", "seed", "metric"]
    is_baseline = results["model"] == study.baseline
    plain = results[is_baseline].set_index(pairing)["value"].rename("plain")
    paired = results[~is_baseline].join(plain, on=pairing, how="inner")
    names = list(study.metrics)
    change_of = dict(zip(names[::2], names[1::2], strict=True))
    return paired.assign(
        metric=paired["metric"].map(change_of), value=100 * (paired["value"] / paired["plain"] - 1)
    )


def paired_scores(results: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """For each BT setting and metric, a column per model and a row per seed that all of them have.

    As in the paper, the flat model joins both settings, and only for leaf accuracy.
    """
    for bt_strategy in ("true", "false"):
        in_block = results["bt_strategy"] == bt_strategy
        for metric in SCORES if in_block.any() else ():
            joins = (results["model"] == FLAT) & (metric == "accuracy_level3")
            chosen = results[(in_block | joins) & (results["metric"] == metric)]
            scores = chosen.pivot(index="seed", columns="model", values="value").dropna()
            yield bt_strategy, metric, scores[list(dict.fromkeys(chosen["model"]))]


def p_values(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """Friedman's test of each block, and Wilcoxon's against the proposed model and against the best."""
    dataset, found = results["dataset"].iloc[0], []
    for bt_strategy, metric, scores in paired_scores(results):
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
    theirs = reference.published_p_values(study).set_index(keys)["p_value"].rename("published")
    return pd.DataFrame(found).dropna(subset="ours").join(theirs, on=keys)
