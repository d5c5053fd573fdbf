"""`load_dataset`: from a name, a folder, a table or arrays to a `Dataset`."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.data import pixels, splits, store
from hier_zoo.data.dataset import Dataset, Split
from hier_zoo.data.folders import list_folder
from hier_zoo.data.images import IMAGE_SUFFIXES, UnreadableImage, image_shape, suffix_of, upright_size
from hier_zoo.data.listing import TEST, TRAIN, VALIDATION, Listing, warn
from hier_zoo.data.official import NAMES, load_official
from hier_zoo.data.table import list_table
from hier_zoo.errors import InputError, nearest, option
from hier_zoo.files import PathLike
from hier_zoo.sheets.reading import is_workbook
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.labels import PATH_SEPARATOR
from hier_zoo.taxonomy.tree import BUILTIN

DEFAULT_SIDE = 64
DEFAULT_TEST = 0.2
_SIZES_SAMPLED = 500


def load_dataset(
    source: PathLike | tuple[Any, Any],
    *,
    path: PathLike | None = None,
    taxonomy: Taxonomy | PathLike | None = None,
    levels: Sequence[str] | None = None,
    on_conflict: str = "error",
    form: str | None = None,
    sheet: str | None = None,
    image_size: int | Sequence[int] | None = None,
    largest_side: int = DEFAULT_SIDE,
    image_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    test: float | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
) -> Dataset:
    """Loads a built-in dataset, a folder of photos, a table of image paths, or `(images, labels)`.

    Args:
        path: Where a built-in dataset's files are, or the folder that a table's paths start from.
        taxonomy: A `Taxonomy`, its file or a built-in name. Without one, the folders or the table's
            columns are the tree.
        levels: The level columns, coarsest first. For folders without a taxonomy, the levels' names.
        on_conflict, form: How the taxonomy is read; see `Taxonomy.from_file`.
        sheet: The workbook sheet of the table, or else of the taxonomy.
        image_size: A side, `(height, width)` or `(height, width, channels)`. The default is the
            photos' own size if they share one within `largest_side`, or else that side.
        image_column, label_column, split_column: A table's columns, where they are not evident.
        group_column: Rows that share its value stay on one side of every split.
        test: The fraction held out for testing. The default is 0.2, or none if the source has its
            own test or validation split.
        skip_unreadable: Leave out the files that cannot be read, with a warning.
        seed: Picks the test images.
    """
    columns = {
        "image_column": image_column,
        "label_column": label_column,
        "group_column": group_column,
        "split_column": split_column,
    }
    if test is not None:
        splits.check_fraction("test", test)
    if isinstance(levels, str):
        levels = [name.strip() for name in levels.split(",")]
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0, not {seed!r}.")
    if isinstance(source, tuple) and len(source) == 2:
        _refuse("arrays", path=path, image_size=image_size, **columns)
        tree = _taxonomy(taxonomy, levels=levels, on_conflict=on_conflict, form=form, sheet=sheet)
        if tree is None:
            raise InputError("Arrays need taxonomy=: a Taxonomy, its file or a built-in name.")
        return Dataset.from_arrays(*source, tree, test=DEFAULT_TEST if test is None else test, seed=seed)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "The source must be a dataset's name, a folder, a table's file or an (images, labels) tuple, "
            f"not {type(source).__name__}."
        )
    location = Path(source).expanduser()
    if source in NAMES and (taxonomy is None or not location.is_dir()):
        kind = f"the built-in dataset {source!r} (for a folder of that name, write ./{source})"
        _refuse(kind, taxonomy=taxonomy, levels=levels or None, test=test, **columns)
        return load_official(str(source), path=path, image_size=image_size)
    if not source or not location.exists():
        guess = nearest(str(source), NAMES)
        hint = f"Did you mean {guess!r}?" if guess else f"The built-in ones are {', '.join(NAMES)}."
        raise InputError(f"{str(source)!r} is not a folder, a file or a built-in dataset. {hint}")
    shape = image_shape(largest_side if image_size is None else image_size)
    if location.is_dir():
        _refuse("a folder, only to a table of image paths", path=path, **columns)
        tree = _taxonomy(taxonomy, levels=levels, on_conflict=on_conflict, form=form, sheet=sheet)
        listing = list_folder(location, tree, levels or None)
    elif suffix_of(location) in IMAGE_SUFFIXES | {".zip", ".tar", ".gz", ".tgz", ".npz", ".npy"}:
        raise InputError(f"{location} is not a table. Pass a folder of images, unpacked, or a table of them.")
    else:
        own_sheet, other_sheet = (sheet, None) if is_workbook(location) or not taxonomy else (None, sheet)
        tree = _taxonomy(taxonomy, levels=levels, on_conflict=on_conflict, form=form, sheet=other_sheet)
        listing = list_table(location, path, tree, levels or None, on_conflict, own_sheet, **columns)
    if image_size is None:
        shape = _shared_shape(listing.files, largest_side) or shape
    whole, parts = _decoded(listing, location, shape, skip_unreadable)
    name = location.resolve().name if location.is_dir() else location.stem
    return _divided(name, listing.taxonomy, whole, parts, test, seed)


def _refuse(kind: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{option(name)} does not apply to {kind}.")


def _taxonomy(taxonomy: Taxonomy | PathLike | None, levels: Any, **options: Any) -> Taxonomy | None:
    if taxonomy is None:
        return None
    if isinstance(taxonomy, Taxonomy) or taxonomy in (*BUILTIN, "marine_tree"):
        _refuse("a taxonomy that is not read from a file", levels=levels or None)
        return taxonomy if isinstance(taxonomy, Taxonomy) else Taxonomy.builtin(str(taxonomy))
    if not isinstance(taxonomy, str | os.PathLike):
        kind = type(taxonomy).__name__
        raise InputError(f"taxonomy must be a Taxonomy, a file or a built-in name, not {kind}.")
    return Taxonomy.from_file(Path(taxonomy).expanduser(), levels=levels or None, **options)


def _shared_shape(files: np.ndarray, largest_side: int) -> tuple[int, int, int] | None:
    """The size that an even sample of the files shares, if it is small."""
    sizes = set()
    for file in files[:: max(1, len(files) // _SIZES_SAMPLED)]:
        with suppress(UnreadableImage):
            sizes.add(upright_size(file))
        if len(sizes) > 1:
            break
    small = len(sizes) == 1 and max(max(sizes)) <= largest_side
    return image_shape(sizes.pop()) if small else None


def _decoded(
    listing: Listing, source: Path, shape: tuple[int, int, int], skip_unreadable: bool
) -> tuple[Split, np.ndarray]:
    """Every readable photo, and the split that the source puts each in."""
    files = listing.files.tolist()
    images, unreadable = store.readable_images(files, shape, source)
    readable = np.ones(len(files), bool)
    readable[list(unreadable)] = False
    if unreadable:
        report = store.describe_unreadable(files, unreadable)
        if not (listing.parts[readable] == TRAIN).any():
            hint = (
                "" if source.is_dir() else f" If they are elsewhere, name their folder with {option('path')}."
            )
            raise InputError(f"{report}\nThat leaves nothing to train on.{hint}")
        if not skip_unreadable:
            raise InputError(
                f"{report}\nFix them, or leave them out with skip_unreadable=True (--skip-unreadable)."
            )
        warnings.warn(f"{report}\nThey are left out.", stacklevel=3)
    groups = None if listing.groups is None else listing.groups[readable]
    groups = splits.linked_groups(pixels.digests(images), groups)
    return Split(images, listing.labels[readable], listing.files[readable], groups), listing.parts[readable]


def _divided(
    name: str, taxonomy: Taxonomy, whole: Split, parts: np.ndarray, fraction: float | None, seed: int
) -> Dataset:
    train = whole.take(parts == TRAIN)
    validation, test = (whole.take(parts == part) if part in parts else None for part in (VALIDATION, TEST))
    if test is None and (validation is None or fraction is not None):
        train, test = train.divided(DEFAULT_TEST if fraction is None else fraction, seed, "test")
    elif fraction is not None:
        warnings.warn(
            f"{name} has its own test split, which is used instead of test={fraction}.", stacklevel=3
        )
    _warn_of_disputed_copies(whole)
    _warn_of_flaws(taxonomy, whole, parts != TRAIN)
    return Dataset(name, taxonomy, train, test, validation)


def _warn_of_disputed_copies(whole: Split) -> None:
    """A label that stops early disputes no other."""
    if whole.groups is not None and whole.files is not None:
        labels = pd.DataFrame(whole.labels).where(whole.labels >= 0)
        disputed = labels.groupby(pixels.digests(whole.images)).transform("nunique").max(axis=1) > 1
        warn("Photos that have a copy with another label", list(dict.fromkeys(whole.files[disputed])))


def _warn_of_flaws(taxonomy: Taxonomy, whole: Split, held: np.ndarray) -> None:
    """The flaws of a split that came with the source; ours have neither."""
    if whole.groups is not None and whole.files is not None:
        warn(
            "The given split is kept, but these held-out images have a copy or a member of their group in "
            "training, which flatters the scores",
            list(whole.files[held & np.isin(whole.groups, whole.groups[~held])]),
        )
    untrained = np.any([(ids >= 0) & ~np.isin(ids, ids[~held]) for ids in whole.labels.T], axis=0)
    names = taxonomy.names(np.unique(whole.labels[untrained], axis=0)).values()
    warn(
        "Classes with held-out images but none to train on",
        [PATH_SEPARATOR.join(filter(None, path)) for path in zip(*names, strict=True)],
    )
