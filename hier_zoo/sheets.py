"""Reading and writing spreadsheets and delimited text, with every cell kept as text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
import python_calamine

from hier_zoo.errors import InputError, listed, require_known
from hier_zoo.files import PathLike, replacing

MAX_FILE_BYTES = 256 * 2**20
MAX_UNPACKED_BYTES = 2**30
MAX_CELLS = 50_000_000
EXCEL_ROWS = 1_048_576
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?")

# Those that Excel and Notepad write.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250", "cp1251", "gb18030", "cp932", "cp949")
_SEPARATORS = "\t;,|"
_ROWS_SAMPLED = 200
_PADDING = " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
_DECORATION = re.compile(r"\s*+(?:#\s|```|\|?\s*+:?-{3,}:?\s*\|)")  # A comment, code fence or Markdown rule.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_FOOTNOTE = re.compile(r"\*|.*: |(?:\S+ +){2}.*\.$")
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
        numbers = list(islice(self.rows, _ROWS_SAMPLED))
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
        _check_cells(self.source, len(rows) * width)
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


def read_sheet(path: PathLike, sheet: str | None = None) -> pd.DataFrame:
    """A CSV, TSV or workbook as stripped text, "" where empty, indexed by the row numbers the user sees."""
    grid = read_grid(path, sheet)
    return grid.table(grid.header_row())


def read_grid(path: PathLike, sheet: str | None = None) -> Grid:
    if is_workbook(path):
        return _workbook_grid(Path(path), sheet)
    if sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}. Leave the sheet out.")
    return text_grid(read_text(path), str(path))


def is_workbook(path: PathLike) -> bool:
    return Path(path).suffix.lower() in WORKBOOK_SUFFIXES


def read_text(path: PathLike) -> str:
    content = _read_bytes(Path(path))
    encoding = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"{path} holds control codes, not plain text. Save it as CSV (UTF-8) or as .xlsx.")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is in no known text encoding. Save it as CSV (UTF-8) or as .xlsx."
        ) from error


def text_lines(text: str) -> dict[int, str]:
    """The lines that hold anything but a comment, stripped, by number."""
    lines = enumerate(_undecorated(text), start=1)
    return {number: stripped for number, line in lines if (stripped := line.strip(_PADDING))}


def text_grid(text: str, source: str) -> Grid:
    lines = list(_undecorated(text))
    if lines and (stated := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE)):
        separator, lines[0] = stated[1], "\n"
    else:
        sample = list(islice(filter(str.strip, lines), _ROWS_SAMPLED))
        separator = max(_SEPARATORS, key=lambda candidate: _regularity(sample, candidate))
    return Grid(source, _filled(_records(lines, separator, source), source), separator)


def write_sheet(path: PathLike, frames: Iterable[pd.DataFrame]) -> None:
    """Streams frames with equal columns into one file: a workbook if it ends in .xlsx, or else CSV.

    No text runs as a formula. In CSV such a text gets a leading apostrophe, which `read_sheet` removes.
    """
    suffix = Path(path).suffix.lower()
    if suffix != ".xlsx" and is_workbook(path):
        raise InputError(f"Cannot write {path}. Use a name that ends in .xlsx, .csv or .tsv.")
    with replacing(path) as scratch:
        if suffix == ".xlsx":
            _write_workbook(scratch, _rows_of(frames))
            return
        # Excel reads UTF-8 only after a byte-order mark.
        with scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
            writer.writerows(map(_guarded, row) for row in _rows_of(frames))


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


def _undecorated(text: str) -> Iterator[str]:
    quoted = False
    for line in io.StringIO(text, newline=None):
        # "# of photos" is a heading and "# 1" a cell.
        skipped = not quoted and _DECORATION.match(line) and not re.match(r"#\s*(?:of |\d*[,;\t|])", line)
        quoted ^= not skipped and line.count('"') % 2 == 1
        yield "\n" if skipped else line


def _regularity(sample: list[str], separator: str) -> tuple[int, int]:
    """How many lines a separator splits, and how many of them into the same number of cells."""
    counts = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in sample)
    del counts[0]
    return counts.total(), max(counts.values(), default=0)


def _records(lines: list[str], separator: str, source: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for record in reader:
            if reader.line_num > done + 1:  # A cell with a line break, or a stray quote that swallows rows.
                list(csv.reader(lines[done : reader.line_num], reader.dialect, strict=True))
            yield done + 1, [_unguarded(cell) if cell[:1] == "'" else cell for cell in record]
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{source}, row {done + 1}: a double quote is never closed, or a cell is too long ({error})."
        ) from error


def _filled(records: Iterable[tuple[int, list[str]]], source: str) -> Rows:
    rows, cells = {}, 0
    for number, record in records:
        if any(record) and any(row := [cell.strip(_PADDING) for cell in record]):
            rows[number] = row
            _check_cells(source, cells := cells + len(row))
    if not rows:
        raise InputError(f"{source} is empty.")
    return rows


def _check_cells(source: str, count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{source} has more than the limit of {MAX_CELLS:,} cells. Use a part of it.")


def _workbook_grid(path: Path, sheet: str | None) -> Grid:
    content = io.BytesIO(_read_bytes(path))
    merges = path.suffix.lower() != ".ods"  # Calamine cannot read them there.
    try:
        if zipfile.is_zipfile(content):
            unpacked = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
            if unpacked > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20:,} MB.")
        content.seek(0)
        workbook = python_calamine.CalamineWorkbook.from_filelike(content)
        chosen = _chosen_sheet(workbook, sheet, merges)
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx.") from error
    others = tuple(name for name in workbook.sheet_names if name != chosen.name)
    source = f"{path}, sheet {chosen.name!r}" if others else str(path)
    _check_cells(source, chosen.height * chosen.width)
    values = chosen.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in chosen.merged_cell_ranges if merges else ():
        # Only downwards: a cell merged sideways is a title or the end of a short branch.
        for row in values[top + 1 : bottom + 1]:
            row[left : left + 1] = values[top][left : left + 1]
    records = ((number, list(map(cell_text, row))) for number, row in enumerate(values, start=1) if row)
    return Grid(source, _filled(records, source), other_sheets=others)


def _chosen_sheet(workbook: python_calamine.CalamineWorkbook, name: str | None, merges: bool) -> Any:
    """The sheet named, or else the first visible one that is more than a few lines of notes."""
    if name is not None:
        name = {known.casefold(): known for known in workbook.sheet_names}.get(str(name).casefold(), name)
        require_known("sheet", name, workbook.sheet_names)
        return workbook.get_sheet_by_name(name, load_merged_cells=merges)
    sheets = []
    for about in workbook.sheets_metadata:
        if about.visible == python_calamine.SheetVisibleEnum.Visible:
            sheets.append(sheet := workbook.get_sheet_by_name(about.name, load_merged_cells=merges))
            if sheet.width > 1 and sheet.height > 1:
                return sheet
    first = sheets or [workbook.get_sheet_by_name(workbook.sheet_names[0], load_merged_cells=merges)]
    return max(first, key=lambda sheet: sheet.height)


def cell_text(value: object) -> str:
    """A value as a spreadsheet shows it: 12, not 12.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _guarded(value: Any) -> Any:
    risky = isinstance(value, str) and _FORMULA.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def _unguarded(cell: str) -> str:
    return cell[1:] if _guarded(cell[1:]) == cell else cell


def _rows_of(frames: Iterable[pd.DataFrame]) -> Iterator[Iterable[Any]]:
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
