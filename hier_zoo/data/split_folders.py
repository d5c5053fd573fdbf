"""Telling the folders that are splits from those that are classes."""

from collections.abc import Collection
from pathlib import Path

from hier_zoo.data.listing import TRAIN
from hier_zoo.data.split_names import SplitName, parse_split_name
from hier_zoo.errors import InputError, option
from hier_zoo.taxonomy.names import NamePath, fold_name


class FolderTree:
    """The folders that hold photos, as paths from `root`. A name in `class_names` is a class if in doubt."""

    def __init__(self, root: Path, folders: Collection[NamePath], class_names: Collection[str]) -> None:
        self.root = root
        self.folders = folders
        self.class_names = set(map(fold_name, class_names))
        self.children: dict[NamePath, set[str]] = {}
        for folder in folders:
            for depth, name in enumerate(folder):
                self.children.setdefault(folder[:depth], set()).add(name)

    def place_folders(self) -> dict[NamePath, tuple[int, NamePath]]:
        """Returns each folder's split and class path. The path is empty for a folder that gives no label."""
        splits: dict[NamePath, int] = {}
        for parent in self.children:
            splits |= {(*parent, name): part for name, part in self._find_splits(parent).items()}
        # A class that has its own `train`, like the others, may lack a `test`.
        training = {(len(folder), folder[-1]) for folder, part in splits.items() if part == TRAIN}
        for folder in self.folders:
            if folder and (len(folder), folder[-1]) in training and len(self.children[folder[:-1]]) == 1:
                splits.setdefault(folder, TRAIN)
        # Splits that hold the classes, all in one place, are the whole dataset.
        holders = {folder[:-1] for folder in splits}
        is_whole = (
            len(holders) == 1 and TRAIN in splits.values() and bool(splits.keys() & self.children.keys())
        )
        return {folder: self._place(folder, splits, is_whole) for folder in self.folders}

    def _place(self, folder: NamePath, splits: dict[NamePath, int], is_whole: bool) -> tuple[int, NamePath]:
        parts: list[int] = []
        path: list[str] = []
        for depth, name in enumerate(folder):
            parent = folder[:depth]
            if (*parent, name) in splits:
                parts.append(splits[(*parent, name)])
                path = [] if is_whole else path
            elif not (parent in splits and self._is_doubled(parent)):
                path.append(name)
        is_stray = is_whole and not parts
        return max(parts, default=TRAIN), () if is_stray else tuple(path)

    def _is_doubled(self, folder: NamePath) -> bool:
        """Unpacking an archive often doubles a folder: seg_train/seg_train/cat."""
        return bool(folder) and self.children.get(folder) == {folder[-1]}

    def _list_classes(self, folder: NamePath) -> set[str]:
        if self._is_doubled(folder):
            folder = (*folder, folder[-1])
        return set(map(fold_name, self.children.get(folder, ())))

    def _find_splits(self, parent: NamePath) -> dict[str, int]:
        """Returns the folders in `parent` that are splits. A `train` beside `bus` and `tram` is a class."""
        if self._is_doubled(parent):
            return {}
        names = sorted(self.children[parent])
        named = {name: split for name in names if (split := parse_split_name(name))}
        splits: dict[str, int] = {}
        for name, split in named.items():
            if split.part == TRAIN:
                if not parent and names == [name] and not split.rest and (name,) in self.children:
                    splits[name] = TRAIN
            elif (partners := self._find_partners(parent, name, named)) is not None:
                splits |= dict.fromkeys(partners, TRAIN)
                splits[name] = split.part
        if not parent and not splits:
            self._refuse_unnamed_split(named)
        return splits

    def _refuse_unnamed_split(self, named: dict[str, SplitName]) -> None:
        """Refuses `train/cat` beside `unseen/cat`, which would train on both as two classes."""
        for name, split in named.items():
            if split.part == TRAIN and not split.rest and fold_name(name) not in self.class_names:
                for other in sorted(self.children[()] - {name}):
                    if set() < self._list_classes((other,)) <= self._list_classes((name,)):
                        raise _ask_if_split(self.root / other)

    def _find_partners(self, parent: NamePath, name: str, named: dict[str, SplitName]) -> list[str] | None:
        """Returns the training folders that go with the held-out folder `name`, or None if it is a class.

        `named` has the folders in `parent` that speak of a split.
        """
        split = named[name]
        classes = self._list_classes((*parent, name))
        siblings = sorted(self.children[parent] - {name})
        mirrors = [other for other in siblings if self._list_classes((*parent, other)) & classes]
        family = [other for other in siblings if other in named and named[other].rest == split.rest]
        strangers = {fold_name(other) for other in siblings if other not in family}
        training = [other for other in named if named[other].part == TRAIN and other in family + mirrors]
        if not split.rest:  # `test` goes with `train`, and not with a `train_old` beside it.
            training = [other for other in training if other in family] or training
        if len({named[other].rest for other in training}) == 1:
            holds_classes = any((*parent, other) in self.children for other in training)
            if holds_classes or (parent and not strangers):  # train/cat and test/cat; cat/train and cat/test
                return training
        if fold_name(name) in self.class_names:
            return None
        if not training and not split.rest:
            if classes & strangers:  # cat and test_set/cat
                return []
            if parent and parent in self.folders and not (classes or strangers):  # cat and cat/test
                return []
        mirrors = [other for other in mirrors if other not in family]
        if len(mirrors) == 1 and not split.is_everyday and split.rest in ("", fold_name(mirrors[0])):
            return mirrors  # images/cat and test_images/cat
        has_counterpart = training or mirrors or strangers & {split.rest, *classes}
        if not has_counterpart and (split.rest or split.is_everyday):  # test tube; valid and invalid
            return None
        raise _ask_if_split(self.root.joinpath(*parent, name))


def _ask_if_split(folder: Path) -> InputError:
    return InputError(
        f"The folder {folder} may be a split or a class. If it is a split, arrange the photos as "
        "train/<class>/ and test/<class>/, or move it away if its photos have no labels. If it is a class, "
        f"list the classes in a {option('taxonomy')}, or rename the folder that is named like a split."
    )
