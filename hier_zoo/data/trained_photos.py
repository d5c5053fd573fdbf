"""Which photos a run has trained on, so that a run that starts from it is never scored on them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from hier_zoo.data import copies, pixels
from hier_zoo.data.dataset import Split
from hier_zoo.data.store import Store


@dataclass(frozen=True, eq=False)
class TrainedPhotos:
    """Marks of the photos that a run, and every run before it, trained on. No mark depends on a file's name.

    Attributes:
        hashes: Of their pixels, of their files' bytes and of their groups' names.
        sketches: Those of the files, by which a photo is still known after being saved again.
        cleared: None if the marks are complete. Otherwise, the digests of the only images that are
            known to have been held out by the run that recorded too little.
    """

    hashes: np.ndarray
    sketches: np.ndarray
    cleared: np.ndarray | None = None

    @classmethod
    def from_split(cls, split: Split) -> Self:
        hashes, sketches = _take_marks(split)
        return cls(np.unique(hashes), sketches)

    @classmethod
    def from_cleared(cls, digests: np.ndarray) -> Self:
        return cls(np.empty(0, np.uint64), np.empty((0, copies.SKETCH_SIZE), np.float32), digests)

    def to_arrays(self) -> Mapping[str, np.ndarray]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}

    def add(self, split: Split) -> "TrainedPhotos":
        hashes, sketches = _take_marks(split)
        all_sketches = np.unique(np.concatenate([self.sketches, sketches]), axis=0)
        return TrainedPhotos(np.union1d(self.hashes, hashes), all_sketches, self.cleared)

    def mark_seen(self, split: Split) -> np.ndarray:
        """Marks the rows that may have been trained on, with their copies and the rest of their groups."""
        hashes, sketches = _take_marks(split)
        is_seen = np.isin(hashes, self.hashes).sum(axis=0) > 0
        if self.cleared is not None:
            is_seen |= ~np.isin(pixels.digests(split.images), self.cleared)
        if len(sketches) and len(self.sketches):
            known = len(self.sketches)
            both = np.concatenate([self.sketches, sketches])
            pairs = copies.find_near_copies(both, np.arange(len(both)), min(split.images.shape[1:3]))
            earlier, later = np.sort(pairs, axis=0)
            is_seen[later[(earlier < known) & (later >= known)] - known] = True
        return is_seen if split.groups is None else np.isin(split.groups, split.groups[is_seen])


def _take_marks(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Returns `(kinds, n)` hashes, and the sketches if the images come from files."""
    images, hashes = split.images, [pixels.digests(split.images)]
    if split.identities is not None:
        hashes.append(split.identities)
    if isinstance(images, pixels.SelectedImages) and isinstance(images.source, Store):
        records = images.source.records[images.rows]
        return np.array([*hashes, records["identity"]]), records["sketch"]
    return np.array(hashes), np.empty((0, copies.SKETCH_SIZE), np.float32)
