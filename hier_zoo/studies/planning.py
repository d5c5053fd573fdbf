"""From a study and a user's choices to a list of runs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hier_zoo.data.official.catalog import SAMPLE
from hier_zoo.errors import InputError, listed, require_known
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
    study: Study,
    profile: str,
    *,
    dataset: Names | None = None,
    models: Names | None = None,
    bt: bool | None = None,
    seeds: Seeds | None = None,
) -> list[Trial]:
    """Lists the runs, ordered so that those which can share a compiled step are neighbours."""
    rows = select_rows(study, profile, dataset)
    if models is not None:
        rows = _select_models(rows, split_names(models))
    if bt is not None:
        rows = _select_bt_setting(rows, bt)
    if seeds is None:
        seeds = study.seeds if profile == "paper" else 1
    chosen_seeds = parse_seeds(seeds)
    folds = study.folds if profile == "paper" else min(study.folds, QUICK_FOLDS)
    by_model: dict[tuple[str, str, str], list[Trial]] = {}
    for row in rows:
        trials = by_model.setdefault((row.dataset, row.model, row.variant), [])
        for fold in range(folds) or [None]:
            trials += [Trial(row, seed, fold, folds) for seed in chosen_seeds]
    return [trial for trials in by_model.values() for trial in trials]


def select_rows(study: Study, profile: str, dataset: Names | None) -> list[Row]:
    """Lists the rows that `profile` runs on these datasets. The sample stands in for one of the study's."""
    names = study.datasets if dataset is None else [name.casefold() for name in split_names(dataset)]
    rows = []
    for name in dict.fromkeys(names):
        require_known(f"dataset of {study.name}", name, [*study.datasets, SAMPLE])
        if name == SAMPLE:
            replaced = "fashion_mnist" if "fashion_mnist" in study.datasets else study.datasets[0]
            fitting = [row for row in study.rows if row.dataset == replaced and (row.depth or 3) <= 3]
            rows += [replace(row, dataset=SAMPLE) for row in fitting]
        else:
            rows += [row for row in study.rows if row.dataset == name]
    return [row for row in rows if row.quick or profile == "paper"]


def _select_bt_setting(rows: list[Row], bt: bool) -> list[Row]:
    """Keeps the rows with that setting, and those that have none, such as the Flat CNN."""
    if not isinstance(bt, bool):
        raise InputError(f"bt must be True or False, not {bt!r}.")
    chosen = [row for row in rows if row.bt_strategy in (bt, None)]
    if not chosen:
        labels = listed([row.label for row in rows], separator="; ")
        raise InputError(f"The table has these models only as: {labels}. Leave the BT setting out.")
    return chosen


def _select_models(rows: list[Row], names: list[str]) -> list[Row]:
    """Keeps the rows named as in the paper. A builder's name, such as `ba_cnn`, keeps its variants too."""
    known = {name.casefold(): name for row in rows for name in (row.model, row.builder)}
    chosen = [known.get(name.casefold(), name) for name in names]
    for name in chosen:
        require_known("model of this table", name, list(known.values()))
    return [row for row in rows if row.model in chosen or row.builder in chosen]


def split_names(names: Names) -> list[str]:
    """Splits text at commas and spaces, except within "Flat CNN". A list stays as it is."""
    found = re.findall(r"(?i)flat cnn|[^\s,;]+", names) if isinstance(names, str) else list(names)
    if not found or not all(isinstance(name, str) for name in found):
        raise InputError(f"{names!r} is no list of names. Give one name, or several separated by commas.")
    return found


def parse_seeds(seeds: Seeds) -> list[int]:
    """Reads a count of seeds from 0, or their list. As text, a list is such as "0-4,7" or "3,"."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        text = str(seeds).strip()
    else:
        text = "".join(f"{seed}," for seed in seeds)
    spans = []
    if text.isdecimal():
        spans = [range(int(text))]
    elif re.fullmatch(r"(\d{1,9}(-\d{1,9})?([\s,;]+|$))+", text):
        ends = re.findall(r"(\d+)(?:-(\d+))?", text)
        spans = [range(int(first), int(last or first) + 1) for first, last in ends]
    count = sum(span.stop - span.start for span in spans)
    if not spans or not all(spans) or count > MAX_SEEDS:
        raise InputError(
            f"seeds must be a count from 1 to {MAX_SEEDS}, or a list such as 0-4,7, not {seeds!r}."
        )
    return list(dict.fromkeys(seed for span in spans for seed in span))


def take_shard(trials: list[Trial], shard: str | tuple[int, int]) -> list[Trial]:
    """Takes part `index` of `count`. Parts are contiguous, so that each compiles few models."""
    match = re.fullmatch(r"\(?\s*(\d+)\s*[/,]\s*(\d+)\s*\)?", str(shard))
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"shard must be index/count, from 0/8 to 7/8 for eight parts, not {shard!r}.")
    index, count = int(match[1]), int(match[2])
    start = len(trials) * index // count
    stop = len(trials) * (index + 1) // count
    return trials[start:stop]
