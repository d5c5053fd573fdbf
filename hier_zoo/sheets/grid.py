"""Where the table lies among a file's rows."""

import re
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, listed
from hier_zoo.sheets.cells import NUMBER

MAX_CELLS = 50_000_000
ROWS_SAMPLED = 200
_FOOTNOTE = re.compile(r"\*|.*: |(?:\S+ +){2}.*(?:\.|\b20\d\d)$")
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt"}

Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Grid:
    """The rows of a file that hold anything, by the number that the user sees."""

    source: str
    rows: Rows
    separator: str | None = None
    other_sheets: tuple[str, ...] = ()

    def header_row(self) -> int:
        """The number of the table's first row, below any title, export details or group headings."""
        numbers = list(islice(self.rows, ROWS_SAMPLED))
        widths = [sum(map(bool, self.rows[number])) for number in numbers]
        usual = sorted(widths)[len(widths) // 2]
        start = 0
        for place in range(1, min(len(numbers) - 1, 20)):
            if numbers[place] > numbers[place - 1] + 1 and max(widths[:place]) < min(widths[place], 3):
                start = place
        return next((numbers[i] for i in range(start, len(numbers)) if 2 * widths[i] > usual), numbers[start])

    def table(self, first_row: int, header: bool = True) -> pd.DataFrame:
        """The rows from `first_row` on. A column without a heading is named by its place: `column 1`."""
        rows = {number: row for number, row in self.rows.items() if number >= first_row}
        headings = rows.pop(first_row) if header else []
        if header:
            rows = {number: row for number, row in rows.items() if row != headings}  # Joined exports.
            headings = self._aligned(headings, rows)
        while rows and self._is_footer(next(reversed(rows))):
            rows.popitem()
        width = max(1, *map(len, chain([headings], rows.values())))
        check_cells(self.source, len(rows) * width)
        cells = np.array([row + [""] * (width - len(row)) for row in rows.values()], object).reshape(
            -1, width
        )
        headings = headings + [""] * (width - len(headings))
        columns: dict[str, np.ndarray] = {}
        for place, (heading, column) in enumerate(zip(headings, cells.T, strict=True), start=1):
            if heading or any(column):
                name = heading or f"column {place}"
                columns[f"{name} (column {place})" if name in columns else name] = column
        return pd.DataFrame(columns, index=list(rows), dtype=object)

    def _is_footer(self, number: int) -> bool:
        """True for a row of totals, or for a line such as `Source: ...` after a gap."""
        first, *rest = filter(None, self.rows[number])
        if first.casefold().rstrip(":") in _TOTALS:
            return all(map(NUMBER.fullmatch, rest))
        return not rest and number - 1 not in self.rows and bool(_FOOTNOTE.match(first))

    def _aligned(self, headings: list[str], rows: Rows) -> list[str]:
        longer = [number for number, row in rows.items() if any(row[len(headings) :])]
        if not longer:
            return headings
        if len({row[0] for row in rows.values() if len(row) == len(headings) + 1}) == len(rows) > 1:
            return ["", *headings]  # R writes no heading above its row names.
        raise InputError(
            f"{self.source}: row {listed(longer, most=5)} has more cells than the {len(headings)} headings. "
            f"Put double quotes around a text that holds {self.separator!r}, or add the missing heading."
        )


def check_cells(source: str, count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{source} has more than the limit of {MAX_CELLS:,} cells. Use a part of it.")
