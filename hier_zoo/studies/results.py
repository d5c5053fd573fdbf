"""Result files: a row per run and metric. Files from any number of machines merge."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from hier_zoo.errors import InputError, listed
from hier_zoo.files import write_text
from hier_zoo.sheets import read_sheet

ROW = ["dataset", "model", "bt_strategy", "variant"]
# Runs that differ in any of these are never averaged.
CONDITIONS = ["profile", "dataset", "train_images", "test_images", "protocol"]
COLUMNS = [*ROW, "metric", "value", "seed", "fold", *(c for c in CONDITIONS if c not in ROW), "hardware"]


def read_results(file: Path) -> pd.DataFrame:
    """All columns are text, but for `value`."""
    sheet = read_sheet(file).rename(columns=str.casefold)
    if absent := [column for column in COLUMNS if column not in sheet]:
        raise InputError(f"{file} is not a result file: it lacks the columns {listed(absent)}.")
    values = pd.to_numeric(sheet["value"], errors="coerce")
    if values.isna().any():
        line = values.isna().idxmax()
        raise InputError(f"{file}, line {line}: {sheet['value'][line]!r} is not a number such as 0.875.")
    return sheet[COLUMNS].assign(value=values, bt_strategy=sheet["bt_strategy"].str.lower())


def write_results(file: Path, results: pd.DataFrame) -> None:
    write_text(file, results[COLUMNS].to_csv(index=False, lineterminator="\n"))


def merged(frames: Iterable[pd.DataFrame], timed: bool) -> pd.DataFrame:
    """Each run once: a seed that was run twice is not two samples. The later frame wins.

    Timings from other hardware are other measurements, and are all kept.
    """
    identity = [column for column in COLUMNS if column != "value" and (timed or column != "hardware")]
    return pd.concat(frames).drop_duplicates(identity, keep="last").reset_index(drop=True)
