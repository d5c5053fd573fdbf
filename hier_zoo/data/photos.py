"""From the list of photos that a folder or a table gives, to a `Dataset`."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from hier_zoo.data import copies, pixels, store
from hier_zoo.data.dataset import LEAK_WARNING, Dataset, Split
from hier_zoo.data.images import UnreadableImage, image_shape, upright_size
from hier_zoo.data.listing import TEST, TRAIN, VALIDATION, Listing, warn
from hier_zoo.errors import InputError, option
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import join_path

DEFAULT_TEST = 0.2
_SIZES_SAMPLED = 500


def choose_shape(files: np.ndarray, largest_side: int) -> tuple[int, int, int]:
    """Returns the size that an even sample of the files shares, if it is small, or else `largest_side`."""
    largest = image_shape(largest_side)
    sizes = set()
    for file in files[:: max(1, len(files) // _SIZES_SAMPLED)]:
        with suppress(UnreadableImage):
            sizes.add(upright_size(file))
        if len(sizes) > 1:
            return largest
    shared = next(iter(sizes), largest[:2])
    return image_shape(shared) if max(shared) <= largest_side else largest


def read_photos(
    listing: Listing, source: Path, shape: tuple[int, int, int], skip_unreadable: bool
) -> tuple[Split, np.ndarray]:
    """Returns every readable photo, and the split that the source puts each in."""
    files = listing.files.tolist()
    images, records, unreadable = store.load_images(files, shape, source)
    readable = np.delete(np.arange(len(files)), list(unreadable))
    parts = listing.parts[readable]
    if unreadable:
        report = store.describe_unreadable(files, unreadable)
        if TRAIN not in parts:
            hint = (
                f" If they are elsewhere, name their folder with {option('path')}."
                if source.is_file()
                else ""
            )
            raise InputError(f"{report}\nThat leaves nothing to train on.{hint}")
        if not skip_unreadable:
            fix = "Fix them, or leave them out with skip_unreadable=True (--skip-unreadable)."
            raise InputError(f"{report}\n{fix}")
        warnings.warn(f"{report}\nThey are left out.", stacklevel=3)
    named_groups = None if listing.groups is None else listing.groups[readable]
    near_copies = copies.find_near_copies(records["sketch"], records["digest"], min(shape[:2]))
    groups = copies.link_rows(records["digest"], named_groups, near_copies)
    identities = copies.identify_by_group(records["identity"].copy(), named_groups)
    return Split(images, listing.labels[readable], listing.files[readable], groups, identities), parts


def divide_photos(
    name: str, taxonomy: Taxonomy, whole: Split, parts: np.ndarray, fraction: float | None, seed: int
) -> Dataset:
    """Keeps the source's own splits, and holds out a test split if it has none."""
    train = whole.take(parts == TRAIN)
    validation = whole.take(parts == VALIDATION) if VALIDATION in parts else None
    test = whole.take(parts == TEST) if TEST in parts else None
    if test is None and (validation is None or fraction is not None):
        train, test = train.divided(DEFAULT_TEST if fraction is None else fraction, seed, "test")
    elif fraction is not None:
        message = f"{name} has its own test split, which is used instead of test={fraction}."
        warnings.warn(message, stacklevel=3)
    is_held = parts != TRAIN
    if whole.groups is not None and whole.files is not None:
        warn(
            "Photos that have a copy with another label",
            pd.unique(whole.files[_find_disputed(whole)]).tolist(),
        )
        is_leaked = is_held & np.isin(whole.groups, whole.groups[~is_held])
        warn(LEAK_WARNING, list(whole.files[is_leaked]))
    warn(
        "Classes with held-out images but none to train on", _name_untrained(taxonomy, whole.labels, is_held)
    )
    return Dataset(name, taxonomy, train, test, validation)


def _find_disputed(photos: Split) -> np.ndarray:
    """Marks the photos that have a copy with another label. A label that stops early disputes no other."""
    known_labels = pd.DataFrame(photos.labels).where(photos.labels >= 0)
    opinions = known_labels.groupby(pixels.digests(photos.images)).transform("nunique")
    return opinions.max(axis=1).to_numpy() > 1


def _name_untrained(taxonomy: Taxonomy, labels: np.ndarray, is_held: np.ndarray) -> list[str]:
    is_untrained = np.zeros(len(labels), bool)
    for ids in labels.T:
        is_untrained |= (ids >= 0) & ~np.isin(ids, ids[~is_held])
    names = taxonomy.names(np.unique(labels[is_untrained], axis=0)).values()
    return [join_path([name for name in path if name]) for path in zip(*names, strict=True)]
