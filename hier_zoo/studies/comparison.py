"""A fair comparison of several models on any data."""

import sys
from inspect import signature
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from hier_zoo.backbones import BACKBONES
from hier_zoo.data import Dataset
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike, write_text
from hier_zoo.metrics import statistics
from hier_zoo.reporting.tables import Table, format_figure
from hier_zoo.runs import headline_names
from hier_zoo.sheets import write_sheet
from hier_zoo.studies.planning import Names, Seeds, parse_seeds, split_names

BASELINE = "flat_cnn"
# What every model takes over from the baseline.
SHARED_SETTINGS = ("epochs", "batch_size", "validation", "patience", "decoder")
SHARED_OPTIONS = ("backbone", "weights", "width", "frozen", "backbone_size")


def compare(
    models: Names, data: Dataset | PathLike, *, seeds: Seeds = 1, out: PathLike | None = None, **options: Any
) -> pd.DataFrame:
    """Trains `models` and the flat baseline on the same split, backbone and budget.

    Args:
        models: Names from `hier_zoo.list_models`. "flat_cnn" is always added.
        data: A dataset, or the name or path of one.
        seeds: A count from seed 0, or a list such as `[3, 4]`. Default: 1.
        out: A folder for the runs, where the same call resumes. It also gets the result as
            comparison.csv, its main columns as .md and .tex, and a row per run as runs.csv.
            Default: nothing is written.
        options: Those of `hier_zoo.train`, for every model. The backbone, epochs, batch size,
            validation share and decoder default to what the recipe chooses for the baseline.

    Returns:
        A row per model, the baseline first: each metric's mean over the seeds, `exact_match_std`,
        `exact_match_gain` over the baseline, and that gain's corrected Wilcoxon p-value, `exact_match_p`.
    """
    from hier_zoo.training import load_for_training, reusing_compilation, train

    names = list(dict.fromkeys([BASELINE, *split_names(models)]))
    trials = list(product(names, parse_seeds(seeds)))
    if not isinstance(data, Dataset):
        taxonomy = options.pop("taxonomy", None)
        data = load_for_training(BASELINE, data, options.get("recipe", "tuned"), options, taxonomy=taxonomy)
    options = _share_options(names, data, options)
    records = []
    with reusing_compilation():
        for number, (name, seed) in enumerate(trials, start=1):
            if options.get("verbose", True):
                print(f"[{number}/{len(trials)}] {name}, seed {seed}", file=sys.stderr)
            folder = None if out is None else Path(out, f"{name}-seed{seed}")
            run = train(name, data, out=folder, seed=seed, **options)
            records.append({"model": name, "seed": seed, **run.metrics})
    runs = pd.DataFrame(records)
    summary = _summarise(runs)
    if out is not None:
        write_sheet(Path(out, "comparison.csv"), [summary])
        write_sheet(Path(out, "runs.csv"), [runs])
        table = _tabulate_headlines(runs, summary, data)
        write_text(Path(out, "comparison.md"), table.as_markdown())
        write_text(Path(out, "comparison.tex"), table.as_latex())
    return summary


def _summarise(runs: pd.DataFrame) -> pd.DataFrame:
    means = runs.drop(columns="seed").groupby("model", sort=False).mean()
    exact = runs.pivot(index="seed", columns="model", values="exact_match")
    leading_columns = {
        "seeds": len(exact),
        "exact_match": exact.mean(),
        "exact_match_std": exact.std(),
        "exact_match_gain": exact.mean() - exact[BASELINE].mean(),
        "exact_match_p": pd.Series(statistics.wilcoxon_bonferroni(exact, BASELINE), dtype=float),
    }
    summary = pd.DataFrame(leading_columns, index=means.index)
    return summary.join(means.drop(columns="exact_match")).reset_index()


def _tabulate_headlines(runs: pd.DataFrame, summary: pd.DataFrame, data: Dataset) -> Table:
    metrics = headline_names(data.taxonomy)
    lines = []
    for (name, own), p in zip(runs.groupby("model", sort=False), summary["exact_match_p"], strict=True):
        cells = [format_figure(own[metric].mean(), own[metric].std(), 4) for metric in metrics]
        lines.append([name, *cells, "" if pd.isna(p) else f"{p:.4f}"])
    note = (
        f"Mean and standard deviation over {runs['seed'].nunique()} seeds. p compares exact match with "
        f"{BASELINE}'s by Wilcoxon's test with Bonferroni's correction; it cannot fall below 0.05 with fewer "
        f"than {statistics.count_runs_needed(max(2, len(summary)))} seeds."
    )
    return Table(f"Models on {data.name}", ["model", *metrics, "p"], lines, notes=[note])


def _share_options(names: list[str], data: Dataset, options: dict[str, Any]) -> dict[str, Any]:
    """Adds the baseline's backbone and budget to `options`, and checks them for every model."""
    from hier_zoo.models import registry
    from hier_zoo.training import train
    from hier_zoo.training.settings import resolve_recipe

    if "seed" in options:
        raise InputError(f"compare takes seeds=[{options['seed']!r}], or a count of seeds, in place of seed.")
    for name in names:
        if name in BACKBONES:
            raise InputError(f"{name} is a backbone. To compare models on it, pass backbone={name!r}.")
    recipe = options.get("recipe", "tuned")
    overrides = {name: value for name, value in options.items() if name not in signature(train).parameters}
    baseline = resolve_recipe(BASELINE, data, recipe, overrides | {"effort": options.get("effort")})
    if data.test is None and data.with_validation(baseline.validation).validation is None:
        raise InputError("A comparison needs test or validation images. Pass validation=0.2.")
    built_with = {**registry.entry(BASELINE).defaults, **baseline.options}
    shared = {name: getattr(baseline, name) for name in SHARED_SETTINGS}
    shared |= {name: built_with[name] for name in SHARED_OPTIONS}
    for name in names:
        resolve_recipe(name, data, recipe, overrides | shared)
    return options | shared | {"effort": None}  # It has become the shared backbone.
