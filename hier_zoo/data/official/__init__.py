"""The papers' datasets, with their taxonomies and official splits."""

import gzip
from importlib import resources
from pathlib import Path

import numpy as np

from hier_zoo.data.dataset import Dataset, Split
from hier_zoo.errors import require_known
from hier_zoo.files import PathLike
from hier_zoo.taxonomy import Taxonomy

NAMES = (
    "fashion_mnist",
    "cifar10",
    "cifar100",
    "cub200",
    "stanford_cars",
    "marine_tree",
    "fashion_mnist_sample",
)


def load_official(
    name: str, path: PathLike | None = None, image_size: int | tuple[int, int] | None = None
) -> Dataset:
    require_known("dataset", name, ("fashion_mnist", "fashion_mnist_sample"))
    taxonomy = Taxonomy.builtin("fashion_mnist")
    splits = []
    for split, prefix in (("train", "train"), ("test", "t10k")):
        if name == "fashion_mnist_sample":
            packed = resources.files(__name__).joinpath("sample", "fashion_mnist_sample.npz")
            with packed.open("rb") as file, np.load(file) as arrays:
                images, labels = arrays[f"{split}_images"], arrays[f"{split}_labels"]
        else:
            folder = Path(path or "/usr/share/datasets/fashion-mnist")
            images = _idx(folder / f"{prefix}-images-idx3-ubyte.gz")[16:].reshape(-1, 28, 28, 1)
            labels = _idx(folder / f"{prefix}-labels-idx1-ubyte.gz")[8:]
        splits.append(Split(images, taxonomy.encode(labels)))
    return Dataset(name, taxonomy, *splits)


def _idx(file: Path) -> np.ndarray:
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8)
