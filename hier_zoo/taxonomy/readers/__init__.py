"""Readers for taxonomy files."""

from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, require_known
from hier_zoo.taxonomy.readers.conflicts import POLICIES
from hier_zoo.taxonomy.readers.tables import read_frame
from hier_zoo.taxonomy.tree import Taxonomy


def taxonomy_from_frame(frame: pd.DataFrame, source: object, *, levels: Any = None, on_conflict: str = "error") -> tuple[Taxonomy, np.ndarray]:
    require_known("on_conflict", on_conflict, POLICIES)
    try:
        reading = read_frame(frame, levels, on_conflict, None)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    return reading.taxonomy, reading.taxonomy.encode(reading.row_paths)


def read_taxonomy(path: Any, *, levels: Any = None, on_conflict: str = "error", form: Any = None, sheet: Any = None) -> Taxonomy:
    from hier_zoo.sheets import read_grid
    from hier_zoo.taxonomy.readers.tables import read_table

    return read_table(read_grid(path, sheet), levels, on_conflict, form).taxonomy
