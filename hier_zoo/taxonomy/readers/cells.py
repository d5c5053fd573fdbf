"""Finding the columns of a table, and telling from their cells what they hold."""

import re

import pandas as pd

from hier_zoo.errors import InputError, listed, nearest
from hier_zoo.taxonomy.names import fold_name
from hier_zoo.taxonomy.readers import headings
from hier_zoo.taxonomy.readers.reading import Levels

_NUMBER_OR_DATE = re.compile(r"[-+#$€£]?\d[\d.,:/ TZ+-]*(?:[eE][-+]?\d+|%|UTC|€)?|NA|NaN|NULL")
_FLAG = re.compile(r"true|false|yes|no|wahr|falsch|ja|nein", re.IGNORECASE)
_FILE = re.compile(r"\w+://.*|.*\.(?:jpe?g|png|webp|tiff?|bmp|gif|heic)", re.IGNORECASE)
_SENTENCE = re.compile(r"(?:\S+\s+){7}.*|(?:\S+\s+){3}.*[a-z]{4}[.!?]", re.DOTALL)


def sample_names(column: pd.Series) -> list[str]:
    """Picks up to about 1,000 distinct cells from all over a column."""
    distinct = [cell for cell in column.unique() if cell]
    return distinct[:: max(1, len(distinct) // 1000)]


def _share(column: pd.Series, pattern: re.Pattern[str]) -> float:
    cells = sample_names(column)
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) / max(len(cells), 1)


def holds_numbers(column: pd.Series) -> bool:
    return _share(column, _NUMBER_OR_DATE) > 0.9


def holds_files(column: pd.Series) -> bool:
    return _share(column, _FILE) > 0.5


def holds_captions(column: pd.Series) -> bool:
    """Tells whether a column of a photo table holds titles, or gives most photos a text of their own."""
    heading = str(column.name)
    is_own_text = 2 * (~column.duplicated(keep=False)).sum() > len(column)
    return not headings.names_level(heading) and (
        is_own_text or headings.says(heading, "title|handle|caption")
    )


def could_hold_classes(column: pd.Series) -> bool:
    """Tells whether a column is filled with something other than ids, notes, files, flags or sentences."""
    heading, cells = str(column.name), sample_names(column)
    if not cells or holds_files(column):
        return False
    if headings.names_level(heading):
        return "species" not in cells  # eBird's `category` gives the rank of each row.
    if headings.says(heading, headings.IDS, headings.REMARKS, "rank|is|has"):
        return False
    are_flags = _share(column, _FLAG) == 1 or set(map(str.upper, cells)) == {"Y", "N"}
    return not are_flags and _share(column, _SENTENCE) <= 0.5


def find_columns(frame: pd.DataFrame, levels: Levels) -> list[str]:
    """Finds the columns that the user named, by heading or by number from 1."""
    known = {str(number): heading for number, heading in enumerate(frame.columns, start=1)}
    known |= {heading.removeprefix("column "): heading for heading in frame.columns}
    known |= {fold_name(heading): heading for heading in reversed(frame.columns)}
    found = []
    for level in map(str, levels):
        heading = level if level in frame else known.get(fold_name(level))
        if heading is None:
            guess = nearest(level, frame.columns)
            hint = f" Did you mean {guess!r}?" if guess else ""
            raise InputError(f"There is no column {level!r}.{hint} {describe_columns(frame)}")
        found.append(heading)
    if len(set(found)) < len(found):
        raise InputError(f"The levels {list(levels)} name a column twice.")
    return found


def describe_columns(frame: pd.DataFrame) -> str:
    """Lists each column with its number of distinct values and an example."""
    lines = []
    for heading, column in frame.iloc[:, :200].items():
        filled = column[column != ""]
        if len(filled):
            lines.append(f"{heading}: {filled.nunique():,} distinct, such as {filled.iloc[0][:40]!r}")
    return "The columns are:\n  " + listed(lines, most=40, separator="\n  ")
