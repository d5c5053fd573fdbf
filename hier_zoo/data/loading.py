"""`load_dataset`: from a name, a folder, a table or arrays to a `Dataset`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from hier_zoo.data import photos, splits
from hier_zoo.data.dataset import Dataset
from hier_zoo.data.folders import list_folder
from hier_zoo.data.images import IMAGE_SUFFIXES, image_shape, suffix_of
from hier_zoo.data.official import NAMES, load_official
from hier_zoo.data.table import list_table
from hier_zoo.errors import InputError, nearest, option, require_known
from hier_zoo.files import PathLike
from hier_zoo.sheets.reading import is_workbook
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.readers.reading import POLICIES
from hier_zoo.taxonomy.tree import BUILTIN

DEFAULT_SIDE = 224
_NO_TABLES = IMAGE_SUFFIXES | {".zip", ".tar", ".gz", ".tgz", ".npz", ".npy"}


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
        source: A built-in dataset's name, a folder, a table's file or an `(images, labels)` tuple.
        path: The folder that a table's paths start from, or a built-in dataset's local copy.
            Default: the table's own folder; a built-in dataset is downloaded.
        taxonomy: A `Taxonomy`, its file or a built-in name. Default: the folders or the table's columns.
        levels: The level columns, coarsest first; for folders without a taxonomy, the levels' names.
            Default: detected.
        on_conflict: What to do with a name under two parents; see `Taxonomy.from_file`. Default: "error".
        form: The form of the taxonomy's file; see `Taxonomy.from_file`. Default: detected.
        sheet: The workbook sheet of the table, or else of the taxonomy. Default: the first with a table.
        image_size: A side, `(height, width)` or `(height, width, channels)`. Default: the photos' own
            size if they share one within `largest_side`, or else that side; a built-in dataset's own.
        largest_side: The bound on the default `image_size`. Default: 224, for a pretrained backbone.
        image_column: A table's column of image paths. Default: detected.
        label_column: A table's column of class names. Default: detected.
        group_column: Rows that share its value stay on one side of every split. Default: none.
        split_column: A table's column that says train, validation or test. Default: detected.
        test: About what fraction to hold out for testing. Default: 0.2, or none if the source has its
            own test or validation split.
        skip_unreadable: Leave out the files that cannot be read, with a warning. Default: False.
        seed: Picks the test images. Default: 0.

    >>> data = load_dataset("fashion_mnist_sample")
    >>> len(data.train), len(data.test), data.input_shape
    (5000, 1000, (28, 28, 1))
    """
    columns = {
        "image_column": image_column,
        "label_column": label_column,
        "group_column": group_column,
        "split_column": split_column,
    }
    require_known("on_conflict", on_conflict, POLICIES)
    if test is not None:
        splits.check_fraction("test", test)
    if isinstance(levels, str):
        levels = [name.strip() for name in levels.split(",")]
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0, not {seed!r}.")
    if isinstance(source, tuple) and len(source) == 2:
        _refuse_options("arrays", path=path, image_size=image_size, **columns)
        tree = _read_taxonomy(taxonomy, levels=levels, on_conflict=on_conflict, form=form, sheet=sheet)
        if tree is None:
            raise InputError("Arrays need taxonomy=: a Taxonomy, its file or a built-in name.")
        return Dataset.from_arrays(
            *source, tree, test=photos.DEFAULT_TEST if test is None else test, seed=seed
        )
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "The source must be a dataset's name, a folder, a table's file or an (images, labels) tuple, "
            f"not {type(source).__name__}."
        )
    location = Path(source).expanduser()
    if source in NAMES and (taxonomy is None or not location.is_dir()):
        kind = f"the built-in dataset {source!r} (for a folder of that name, write ./{source})"
        _refuse_options(kind, taxonomy=taxonomy, levels=levels or None, test=test, **columns)
        return load_official(str(source), path=path, image_size=image_size)
    if not source or not location.exists():
        guess = nearest(str(source), NAMES)
        hint = f"Did you mean {guess!r}?" if guess else f"The built-in ones are {', '.join(NAMES)}."
        raise InputError(f"{str(source)!r} is not a folder, a file or a built-in dataset. {hint}")
    shape = None if image_size is None else image_shape(image_size)
    if location.is_dir():
        _refuse_options("a folder, only to a table of image paths", path=path, **columns)
        tree = _read_taxonomy(taxonomy, levels=levels, on_conflict=on_conflict, form=form, sheet=sheet)
        listing = list_folder(location, tree, levels or None, on_conflict)
    elif suffix_of(location) in _NO_TABLES:
        raise InputError(f"{location} is not a table. Pass a folder of images, unpacked, or a table of them.")
    else:
        own_sheet, other_sheet = (sheet, None) if is_workbook(location) or not taxonomy else (None, sheet)
        tree = _read_taxonomy(taxonomy, levels=levels, on_conflict=on_conflict, form=form, sheet=other_sheet)
        listing = list_table(
            location, path, tree, levels or None, on_conflict, own_sheet, form=form, **columns
        )
    shape = shape or photos.choose_shape(listing.files, largest_side)
    whole, parts = photos.read_photos(listing, location, shape, skip_unreadable)
    name = location.resolve().name if location.is_dir() else location.stem
    divided = photos.divide_photos(name, listing.taxonomy, whole, parts, test, seed)
    return replace(divided, from_photos=True, has_default_size=image_size is None)


def _refuse_options(kind: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{option(name)} does not apply to {kind}.")


def _read_taxonomy(taxonomy: Taxonomy | PathLike | None, levels: Any, **options: Any) -> Taxonomy | None:
    if taxonomy is None:
        return None
    if isinstance(taxonomy, Taxonomy) or taxonomy in (*BUILTIN, "marine_tree"):
        _refuse_options("a taxonomy that is not read from a file", levels=levels or None)
        return taxonomy if isinstance(taxonomy, Taxonomy) else Taxonomy.builtin(str(taxonomy))
    if not isinstance(taxonomy, str | os.PathLike):
        kind = type(taxonomy).__name__
        raise InputError(f"taxonomy must be a Taxonomy, a file or a built-in name, not {kind}.")
    return Taxonomy.from_file(Path(taxonomy).expanduser(), levels=levels or None, **options)
