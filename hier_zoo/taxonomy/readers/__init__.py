"""Readers for taxonomy files. They return paths of names, and know nothing of the `Taxonomy` type."""

import re
from pathlib import Path

from hier_zoo.errors import InputError, listed, option
from hier_zoo.files import PathLike
from hier_zoo.sheets.reading import is_workbook, parse_grid, read_grid, read_text, split_lines
from hier_zoo.taxonomy.readers.lines import are_path_lines, read_lines
from hier_zoo.taxonomy.readers.nested import read_json
from hier_zoo.taxonomy.readers.reading import Reading, refuse_form
from hier_zoo.taxonomy.readers.tables import read_table

_JSON_START = re.compile(r'\s*(?:(?://|```).*\n\s*)*(?:\{\s*["\'}\w/]|\[\s*["\'{\[\]])')
_MARKUP_START = re.compile(r"\s*+(?:<[?!]\w|<(\w+)[^>]*>\s*<|---\s*\n|[^\n,;\t>]+:[ \t]*\r?\n[ -]+\S|\(\()")


def read_file(path: PathLike, sheet: str | None, reading: Reading) -> None:
    """Fills `reading` from a file. Every refusal names the file."""
    source, other_sheets = str(path), ""
    try:
        if not is_workbook(path) and sheet is None:
            _read_text_file(path, reading)
            return
        grid = read_grid(path, sheet)
        source = grid.source
        if grid.other_sheets and sheet is None:
            example = option("sheet", grid.other_sheets[0])
            other_sheets = f"Sheets not read: {listed(grid.other_sheets)}. Pick one with {example}."
            reading.notes.append(other_sheets)
        if reading.form == "json":
            raise InputError("It is a workbook, not JSON. Leave the form out.")
        read_table(grid, reading)
    except InputError as error:
        message = str(error) if source in str(error) else f"{source}: {error}"
        raise InputError(f"{message}\n{other_sheets}".rstrip()) from error.__cause__


def _read_text_file(path: PathLike, reading: Reading) -> None:
    text = read_text(path)
    looks_like_json = Path(path).suffix.lower() == ".json" or _JSON_START.match(text)
    if reading.form == "json" or (reading.form in (None, "edges") and looks_like_json):
        read_json(text, reading)
        return
    if reading.form is None and _MARKUP_START.match(text):
        raise refuse_form("it looks like XML, YAML or Newick")
    grid = parse_grid(text, str(path))
    if reading.levels is None and reading.form in (None, "paths") and are_path_lines(text, grid):
        read_lines(split_lines(text), reading)
    else:
        read_table(grid, reading)
