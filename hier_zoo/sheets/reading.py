"""Reading spreadsheets and delimited text, with every cell kept as text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import chardetng_py
import pandas as pd
import python_calamine
import webencodings

from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike
from hier_zoo.sheets.cells import cell_text, unguard_formula
from hier_zoo.sheets.grid import ROWS_SAMPLED, Grid, Rows, check_cells

MAX_FILE_BYTES = 256 * 2**20
MAX_UNPACKED_BYTES = 2**30
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")

_SEPARATORS = "\t;,|"
_PADDING = " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
_CONTROL_CODE = re.compile("[\1-\x08]|\0.?\0")  # A single NUL is a slip of some exports.
_DECORATION = re.compile(r"\s*+(?:#\s|```|\|?\s*+:?-{3,}:?\s*\|)")  # A comment, code fence or Markdown rule.


def read_sheet(path: PathLike, sheet: str | None = None) -> pd.DataFrame:
    """Reads a CSV, TSV or workbook as text, "" where empty, indexed by the row numbers the user sees."""
    grid = read_grid(path, sheet)
    return grid.table(grid.header_row())


def read_grid(path: PathLike, sheet: str | None = None) -> Grid:
    if is_workbook(path):
        return _read_workbook(Path(path), sheet)
    if sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}. Leave the sheet out.")
    return parse_grid(read_text(path), str(path))


def is_workbook(path: PathLike) -> bool:
    return Path(path).suffix.lower() in WORKBOOK_SUFFIXES


def read_text(path: PathLike) -> str:
    """Reads a text file in any encoding that a browser knows."""
    content = _read_bytes(Path(path))
    advice = "Save it as CSV (UTF-8) or as .xlsx."
    # The detector gives Thai its Python name, and every other encoding its web name.
    encoding = chardetng_py.detect(content, allow_utf8=True).replace("cp874", "windows-874")
    try:
        text, _ = webencodings.decode(content, encoding, errors="strict")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not plain text in a known encoding. {advice}") from error
    if _CONTROL_CODE.search(text[:1000].rstrip(_PADDING)):
        raise InputError(f"{path} holds control codes, not plain text. {advice}")
    return text


def split_lines(text: str) -> dict[int, str]:
    """Returns the lines that hold anything but a comment, stripped, by number."""
    lines = enumerate(_blank_decoration(text), start=1)
    return {number: stripped for number, line in lines if (stripped := line.strip(_PADDING))}


def parse_grid(text: str, source: str) -> Grid:
    lines = list(_blank_decoration(text))
    if lines and (stated := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE)):
        separator, lines[0] = stated[1], "\n"
    else:
        sample = list(islice(filter(str.strip, lines), ROWS_SAMPLED))
        separator = max(_SEPARATORS, key=lambda candidate: _rate_separator(sample, candidate))
    return Grid(source, _keep_filled(_parse_records(lines, separator, source), source), separator)


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB. Use a part of it."
            )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror or error}.") from error
    if not content:
        raise InputError(f"{path} is empty.")
    return content


def _blank_decoration(text: str) -> Iterator[str]:
    quoted = False
    for line in io.StringIO(text, newline=None):
        # "# of photos" is a heading and "# 1" a cell.
        skipped = not quoted and _DECORATION.match(line) and not re.match(r"#\s*(?:of |\d*[,;\t|])", line)
        if not skipped and line.count('"') % 2:
            quoted = not quoted
        yield "\n" if skipped else line


def _rate_separator(sample: list[str], separator: str) -> tuple[int, int]:
    """Counts the lines that a separator splits, and those that it splits into equally many cells."""
    counts = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in sample)
    del counts[0]
    return counts.total(), max(counts.values(), default=0)


def _parse_records(lines: list[str], separator: str, source: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for record in reader:
            if reader.line_num > done + 1:  # A cell with a line break, or a stray quote that swallows rows.
                list(csv.reader(lines[done : reader.line_num], reader.dialect, strict=True))
            yield done + 1, [unguard_formula(cell) if cell[:1] == "'" else cell for cell in record]
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{source}, row {done + 1}: a double quote is never closed, or a cell is too long ({error})."
        ) from error


def _keep_filled(records: Iterable[tuple[int, list[str]]], source: str) -> Rows:
    rows, cells = {}, 0
    for number, record in records:
        row = [cell.strip(_PADDING) for cell in record]
        if any(row):
            rows[number] = row
            cells += len(row)
            check_cells(source, cells)
    if not rows:
        raise InputError(f"{source} is empty.")
    return rows


def _read_workbook(path: Path, sheet: str | None) -> Grid:
    content = io.BytesIO(_read_bytes(path))
    merges = path.suffix.lower() != ".ods"  # Calamine cannot read them there.
    try:
        if zipfile.is_zipfile(content):
            unpacked = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
            if unpacked > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20:,} MB.")
        content.seek(0)
        workbook = python_calamine.CalamineWorkbook.from_filelike(content)
        chosen = _choose_sheet(workbook, sheet, merges)
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx.") from error
    others = tuple(name for name in workbook.sheet_names if name != chosen.name)
    source = f"{path}, sheet {chosen.name!r}" if others else str(path)
    check_cells(source, chosen.height * chosen.width)
    values = chosen.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in chosen.merged_cell_ranges if merges else ():
        # Only downwards: a cell merged sideways is a title or the end of a short branch.
        for row in values[top + 1 : bottom + 1]:
            row[left : left + 1] = values[top][left : left + 1]
    records = ((number, list(map(cell_text, row))) for number, row in enumerate(values, start=1) if row)
    return Grid(source, _keep_filled(records, source), other_sheets=others)


def _choose_sheet(workbook: python_calamine.CalamineWorkbook, name: str | None, merges: bool) -> Any:
    """Loads the sheet named, or else the first visible one that is more than a few lines of notes."""
    if name is not None:
        name = {known.casefold(): known for known in workbook.sheet_names}.get(str(name).casefold(), name)
        require_known("sheet", name, workbook.sheet_names)
        return workbook.get_sheet_by_name(name, load_merged_cells=merges)
    sheets = []
    for about in workbook.sheets_metadata:
        if about.visible == python_calamine.SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=merges)
            sheets.append(sheet)
            if sheet.width > 1 and sheet.height > 1:
                return sheet
    first = sheets or [workbook.get_sheet_by_name(workbook.sheet_names[0], load_merged_cells=merges)]
    return max(first, key=lambda sheet: sheet.height)
