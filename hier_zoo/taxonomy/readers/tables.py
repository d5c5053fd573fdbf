"""Telling a table's header from its data, and its form from its cells."""

import re
from collections import Counter
from itertools import chain, islice

import pandas as pd

from hier_zoo.errors import InputError, listed, option
from hier_zoo.sheets.cells import NUMBER
from hier_zoo.sheets.grid import Grid
from hier_zoo.taxonomy.names import fold_name
from hier_zoo.taxonomy.readers import cells, headings, paths
from hier_zoo.taxonomy.readers.biology import drop_synonyms
from hier_zoo.taxonomy.readers.columns import read_columns
from hier_zoo.taxonomy.readers.edges import find_edge_columns, read_edges
from hier_zoo.taxonomy.readers.levels import choose_levels
from hier_zoo.taxonomy.readers.lines import read_lines
from hier_zoo.taxonomy.readers.nesting import Nesting
from hier_zoo.taxonomy.readers.reading import MAX_DEPTH, Levels, Reading, describe_rows

_HEADER_WITHIN = 20
_NO_PATH = re.compile(r"</|^[^>]*> ?\d[^>]*$")  # HTML, or a comparison such as `size > 5`.


def read_table(grid: Grid, reading: Reading) -> None:
    filled_places = (place for row in grid.rows.values() for place, cell in enumerate(row) if cell)
    first_place = next(filled_places)
    is_list = all(place == first_place for place in filled_places)
    if is_list and reading.levels is None and reading.form != "columns":
        read_lines({number: "".join(row) for number, row in grid.rows.items()}, reading)
        return
    first_row, has_header = _find_start(grid, reading.levels)
    if skipped := [number for number in grid.rows if number < first_row]:
        reading.notes.append(f"Skipped above the table: {describe_rows(skipped)}.")
    read_frame(grid.table(first_row, has_header), has_header, reading)


def read_frame(frame: pd.DataFrame, has_header: bool, reading: Reading) -> None:
    """Reads a table of text as a column of paths, as edges, or as a column per level."""
    if frame.empty:
        raise InputError("The table has a header but no rows.")
    chosen = cells.find_columns(frame, reading.levels or ())
    # Checklists have paths and parents too, but their ranks are the more complete.
    has_ranks = not chosen and sum(headings.find_rank(heading) is not None for heading in frame) > 2
    is_open = reading.form in (None, "json") and not has_ranks
    may_be_paths = reading.form == "paths" or (is_open and len(chosen) < 2)
    may_be_edges = reading.form == "edges" or (is_open and not chosen and not reading.row_per_photo)
    if may_be_paths and (found := _find_path_column(frame[chosen or frame.columns], reading)):
        heading, separator = found
        reading.notes.append(f"The paths are in {heading!r}.")
        paths.read_paths(frame[heading], separator, reading)
    elif reading.form == "paths":
        raise InputError(f"No column holds paths such as A > B > C. {cells.describe_columns(frame)}")
    elif may_be_edges and (edges := find_edge_columns(frame, reading)):
        read_edges(drop_synonyms(frame, [edges.name or edges.child], reading), edges, reading)
    else:
        read_columns(frame, chosen or choose_levels(frame, has_header, reading), has_header, reading)


def _find_path_column(frame: pd.DataFrame, reading: Reading) -> tuple[str, str] | None:
    """Finds the column that holds whole paths, and their separator."""
    texts = [heading for heading in frame if not headings.says(heading, headings.IDS, headings.REMARKS)]
    texts = [heading for heading in texts or frame if not cells.holds_numbers(frame[heading])]
    found = {}
    for heading in texts:
        is_expected = reading.form == "paths" or len(texts) == 1 or headings.says(heading, headings.PATHS)
        names = cells.sample_names(frame[heading])
        if not is_expected:
            names = [name for name in names if not _NO_PATH.search(name)]
        is_forced = reading.form == "paths" or (is_expected and " > " in "".join(names))
        separator = paths.find_separator(names, is_forced)
        if separator and not cells.holds_files(frame[heading]):
            tops = {name.partition(separator)[0].strip() for name in names}
            if is_expected or (separator in paths.ARROWS and len(tops) < len(names)):
                found[heading] = separator
    if len(found) > 1:
        example = option("levels", list(found)[:1])
        raise InputError(f"The columns {listed(list(found))} all hold paths. Choose one, as in {example}.")
    return next(iter(found.items()), None)


def _find_start(grid: Grid, levels: Levels | None) -> tuple[int, bool]:
    """Finds the table's first row, and tells whether that is a header."""
    top = dict(islice(grid.rows.items(), _HEADER_WITHIN))
    start = grid.header_row()
    wanted = {fold_name(str(level)) for level in levels or ()}
    if not all(name.removeprefix("column").isdecimal() for name in wanted):
        headers = (number for number, row in top.items() if wanted <= set(map(fold_name, row)))
        return next(headers, start), True
    # The header may lie one row down, under group headings, or after a gap, under export details.
    familiar = {number: sum(map(headings.is_heading, row)) for number, row in top.items()}
    possible = [number for number in top if number <= start + 1 or number - 1 not in top]
    best = max(possible, key=familiar.__getitem__)
    is_familiar = familiar[best] > 3 or 2 * familiar[best] > max(2, sum(map(bool, top[best])))
    if is_familiar and not _repeats_below(grid, best) and (best == start or not _repeats_below(grid, start)):
        return best, True
    # Classes come again in other rows, and headings do not. A header that is repeated whole counts once.
    folded_rows = {tuple(map(str.casefold, row)) for row in grid.rows.values()}
    counts = Counter(chain.from_iterable(map(set, folded_rows)))
    del counts[""]
    recurring = [number for number, row in top.items() if any(counts[cell.casefold()] > 1 for cell in row)]
    if start not in recurring and _is_header(grid, start, numbered=bool(wanted)):
        return start, True
    # Short rows at the top are classes, unless a gap sets them apart as a title.
    start = min([start, *recurring])
    while start - 1 in grid.rows:
        start -= 1
    lone = [number for number, row in grid.rows.items() if number >= start and sum(map(bool, row)) == 1]
    if lone == [start] and start not in recurring:
        raise InputError(
            f"Row {start} ({''.join(grid.rows[start])[:60]}) may be a title or a class. "
            "Put an empty row under a title, or a header above a class."
        )
    return start, False


def _repeats_below(grid: Grid, number: int) -> bool:
    """Tells whether a cell of this row comes again in its own column."""
    first = grid.rows[number]
    below = (row for other, row in grid.rows.items() if other > number and row != first)
    return any(cell and cell == same for row in below for cell, same in zip(first, row, strict=False))


def _is_header(grid: Grid, start: int, numbered: bool) -> bool:
    """Judges a first row whose cells occur nowhere else, and refuses one that could be a class too."""
    texts = list(filter(None, grid.rows[start]))
    below = grid.table(start + 1, header=False)
    if below.empty or any(NUMBER.fullmatch(text) or " > " in text for text in texts):
        return below.empty
    headed = {f"column {place}": cell for place, cell in enumerate(grid.rows[start], start=1) if cell}
    if any(map(headings.is_heading, texts)) or any(below.filter(list(headed)).apply(cells.holds_numbers)):
        return True
    # The second row of an outline leaves its parent blank, and no header is `Belts, Belts`.
    if numbered or not below.iloc[0, 0] or len(set(texts)) < len(texts):
        return False
    worded = [heading for heading in below if not cells.holds_numbers(below[heading])]
    ordered = Nesting(below).sort(worded[:MAX_DEPTH])
    places = [int(heading.removeprefix("column ")) for heading in ordered]
    names = [headed[heading] for heading in ordered if heading in headed]
    raise InputError(
        f"Row {start} ({listed(texts, most=5)}) may be a header or a class. Name the levels, coarsest first:"
        f"\n  {option('levels', names)}: for a header"
        f"\n  {option('levels', places)}: for a class"
    )
