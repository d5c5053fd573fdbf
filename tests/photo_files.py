"""Small folders of distinct photos for the data tests."""

import zlib

import numpy as np
from PIL import Image


def noise(name, size=(8, 8)):
    """Pixels that depend on the name alone."""
    return np.random.default_rng(zlib.crc32(str(name).encode())).integers(0, 256, (*size, 3), dtype=np.uint8)


def write_photo(path, size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(path, size)).save(path, "PNG")
    return path


def write_folders(root, folders, count=5, size=(8, 8)):
    return [write_photo(root / folder / f"{n}.png", size) for folder in folders for n in range(count)]


def labels_by_file(data, root):
    """{path from root: (split, "a > b")} for every image of a dataset."""
    found = {}
    for part in ("train", "validation", "test"):
        if (split := getattr(data, part)) is not None:
            for file, *names in zip(split.files, *data.taxonomy.names(split.labels).values(), strict=True):
                found[file.removeprefix(f"{root}/")] = part, " > ".join(filter(None, names))
    return found
