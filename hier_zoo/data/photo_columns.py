"""The columns of a table that say where each photo is, and in which split."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from hier_zoo.data.columns import holds_mostly, sample_cells, undecided_column
from hier_zoo.data.images import IMAGE_SUFFIXES, suffix_of
from hier_zoo.data.listing import SPLIT_WORDS, TEST, TRAIN, warn
from hier_zoo.data.locating import Locator
from hier_zoo.errors import InputError, listed, option
from hier_zoo.files import PathLike
from hier_zoo.taxonomy.labels import loose

_IMAGE_HEADING = re.compile(r"(image|img|photo|picture|file)(s|id|name|file|path)?|path|id")
_FLAG_HEADING = re.compile(rf"is({'|'.join(SPLIT_WORDS)})(image|img|set)?")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


def read_photo_columns(
    frame: pd.DataFrame,
    file: Path,
    image_folder: PathLike | None,
    image_column: str | None,
    split_column: str | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Returns the `file` and `part` of each row that names an image, and the columns that they came from."""
    root = file.parent if image_folder is None else Path(image_folder).expanduser()
    if not root.is_dir():
        raise InputError(f"{option('path')} must be the folder that holds the images, but {root} is none.")
    locator = Locator(root)
    image_column = image_column or _image_column(frame, file, locator)
    blank = frame[image_column] == ""
    warn(f"{file}: rows without an image are left out", [f"row {number}" for number in frame.index[blank]])
    frame = frame[~blank]
    split_column = split_column or _split_column(frame.drop(columns=image_column), file)
    parts = _parts(frame[split_column], file) if split_column else TRAIN
    photos = pd.DataFrame({"file": locator.locate(frame[image_column]), "part": parts}, frame.index)
    return photos, [image_column, *filter(None, [split_column])]


def _names_image(cell: str) -> bool:
    return suffix_of(cell) in IMAGE_SUFFIXES


def _image_column(frame: pd.DataFrame, file: Path, locator: Locator) -> str:
    found = [name for name in frame if holds_mostly(frame[name], _names_image)]
    found = found or [name for name in frame if _IMAGE_HEADING.fullmatch(loose(name))]
    if len(found) > 1:
        found = [name for name in found if loose(name) != "id"]
        # Such as a URL beside the path of its download.
        here = [name for name in found if holds_mostly(frame[name], locator.exists)]
        found = here or found
    if len(found) != 1:
        fix = f"Name the column with {option('image_column')}."
        if not found:
            fix += (
                f" If the file is a taxonomy, load the folder of photos, with this as {option('taxonomy')}."
            )
        raise undecided_column(file, "the images' paths", found, frame, fix)
    return found[0]


def _split_column(frame: pd.DataFrame, file: Path) -> str | None:
    def is_split(name: str) -> bool:
        cells = [loose(cell) for cell in sample_cells(frame[name])]
        if _FLAG_HEADING.fullmatch(loose(name)):
            return set(cells) <= _FLAGS.keys()
        parts = {SPLIT_WORDS.get(cell) for cell in cells}
        # A column of vehicles may hold "train" too.
        return (loose(name) == "split" and bool(cells)) or parts == {TRAIN} or len(parts - {None}) > 1

    found = list(filter(is_split, frame))
    found = [name for name in found if loose(name) == "split"] or found
    if len(found) > 1:
        raise undecided_column(
            file, "the split", found, frame, f"Name the column with {option('split_column')}."
        )
    return found[0] if found else None


def _parts(column: pd.Series, file: Path) -> np.ndarray:
    meanings = {"": TRAIN, **SPLIT_WORDS}
    if flag := _FLAG_HEADING.fullmatch(loose(column.name)):
        flagged = SPLIT_WORDS[flag[1]]
        meanings = {
            word: flagged if on else TEST if flagged == TRAIN else TRAIN for word, on in _FLAGS.items()
        }
    first_rows = column.drop_duplicates()
    if unknown := [
        f"{cell!r} (row {row})" for row, cell in first_rows.items() if loose(cell) not in meanings
    ]:
        raise InputError(
            f"{file}: the split column {column.name!r} holds {listed(unknown, most=5)}. Write train, "
            "validation or test, or rename the column if it is no split."
        )
    return column.map({cell: meanings[loose(cell)] for cell in first_rows}).to_numpy(np.int8)
