"""Reading each photo's split from the columns of a table."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from hier_zoo.data.listing import TEST, TRAIN, VALIDATION
from hier_zoo.data.split_names import parse_split_name
from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy.names import fold_name

_SPLIT_HEADING = re.compile(
    r"(data|dataset|image)?(split|set|subset|partition|usage|fold|phase)(name|type)?|dataset|train.?(val.?)?test"
)
# These headings can mean nothing else, whatever the cells say.
_CERTAIN_HEADING = re.compile(r"(data|dataset)?split|train.?(val.?)?test")
_YES = ("true", "t", "yes", "y", "x", "wahr", "ja", "vrai", "oui", "verdadero")
_NO = ("false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso")
_FLAGS = dict.fromkeys(_YES, 1) | dict.fromkeys(_NO, 0)
_MOST_VALUES = 12  # A column with more is no split, unless its heading says so.
_IF_NO_SPLIT = (
    f"If it holds classes, name it in {option('label_column')} or {option('levels')}; else delete it."
)


def read_splits(frame: pd.DataFrame, file: Path, split_column: str | None) -> tuple[np.ndarray, list[str]]:
    """Returns each row's split, and the columns that say so: one of names, or any number of flags."""
    headings = list(frame) if split_column is None else [split_column]
    flags = [name for name in headings if _holds_flags(frame[name])]
    named = [
        name for name in headings if name not in flags and (split_column or _holds_names(frame[name], file))
    ]
    columns = named + flags
    if split_column is None and len(columns) == 1 and fold_name(columns[0]) in ("valid", "dev"):
        raise _ask_if_split(file, columns[0])
    preferred = [name for name in named if fold_name(name) == "split"]
    readings = [_read_names(frame[name], file) for name in preferred or named]
    if flags and not preferred:
        readings.append(_read_flags(frame[flags], file))
    if any((reading != readings[0]).any() for reading in readings):
        choices = listed(list(map(repr, columns)))
        raise InputError(
            f"{file}: any of {choices} could hold the split. Name it with {option('split_column')}."
        )
    return readings[0] if readings else np.full(len(frame), TRAIN), columns


def read_folder_splits(files: list[str], frame: pd.DataFrame) -> np.ndarray:
    """Returns the split that each file's folders name, unless the table has that name as a class."""
    folders = pd.Series(map(os.path.dirname, files), dtype=object)
    steps = {folder: folder.replace("\\", "/").split("/") for folder in folders.unique()}
    names = {name for path in steps.values() for name in path}
    names.difference_update(names.intersection(*steps.values()))  # Such as a project called test.
    splits = {name: parse_split_name(name) for name in names}
    parts = {name: split.part for name, split in splits.items() if split and not split.rest}
    if not set(parts.values()) - {TRAIN}:
        return np.full(len(files), TRAIN)
    classes = {fold_name(step) for cell in pd.unique(frame.to_numpy().ravel()) for step in cell.split(">")}
    parts = {name: part for name, part in parts.items() if fold_name(name) not in classes}
    return folders.map(
        {folder: max(parts.get(name, TRAIN) for name in path) for folder, path in steps.items()}
    ).to_numpy()


def _holds_flags(column: pd.Series) -> bool:
    """Whether a heading such as `is_train` stands over cells that say yes or no, perhaps in unknown words."""
    split = parse_split_name(str(column.name))
    if split is None or (split.rest and not fold_name(str(column.name)).startswith("is")):
        return False
    cells = column[column != ""]
    if _parse_flags(cells).notna().mean() > 0.5:
        return True
    # Two words under `test` may be results, such as positive and negative. One mark among blanks is none.
    is_tick = cells.nunique() == 1 and len(cells) < len(column)
    is_pair = cells.nunique() == 2 and split.part == TRAIN
    return (is_tick or is_pair) and not split.is_everyday and not any(map(parse_split_name, cells))


def _parse_flags(column: pd.Series) -> pd.Series:
    """Returns 1 for yes, 0 for no and NaN for anything else."""
    cells = column.map(fold_name)
    numbers = pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")
    return numbers.where(numbers.isin([0, 1]), cells.map(_FLAGS))


def _holds_names(column: pd.Series, file: Path) -> bool:
    """Whether a column names splits. Reading it refuses the cells that name none."""
    heading = fold_name(str(column.name))
    cells = column[column != ""].unique()
    has_heading = bool(_SPLIT_HEADING.fullmatch(heading))
    if not len(cells) or (len(cells) > _MOST_VALUES and not has_heading):
        return False
    splits = [split for split in map(parse_split_name, cells) if split]
    exact = [split for split in splits if not split.rest]
    has_training = any(split.part == TRAIN for split in splits)
    held = [split for split in splits if split.part != TRAIN]
    if _CERTAIN_HEADING.fullmatch(heading) or (has_heading and exact):
        return True
    if len(splits) == len(cells) and (has_heading or (has_training and held)):
        return True
    if not held:  # A column of vehicles may hold "train" too.
        return len(exact) == len(cells)
    # Beside a few other values, "test" may well be a split. A status of "valid" is none.
    is_suspect = any(has_training or not split.is_everyday for split in held if not split.rest)
    if is_suspect and len(splits) == len(cells):
        raise _ask_if_split(file, str(column.name))
    return is_suspect and (has_training or len(cells) <= 3)


def _ask_if_split(file: Path, heading: str) -> InputError:
    return InputError(
        f"{file}: the column {heading!r} may or may not hold a split. If it does, pass "
        f"{option('split_column', heading)}. {_IF_NO_SPLIT}"
    )


def _read_names(column: pd.Series, file: Path) -> np.ndarray:
    parts = {"": TRAIN}
    for cell in column.unique():
        if split := parse_split_name(cell):
            parts[cell] = split.part
    _refuse_cells(column[~column.isin(parts)], file, "train, validation or test")
    return column.map(parts).to_numpy()


def _read_flags(frame: pd.DataFrame, file: Path) -> np.ndarray:
    """Reads columns such as `is_train` and `is_test`. An unflagged row is in the split that has none."""
    flagged = np.zeros((len(frame), 3), bool)
    unflagged = [TRAIN, TEST, VALIDATION]
    for heading, column in frame.items():
        part = parse_split_name(str(heading)).part  # type: ignore[union-attr]
        answers = _parse_flags(column)
        # A blank means no, unless the only flag is for training and spells its noes out.
        is_blank_no = part != TRAIN or frame.shape[1] > 1 or not answers.eq(0).any()
        _refuse_cells(column[answers.isna() & ~((column == "") & is_blank_no)], file, "yes or no")
        flagged[:, part] |= answers.eq(1).to_numpy()
        unflagged = [other for other in unflagged if other != part]
    counts = flagged.sum(axis=1)
    is_unclear = (counts > 1) | ((counts == 0) & (unflagged in ([], [VALIDATION])))
    if is_unclear.any():
        raise InputError(
            f"{file}: row {frame.index[is_unclear][0]} needs a yes in exactly one of {listed(list(frame))}. "
            f"Correct it, or pick one column with {option('split_column')}."
        )
    return np.where(counts, flagged.argmax(axis=1), next(iter(unflagged), TRAIN))


def _refuse_cells(cells: pd.Series, file: Path, expected: str) -> None:
    if places := [f"{cell!r} (row {row})" for row, cell in cells.drop_duplicates().items()]:
        raise InputError(
            f"{file}: the split column {cells.name!r} holds {listed(places, most=5)}. Write {expected} "
            f"there. {_IF_NO_SPLIT}"
        )
