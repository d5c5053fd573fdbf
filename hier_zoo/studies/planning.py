"""From a study and a user's choices to a list of runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

from hier_zoo.data.official.catalog import SAMPLE
from hier_zoo.errors import InputError, require_known
from hier_zoo.studies.study import Row, Study

MAX_SEEDS = 1000
QUICK_FOLDS = 2

Names = str | Sequence[str]
Seeds = int | str | Sequence[int]


@dataclass(frozen=True)
class Trial:
    """One run of a row."""

    row: Row
    seed: int
    fold: int | None = None
    folds: int = 0

    @property
    def label(self) -> str:
        return f"{self.row.label}, seed {self.seed}" + ("" if self.fold is None else f", fold {self.fold}")

    @property
    def folder(self) -> Path:
        return Path(re.sub(r"\W+", "-", self.label.lower().replace("*", " star")))


def plan(
    study: Study, profile: str, dataset: Names | None, models: Names | None, seeds: Seeds | None
) -> list[Trial]:
    """The runs, ordered so that those which can share a compiled step are neighbours."""
    rows = [row for row in rows_on(study, dataset) if row.quick or profile == "paper"]
    if models is not None:
        rows = _rows_of_models(rows, split_names(models))
    chosen = seed_list((study.seeds if profile == "paper" else 1) if seeds is None else seeds)
    folds = study.folds if profile == "paper" else min(study.folds, QUICK_FOLDS)
    by_model: dict[tuple[str, str, str], list[Trial]] = {}
    for row in rows:
        trials = by_model.setdefault((row.dataset, row.model, row.variant), [])
        trials += [Trial(row, seed, fold, folds) for fold in range(folds) or [None] for seed in chosen]
    return [trial for trials in by_model.values() for trial in trials]


def rows_on(study: Study, dataset: Names | None) -> list[Row]:
    rows = []
    for name in study.datasets if dataset is None else dict.fromkeys(map(str.casefold, split_names(dataset))):
        require_known(f"dataset of {study.name}", name, [*study.datasets, SAMPLE])
        if name == SAMPLE:
            stand_in = "fashion_mnist" if "fashion_mnist" in study.datasets else study.datasets[0]
            fitting = [row for row in study.rows if row.dataset == stand_in and (row.depth or 3) <= 3]
            rows += [replace(row, dataset=SAMPLE) for row in fitting]
        else:
            rows += [row for row in study.rows if row.dataset == name]
    return rows


def _rows_of_models(rows: list[Row], names: list[str]) -> list[Row]:
    """A paper's name picks that row. A builder's name, such as `ba_cnn`, also picks its variants."""
    known = {name.casefold(): name for row in rows for name in (row.model, row.builder)}
    chosen = [known.get(name.casefold(), name) for name in names]
    for name in chosen:
        require_known("model of this table", name, list(known.values()))
    return [row for row in rows if row.model in chosen or row.builder in chosen]


def split_names(names: Names) -> list[str]:
    found = re.findall(r"(?i)flat cnn|[^\s,;]+", names) if isinstance(names, str) else list(names)
    if not found or not all(isinstance(name, str) for name in found):
        raise InputError(f"{names!r} is no list of names. Give one name, or several separated by commas.")
    return found


def seed_list(seeds: Seeds) -> list[int]:
    """A number is a count of seeds from 0. A list, or text such as "0-4,7" or "3,", names the seeds."""
    single = isinstance(seeds, str | Integral | float)
    text = str(seeds).strip() if single else "".join(f"{seed}," for seed in seeds)  # type: ignore[union-attr]
    spans = []
    if text.isdecimal():
        spans = [range(int(text))]
    elif re.fullmatch(r"(\d{1,9}(-\d{1,9})?([\s,;]+|$))+", text):
        spans = [range(int(a), int(b or a) + 1) for a, b in re.findall(r"(\d+)(?:-(\d+))?", text)]
    if not spans or not all(spans) or sum(span.stop - span.start for span in spans) > MAX_SEEDS:
        raise InputError(
            f"seeds must be a count from 1 to {MAX_SEEDS}, or a list such as 0-4,7, not {seeds!r}."
        )
    return list(dict.fromkeys(seed for span in spans for seed in span))


def share(trials: list[Trial], shard: str | tuple[int, int]) -> list[Trial]:
    """Part `index` of `count`. Parts are contiguous, so that each compiles few models."""
    match = re.fullmatch(r"\(?\s*(\d+)\s*[/,]\s*(\d+)\s*\)?", str(shard))
    index, count = map(int, match.groups()) if match else (0, 0)
    if index >= count:
        raise InputError(f"shard must be index/count, from 0/8 to 7/8 for eight parts, not {shard!r}.")
    return trials[len(trials) * index // count : len(trials) * (index + 1) // count]
