"""What a folder or a table says about its photos, before any of them is opened."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hier_zoo.errors import listed
from hier_zoo.taxonomy import Taxonomy

TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True)
class Listing:
    """Per photo: its file, class ids, split (`TRAIN` unless the source says otherwise) and group."""

    taxonomy: Taxonomy
    files: np.ndarray
    labels: np.ndarray
    parts: np.ndarray
    groups: np.ndarray | None = None


def warn(message: str, items: Sequence[object]) -> None:
    """Warns about the items, if there are any."""
    if len(items):
        warnings.warn(f"{message} ({len(items):,}): {listed(items, most=5)}", stacklevel=2)
