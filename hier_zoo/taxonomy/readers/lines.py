"""Files with one text per line: a path, or an edge such as `animal -> pet`."""

import re
from itertools import islice

import pandas as pd

from hier_zoo.errors import InputError, option
from hier_zoo.sheets.grid import Grid
from hier_zoo.sheets.reading import split_lines
from hier_zoo.taxonomy.readers import cells, headings
from hier_zoo.taxonomy.readers.edges import find_edge_columns, read_edges
from hier_zoo.taxonomy.readers.paths import find_separator, read_paths
from hier_zoo.taxonomy.readers.reading import Reading, describe_rows, refuse_form


def are_path_lines(text: str, grid: Grid) -> bool:
    """Tells whether the commas that split `grid` belong to the names of paths, as in `Food, Drink > Tea`."""
    lines = list(islice(split_lines(text[:200_000]).values(), 1000))
    separator = find_separator(lines)
    if separator in (None, grid.separator) or all(len(row) == 1 for row in grid.rows.values()):
        return False
    rows = list(islice(grid.rows.values(), len(lines)))
    if sum(len(row) > 1 for row in rows) < 0.75 * len(rows):
        return True
    header = grid.rows[grid.header_row()]
    if len(header) > 1 and str(separator) not in "".join(header) and any(map(headings.is_heading, header)):
        return False
    # In prose, a space follows every comma.
    return not any(re.search(re.escape(str(grid.separator)) + r'(?! [^"])', line) for line in lines)


def read_lines(numbered: dict[int, str], reading: Reading) -> None:
    lines = pd.Series(numbered, dtype=object)
    separator = find_separator(cells.sample_names(lines), forced=reading.form == "paths")
    may_be_edges = reading.form == "edges" or (reading.form is None and separator in (None, "->", "=>", "→"))
    if may_be_edges and all(len(line.split(separator)) == 2 for line in lines):
        names = [[name.strip() for name in line.split(separator)] for line in lines]
        pairs = pd.DataFrame(names, lines.index, ["column 1", "column 2"], dtype=object)
        if edges := find_edge_columns(pairs, reading, "paths" if separator else "columns"):
            read_edges(pairs, edges, reading)
            return
    if reading.form == "edges":
        raise InputError("Edges need two names in each row, such as animal,cat.")
    if separator is None:
        if mark := find_separator(cells.sample_names(lines), forced=True):
            raise InputError(
                f"It is a plain list, unless {mark!r} separates levels. If so, use {option('form', 'paths')}."
            )
        raise refuse_form(f"it is a plain list, starting with {lines.iloc[0][:60]!r}")
    if titles := _find_title_rows(lines, separator):
        reading.notes.append(f"Skipped above the paths: {describe_rows(titles)}.")
    read_paths(lines.drop(titles), separator, reading)


def _find_title_rows(lines: pd.Series, separator: str) -> list[int]:
    """Finds the leading rows that are a heading, or that a gap sets apart, and that no path starts with."""
    first_path = next(place for place, line in enumerate(lines) if separator in line)
    leading = lines.iloc[:first_path]
    tops = {line.partition(separator)[0].strip() for line in lines.iloc[first_path:]}
    rows_before_gaps = lines.index[:-1][lines.index[1:] > lines.index[:-1] + 1]
    titles = []
    for row, line in leading.items():
        is_class = line in tops or (line[0].isdigit() and lines.iloc[-1][0].isdigit())
        # Where gaps also part the paths into blocks, a line before a gap is a block of its own.
        is_set_apart = len(rows_before_gaps) > 0 and row <= rows_before_gaps[-1] <= leading.index[-1]
        is_heading = headings.names_level(line) or headings.says(line, headings.PATHS)
        if is_class or not (is_set_apart or is_heading):
            break
        titles.append(row)
    return titles
