"""Readers for the official file layouts. Each gives a training and a test `Part`."""

import gzip
import pickletools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hier_zoo.data.images import find_images
from hier_zoo.data.official.local import LocalCopy, NotFound, is_clutter
from hier_zoo.errors import InputError, listed
from hier_zoo.sheets import read_sheet
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import drop_leading_number, fold_name

_CIFAR_BYTES = 3 * 32 * 32
_MARINE_DEPTH = 5


class Part(NamedTuple):
    """Pixels or image files, and their leaf ids."""

    images: np.ndarray | list[Path]
    leaves: np.ndarray


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, LookupError, zlib.error) as error:
        raise InputError(
            f"{file} is damaged, or is not the official file ({error}). Replace it with an intact copy."
        ) from error


def read_arrays(file: Path) -> list[Part]:
    with np.load(file) as arrays:
        return [Part(arrays[f"{split}_images"], arrays[f"{split}_labels"]) for split in ("train", "test")]


def read_fashion_mnist(copy: LocalCopy) -> list[Part]:
    parts = []
    for prefix in ("train", "t10k"):
        images = _read_idx(copy, f"{prefix}-images", (28, 28))[..., None]
        parts.append(Part(images, _read_idx(copy, f"{prefix}-labels", ())))
    # MNIST's files have the same names and sizes, but its classes are not of equal size.
    if len(parts[0].leaves) == 60_000 and np.ptp(np.bincount(parts[0].leaves)):
        raise InputError(
            "These idx files do not have 6,000 training images a class. Are they MNIST's digits?"
        )
    return parts


def _read_idx(copy: LocalCopy, stem: str, shape: tuple[int, ...]) -> np.ndarray:
    axes = len(shape) + 1
    file = copy.find_file(*(f"{stem}{joint}idx{axes}-ubyte{end}" for joint in "-." for end in (".gz", "")))
    with _reading(file), gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
        count = int.from_bytes(stream.read(4 + 4 * axes)[4:8], "big")
        return np.frombuffer(stream.read(), np.uint8).reshape(count, *shape)


def read_cifar10(copy: LocalCopy) -> list[Part]:
    splits = [f"data_batch_{number}" for number in range(1, 6)], ["test_batch"]
    return [
        _read_batches([copy.find_file(f"{stem}.bin", stem) for stem in stems], 1, "labels")
        for stems in splits
    ]


def read_cifar100(copy: LocalCopy) -> list[Part]:
    return [
        _read_batches([copy.find_file(f"{stem}.bin", stem)], 2, "fine_labels") for stem in ("train", "test")
    ]


def _read_batches(files: list[Path], label_bytes: int, label_key: str) -> Part:
    planes, leaves = [], []
    for file in files:
        with _reading(file):
            if file.suffix:
                records = np.fromfile(file, np.uint8).reshape(-1, label_bytes + _CIFAR_BYTES)
                pixels, labels = records[:, label_bytes:], records[:, label_bytes - 1]
            else:
                pixels, labels = _read_python_batch(file, label_key)
        planes.append(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        leaves.append(labels)
    return Part(np.ascontiguousarray(np.concatenate(planes)), np.concatenate(leaves))


def _read_python_batch(file: Path, label_key: str) -> tuple[np.ndarray, np.ndarray]:
    """Picks the constants out of a pickle without running it: the pixels are its longest string."""
    with file.open("rb") as stream:
        constants = [
            value.encode("latin-1") if isinstance(value, str) else value
            for opcode, value, _ in pickletools.genops(stream)
            if isinstance(value, str | bytes) or opcode.name.startswith("BININT")
        ]
    longest = max((value for value in constants if isinstance(value, bytes)), key=len)
    pixels = np.frombuffer(longest, np.uint8).reshape(-1, _CIFAR_BYTES)
    after_key = constants[constants.index(label_key.encode()) :]
    labels = islice((value for value in after_key if isinstance(value, int)), len(pixels))
    return pixels, np.fromiter(labels, np.int64, len(pixels))


def read_cub200(copy: LocalCopy) -> list[Part]:
    root = copy.find_file("train_test_split.txt").parent

    def read_by_id(name: str) -> dict[str, str]:
        with _reading(root / name):
            lines = (root / name).read_text("utf-8-sig").splitlines()
            return dict(line.strip().split(maxsplit=1) for line in lines if line.strip())

    files, classes, in_train = map(
        read_by_id, ("images.txt", "image_class_labels.txt", "train_test_split.txt")
    )
    with _reading(root):
        splits = ([key for key in files if in_train[key] == flag] for flag in "10")
        return [
            Part(
                [root / "images" / files[key] for key in keys],
                _count_from_zero([classes[key] for key in keys]),
            )
            for keys in splits
        ]


def read_stanford_cars(copy: LocalCopy) -> list[Part]:
    if copy.find_all("cars_annos.mat") and copy.find_all("car_ims"):
        file = copy.find_file("cars_annos.mat")
        names, classes, in_test = _read_annotations(file, "relative_im_path", "class", "test")
        folder = copy.find_folder("car_ims")
        return [
            Part([folder / Path(name).name for name in names[rows]], _count_from_zero(classes[rows]))
            for rows in (in_test == 0, in_test != 0)
        ]
    parts = []
    for split, file_name in (("train", "cars_train_annos.mat"), ("test", "cars_test_annos_withlabels.mat")):
        names, classes = _read_annotations(copy.find_file(file_name), "fname", "class")
        folder = copy.find_folder(f"cars_{split}")
        parts.append(Part([folder / name for name in names], _count_from_zero(classes)))
    return parts


def _read_annotations(file: Path, *fields: str) -> list[np.ndarray]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with _reading(file):
        try:
            records = loadmat(file)["annotations"].ravel()
        except MatReadError as error:
            raise ValueError(error) from error
        return [np.array([value.item() for value in records[field]]) for field in fields]


def _count_from_zero(classes: np.ndarray | list[str]) -> np.ndarray:
    return np.array(classes, np.int64) - 1


def read_marine_tree(copy: LocalCopy) -> tuple[Taxonomy, list[Part]]:
    """Reads the Combined subset. Its tree may not be redistributed, so it is read from the label files."""
    columns = [f"label_level_{level}" for level in range(_MARINE_DEPTH)]
    files = [copy.find_file(f"{split}_labels_comb.csv") for split in ("train", "test")]
    folder = copy.find_folder("marine_images")
    sheets = [read_sheet(file).rename(columns=str.casefold) for file in files]
    for file, sheet in zip(files, sheets, strict=True):
        if absent := [column for column in ("fname", *columns) if column not in sheet]:
            raise InputError(f"{file} lacks the columns {listed(absent)}. Use the authors' label file.")
        if (incomplete := (sheet[["fname", *columns]] == "").any(axis=1)).any():
            raise InputError(f"{file}, row {incomplete.idxmax()}: a file name or label is empty. Fill it in.")
    paths = [list(sheet[columns].itertuples(index=False, name=None)) for sheet in sheets]
    taxonomy = Taxonomy.from_paths(sorted(set().union(*paths)))
    leaf_ids = {path: leaf for leaf, path in enumerate(taxonomy.leaves)}
    return taxonomy, [
        Part([folder / name for name in sheet["fname"]], np.array([leaf_ids[path] for path in split]))
        for sheet, split in zip(sheets, paths, strict=True)
    ]


def read_class_folders(copy: LocalCopy, taxonomy: Taxonomy) -> list[Part]:
    """Reads `train/<class>/` and `test/<class>/` from the first place where they name the classes."""
    tests = {folder.parent: folder for folder in copy.find_all("testing", "test") if folder.is_dir()}
    mismatches = []
    for train in copy.find_all("train", "training"):
        if not train.is_dir() or train.parent not in tests:
            continue
        splits = [
            sorted(folder for folder in split.iterdir() if folder.is_dir() and not is_clutter(folder.name))
            for split in (train, tests[train.parent])
        ]
        names = {folder.name for folders in splits for folder in folders}
        leaf_ids = _match_folders(names, taxonomy)
        if unknown := sorted(names - set(leaf_ids)):
            mismatches.append(f"{train.parent} has folders that are not its classes: {listed(unknown, 5)}")
        elif names:
            return [_list_part(folders, leaf_ids) for folders in splits]
    if mismatches:
        raise NotFound(f"{mismatches[0]}. Its classes have names such as {taxonomy.leaves[0][-1]!r}")
    return []


def _match_folders(names: set[str], taxonomy: Taxonomy) -> dict[str, int]:
    if all(name.isdecimal() for name in names):
        # Numbers say which class is meant only if all are there, counted from 0 or from 1.
        for first in (0, 1):
            if set(map(int, names)) == set(range(first, first + taxonomy.num_leaves)):
                return {name: int(name) - first for name in names}
    # Two of Stanford's Hummers have a maker's name in front in the tree, but not in the dataset.
    known = {
        fold_name(spelling, punctuation=True): leaf
        for leaf, path in enumerate(taxonomy.leaves)
        for spelling in (path[-1], path[-1].removeprefix("AM General "))
    }
    unnumbered = {name: fold_name(drop_leading_number(name), punctuation=True) for name in names}
    return {name: known[spelling] for name, spelling in unnumbered.items() if spelling in known}


def _list_part(folders: list[Path], leaf_ids: dict[str, int]) -> Part:
    files = [list(find_images(folder)) for folder in folders]
    leaves = np.repeat([leaf_ids[folder.name] for folder in folders], list(map(len, files)))
    return Part([file for group in files for file in group], leaves)
