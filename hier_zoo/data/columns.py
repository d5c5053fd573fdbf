"""Looking at the columns of a table of photos, to tell which holds what."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from hier_zoo.errors import InputError, listed

_CELLS_SAMPLED = 200


def sample_cells(column: pd.Series) -> list[str]:
    """Distinct cells from all over a column."""
    cells = column[column != ""].unique()
    return list(cells[:: max(1, len(cells) // _CELLS_SAMPLED)])


def holds_mostly(column: pd.Series, holds: Callable[[str], bool]) -> bool:
    cells = sample_cells(column)
    return 2 * sum(map(holds, cells)) > len(cells)


def undecided_column(
    file: Path, what: str, found: Sequence[str], frame: pd.DataFrame, fix: str
) -> InputError:
    if found:
        return InputError(f"{file}: any of {listed(list(map(repr, found)))} could hold {what}. {fix}")
    return InputError(f"{file}: none of {listed(list(map(repr, frame)))} seems to hold {what}. {fix}")
