"""The published figures, and the ones among them that cannot be right."""

from pathlib import Path
from statistics import fmean, harmonic_mean

import pandas as pd

from hier_zoo.studies.results import ROW
from hier_zoo.studies.study import Study

FOLDER = Path(__file__).parent / "published"
# Percentages are printed with two decimals, so figures derived from them agree only this closely.
ROUNDING = 0.02


def _read_file(name: str) -> pd.DataFrame:
    frame = pd.read_csv(FOLDER / f"{name}.csv", dtype={"bt_strategy": str})
    return frame.fillna({"bt_strategy": "", "reference_model": "", "model": ""})


def read_published(study: Study) -> pd.DataFrame:
    """Reads a study's published figures, as the columns of `ROW`, metric, value and spread."""
    columns = [*ROW, "metric", "value", "spread"]
    if study.folds:  # The paper gives only the winners of its search.
        return pd.DataFrame(columns=columns).astype({"value": float, "spread": float})
    frame = _read_file(study.name)
    if study.paper == "ht_capsnet":
        for column, prefix in (("num_levels", "levels="), ("routing_iterations", "R=")):
            if column in frame:
                frame = frame.assign(model="HT-CapsNet", variant=prefix + frame[column].astype(str))
        frame = frame.melt([name for name in ROW if name in frame], list(study.metrics), var_name="metric")
    frame.loc[frame["metric"] == "flops", "value"] *= 100  # The paper misprints their unit.
    frame = frame.reindex(columns=columns).dropna(subset="value")
    return frame.astype(dict.fromkeys(ROW, object)).fillna(dict.fromkeys(ROW, ""))


def read_p_values(study: Study) -> pd.DataFrame:
    backbone = "Base-B" if study.rows[0].options.get("backbone") == "base_b" else "Base-C"
    p_values = _read_file("ba_cnn_pvalues")
    return p_values[p_values["backbone"] == backbone]


def find_objections(figures: dict[str, float]) -> list[str]:
    """Says why a published row contradicts itself, if it does."""
    if "exact_match" in figures:
        return _check_scores(figures)
    if "latency_ms" in figures:
        return _check_timings(figures)
    return []


def _check_scores(row: dict[str, float]) -> list[str]:
    levels = [row[f"accuracy_level{level}"] for level in (1, 2, 3)]
    mean = fmean(levels)
    harmonic = harmonic_mean(levels)
    precision, recall, f1 = row["h_precision"], row["h_recall"], row["h_f1"]
    flat = "consistency" not in row
    # Only an inconsistent prediction gains ancestors, which raise its recall by at most two levels of three.
    most_recall = mean + (100 - row.get("consistency", 100)) * 2 / 3
    checks = {
        "exact match is above a level's accuracy": row["exact_match"] > min(levels),
        "Acc@5 is below Acc@1": row["harmonic_accuracy_top5"] < row["harmonic_accuracy_top1"],
        "Acc@1 is not the harmonic mean of the levels": abs(row["harmonic_accuracy_top1"] - harmonic) > 0.05,
        "hF1 is above the harmonic mean of hP and hR": f1 > harmonic_mean([precision, recall]) + ROUNDING,
        "hR is outside what accuracy and consistency allow": (
            not flat and not mean - ROUNDING <= recall <= most_recall + ROUNDING
        ),
        "a flat model's hP, hR and hF1 must equal its mean level accuracy": (
            flat and max(abs(value - mean) for value in (precision, recall, f1)) > ROUNDING
        ),
    }
    return [objection for objection, holds in checks.items() if holds]


def _check_timings(row: dict[str, float]) -> list[str]:
    changes = (1 + row["latency_change_pct"] / 100) * (1 + row["throughput_change_pct"] / 100)
    images = row["latency_ms"] / 1000 * row["throughput_per_s"]
    checks = {
        "latency is not the inverse of throughput": abs(images - 1) > 0.01,
        "the changes in latency and throughput contradict each other": abs(changes - 1) > 0.1,
    }
    return [objection for objection, holds in checks.items() if holds]
