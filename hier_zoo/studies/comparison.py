"""A fair comparison of several models on any data."""

from pathlib import Path
from typing import Any

import pandas as pd

import hier_zoo
from hier_zoo.data.dataset import Dataset
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike
from hier_zoo.sheets import write_sheet
from hier_zoo.studies.planning import Names, Seeds, seed_list, split_names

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
    With `out`, each run has a folder there, the same call resumes, and the table is comparison.csv.

    Returns a row per model, the baseline first: each metric's mean over the seeds, `exact_match_std`,
    and `exact_match_gain` over the baseline.
    """
    from hier_zoo.training import reusing_compilation

    names, chosen = list(dict.fromkeys([BASELINE, *split_names(models)])), seed_list(seeds)
    data = data if isinstance(data, Dataset) else hier_zoo.load_dataset(data)
    shared = _shared_options(names, data, options)
    records = []
    with reusing_compilation():
        for name in names:
            for seed in chosen:
                folder = None if out is None else Path(out) / f"{name}-seed{seed}"
                run = hier_zoo.train(name, data, out=folder, seed=seed, **shared)
                records.append({"model": name, **run.metrics})
    runs = pd.DataFrame(records).groupby("model", sort=False)
    table = runs.mean()
    table.insert(0, "seeds", len(chosen))
    table.insert(1, "exact_match", table.pop("exact_match"))
    table.insert(2, "exact_match_std", runs["exact_match"].std())
    table.insert(3, "exact_match_gain", table["exact_match"] - table["exact_match"][BASELINE])
    table = table.reset_index()
    if out is not None:
        write_sheet(Path(out) / "comparison.csv", [table])
    return table


def _shared_options(names: list[str], data: Dataset, options: dict[str, Any]) -> dict[str, Any]:
    """Everything is checked here, before the first model is trained."""
    from hier_zoo.models import registry
    from hier_zoo.training.setup import resolved_recipe

    if "seed" in options:
        raise InputError(f"compare takes seeds=[{options['seed']!r}], or a count of seeds, in place of seed.")
    for name in set(names) & set(_ONLY_A_TRUNK):
        raise InputError(f"{name} is a backbone with a flat head. To compare on it, pass backbone={name!r}.")
    recipe = options.get("recipe", "tuned")
    overrides = {name: value for name, value in options.items() if name not in _NOT_OVERRIDES}
    baseline = resolved_recipe(BASELINE, data, recipe, overrides)
    if data.test is None and data.with_validation(baseline.validation).validation is None:
        raise InputError("A comparison needs test or validation images. Pass validation=0.2.")
    built_with = {**registry.entry(BASELINE).defaults, **baseline.options}
    fixed = {name: getattr(baseline, name) for name in _BUDGET} | {name: built_with[name] for name in _TRUNK}
    for name in names:
        resolved_recipe(name, data, recipe, overrides | fixed)
    return options | fixed
