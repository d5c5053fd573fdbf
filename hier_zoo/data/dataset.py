"""Labelled images, split for training, validation and testing."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hier_zoo.taxonomy import Taxonomy


class Images(Protocol):
    """uint8 pixels `(n, height, width, channels)`: a NumPy array, or a store on disk that reads like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        """The images at a slice or an array of row numbers."""


@dataclass(frozen=True, eq=False)
class Split:
    """Images with `(n, depth)` class ids, -1 where a level is unknown or below a leaf."""

    images: Images
    labels: np.ndarray
    files: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    taxonomy: Taxonomy
    train: Split
    test: Split | None = None
    validation: Split | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.images.shape[1:])
