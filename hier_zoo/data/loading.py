"""`load_dataset`: from a name, a folder or a table to a `Dataset`."""

from typing import Any

from hier_zoo.data.dataset import Dataset
from hier_zoo.errors import require_known
from hier_zoo.files import PathLike


def load_dataset(source: PathLike, *, path: PathLike | None = None, image_size: Any = None) -> Dataset:
    from hier_zoo.data.official import NAMES, load_official

    require_known("dataset", source, NAMES)
    return load_official(str(source), path=path, image_size=image_size)
