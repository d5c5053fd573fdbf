"""A column per level."""

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy import scientific
from hier_zoo.taxonomy.names import clean_name
from hier_zoo.taxonomy.readers import biology, headings
from hier_zoo.taxonomy.readers.conflicts import settle_paths
from hier_zoo.taxonomy.readers.reading import Reading, check_size, describe_rows

_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!"}


def read_columns(frame: pd.DataFrame, levels: list[str], has_header: bool, reading: Reading) -> None:
    check_size(depth=len(levels))
    header = "with" if has_header else "without"
    reading.layout = f"a column per level ({', '.join(levels)}), {header} a header"
    if unused := [heading for heading in frame.columns if heading not in levels]:
        reading.notes.append(f"Columns that are not levels: {listed(unused)}.")
    if not reading.row_per_photo:
        frame = biology.drop_synonyms(frame, levels, reading)
    names = np.column_stack([_read_names(frame[level]) for level in levels])
    rows = frame.index.to_numpy()
    if reading.form == "outline" or (not reading.row_per_photo and _is_outline(names)):
        reading.notes.append("Blank cells before a name were read as repeating the cell above.")
        _fill_outline(names)
    if len(names) and any(map(biology.holds_species, levels)):
        if not reading.row_per_photo:
            biology.refuse_section_rows(names, rows)
        biology.end_open_rows(names, levels, reading)
    _refuse_gaps(names, rows, levels)
    paths = [tuple(filter(None, row)) for row in names.tolist()]
    if unnamed := [row for row, path in zip(rows.tolist(), paths, strict=True) if not path]:
        reading.notes.append(f"No class is named in {describe_rows(unnamed)}.")
    settle_paths(rows.tolist(), paths, reading, _find_epithet_level(names, levels))
    if has_header:
        reading.level_names = list(map(clean_name, levels))[: max(map(len, paths))]


def _read_names(column: pd.Series) -> np.ndarray:
    codes, texts = pd.factorize(column)
    if errors := _SPREADSHEET_ERRORS.intersection(texts):
        rows = describe_rows(column.index[column.isin(errors)].tolist())
        raise InputError(f"{column.name!r} holds the error {min(errors)} in {rows}. Write the name.")
    return np.array([clean_name(text) for text in texts], dtype=object)[codes]


def _find_gaps(names: np.ndarray) -> np.ndarray:
    """Marks the blank cells that have a name at a finer level."""
    written = names != ""
    written_from_here = np.logical_or.accumulate(written[:, ::-1], axis=1)[:, ::-1]
    return written_from_here & ~written


def _is_outline(names: np.ndarray) -> bool:
    """Tells whether blanks are a habit: they come in several runs, and no parent is ever written again."""
    gaps = _find_gaps(names)
    runs = (gaps[1:] & ~gaps[:-1]).sum()
    return runs > 1 and _writes_parents_once(names)


def _writes_parents_once(names: np.ndarray) -> bool:
    gaps = _find_gaps(names)
    filled = names.copy()
    _fill_outline(filled)
    for level in np.flatnonzero(gaps.any(axis=0)):
        parents = filled[names[:, level] != "", : level + 1]
        if pd.DataFrame(parents).duplicated().any():
            return False
    return not _find_gaps(filled).any()


def _fill_outline(names: np.ndarray) -> None:
    """Fills the blank cells at the start of each row from the last row that names a class."""
    above = np.full(names.shape[1], "", object)
    for row in names:
        written = np.flatnonzero(row != "")
        if len(written):
            row[: written[0]] = above[: written[0]]
            above = row


def _refuse_gaps(names: np.ndarray, rows: np.ndarray, levels: list[str]) -> None:
    gaps = dict(zip(levels, _find_gaps(names).T, strict=True))
    places = {level: describe_rows(rows[gap].tolist()) for level, gap in gaps.items() if gap.any()}
    if not places:
        return
    empty = " and ".join(f"{level!r} is empty in {place}" for level, place in places.items())
    complete = [level for level in levels if level not in places]
    choices = [f"{option('levels', complete)}: do without the incomplete levels"]
    # Dropping a level mislabels nothing, so it comes first unless it leaves no tree.
    is_outline_likely = len(complete) < 2 and _writes_parents_once(names)
    _fill_outline(names)
    if not _find_gaps(names).any():
        outline = f"{option('form', 'outline')}: read a blank as repeating the cell above"
        choices.insert(0 if is_outline_likely else 1, outline)
    problem = f"{empty}, above a finer level that is filled. Write the missing names, or choose:"
    raise InputError("\n  ".join([problem, *choices]))


def _find_epithet_level(names: np.ndarray, levels: list[str]) -> int | None:
    """Finds the level of bare epithets under a genus, where a repeated name is no conflict."""
    ranks = list(map(headings.find_rank, levels))
    if headings.GENUS not in ranks or headings.SPECIES not in ranks:
        return None
    level = ranks.index(headings.SPECIES)
    return level if scientific.are_epithets(set(names[:, level]) - {""}) else None
