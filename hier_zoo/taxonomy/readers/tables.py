"""Telling a table's header from its data, and its form from its cells."""

from collections import Counter
from itertools import chain, islice, pairwise

import pandas as pd

from hier_zoo.errors import InputError, option
from hier_zoo.sheets.cells import NUMBER
from hier_zoo.sheets.grid import Grid
from hier_zoo.taxonomy.labels import loose
from hier_zoo.taxonomy.readers import headings, paths
from hier_zoo.taxonomy.readers.columns import read_columns
from hier_zoo.taxonomy.readers.edges import EdgeColumns, find_edge_columns, read_edges
from hier_zoo.taxonomy.readers.headings import Levels
from hier_zoo.taxonomy.readers.levels import choose_levels, text_columns
from hier_zoo.taxonomy.readers.reading import Reading, rows_text, spelling_key, unknown_form

_HEADER_WITHIN = 20
_ROWS_COMPARED = 5000


def read_table(grid: Grid, levels: Levels | None, on_conflict: str, form: str | None) -> Reading:
    first_row, has_header = _find_start(grid, levels)
    reading = read_frame(grid.table(first_row, has_header), levels, on_conflict, form, has_header)
    if above := [number for number in grid.rows if number < first_row]:
        reading.notes.insert(0, f"Skipped above the table: {rows_text(above)}.")
    return reading


def read_frame(
    frame: pd.DataFrame, levels: Levels | None, on_conflict: str, form: str | None, has_header: bool = True
) -> Reading:
    """Reads a table. Beside the forms that users name, "rows" means columns or paths: a photo per row."""
    if frame.empty:
        raise InputError("The table has a header but no rows.")
    columns = None if levels is None else headings.find_columns(frame, levels)
    if form == "edges":
        edges = EdgeColumns(*columns) if columns and len(columns) in (2, 3) else None
        edges = edges or (None if columns else find_edge_columns(frame, forced=True))
        if edges is None:
            raise InputError(
                f"Edges need a parent and a child column, or parent id, id and name. "
                f"{headings.columns_text(frame)}\nName them as in {option('levels', ['parent', 'child'])}."
            )
        return read_edges(frame, edges, on_conflict)
    if form != "columns" and (found := _path_column(frame, columns, forced=form == "paths")):
        return paths.read_paths(frame[found[0]], found[1], on_conflict, [f"The paths are in {found[0]!r}."])
    if form == "paths":
        raise InputError(f"No column holds paths such as A > B > C. {headings.columns_text(frame)}")
    if form is None and columns is None and (edges := find_edge_columns(frame)):
        return read_edges(frame, edges, on_conflict)
    columns = columns or choose_levels(frame, has_header, row_per_photo=form == "rows")
    return read_columns(frame, columns, on_conflict, has_header)


def _path_column(frame: pd.DataFrame, chosen: list[str] | None, forced: bool) -> tuple[str, str] | None:
    """The column that holds whole paths, and their separator."""
    candidates = chosen or text_columns(frame)
    if chosen and len(chosen) > 1:
        return None
    if not forced and sum(map(headings.names_level, candidates)) > 1:
        candidates = [h for h in candidates if headings.names_level(h) or headings.says(h, headings.PATHS)]
    found = {}
    for heading in candidates:
        cells = headings.sample(frame[heading])
        separator = paths.find_separator(cells, forced)
        expected = forced or len(candidates) == 1 or headings.says(heading, headings.PATHS)
        if separator and (expected or len({cell.partition(" > ")[0] for cell in cells}) < len(set(cells))):
            found[heading] = separator
    if len(found) > 1:
        raise InputError(
            f"Several columns hold paths. {headings.columns_text(frame[list(found)])}\n"
            f"Choose one, as in {option('levels', list(found)[:1])}."
        )
    return next(iter(found.items()), None)


def _find_start(grid: Grid, levels: Levels | None) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    top = dict(islice(grid.rows.items(), _HEADER_WITHIN))
    start = grid.header_row()
    if levels is not None:
        wanted = {loose(str(level)) for level in levels}
        if not all(name.removeprefix("column").isdecimal() for name in wanted):
            return next((row for row, cells in top.items() if wanted <= set(map(loose, cells))), start), True
    # The header may lie one row down, under group headings, or after a gap, under export details.
    known = {
        row: count
        for row, cells in top.items()
        if (row <= start + 1 or row - 1 not in top)
        and 2 * (count := sum(map(headings.is_heading, cells))) > max(2, sum(map(bool, cells)))
    }
    for row in sorted(known, key=known.__getitem__, reverse=True):
        # Classes can be named like headings, as `Group A` is, but then they come again in their column.
        if not any(_repeats_below(grid, above) for above in top if min(start, row) <= above <= row):
            return row, True
    counts = Counter(chain.from_iterable(map(set, grid.rows.values())))
    del counts[""]
    spellings = {cell: spelling_key(cell) for cell in islice(counts, _ROWS_COMPARED)}
    alike = Counter(spellings.values())
    recurring = {cell for cell, count in counts.items() if count > 1 or alike[spellings.get(cell, "")] > 1}
    if _is_header(grid, start, recurring, numbered=levels is not None):
        return start, True
    # Short rows at the top are classes, unless a gap sets them apart as a title.
    while start - 1 in grid.rows:
        start -= 1
    lone = [row for row, cells in grid.rows.items() if row >= start and sum(map(bool, cells)) == 1]
    if lone == [start] and recurring.isdisjoint(grid.rows[start]):
        raise InputError(
            f"Row {start} ({''.join(grid.rows[start])[:60]}) may be a title or a class. "
            "Put an empty row under a title, or a header above a class."
        )
    return next((row for row, cells in top.items() if row < start and cells[0] in recurring), start), False


def _repeats_below(grid: Grid, row: int) -> bool:
    first = grid.rows[row]
    below = (
        cells
        for number, cells in islice(grid.rows.items(), _ROWS_COMPARED)
        if number > row and cells != first
    )
    return any(cell and cell == other for cells in below for cell, other in zip(first, cells, strict=False))


def _is_header(grid: Grid, start: int, recurring: set[str], numbered: bool) -> bool:
    """Judges a row that has few familiar headings: classes come again further down, headings do not."""
    first = [cell for cell in grid.rows[start] if cell]
    body = [cells for row, cells in grid.rows.items() if row > start]
    if not body:
        raise unknown_form("it has a single row")
    if any(cell in recurring or NUMBER.fullmatch(cell) or " > " in cell for cell in first):
        return False
    if any(map(headings.is_heading, first)) or _tops_numbers(grid, start):
        return True
    if numbered or (grid.rows[start][0] and not body[0][0]):  # The second row leaves its parent blank.
        return False
    loners = sum(bool(cells[0]) and recurring.isdisjoint(cells) for cells in body)
    heads = sum(bool(cells[0]) and not below[0] for cells, below in pairwise(body))
    if len(body) >= 8 and 20 * (loners - heads) <= len(body):
        return True
    places = [place for place, cell in enumerate(grid.rows[start], start=1) if cell]
    raise InputError(
        f"Row {start} ({', '.join(first)[:200]}) may be a header or the first class. For a header, use "
        f"{option('levels', first[:32])}. For a class, number the columns: {option('levels', places[:32])}."
    )


def _tops_numbers(grid: Grid, start: int) -> bool:
    """True if a word of this row stands above a column of numbers."""
    below = grid.table(start + 1, header=False)
    return any(
        cell and f"column {place}" in below and headings.holds_numbers(below[f"column {place}"])
        for place, cell in enumerate(grid.rows[start], start=1)
    )
