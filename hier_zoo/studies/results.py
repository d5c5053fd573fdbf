"""Result files: a row per run and metric. Files from any number of machines merge."""

import csv
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from hier_zoo.errors import InputError, listed
from hier_zoo.files import write_text
from hier_zoo.studies.study import Study

ROW = ["dataset", "model", "bt_strategy", "variant"]
# Runs that differ in any of these are never averaged.
CONDITIONS = ["profile", "dataset", "train_images", "test_images", "protocol"]
COLUMNS = [*ROW, "metric", "value", "seed", "fold", *(c for c in CONDITIONS if c not in ROW), "hardware"]


def read_results(file: Path) -> pd.DataFrame:
    """Reads a result file. All columns are text, but for `value`."""
    try:
        # A spreadsheet may have saved it again, with another separator.
        lines = pd.read_csv(file, sep=None, engine="python", dtype=str, na_filter=False, encoding="utf-8-sig")
    except (ValueError, csv.Error) as error:
        raise InputError(f"{file} is not a result file, which is CSV in UTF-8: {error}") from error
    if absent := [column for column in COLUMNS if column not in lines]:
        raise InputError(f"{file} is not a result file: it lacks the columns {listed(absent)}.")
    lines = lines[COLUMNS].fillna("")
    lines = lines[(lines != "").any(axis=1)]
    values = pd.to_numeric(lines["value"], errors="coerce")
    if values.isna().any():
        row = values.isna().idxmax()
        raise InputError(f"{file}, line {row + 2}: {lines['value'][row]!r} is not a number such as 0.875.")
    return lines.assign(value=values, bt_strategy=lines["bt_strategy"].str.lower())


def write_results(file: Path, results: pd.DataFrame) -> None:
    write_text(file, results[COLUMNS].to_csv(index=False, lineterminator="\n"))


def merge_results(study: Study, frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Keeps each run once, from the last frame that has it: a seed that was run twice is not two samples.

    Timings from other hardware are other measurements, and are all kept.
    """
    may_differ = ["value"] if study.timed else ["value", "hardware"]
    identity = [column for column in COLUMNS if column not in may_differ]
    return pd.concat(frames).drop_duplicates(identity, keep="last").reset_index(drop=True)


def add_results(study: Study, results: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Merges `results` into the study's file in `folder`, and returns all that the file then holds."""
    file = folder / f"{study.name}.csv"
    earlier = [read_results(file)] if file.exists() else []
    everything = merge_results(study, [*earlier, results])
    write_results(file, everything)
    return everything
