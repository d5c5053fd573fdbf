"""Labelled images, split for training, validation and testing."""

import hashlib
import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from hier_zoo.data import copies, pixels, splits
from hier_zoo.data.listing import warn
from hier_zoo.data.pixels import Images
from hier_zoo.errors import InputError, listed
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import NamePath, join_path

__all__ = ["Dataset", "Images", "Split"]

LEAK_WARNING = (
    "The given split is kept, but these held-out images have a copy or a member of their group in "
    "training, which flatters the scores"
)


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Images with `(n, depth)` class ids, -1 where a level is unknown or below a leaf.

    `files` names each image's file, if it had one. Rows with equal `groups` are never split up.
    `identities` are hashes that decide each image's side of a split; the built-in datasets have none.
    """

    images: Images
    labels: np.ndarray
    files: np.ndarray | None = None
    groups: np.ndarray | None = None
    identities: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Split of {len(self):,} images, each {tuple(self.images.shape[1:])}>"

    def take(self, rows: Any) -> "Split":
        """Returns the rows picked by a slice, a mask or row numbers. Images on disk stay there."""
        columns = (self.files, self.groups, self.identities)
        picked = [None if column is None else column[rows] for column in columns]
        return Split(pixels.select(self.images, rows), self.labels[rows], *picked)

    def fingerprint(self) -> str:
        """Hashes the pixels and labels in their order, the same in memory as on disk."""
        content = hashlib.sha256(str([int(size) for size in self.images.shape]).encode())
        content.update(pixels.digests(self.images).astype("<u8").tobytes())
        content.update(self.labels.astype("<i4").tobytes())
        return content.hexdigest()[:16]

    def mark_held_out(self, fraction: float, seed: int, name: str) -> np.ndarray:
        """Marks about `fraction` of the rows, to serve as the split `name`."""
        if self.identities is None and self.groups is None:
            return splits.hold_out_by_class(self.labels, fraction, seed)
        identities = pixels.digests(self.images) if self.identities is None else self.identities
        lots = splits.draw_lots(identities, f"{name} {seed}")
        return splits.hold_out_by_lot(self.labels, lots, fraction, self.groups)

    def divided(self, fraction: float, seed: int, name: str) -> tuple["Split", "Split | None"]:
        """Returns the rest, and about `fraction` to serve as the split `name`, if any can be spared."""
        splits.check_fraction(name, fraction)
        if not fraction:
            return self, None
        held = self.mark_held_out(fraction, seed, name)
        if held.any():
            return self.take(~held), self.take(held)
        warnings.warn(
            f"There is no {name} split: no image can be held out while every class keeps one to train "
            "on, and copies and groups stay together. Add more images.",
            stacklevel=3,
        )
        return self, None


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A taxonomy and its images. Make one with `hier_zoo.load_dataset` or `Dataset.from_arrays`.

    Attributes:
        from_photos: Whether it holds a user's image files. `train` gives those a pretrained backbone.
        has_default_size: Whether nobody chose their size, so that a model may shrink them to its own.
    """

    name: str
    taxonomy: Taxonomy
    train: Split
    test: Split | None = None
    validation: Split | None = None
    from_photos: bool = False
    has_default_size: bool = False

    @classmethod
    def from_arrays(
        cls,
        images: Any,
        labels: Any,
        taxonomy: Taxonomy,
        *,
        test: tuple[Any, Any] | float | None = None,
        validation: tuple[Any, Any] | float | None = None,
        groups: Any = None,
        name: str = "arrays",
        seed: int = 0,
    ) -> Self:
        """Wraps pixels from 0 to 255 and labels in any form that `Taxonomy.encode` takes.

        `test` and `validation` are each an `(images, labels)` pair, or a fraction to hold out.
        `groups` has a value per image; images that share one stay on one side of a split.
        """
        if not isinstance(taxonomy, Taxonomy):
            raise InputError(f"taxonomy must be a hier_zoo.Taxonomy, not {type(taxonomy).__name__}.")
        train = _make_split("training", images, labels, taxonomy, None)
        if groups is not None and np.shape(groups) != (len(train),):
            raise InputError(f"groups needs one value per image, {len(train):,}, not {np.shape(groups)}.")
        digests = pixels.digests(train.images)
        identities = copies.identify_by_group(digests, groups)
        train = replace(train, groups=copies.link_rows(digests, groups), identities=identities)
        held: dict[str, Split | None] = {}
        for part, given in (("test", test), ("validation", validation)):
            if isinstance(given, tuple | list) and len(given) == 2:
                given_split = _make_split(part, given[0], given[1], taxonomy, train.images.shape[1:])
                leaked = np.flatnonzero(np.isin(pixels.digests(given_split.images), digests))
                warn(LEAK_WARNING, [f"{part} image {row}" for row in leaked])
                held[part] = given_split
            elif isinstance(given, tuple | list | np.ndarray):
                raise InputError(f"{part} must be an (images, labels) pair, or a fraction such as 0.2.")
            elif given is not None:
                train, held[part] = train.divided(given, seed, part)
        return cls(name, taxonomy, train, held.get("test"), held.get("validation"))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.images.shape[1:])

    @property
    def leaves_without_images(self) -> list[NamePath]:
        """The name paths of the leaves that have no training image, which a model cannot learn."""
        trained = self.taxonomy.to_slots(self.train.labels)[:, -1]
        has_images = np.isin(self.taxonomy.leaf_slots[:, -1], trained)
        return [self.taxonomy.leaves[leaf] for leaf in np.flatnonzero(~has_images)]

    def with_validation(self, fraction: float, seed: int = 0) -> Self:
        """Moves about `fraction` of the training images to a validation split, unless there is one."""
        if self.validation is not None:
            return self
        train, validation = self.train.divided(fraction, seed, "validation")
        return replace(self, train=train, validation=validation)

    def subset(self, train: int | None = None, test: int | None = None, seed: int = 0) -> Self:
        """Keeps at most that many training and test images, with the classes in proportion."""
        smaller: dict[str, Any] = {}
        for part, count in (("train", train), ("test", test)):
            if count is None:
                continue
            if not isinstance(count, Integral) or count < 1:
                raise InputError(f"{part} must be a number of images, 1 or more, not {count!r}.")
            split = getattr(self, part)
            if split is not None and count < len(split):
                smaller[part] = split.take(splits.stratified_sample(split.labels, count, seed))
        return replace(self, **smaller)

    def truncated(self, depth: int) -> Self:
        """Returns the same images, labelled with the top `depth` levels only."""
        taxonomy = self.taxonomy.truncated(depth)
        shallow: dict[str, Any] = {
            part: replace(split, labels=split.labels[:, :depth].copy()) for part, split in self._list_splits()
        }
        return replace(self, taxonomy=taxonomy, **shallow)

    def _list_splits(self) -> list[tuple[str, Split]]:
        named = [("train", self.train), ("validation", self.validation), ("test", self.test)]
        return [(part, split) for part, split in named if split is not None]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(split):,} {part}" for part, split in self._list_splits())
        levels = ", ".join(f"{level} ({len(names):,})" for level, names in self.taxonomy.classes.items())
        summary = f"Dataset {self.name!r}: {sizes} images of shape {self.input_shape}; levels {levels}"
        if empty := [join_path(leaf) for leaf in self.leaves_without_images]:
            summary += f"\nClasses without training images ({len(empty):,}): {listed(empty)}"
        return summary


def _make_split(
    part: str, images: Any, labels: Any, taxonomy: Taxonomy, shape: tuple[int, ...] | None
) -> Split:
    if not isinstance(images, pixels.SelectedImages) or shape not in (None, images.shape[1:]):
        images = pixels.checked_images(images, shape)
    if not len(images):
        raise InputError(f"There are no {part} images.")
    ids = taxonomy.encode(labels)
    if len(ids) != len(images):
        raise InputError(f"There are {len(images):,} {part} images but {len(ids):,} labels.")
    if images.dtype != np.uint8:
        images = np.concatenate([np.rint(block).astype(np.uint8) for block in pixels.blocks(images)])
    return Split(images, ids)
