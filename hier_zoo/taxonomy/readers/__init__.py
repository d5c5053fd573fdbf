"""Readers for taxonomy files: a column per level, a path per line, parent-child edges and nested JSON."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, listed, option, require_known
from hier_zoo.files import PathLike
from hier_zoo.sheets.reading import is_workbook, read_grid, read_text
from hier_zoo.taxonomy.readers.conflicts import BY_MAJORITY, POLICIES
from hier_zoo.taxonomy.readers.description import describe, repeated_names
from hier_zoo.taxonomy.readers.headings import Levels
from hier_zoo.taxonomy.readers.reading import Reading
from hier_zoo.taxonomy.readers.tables import read_frame
from hier_zoo.taxonomy.readers.text import read_any_grid, read_any_text
from hier_zoo.taxonomy.tree import Taxonomy

__all__ = ["FORMS", "POLICIES", "Reading", "describe", "read_file", "read_taxonomy", "taxonomy_from_frame"]

FORMS = ("columns", "paths", "edges", "json")


def read_taxonomy(
    path: PathLike,
    *,
    levels: Levels | None = None,
    on_conflict: str = "error",
    form: str | None = None,
    sheet: str | None = None,
) -> Taxonomy:
    """Reads a taxonomy file, and warns if it makes several classes of one name.

    Args:
        levels: The level columns from coarse to fine, by heading or by number from 1. With
            `form="edges"`: the parent, the child and, if those are ids, the name.
        on_conflict: What to do with a name under several parents: "error", "majority",
            "separate" or "several_parents".
        form: "columns", "paths", "edges" or "json". By default the content decides.
        sheet: The sheet of a workbook. By default, the first that holds a table.
    """
    reading = read_file(path, levels=levels, on_conflict=on_conflict, form=form, sheet=sheet)
    _warn(path, reading.cautions)
    if reading.repeats_unchecked and (repeated := repeated_names(reading.taxonomy)):
        warnings.warn(
            f"{path}: these names occur at more than one path, and each path is a class of its own: "
            f"{listed(list(repeated), most=100)}. `hier-zoo taxonomy` shows the paths; "
            f"{option('on_conflict', 'separate')} accepts them.",
            stacklevel=2,
        )
    return reading.taxonomy


def read_file(
    path: PathLike,
    *,
    levels: Levels | None = None,
    on_conflict: str = "error",
    form: str | None = None,
    sheet: str | None = None,
) -> Reading:
    """As `read_taxonomy`, but also returns how the file was understood, for `describe`."""
    levels = _checked_options(levels, on_conflict, form)
    if not is_workbook(path) and sheet is None:
        text = read_text(path)
        if form is None and Path(path).suffix.lower() == ".json":
            form = "json"
        with _naming(str(path)):
            return read_any_text(text, str(path), levels, on_conflict, form)
    grid = read_grid(path, sheet)
    if form == "json":
        raise InputError(f"{path} is a workbook, not JSON. Leave the form out.")
    others = ""
    if grid.other_sheets and sheet is None:
        example = option("sheet", grid.other_sheets[0])
        others = f"Sheets not read: {listed(grid.other_sheets)}. Pick one with {example}."
    with _naming(grid.source, others):
        reading = read_any_grid(grid, levels, on_conflict, form)
    if others:
        reading.notes.append(others)
    return reading


def taxonomy_from_frame(
    frame: pd.DataFrame, source: PathLike, *, levels: Levels | None = None, on_conflict: str = "error"
) -> tuple[Taxonomy, np.ndarray]:
    """The taxonomy of a table from `read_sheet`, and each row's `(n, depth)` class ids.

    The ids are those after conflicts are settled, and -1 where a row names no class.
    """
    levels = _checked_options(levels, on_conflict, None)
    with _naming(str(source)):
        reading = read_frame(frame, levels, on_conflict, form="rows")
    _warn(source, [*reading.cautions, *(note for note in reading.notes if note.endswith(BY_MAJORITY))])
    taxonomy = reading.taxonomy
    padding = [-1] * taxonomy.depth
    ids = {
        path[:end]: leaf_ids[:end] + padding[end:]
        for path, leaf_ids in zip(taxonomy.leaves, taxonomy.leaf_paths.tolist(), strict=True)
        for end in range(len(path) + 1)
    }
    return taxonomy, np.array([ids[path] for path in reading.row_paths], np.int32)


def _warn(source: PathLike, notes: list[str]) -> None:
    if notes:
        warnings.warn(f"{source}:\n  " + listed(notes, separator="\n  "), stacklevel=3)


def _checked_options(levels: Levels | None, on_conflict: str, form: str | None) -> Levels | None:
    require_known("on_conflict", on_conflict, POLICIES)
    if form is not None:
        require_known("form", form, FORMS)
    if isinstance(levels, str):
        levels = levels.split(",")
    return None if levels is None else list(levels) or None


@contextmanager
def _naming(source: str, advice: str = "") -> Iterator[None]:
    """Puts the file's name in front of any message that lacks it."""
    try:
        yield
    except InputError as error:
        message = str(error) if str(error).startswith(source) else f"{source}: {error}"
        raise InputError(f"{message}\n{advice}".rstrip()) from error.__cause__
