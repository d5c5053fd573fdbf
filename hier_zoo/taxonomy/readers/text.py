"""Telling the forms of a text file apart."""

import re
from itertools import islice

import pandas as pd

from hier_zoo.errors import InputError
from hier_zoo.sheets.grid import Grid
from hier_zoo.sheets.reading import text_grid, text_lines
from hier_zoo.taxonomy.readers import headings, paths
from hier_zoo.taxonomy.readers.edges import EdgeColumns, linked_share, read_edges
from hier_zoo.taxonomy.readers.headings import Levels
from hier_zoo.taxonomy.readers.nested import read_json
from hier_zoo.taxonomy.readers.reading import Reading, rows_text, unknown_form
from hier_zoo.taxonomy.readers.tables import read_table

_JSON_START = re.compile(r'\s*(?:(?://|```).*\n\s*)*(?:\{\s*["\'}\w/]|\[\s*["\'{\[\]])')
_MARKUP_START = re.compile(r"\s*+(?:<[?!]\w|<(\w+)[^>]*>\s*<|---\s*\n|[^\n,;\t>]+:[ \t]*\r?\n[ -]+\S|\(\()")


def read_any_text(
    text: str, source: str, levels: Levels | None, on_conflict: str, form: str | None
) -> Reading:
    if form == "json" or (form is None and _JSON_START.match(text)):
        return read_json(text, levels, on_conflict)
    if form is None and _MARKUP_START.match(text):
        raise unknown_form("it looks like XML, YAML or Newick")
    grid = text_grid(text, source)
    if levels is None and form != "columns" and not _is_single_column(grid):
        lines = text_lines(text)
        if _are_plain_paths(list(islice(lines.values(), 1000)), grid):
            return _read_lines(lines, on_conflict, form)
    return read_any_grid(grid, levels, on_conflict, form)


def read_any_grid(grid: Grid, levels: Levels | None, on_conflict: str, form: str | None) -> Reading:
    if levels is None and form != "columns" and _is_single_column(grid):
        return _read_lines({row: "".join(cells) for row, cells in grid.rows.items()}, on_conflict, form)
    return read_table(grid, levels, on_conflict, form)


def _is_single_column(grid: Grid) -> bool:
    first = next(place for place, cell in enumerate(next(iter(grid.rows.values()))) if cell)
    return not any(any(cells[:first]) or any(cells[first + 1 :]) for cells in grid.rows.values())


def _are_plain_paths(lines: list[str], grid: Grid) -> bool:
    """True if these lines are paths whose commas belong to the names, as in `Food, Drink > Tea`."""
    separator = paths.find_separator(lines)
    if separator is None or separator == grid.separator:
        return False
    rows = list(islice(grid.rows.values(), len(lines)))
    if sum(len(cells) > 1 for cells in rows) < 0.75 * len(rows):
        return True
    header = grid.rows[grid.header_row()]
    if len(header) > 1 and separator not in "".join(header) and any(map(headings.is_heading, header)):
        return False
    # In prose, a space follows every comma.
    return not any(re.search(re.escape(str(grid.separator)) + r'(?! [^"])', line) for line in lines)


def _read_lines(numbered: dict[int, str], on_conflict: str, form: str | None) -> Reading:
    lines = pd.Series(numbered, dtype=object)
    separator = paths.find_separator(headings.sample(lines), forced=form == "paths")
    if form != "paths" and (pairs := _as_edges(lines, separator, forced=form == "edges")) is not None:
        return read_edges(pairs, EdgeColumns("parent", "child"), on_conflict)
    if form == "edges":
        raise InputError("Edges need two names in each row, such as animal,cat.")
    if separator is None:
        raise unknown_form(f"it is a plain list, starting with {lines.iloc[0][:60]!r}")
    skipped = _title_rows(lines, separator)
    notes = [f"Skipped above the paths: {rows_text(skipped)}."] if skipped else []
    return paths.read_paths(lines.drop(skipped), separator, on_conflict, notes)


def _as_edges(lines: pd.Series, separator: str | None, forced: bool) -> pd.DataFrame | None:
    """Lines such as `animal -> pet` and `pet -> cat`, or the same with a space, as two columns."""
    if any(len(line.split(separator)) != 2 for line in lines):
        return None
    names = [[name.strip() for name in line.split(separator)] for line in lines]
    pairs = pd.DataFrame(names, lines.index, ["parent", "child"], dtype=object)
    if pairs["parent"].nunique() > pairs["child"].nunique():
        pairs.columns = pairs.columns[::-1]
    least = 0.25 if separator in ("->", "=>", "→") else 0.5
    return pairs if forced or linked_share(pairs["parent"], pairs["child"]) >= least else None


def _title_rows(lines: pd.Series, separator: str) -> list[int]:
    """The leading rows that are a heading, or that a gap sets apart, and that no path starts with."""
    leading = lines.iloc[: next(place for place, line in enumerate(lines) if separator in line)]
    tops = {line.partition(separator)[0].strip() for line in lines.iloc[len(leading) :]}
    gaps = lines.index[:-1][lines.index[1:] > lines.index[:-1] + 1]
    skipped = []
    for row, line in leading.items():
        if line in tops or (line[0].isdigit() and lines.iloc[-1][0].isdigit()):
            break
        # Where gaps also part the paths into blocks, a line before a gap is a block of its own.
        set_apart = len(gaps) > 0 and row <= gaps[-1] <= leading.index[-1]
        if not (set_apart or headings.is_heading(line)):
            break
        skipped.append(row)
    return skipped
