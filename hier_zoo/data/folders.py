"""Photos labelled by the folders they are in."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hier_zoo.data.folder_classes import build_folder_taxonomy
from hier_zoo.data.images import walk_images
from hier_zoo.data.listing import TRAIN, Listing, warn
from hier_zoo.data.matching import Label, Matcher
from hier_zoo.data.split_folders import FolderTree
from hier_zoo.errors import InputError, option
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import NamePath


def list_folder(
    root: Path, taxonomy: Taxonomy | None, level_names: Sequence[str] | None, on_conflict: str
) -> Listing:
    """Lists the photos below `root`. Without a taxonomy, the folders are the tree, with `level_names`."""
    photos = {
        folder.relative_to(root).parts: [f"{folder}{os.sep}{name}" for name in names]
        for folder, names in walk_images(root)
        if names
    }
    if not photos:
        raise InputError(f"There are no images in {root} or in the folders below it.")
    class_names = {name for leaf in taxonomy.leaves for name in leaf} if taxonomy else set()
    places = FolderTree(root, photos, class_names).place_folders()
    placed = {folder: (part, path) for folder, (part, path) in places.items() if path}
    if not any(part == TRAIN for part, _ in placed.values()):
        raise InputError(
            f"The training images in {root} are not in class folders. Make a folder for each class, or "
            f"load a table of image paths and labels, with this folder as its {option('path')}."
        )
    warn(
        "Images that are in no class folder, or beside the train and test folders, are left out",
        [file for folder, files in photos.items() if folder not in placed for file in files],
    )
    parts, paths = zip(*placed.values(), strict=True)
    counts = [len(photos[folder]) for folder in placed]
    if taxonomy is None:
        taxonomy, classes = build_folder_taxonomy(paths, parts, counts, level_names, on_conflict)
        labels = taxonomy.encode(classes)
    else:
        labels = _match_folders(taxonomy, root, dict(zip(placed, paths, strict=True)))
    files = np.array([file for folder in placed for file in photos[folder]], dtype=object)
    return Listing(
        taxonomy, files, np.repeat(labels, counts, axis=0), np.repeat(np.array(parts, np.int8), counts)
    )


def _match_folders(taxonomy: Taxonomy, root: Path, paths: dict[NamePath, NamePath]) -> np.ndarray:
    # A folder with folders in it, or at a leaf's own path, stands at its true depth in the tree.
    rooted = {path[:length] for path in paths.values() for length in range(1, len(path))}
    rooted.update(taxonomy.leaves)
    labels = [
        Label(path, str(Path(*folder)), len(path) if path in rooted else None)
        for folder, path in paths.items()
    ]
    return Matcher(taxonomy).encode(
        labels,
        f"These folders in {root} name no single class of the taxonomy",
        "Rename or move them, or correct the taxonomy. Put an ambiguous one in a folder named after its "
        f"parent. If the names are in another column of the file, pick the columns with {option('levels')}.",
        folders=True,
    )
