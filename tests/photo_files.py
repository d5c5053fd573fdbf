"""Small folders of distinct photos for the data tests."""

import re
import struct
import zlib

import numpy as np
from PIL import Image


def noise(name, size=(8, 8)):
    """Pixels that depend on the name alone, without the test's own folder, so that splits repeat."""
    name = re.sub(r".*/pytest-\d+/(popen-gw\d+/)?[^/]+/", "", str(name))
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (*size, 3), dtype=np.uint8)


def write_photo(path, size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(path, size)).save(path, "PNG")
    return path


def deep_png(values):
    """`(height, width, channels)` values as a 16-bit PNG, which Pillow writes only in grey."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND"):
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return content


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
