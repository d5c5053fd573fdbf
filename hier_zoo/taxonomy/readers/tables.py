"""Telling a table's header from its data, and its form from its cells."""

from collections import Counter
from itertools import islice

import pandas as pd

from hier_zoo.errors import InputError
from hier_zoo.sheets import NUMBER, Grid
from hier_zoo.taxonomy.labels import loose
from hier_zoo.taxonomy.readers import headings, paths
from hier_zoo.taxonomy.readers.columns import read_columns
from hier_zoo.taxonomy.readers.edges import EdgeColumns, find_edge_columns, read_edges
from hier_zoo.taxonomy.readers.headings import Levels
from hier_zoo.taxonomy.readers.levels import choose_levels, text_columns
from hier_zoo.taxonomy.readers.reading import Reading, option, rows_text, unknown_form

_HEADER_WITHIN = 20


def read_table(grid: Grid, levels: Levels | None, on_conflict: str, form: str | None) -> Reading:
    first_row, has_header = _find_start(grid, levels)
    reading = read_frame(grid.table(first_row, has_header), levels, on_conflict, form, has_header)
    if above := [number for number in grid.rows if number < first_row]:
        reading.notes.insert(0, f"Skipped above the table: {rows_text(above)}.")
    return reading


def read_frame(
    frame: pd.DataFrame, levels: Levels | None, on_conflict: str, form: str | None, has_header: bool = True
) -> Reading:
    """Reads a table. Beside the forms that users name, "rows" means columns or paths: a class per row."""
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
    return read_columns(frame, columns or choose_levels(frame, has_header), on_conflict, has_header)


def _path_column(frame: pd.DataFrame, chosen: list[str] | None, forced: bool) -> tuple[str, str] | None:
    """The column that holds whole paths, and their separator."""
    candidates = chosen or text_columns(frame)
    if chosen and len(chosen) > 1:
        return None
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
    counts = Counter(cell for cells in grid.rows.values() for cell in set(cells))
    # A row of headings has no cell that comes again, unless the whole row does.
    scores = {
        row: sum(map(headings.is_heading, filled))
        for row, cells in top.items()
        if row <= start + 1 or not any(top.get(row - 1, ()))
        if len(filled := [cell for cell in cells if cell]) > 1
        and 2 * sum(map(headings.is_heading, filled)) > len(filled)
    }
    if scores:
        return max(scores, key=scores.__getitem__), True
    first = [cell for cell in grid.rows[start] if cell]
    if any(counts[cell] > 1 for cell in first) or any(map(NUMBER.fullmatch, first)) or _has_path(first):
        return _first_data_row(grid, start, counts), False
    body = [cells for row, cells in grid.rows.items() if row > start]
    if any(map(headings.is_heading, first)) or _tops_numbers(grid, start):
        return start, True
    if levels is not None:
        return _first_data_row(grid, start, counts), False
    if not body:
        raise unknown_form("it has a single row")
    loners = sum(all(counts[cell] == 1 for cell in cells if cell) for cells in body)
    if len(body) >= 8 and 20 * loners <= len(body):
        return start, True
    if any(sum(map(bool, cells)) < len(cells) and not cells[0] for cells in body):
        return _start_of_outline(grid, start, counts)
    places = [place for place, cell in enumerate(grid.rows[start], start=1) if cell]
    raise InputError(
        f"Row {start} ({', '.join(first)[:200]}) may be a header or the first class. For a header, use "
        f"{option('levels', first[:32])}. For a class, number the columns: {option('levels', places[:32])}."
    )


def _has_path(cells: list[str]) -> bool:
    return any(" > " in cell for cell in cells)


def _tops_numbers(grid: Grid, start: int) -> bool:
    """True if a word of this row stands above a column of numbers."""
    below = grid.table(start + 1, header=False)
    return any(
        cell and f"column {place}" in below and headings.holds_numbers(below[f"column {place}"])
        for place, cell in enumerate(grid.rows[start], start=1)
    )


def _start_of_outline(grid: Grid, start: int, counts: Counter[str]) -> tuple[int, bool]:
    """Where repeats are left blank, a full first row is a header if the second row starts afresh too."""
    second = next(cells for row, cells in grid.rows.items() if row > start)
    if not second[0]:
        return _first_data_row(grid, start, counts), False
    return start, True


def _first_data_row(grid: Grid, start: int, counts: Counter[str]) -> int:
    """Without a header, short rows at the top are classes unless a gap sets them apart as a title."""
    while start - 1 in grid.rows:
        start -= 1
    known = (row for row, cells in grid.rows.items() if row < start and cells[0] and counts[cells[0]] > 1)
    return next(known, start)
