"""A fair comparison of several models on any data."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import hier_zoo
from hier_zoo.data.dataset import Dataset
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike, write_text
from hier_zoo.metrics import statistics
from hier_zoo.reporting.tables import Table, figure
from hier_zoo.runs import headline_names
from hier_zoo.sheets import write_sheet
from hier_zoo.studies.planning import Names, Seeds, parse_seeds, split_names

BASELINE = "flat_cnn"
_BUDGET = ("epochs", "batch_size", "validation", "patience", "decoder")
_TRUNK = ("backbone", "weights", "width", "frozen", "backbone_size")
_NOT_OVERRIDES = ("recipe", "verbose", "jit_compile", "devices", "keep_model")
_ONLY_A_TRUNK = ("vgg16", "vgg19", "resnet50", "efficientnet_b7")


def compare(
    models: Names, data: Dataset | PathLike, *, seeds: Seeds = 1, out: PathLike | None = None, **options: Any
) -> pd.DataFrame:
    """Trains `models` and the flat baseline on the same split, backbone and budget.

    `options` are those of `hier_zoo.train`, and apply to every model. Whatever they leave open of the
    backbone, epochs, batch size, validation share and decoder is as the recipe chooses for the baseline.
    With `out`, each run has a folder there, and the same call resumes. The table is written as
    comparison.csv, its main columns as .md and .tex, and a row per run as runs.csv.

    Returns a row per model, the baseline first: each metric's mean over the seeds, `exact_match_std`,
    `exact_match_gain` over the baseline, and that gain's corrected Wilcoxon p-value, `exact_match_p`.
    """
    from hier_zoo.training import reusing_compilation

    names, chosen = list(dict.fromkeys([BASELINE, *split_names(models)])), parse_seeds(seeds)
    data = data if isinstance(data, Dataset) else hier_zoo.load_dataset(data)
    shared = _shared_options(names, data, options)
    records: list[dict[str, Any]] = []
    with reusing_compilation():
        for name in names:
            for seed in chosen:
                folder = None if out is None else Path(out) / f"{name}-seed{seed}"
                if options.get("verbose", True):
                    print(
                        f"[{len(records) + 1}/{len(names) * len(chosen)}] {name}, seed {seed}",
                        file=sys.stderr,
                    )
                run = hier_zoo.train(name, data, out=folder, seed=seed, **shared)
                records.append({"model": name, "seed": seed, **run.metrics})
    runs = pd.DataFrame(records)
    table = _summary(runs)
    if out is not None:
        write_sheet(Path(out) / "comparison.csv", [table])
        write_sheet(Path(out) / "runs.csv", [runs])
        shown = _main_columns(runs, table, data)
        write_text(Path(out) / "comparison.md", shown.as_markdown())
        write_text(Path(out) / "comparison.tex", shown.as_latex())
    return table


def _summary(runs: pd.DataFrame) -> pd.DataFrame:
    by_model = runs.drop(columns="seed").groupby("model", sort=False)
    table = by_model.mean()
    table.insert(0, "seeds", by_model.size())
    table.insert(1, "exact_match", table.pop("exact_match"))
    table.insert(2, "exact_match_std", by_model["exact_match"].std())
    table.insert(3, "exact_match_gain", table["exact_match"] - table["exact_match"][BASELINE])
    paired = runs.pivot(index="seed", columns="model", values="exact_match")
    table.insert(4, "exact_match_p", pd.Series(statistics.wilcoxon_bonferroni(paired, BASELINE), dtype=float))
    return table.reset_index()


def _main_columns(runs: pd.DataFrame, table: pd.DataFrame, data: Dataset) -> Table:
    metrics, lines = headline_names(data.taxonomy), []
    for (name, own), p in zip(runs.groupby("model", sort=False), table["exact_match_p"], strict=True):
        cells = [figure(own[metric].mean(), own[metric].std(), 4) for metric in metrics]
        lines.append([name, *cells, "" if pd.isna(p) else f"{p:.4f}"])
    note = (
        f"Mean and standard deviation over {runs['seed'].nunique()} seeds. p compares exact match with "
        f"{BASELINE}'s by Wilcoxon's test with Bonferroni's correction; it cannot fall below 0.05 with fewer "
        f"than {statistics.runs_needed(max(2, len(table)))} seeds."
    )
    return Table(f"Models on {data.name}", ["model", *metrics, "p"], lines, notes=[note])


def _shared_options(names: list[str], data: Dataset, options: dict[str, Any]) -> dict[str, Any]:
    """Everything is checked here, before the first model is trained."""
    from hier_zoo.models import registry
    from hier_zoo.training.settings import resolve_recipe

    if "seed" in options:
        raise InputError(f"compare takes seeds=[{options['seed']!r}], or a count of seeds, in place of seed.")
    for name in set(names) & set(_ONLY_A_TRUNK):
        raise InputError(f"{name} is a backbone with a flat head. To compare on it, pass backbone={name!r}.")
    recipe = options.get("recipe", "tuned")
    overrides = {name: value for name, value in options.items() if name not in _NOT_OVERRIDES}
    baseline = resolve_recipe(BASELINE, data, recipe, overrides)
    if data.test is None and data.with_validation(baseline.validation).validation is None:
        raise InputError("A comparison needs test or validation images. Pass validation=0.2.")
    built_with = {**registry.entry(BASELINE).defaults, **baseline.options}
    fixed = {name: getattr(baseline, name) for name in _BUDGET} | {name: built_with[name] for name in _TRUNK}
    for name in names:
        resolve_recipe(name, data, recipe, overrides | fixed)
    return options | fixed
