"""A column per level."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy import scientific
from hier_zoo.taxonomy.readers import headings
from hier_zoo.taxonomy.readers.conflicts import from_row_paths
from hier_zoo.taxonomy.readers.reading import Reading, clean_name, rows_text
from hier_zoo.taxonomy.tree import check_size

_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!"}


def read_columns(frame: pd.DataFrame, levels: Sequence[str], on_conflict: str, has_header: bool) -> Reading:
    check_size(depth=len(levels))
    notes = []
    if unused := [heading for heading in frame.columns if heading not in levels]:
        notes.append(f"Columns that are not levels: {listed(unused)}.")
    cells = np.column_stack([_names(frame[level]) for level in levels])
    rows = frame.index.to_numpy()
    if filled := _fill_repeats(cells, rows, levels):
        notes.append(f"{filled:,} blank cells were read as repeating the cell above.")
    cautions, epithets = [], None
    if sections := _blank_section_rows(cells):
        notes.append(f"Skipped as section headings: {listed(sections)}.")
    if any(headings.holds_species(frame[level]) for level in levels):
        cautions = _read_as_biology(cells)
        epithets = _epithet_level(cells, levels)
    lengths = (cells != "").sum(axis=1).tolist()
    paths = [tuple(names[:length]) for names, length in zip(cells.tolist(), lengths, strict=True)]
    if unnamed := rows[np.equal(lengths, 0)].tolist():
        notes.append(f"No class is named in {rows_text(unnamed)}.")
    reading = from_row_paths(
        list(zip(rows.tolist(), paths, strict=True)),
        on_conflict,
        f"a column per level ({', '.join(levels)}), {'with' if has_header else 'without'} a header",
        notes,
        list(map(clean_name, levels)) if has_header else None,
        unchecked_level=epithets,
    )
    reading.cautions += cautions
    return reading


def _blank_section_rows(cells: np.ndarray) -> list[str]:
    """Empties the rows such as `MAMMALS` that head each part of a list and have no class under them."""
    parents = set(cells[(cells[:, 1:] != "").any(axis=1), 0])
    sections = np.array([name.isupper() and name not in parents for name in cells[:, 0]])
    if not sections[0] or sections[-1] or sections.sum() < 2 or all(map(str.isupper, parents)):
        return []
    names = cells[sections, 0].tolist()
    cells[sections] = ""
    return names


def _read_as_biology(cells: np.ndarray) -> list[str]:
    """Ends each row where its identification does, and joins a name with and without its authority."""
    changes: dict[str, str] = {}
    for level in reversed(range(cells.shape[1])):
        last = ~(cells[:, level + 1 :] != "").any(axis=1)
        meant = scientific.meant(set(cells[:, level]))
        changes |= {name: meant[name] for name in cells[last, level] if name in meant}
        cells[last, level] = [meant.get(name, name) for name in cells[last, level]]
    joined = [f"{name!r} was read as {plain!r}." for name, plain in changes.items() if plain]
    open_names = [repr(name) for name, plain in changes.items() if not plain]
    return [
        *joined,
        *[f"Not classes, but labels that stop one rank higher: {listed(open_names)}."] * bool(open_names),
    ]


def _epithet_level(cells: np.ndarray, levels: Sequence[str]) -> int | None:
    for level in range(1, len(levels)):
        under_genus = headings.is_binomial(levels[level - 1], levels[level])
        if under_genus and scientific.are_epithets(set(cells[:, level]) - {""}):
            return level
    return None


def _names(column: pd.Series) -> np.ndarray:
    codes, texts = pd.factorize(column)
    if errors := _SPREADSHEET_ERRORS.intersection(texts):
        rows = column.index[column.isin(errors)].tolist()
        raise InputError(
            f"{column.name!r} holds the error {min(errors)} in {rows_text(rows)}. Write the name."
        )
    return np.array([clean_name(text) for text in texts], dtype=object)[codes]


def _fill_repeats(cells: np.ndarray, rows: np.ndarray, levels: Sequence[str]) -> int:
    """Fills the blank cells at the start of a row from the row above, and counts them.

    A blank means "as above" only in a column that seldom writes a name twice. Elsewhere it is a
    missing name, and copying the one above would file the class wrongly.
    """
    written = cells != ""
    named = np.flatnonzero(written.any(axis=1))
    total = 0
    for level in range(len(levels) - 1):
        gaps = ~written[:, level] & written[:, level + 1 :].any(axis=1)
        if not gaps.any():
            continue
        repeats = pd.DataFrame(cells[written[:, level], : level + 1]).duplicated().sum()
        fillable = gaps & ~written[:, :level].any(axis=1) & (repeats < gaps.sum())
        sources = np.maximum.accumulate(np.where(fillable[named], 0, named))
        cells[named, level] = cells[sources, level]
        if (missing := gaps & (cells[:, level] == "")).any():
            others = [name for name in levels if name != levels[level]]
            raise InputError(
                f"{levels[level]!r} is empty in {rows_text(rows[missing].tolist())}, above a finer level "
                f"that is filled. Write the name, or leave the column out with {option('levels', others)}."
            )
        total += int(gaps.sum())
    return total
