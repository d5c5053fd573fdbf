"""Photos listed in a table, a row each, with their labels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hier_zoo.data.columns import holds_mostly, sample_cells, undecided_column
from hier_zoo.data.images import IMAGE_SUFFIXES, suffix_of
from hier_zoo.data.listing import TRAIN, Listing, warn
from hier_zoo.data.matching import Label, Matcher
from hier_zoo.data.photo_columns import read_photo_columns
from hier_zoo.errors import InputError, option, require_known
from hier_zoo.files import PathLike
from hier_zoo.sheets.reading import read_grid
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.labels import NamePath, loose
from hier_zoo.taxonomy.readers import taxonomy_from_frame

_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category")


def list_table(
    file: Path,
    image_folder: PathLike | None,
    taxonomy: Taxonomy | None,
    levels: Sequence[str] | None,
    on_conflict: str,
    sheet: str | None,
    *,
    image_column: str | None,
    label_column: str | None,
    group_column: str | None,
    split_column: str | None,
) -> Listing:
    frame = _read(file, sheet)
    image_column, label_column, group_column, split_column = (
        None if name is None else _column(frame, file, name)
        for name in (image_column, label_column, group_column, split_column)
    )
    known_labels = [
        *(levels or ()),
        *filter(None, [label_column]),
        *(taxonomy.level_names if taxonomy else ()),
    ]
    photos, photo_columns = read_photo_columns(
        frame, file, image_folder, image_column, split_column, known_labels
    )
    frame = frame.loc[photos.index]
    rest = frame.drop(columns=photo_columns)
    if label_column:
        rest = frame[[label_column]]
    elif group_column and not levels and taxonomy is None:
        rest = rest.drop(columns=group_column, errors="ignore")
    rest = rest.loc[:, (rest != "").any()]
    if rest.empty:
        raise InputError(f"{file} has no labels. It needs a row for each image, with its class in a column.")
    if taxonomy is None:
        taxonomy, labels = _own_taxonomy(rest, file, levels, on_conflict)
    else:
        labels = _labels_in(taxonomy, rest, file)
    unlabelled = labels.max(axis=1) < 0
    frame = _without(frame, unlabelled, f"{file}: rows without a label are left out")
    photos = photos.loc[frame.index]
    parts = photos["part"].to_numpy(np.int8)
    if TRAIN not in parts:
        raise InputError(f"{file} has no labelled row to train on.")
    groups = None
    if group_column:
        groups = np.array([cell.casefold() or None for cell in frame[group_column]], dtype=object)
    files = photos["file"].to_numpy(object)
    return Listing(taxonomy, files, labels[~unlabelled], parts, groups)


def _read(file: Path, sheet: str | None) -> pd.DataFrame:
    grid = read_grid(file, sheet)
    first = grid.header_row()
    return grid.table(first, header=not any(map(_names_image, grid.rows[first])))


def _names_image(cell: str) -> bool:
    return suffix_of(cell) in IMAGE_SUFFIXES


def _without(frame: pd.DataFrame, rows: np.ndarray, message: str) -> pd.DataFrame:
    warn(message, [f"row {number}" for number in frame.index[rows]])
    return frame[~rows]


def _column(frame: pd.DataFrame, file: Path, name: str) -> str:
    if name not in frame:
        name = {loose(heading): heading for heading in frame}.get(loose(str(name)), name)
    require_known(f"column of {file}:", name, list(frame))
    return name


def _own_taxonomy(
    frame: pd.DataFrame, file: Path, levels: Sequence[str] | None, on_conflict: str
) -> tuple[Taxonomy, np.ndarray]:
    """The tree that the table's own columns spell out, and each row's ids."""
    with_paths = [name for name in frame if holds_mostly(frame[name], lambda cell: " > " in cell)]
    if len(with_paths) == 1 and not levels:
        frame = frame[with_paths]
    if frame.shape[1] == 1:
        column = frame.iloc[:, 0]
        paths = {cell: _path_in(cell) for cell in column.unique()}
        frame = pd.DataFrame([paths[cell] for cell in column], index=frame.index, dtype=object).fillna("")
        numbered = [f"level{number + 1}" for number in frame]
        levels = levels or ([str(column.name)] if len(numbered) == 1 else numbered)
        if len(levels) != len(numbered):
            raise InputError(
                f"{file}: {column.name!r} holds {len(numbered)} levels, but the levels are {levels}."
            )
        frame.columns = list(levels)
    return taxonomy_from_frame(frame, str(file), levels=levels, on_conflict=on_conflict)


def _path_in(cell: str) -> NamePath:
    """`a > b` and `a>b` are paths; `<b>` and `>5 kg` are names."""
    names = tuple(name.strip() for name in cell.split(" > " if " > " in cell else ">"))
    return names if all(names) else (cell,)


def _labels_in(taxonomy: Taxonomy, frame: pd.DataFrame, file: Path) -> np.ndarray:
    """Each row's ids, from the columns that are named like levels or that hold the taxonomy's names."""
    matcher = Matcher(taxonomy)
    depths = {loose(name): depth for depth, name in enumerate(taxonomy.level_names, start=1)}
    named = {name: depths[loose(name)] for name in frame if loose(name) in depths}
    columns: dict[str, float] = dict(named)
    if taxonomy.depth not in named.values():
        for name in frame.columns.difference(list(named), sort=False):
            last = (_names_in(cell, matcher)[-1] for cell in sample_cells(frame[name]))
            cells = [(cell, *matcher.steps(cell))[-1] for cell in last]
            found = [len(nodes[-1]) for cell in cells if (nodes := matcher.nodes(cell))]
            if 2 * len(found) > len(cells):
                columns[name] = float(np.mean(found))
    obvious = [name for name in frame if loose(name) in _LABEL_HEADINGS or frame.shape[1] == 1]
    ordered = sorted(columns, key=columns.__getitem__) or obvious[:1]
    fix = f"Name the column with {option('label_column')}."
    if not ordered:
        raise undecided_column(file, "the taxonomy's classes", [], frame, fix)
    if len({round(columns.get(name, 0)) for name in ordered}) < len(ordered):
        labelled = [name for name in ordered if name in obvious]
        if len(labelled) != 1:
            raise undecided_column(file, "the label", ordered, frame, fix)
        ordered = labelled

    codes = frame.groupby(ordered, sort=False).ngroup().to_numpy()
    distinct = frame[ordered].drop_duplicates()
    labels = []
    for (row, *cells), count in zip(distinct.itertuples(), np.bincount(codes), strict=True):
        filled = {name: cell for name, cell in zip(ordered, cells, strict=True) if cell}
        names: NamePath = ()
        for path in (_names_in(cell, matcher) for cell in filled.values()):
            names = path if len(path) > 1 else names + path
        place = f"row {row}" + (f" and {count - 1:,} more" if count > 1 else "")
        labels.append(Label(names, place, named.get(next(reversed(filled), ""))))
    ids = matcher.encode(
        labels,
        f"These labels in {file} ({', '.join(ordered)}) name no single class of the taxonomy",
        "Correct them or the taxonomy; a label may also be a coarser class, or blank. Write an ambiguous one "
        f"as 'parent > class'. To read another column, use {option('label_column')}.",
    )
    return ids[codes]


def _names_in(cell: str, matcher: Matcher) -> NamePath:
    """A class's name, or else a path written with > or /."""
    if matcher.spellings(cell):
        return (cell,)
    steps = tuple(name.strip() for name in re.split(r"[/\\|]", cell))
    return steps if all(map(matcher.spellings, steps)) else _path_in(cell)
