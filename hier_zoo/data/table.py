"""Photos listed in a table, a row each, with their labels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hier_zoo.data.images import IMAGE_SUFFIXES, suffix_of
from hier_zoo.data.listing import TRAIN, Listing, warn
from hier_zoo.data.photo_columns import read_photo_columns
from hier_zoo.data.table_labels import match_labels, read_own_labels
from hier_zoo.errors import InputError, option
from hier_zoo.files import PathLike
from hier_zoo.sheets.grid import Grid
from hier_zoo.sheets.reading import read_grid
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.readers.cells import find_columns
from hier_zoo.taxonomy.readers.reading import Reading

# A line such as `img/1.jpg 7`, as Caffe and many datasets list their photos.
_SUFFIXES = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_PATH_AND_LABEL = re.compile(rf"(.+?(?:{_SUFFIXES}))\s+(.+)", re.IGNORECASE)


def list_table(
    file: Path,
    image_folder: PathLike | None,
    taxonomy: Taxonomy | None,
    levels: Sequence[str] | None,
    on_conflict: str,
    sheet: str | None,
    *,
    form: str | None,
    image_column: str | None,
    label_column: str | None,
    group_column: str | None,
    split_column: str | None,
) -> Listing:
    """Lists each photo's file, label, split and group. Without a taxonomy, the label columns are the tree."""
    frame, has_header = _read_table(file, sheet)
    try:
        image_column, label_column, group_column, split_column = (
            None if name is None else find_columns(frame, [name])[0]
            for name in (image_column, label_column, group_column, split_column)
        )
        chosen = find_columns(frame, levels) if levels and taxonomy is None and not label_column else []
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if label_column:
        chosen = [label_column]
    known_labels = [*chosen, *(taxonomy.level_names if taxonomy else ())]
    photos, photo_columns = read_photo_columns(
        frame, file, image_folder, image_column, split_column, known_labels
    )
    frame = frame.loc[photos.index]
    unwanted = [*photo_columns, group_column] if taxonomy is None else photo_columns
    candidates = frame[chosen or [name for name in frame if name not in unwanted and any(frame[name])]]
    if candidates.empty:
        raise InputError(f"{file} has no labels. It needs a row for each image, with its class in a column.")
    if taxonomy is None:
        if form in ("edges", "json"):
            raise InputError(f"{option('form', form)} does not apply to a table of photos. Leave it out.")
        is_decided = chosen or candidates.shape[1] == 1
        reading = Reading(list(candidates) if is_decided else None, on_conflict, form, row_per_photo=True)
        taxonomy, labels = read_own_labels(candidates, has_header, file, reading)
        if label_column and levels:  # They name the levels of its paths.
            taxonomy = Taxonomy(taxonomy.leaves, taxonomy.leaf_paths, levels)
    else:
        labels = match_labels(candidates, taxonomy, file)
    labelled = labels.max(axis=1) >= 0
    warn(f"{file}: rows without a label are left out", [f"row {row}" for row in frame.index[~labelled]])
    parts = photos["part"].to_numpy(np.int8)[labelled]
    if TRAIN not in parts:
        raise InputError(f"{file} has no labelled row to train on.")
    groups = None
    if group_column:
        groups = np.array([cell.casefold() or None for cell in frame[group_column]], dtype=object)[labelled]
    return Listing(taxonomy, photos["file"].to_numpy(object)[labelled], labels[labelled], parts, groups)


def _read_table(file: Path, sheet: str | None) -> tuple[pd.DataFrame, bool]:
    """Reads the table, and tells whether it has a header."""
    grid = _split_at_spaces(read_grid(file, sheet))
    first = grid.header_row()
    has_header = not any(suffix_of(cell) in IMAGE_SUFFIXES for cell in grid.rows[first])
    return grid.table(first, has_header), has_header


def _split_at_spaces(grid: Grid) -> Grid:
    """Makes columns of a list in which a space follows each path. Several numbers are a column each."""
    if 2 * sum(len(row) == 1 for row in grid.rows.values()) <= len(grid.rows):
        return grid
    rows = {}
    for number, row in grid.rows.items():
        line = str(grid.separator).join(row)
        if match := _PATH_AND_LABEL.fullmatch(line):
            path, label = match.groups()
            rows[number] = [path, *label.split()] if re.fullmatch(r"[\d\s]+", label) else [path, label]
        else:
            rows[number] = [line] if suffix_of(line) in IMAGE_SUFFIXES else line.split()
    return Grid(grid.source, rows, " ")
