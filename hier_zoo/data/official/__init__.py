"""The papers' datasets, with their taxonomies and official splits. See docs/datasets.md."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from hier_zoo.data.dataset import Dataset, Split
from hier_zoo.data.images import image_shape
from hier_zoo.data.official import download, layouts
from hier_zoo.data.official.catalog import CATALOG, SAMPLE
from hier_zoo.data.official.layouts import Part
from hier_zoo.data.official.local import LocalCopy, NotFound, bare, unpacked
from hier_zoo.data.store import cached_images
from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike
from hier_zoo.taxonomy import Taxonomy

NAMES = tuple(CATALOG)
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

_READERS = {
    "fashion_mnist": layouts.fashion_mnist,
    "cifar10": layouts.cifar10,
    "cifar100": layouts.cifar100,
    "cub200": layouts.cub200,
    "stanford_cars": layouts.stanford_cars,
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
    """One of `NAMES`, from the local copy at `path` or else downloaded. With `path`, no network is used.

    `image_size` is a side, `(height, width)` or `(height, width, channels)`; the default is the papers'.
    """
    require_known("dataset", name, NAMES)
    facts = CATALOG[name]
    shape = facts.shape if image_size is None else image_shape(image_size)
    if not isinstance(image_size, Sequence) or len(image_size) < 3:
        shape = (shape[0], shape[1], facts.shape[2])
    taxonomy, parts = _fetched(name) if path is None else _local(name, Path(path).expanduser())
    train, test = (_split(name, path, part, taxonomy, shape) for part in parts)
    if (len(train), len(test)) != (facts.train, facts.test):
        warnings.warn(
            f"This copy of {facts.title} has {len(train):,} training and {len(test):,} test images; "
            f"the official one has {facts.train:,} and {facts.test:,}.",
            stacklevel=2,
        )
    return Dataset(name, taxonomy, train, test)


def _fetched(name: str) -> tuple[Taxonomy, list[Part]]:
    if name == SAMPLE:
        file = Path(__file__).parent / "sample" / f"{SAMPLE}.npz"
        return Taxonomy.builtin("fashion_mnist"), download.saved_parts(file)
    if name == "fashion_mnist" and DEBIAN_FASHION_MNIST.is_dir():
        return _local(name, DEBIAN_FASHION_MNIST)
    try:
        if name in download.PREPARED:
            return Taxonomy.builtin(name), download.prepared_parts(name)
        if name in download.ARCHIVED:
            return _local(name, download.archive_folder(name))
    except download.DownloadFailed as error:
        raise MissingData(name, f"could not be downloaded ({error})") from error
    raise MissingData(name, "must be downloaded by hand, under its authors' terms")


def _local(name: str, path: Path) -> tuple[Taxonomy, list[Part]]:
    if name == SAMPLE:
        raise InputError(f"{SAMPLE} is in the package and takes no path. To read {path}, name its dataset.")
    if not path.exists():
        raise MissingData(name, f"is not at {path}: there is no such file or folder")
    if path.is_file():
        packed = path.name.casefold().endswith((".tar.gz", ".tgz", ".tar", ".zip"))
        roots = [unpacked(path)] if packed else []
        if not packed or name in ("stanford_cars", "marine_tree"):
            roots.append(path.parent)  # The rest of the set lies beside the file that was named.
    else:
        own = (bare(name), bare(CATALOG[name].title))
        roots = [folder for folder in sorted(path.glob("*/")) if bare(folder.name) in own] + [path]
    copy = LocalCopy(roots)
    try:
        try:
            return _read(name, copy)
        except NotFound:
            archives = [copy.file(archive) for archive in CATALOG[name].archives if copy.every(archive)]
            return _read(name, LocalCopy([*roots, *map(unpacked, archives)]))
    except NotFound as error:
        raise MissingData(name, f"is not in {path}: {error}") from None


def _read(name: str, copy: LocalCopy) -> tuple[Taxonomy, list[Part]]:
    if name == "marine_tree":
        return layouts.marine_tree(copy)
    taxonomy = Taxonomy.builtin(name)
    try:
        return taxonomy, _READERS[name](copy)
    except NotFound:
        if parts := layouts.class_folders(copy, taxonomy):
            return taxonomy, parts
        raise


def _split(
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
        return Split(cached_images(images, shape), labels, np.array(list(map(str, images)), dtype=object))
    return Split(images if images.shape[1:] == shape else _resized(images, shape), labels)


def _resized(images: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    resized = np.empty((len(images), *shape), np.uint8)
    for row, pixels in enumerate(images):
        image = Image.fromarray(pixels.squeeze()).convert("L" if shape[2] == 1 else "RGB")
        resized[row] = np.atleast_3d(
            np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
        )
    return resized
