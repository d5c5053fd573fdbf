"""Writing CSV, TSV and workbooks."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError
from hier_zoo.files import PathLike, replacing
from hier_zoo.sheets.cells import guard_formula
from hier_zoo.sheets.reading import is_workbook

EXCEL_ROWS = 1_048_576


def write_sheet(path: PathLike, frames: Iterable[pd.DataFrame]) -> None:
    """Streams frames with equal columns into one file: a workbook if it ends in .xlsx, or else CSV.

    No text runs as a formula. In CSV such a text gets a leading apostrophe, which `read_sheet` removes.
    """
    suffix = Path(path).suffix.lower()
    if suffix != ".xlsx" and is_workbook(path):
        raise InputError(f"Cannot write {path}. Use a name that ends in .xlsx, .csv or .tsv.")
    with replacing(path) as scratch:
        if suffix == ".xlsx":
            _write_workbook(scratch, _iterate_rows(frames))
            return
        # Excel reads UTF-8 only after a byte-order mark.
        with scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
            writer.writerows(map(guard_formula, row) for row in _iterate_rows(frames))


def _iterate_rows(frames: Iterable[pd.DataFrame]) -> Iterator[Iterable[Any]]:
    for position, frame in enumerate(frames):
        if position == 0:
            yield list(frame.columns)
        # Iterating over NumPy columns keeps a float32 short: 0.1, not 0.10000000149011612.
        columns = [(column.to_numpy(), column.isna().to_numpy()) for _, column in frame.items()]
        cells = ([None if gap else value for value, gap in zip(*pair, strict=True)] for pair in columns)
        yield from zip(*cells, strict=True)


def _write_workbook(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return float(str(value)) if isinstance(value, np.floating) else value
        legal = re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], value)
        cell = openpyxl.cell.WriteOnlyCell(sheet, legal)
        cell.data_type = "s"
        return cell

    try:
        for number, row in enumerate(rows, start=1):
            if number > EXCEL_ROWS:
                raise InputError(f"A workbook holds at most {EXCEL_ROWS:,} rows. Write a .csv file instead.")
            sheet.append(list(map(as_cell, row)))
    finally:
        workbook.save(path)  # Also removes openpyxl's own temporary file.
