"""Where the table lies among a file's rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from statistics import median_high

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
        """Finds the table's first row, below any title, export details or group headings."""
        numbers = list(islice(self.rows, ROWS_SAMPLED))
        widths = [sum(map(bool, self.rows[number])) for number in numbers]
        start = 0
        for place in range(1, min(len(numbers) - 1, 20)):
            follows_gap = numbers[place] > numbers[place - 1] + 1
            if follows_gap and max(widths[:place]) < min(widths[place], 3):
                start = place
        usual_width = median_high(widths)
        wide = (numbers[place] for place in range(start, len(numbers)) if 2 * widths[place] > usual_width)
        return next(wide, numbers[start])

    def table(self, first_row: int, header: bool = True) -> pd.DataFrame:
        """Returns the rows from `first_row` on. A column without a heading is `column 1` and so on."""
        rows = {number: row for number, row in self.rows.items() if number >= first_row}
        headings = rows.pop(first_row) if header else []
        if header:
            rows = {number: row for number, row in rows.items() if row != headings}  # Joined exports.
            headings = self._align_headings(headings, rows)
        while rows and self._ends_in_footer(rows):
            rows.popitem()
        width = max(1, *map(len, chain([headings], rows.values())))
        check_cells(self.source, len(rows) * width)
        padded = [row + [""] * (width - len(row)) for row in rows.values()]
        cells = np.array(padded, object).reshape(-1, width)
        columns: dict[str, np.ndarray] = {}
        for place, (heading, column) in enumerate(zip_longest(headings, cells.T), start=1):
            if heading or any(column):
                name = heading or f"column {place}"
                columns[f"{name} (column {place})" if name in columns else name] = column
        return pd.DataFrame(columns, index=list(rows), dtype=object)

    def _ends_in_footer(self, rows: Rows) -> bool:
        """Tells whether the last row holds totals, or is a line such as `Source: ...` after a gap."""
        number = next(reversed(rows))
        first, *others = (place for place, cell in enumerate(rows[number]) if cell)
        text = rows[number][first]
        if not others:
            return number - 1 not in self.rows and bool(_FOOTNOTE.match(text))
        if text.casefold().rstrip(":") not in _TOTALS:
            return False
        columns = list(zip_longest(*rows.values(), fillvalue=""))
        return columns[first].count(text) == 1 and all(_ends_in_total(columns[place]) for place in others)

    def _align_headings(self, headings: list[str], rows: Rows) -> list[str]:
        longer = [number for number, row in rows.items() if any(row[len(headings) :])]
        if not longer:
            return headings
        if len({row[0] for row in rows.values() if len(row) == len(headings) + 1}) == len(rows) > 1:
            return ["", *headings]  # R writes no heading above its row names.
        raise InputError(
            f"{self.source}: row {listed(longer, most=5)} has more cells than the {len(headings)} headings. "
            f"Put double quotes around a text that holds {self.separator!r}, or add the missing heading."
        )


def _ends_in_total(column: Sequence[str]) -> bool:
    """Tells whether the last cell is a number that, below whole numbers, is their sum or their count."""
    *above, last = filter(None, column)
    if above and all(map(str.isdecimal, [*above, last])):
        return float(last) in (sum(map(float, above)), len(above))
    return bool(NUMBER.fullmatch(last))


def check_cells(source: str, count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{source} has more than the limit of {MAX_CELLS:,} cells. Use a part of it.")
