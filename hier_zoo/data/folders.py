"""Photos labelled by the folders they are in."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from hier_zoo.data.images import walk_images
from hier_zoo.data.listing import SPLIT_WORDS, TRAIN, Listing, warn
from hier_zoo.data.matching import Label, Matcher
from hier_zoo.errors import InputError, option
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.labels import NamePath, loose

_SPLIT_NAME = re.compile(
    rf"(.*[\s._-])?({'|'.join(SPLIT_WORDS)})((?:[\s._\d-].*|set|data|images)?)", re.IGNORECASE | re.ASCII
)


def list_folder(root: Path, taxonomy: Taxonomy | None, level_names: Sequence[str] | None) -> Listing:
    """Without a taxonomy, the folders are the tree, and `level_names` name its levels."""
    photos = {
        folder.relative_to(root).parts: [f"{folder}{os.sep}{name}" for name in names]
        for folder, names in walk_images(root)
        if names
    }
    if not photos:
        raise InputError(f"There are no images in {root} or in the folders below it.")
    placed = {folder: place for folder, place in _without_split_folders(photos).items() if place[1]}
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
    if taxonomy is None:
        paths = _spelled_as_in_training(parts, paths)
        taxonomy = Taxonomy.from_paths(sorted(paths), level_names)
        labels = taxonomy.encode(paths)
    else:
        labels = _matched(taxonomy, root, dict(zip(placed, paths, strict=True)))
    counts = [len(photos[folder]) for folder in placed]
    files = np.array([file for folder in placed for file in photos[folder]], dtype=object)
    return Listing(
        taxonomy, files, np.repeat(labels, counts, axis=0), np.repeat(np.array(parts, np.int8), counts)
    )


def _matched(taxonomy: Taxonomy, root: Path, paths: dict[NamePath, NamePath]) -> np.ndarray:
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


def _without_split_folders(folders: Collection[NamePath]) -> dict[NamePath, tuple[int, NamePath]]:
    """Each folder's split, and its path without the folder that says so. Strays get an empty path."""
    children: dict[NamePath, set[str]] = {}
    for folder in folders:
        for length, name in enumerate(folder):
            children.setdefault(folder[:length], set()).add(name)
    splits = {parent: found for parent in children if (found := _split_children(parent, children))}
    # Split folders under a single parent hold the classes; under many, each class holds its own.
    holder = next(iter(splits)) if len(splits) == 1 else None
    if holder and not any((*holder, name) in children for name in splits[holder]):
        holder = None
    placed: dict[NamePath, tuple[int, NamePath]] = {}
    for folder in folders:
        at = next((at for at, name in enumerate(folder) if name in splits.get(folder[:at], ())), None)
        if at is None:
            stray = holder is not None and TRAIN in splits[holder].values()
            placed[folder] = TRAIN, () if stray else folder
            continue
        below = folder[at + 1 :]
        # Unpacking an archive often doubles a folder: seg_train/seg_train/cat.
        if children.get(folder[: at + 1]) == {folder[at]} and folder[: at + 2] in children:
            below = below[1:]
        placed[folder] = splits[folder[:at]][folder[at]], below if holder is not None else folder[:at] + below
    return placed


def _split_children(parent: NamePath, children: dict[NamePath, set[str]]) -> dict[str, int]:
    """The folders in `parent` that are splits. A `train` beside `bus` and `tram` is a class."""
    names = children[parent]
    parts: dict[str, int] = {}
    families: dict[tuple[str, str], dict[str, int]] = {}
    for name in sorted(names):
        if match := _SPLIT_NAME.fullmatch(name):
            before, word, after = (loose(text or "") for text in match.groups())
            parts[name] = SPLIT_WORDS[word]
            families.setdefault((before, after.strip("0123456789")), {})[name] = parts[name]

    def inside(folders: Iterable[str]) -> set[str]:
        return {loose(child) for name in folders for child in children.get((*parent, name), ())}

    # Whatever else their names say, train_data and test_images are splits if they hold the same classes.
    training = {name for name, part in parts.items() if part == TRAIN}
    classes = inside(training)
    if any(inside([name]) & classes for name in parts.keys() - training):
        families[("", "")] = families.get(("", ""), {}) | {
            name: part for name, part in parts.items() if inside([name]) & classes
        }
    for affixes, family in sorted(families.items()):
        others = names - family.keys()
        if TRAIN not in family.values():
            found = not parent and not any(affixes) and bool(inside(family) & set(map(loose, others)))
        elif len(set(family.values())) > 1:
            found = bool(parent or inside(family) or not others)
        else:
            found = not parent and not any(affixes) and not others and bool(inside(family))
        if found:
            return family
    return {}


def _spelled_as_in_training(parts: Sequence[int], paths: Sequence[NamePath]) -> tuple[NamePath, ...]:
    """Makes test/Red_Fox the class of train/red fox, but leaves train/A and train/a apart."""
    spellings: dict[NamePath, dict[str, list[str]]] = {}
    respelled = {}
    for part, path in sorted(zip(parts, paths, strict=True)):
        node: NamePath = ()
        for name in path:
            known = spellings.setdefault(node, {}).setdefault(loose(name), [])
            if name not in known and (part == TRAIN or not known):
                known.append(name)
            node = (*node, name if name in known else known[0])
        respelled[path] = node
    return tuple(respelled[path] for path in paths)
