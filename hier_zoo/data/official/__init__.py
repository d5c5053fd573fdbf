"""The papers' datasets, with their taxonomies and official splits. See docs/datasets.md."""

import hashlib
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from hier_zoo.data import store
from hier_zoo.data.dataset import Dataset, Split
from hier_zoo.data.images import image_shape
from hier_zoo.data.official import download, layouts
from hier_zoo.data.official.catalog import CATALOG, SAMPLE
from hier_zoo.data.official.layouts import Part
from hier_zoo.data.official.local import LocalCopy, NotFound, unpack, unpack_in_cache
from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike, cache_folder, replacing
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import fold_name

NAMES = tuple(CATALOG)
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

_KEPT_AS_ARRAYS = ("fashion_mnist", "cifar10", "cifar100")
_READERS = {
    "fashion_mnist": layouts.read_fashion_mnist,
    "cifar10": layouts.read_cifar10,
    "cifar100": layouts.read_cifar100,
    "cub200": layouts.read_cub200,
    "stanford_cars": layouts.read_stanford_cars,
}


class MissingData(InputError):
    """A dataset is neither where the user said, nor to be downloaded."""

    def __init__(self, name: str, cause: str) -> None:
        facts = CATALOG[name]
        by_class = "" if name == "marine_tree" else " Folders train/<class>/ and test/<class>/ serve too."
        self.problem = (
            f"{facts.title} {cause}.\nGet {facts.contents} from {facts.origin}. Put the files, packed or "
            f"unpacked, in a folder and pass it as DATA= (make), --data (hier-zoo reproduce), --path (other "
            f"commands) or path= (Python).{by_class}"
        )
        super().__init__(f"{self.problem}\nThe dataset {SAMPLE!r} is in the package and needs no download.")


def load_official(
    name: str, path: PathLike | None = None, image_size: int | Sequence[int] | None = None
) -> Dataset:
    """Loads one of `NAMES` from the local copy at `path`, without the network, or else downloads it.

    `image_size` is a side, `(height, width)` or `(height, width, channels)`; the default is the papers'.
    """
    require_known("dataset", name, NAMES)
    facts = CATALOG[name]
    shape = facts.shape if image_size is None else image_shape(image_size)
    if not isinstance(image_size, Sequence) or len(image_size) < 3:
        shape = (shape[0], shape[1], facts.shape[2])
    taxonomy, parts = _fetch(name) if path is None else _read_copy(name, Path(path).expanduser())
    train, test = (_make_split(name, path, part, taxonomy, shape) for part in parts)
    if (len(train), len(test)) != (facts.train, facts.test):
        warnings.warn(
            f"This copy of {facts.title} has {len(train):,} training and {len(test):,} test images; "
            f"the official one has {facts.train:,} and {facts.test:,}.",
            stacklevel=2,
        )
    return Dataset(name, taxonomy, train, test)


def _fetch(name: str) -> tuple[Taxonomy, list[Part]]:
    if name == "marine_tree":
        raise MissingData(name, "must be downloaded by hand, under its authors' terms")
    if name == SAMPLE:
        file = Path(__file__).parent / "sample" / f"{SAMPLE}.npz"
        return Taxonomy.builtin("fashion_mnist"), layouts.read_arrays(file)
    if name == "fashion_mnist" and DEBIAN_FASHION_MNIST.is_dir():
        return _read_copy(name, DEBIAN_FASHION_MNIST)
    folder = cache_folder() / "downloads" / name
    file = folder.with_suffix(".npz")
    try:
        if name not in _KEPT_AS_ARRAYS:
            download.download_files(name, folder)
            return _read_copy(name, folder)
        if not zipfile.is_zipfile(file):  # Absent, or cut short.
            with replacing(file) as scratch:
                if not download.convert_tfds_copy(name, scratch):
                    _download_arrays(name, scratch)
    except download.DownloadFailed as error:
        raise MissingData(name, f"could not be downloaded ({error})") from error
    return Taxonomy.builtin(name), layouts.read_arrays(file)


def _download_arrays(name: str, file: Path) -> None:
    """Saves the images in tensorflow-datasets' order, so that a run resumes whichever of us fetched them."""
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        folder = Path(scratch)
        download.download_files(name, folder)
        for archive in list(folder.glob("*.tar.gz")):
            unpack(archive, folder / "unpacked")
        parts = _READERS[name](LocalCopy([folder]))
    arrays = {}
    for split, (images, leaves) in zip(("train", "test"), parts, strict=True):
        keys = [
            hashlib.md5(f"{split}{row}".encode(), usedforsecurity=False).hexdigest()
            for row in range(len(leaves))
        ]
        order = np.argsort(keys)
        arrays[f"{split}_images"], arrays[f"{split}_labels"] = np.asarray(images)[order], leaves[order]
    np.savez(file, allow_pickle=False, **arrays)


def _read_copy(name: str, path: Path) -> tuple[Taxonomy, list[Part]]:
    if name == SAMPLE:
        raise InputError(f"{SAMPLE} is in the package and takes no path. To read {path}, name its dataset.")
    if not path.exists():
        raise MissingData(name, f"is not at {path}: there is no such file or folder")
    if path.is_file():
        packed = path.name.casefold().endswith((".tar.gz", ".tgz", ".tar", ".zip"))
        roots = [unpack_in_cache(path)] if packed else []
        if not packed or name in ("stanford_cars", "marine_tree"):
            roots.append(path.parent)  # The rest of the set lies beside the file that was named.
    else:
        own_folders = [folder for folder in sorted(path.glob("*/")) if _is_named_after(folder, name)]
        roots = [*own_folders, path]
    copy = LocalCopy(roots)
    try:
        try:
            return _read_layout(name, copy)
        except NotFound:
            archives = [
                copy.find_file(archive) for archive in CATALOG[name].archives if copy.find_all(archive)
            ]
            return _read_layout(name, LocalCopy([*roots, *map(unpack_in_cache, archives)]))
    except NotFound as error:
        raise MissingData(name, f"is not in {path}: {error}") from None


def _is_named_after(folder: Path, name: str) -> bool:
    spellings = [fold_name(spelling, punctuation=True) for spelling in (name, CATALOG[name].title)]
    return fold_name(folder.name, punctuation=True) in spellings


def _read_layout(name: str, copy: LocalCopy) -> tuple[Taxonomy, list[Part]]:
    if name == "marine_tree":
        return layouts.read_marine_tree(copy)
    taxonomy = Taxonomy.builtin(name)
    try:
        return taxonomy, _READERS[name](copy)
    except NotFound:
        if parts := layouts.read_class_folders(copy, taxonomy):
            return taxonomy, parts
        raise


def _make_split(
    name: str, path: PathLike | None, part: Part, taxonomy: Taxonomy, shape: tuple[int, int, int]
) -> Split:
    images, leaves = part
    if not 0 < len(images) == len(leaves) or leaves.min() < 0 or leaves.max() >= taxonomy.num_leaves:
        raise MissingData(
            name,
            f"is not intact in {path}: a split has {len(images):,} images and {len(leaves):,} labels, "
            f"but needs one of {taxonomy.num_leaves} classes for each image",
        )
    labels = taxonomy.encode(leaves)
    if isinstance(images, list):
        stored, _, unreadable = store.load_images(images, shape)
        if unreadable:
            raise InputError(
                store.describe_unreadable(images, unreadable) + "\nReplace them with intact copies."
            )
        return Split(stored, labels, np.array(list(map(str, images)), dtype=object))
    return Split(images if images.shape[1:] == shape else _resize(images, shape), labels)


def _resize(images: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    resized = np.empty((len(images), *shape), np.uint8)
    for row, pixels in enumerate(images):
        image = Image.fromarray(pixels.squeeze()).convert("L" if shape[2] == 1 else "RGB")
        image = image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
        resized[row] = np.asarray(image).reshape(shape)
    return resized
