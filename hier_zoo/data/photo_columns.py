"""The columns of a table that say where each photo is, and in which split."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pandas as pd

from hier_zoo.data.images import IMAGE_SUFFIXES, suffix_of
from hier_zoo.data.listing import TRAIN, warn
from hier_zoo.data.locating import Locator, is_address, read_path
from hier_zoo.data.split_columns import read_folder_splits, read_splits
from hier_zoo.errors import InputError, listed, option
from hier_zoo.files import PathLike
from hier_zoo.taxonomy.names import fold_name

_IMAGE_HEADING = re.compile(r"(image|img|photo|picture|file)(s|id|name|file|path)?|path|id")
_FOLDER_HEADING = re.compile(r"(image|img|photo|file|relative|sub)?(folder|directory|dir|path)(name)?")
_CELLS_SAMPLED = 200


def read_photo_columns(
    frame: pd.DataFrame,
    file: Path,
    image_folder: PathLike | None,
    image_column: str | None,
    split_column: str | None,
    label_columns: Collection[str] = (),
) -> tuple[pd.DataFrame, list[str]]:
    """Returns the `file` and `part` of each row that names an image, and the columns that they came from.

    `label_columns` are known to hold classes, so they are never taken for a split.
    """
    root = file.parent if image_folder is None else Path(image_folder).expanduser()
    if not root.is_dir():
        raise InputError(f"{option('path')} must be the folder that holds the images, but {root} is none.")
    locator = Locator(root)
    image_column = image_column or _find_image_column(frame, file, locator)
    blank = frame[image_column] == ""
    warn(f"{file}: rows without an image are left out", [f"row {number}" for number in frame.index[blank]])
    frame = frame[~blank]
    labels = set(map(fold_name, label_columns))
    others = [name for name in frame if name != image_column and fold_name(name) not in labels]
    parts, split_columns = read_splits(frame if split_column else frame[others], file, split_column)
    files = locator.locate(_join_folders(frame, image_column, locator))
    if not split_columns:
        parts = read_folder_splits(files, frame)
    if (parts == parts[:1]).all():  # A table whose rows are all in one split divides nothing.
        parts = np.full(len(files), TRAIN)
    return pd.DataFrame({"file": files, "part": parts}, frame.index), [image_column, *split_columns]


def _join_folders(frame: pd.DataFrame, image_column: str, locator: Locator) -> pd.Series:
    """Puts each photo's folder before its name, where the table has that in a column of its own."""
    names = frame[image_column]
    for heading in frame.columns.drop(image_column):
        if _FOLDER_HEADING.fullmatch(fold_name(heading)):
            paths = (frame[heading] + "/" + names).where(frame[heading] != "", names)
            if _holds_mostly(paths, locator.exists):
                return paths
    return names


def _names_image(cell: str) -> bool:
    return suffix_of(read_path(cell)) in IMAGE_SUFFIXES


def _find_image_column(frame: pd.DataFrame, file: Path, locator: Locator) -> str:
    found = [name for name in frame if _holds_mostly(frame[name], _names_image)]
    found = found or [name for name in frame if _IMAGE_HEADING.fullmatch(fold_name(name))]
    if len(found) > 1:
        found = [name for name in found if fold_name(name) != "id"]
        here = [name for name in found if _holds_mostly(frame[name], locator.exists)]
        found = here or [name for name in found if _holds_mostly(frame[name], locator.has_name)] or found
        # Such as an address beside the path of its download.
        found = [name for name in found if not _holds_mostly(frame[name], is_address)] or found
    fix = f"Name the column with {option('image_column')}."
    if len(found) > 1:
        raise InputError(
            f"{file}: any of {listed(list(map(repr, found)))} could hold the images' paths. {fix}"
        )
    if not found:
        raise InputError(
            f"{file}: none of {listed(list(map(repr, frame)))} seems to hold the images' paths. {fix} "
            f"If the file is a taxonomy, load the folder of photos, with this as {option('taxonomy')}."
        )
    return found[0]


def _holds_mostly(column: pd.Series, holds: Callable[[str], bool]) -> bool:
    cells = column[column != ""].unique()
    sample = cells[:: max(1, len(cells) // _CELLS_SAMPLED)]
    return 2 * sum(map(holds, sample)) > len(sample)
