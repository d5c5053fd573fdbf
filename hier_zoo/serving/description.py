"""The JSON record in an ONNX or LiteRT file, and the checksum that tells whether the file is whole."""

import json
import mmap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hier_zoo.decoding import STATUSES
from hier_zoo.errors import InputError

FORMAT_VERSION = 1
# The record's name among the file's metadata.
KEY = "hier_zoo"
# The record opens with these bytes, so it is found without parsing a file that may be damaged.
OPENING = b'{"hier_zoo_crc32": "'
BLANK_CHECKSUM = b"00000000"


def describe(model: Any, method: str, precision: float | None) -> str:
    """Returns the record of a `HierarchicalModel`, with a blank checksum."""
    record = {
        "hier_zoo_crc32": BLANK_CHECKSUM.decode(),
        "format_version": FORMAT_VERSION,
        "image_shape": model.input_shape[1:],
        "classes": dict(model.taxonomy.classes),
        "statuses": STATUSES,
        "taxonomy": model.taxonomy.to_dict(),
        "calibration": model.calibration and model.calibration.to_dict(),
        "flat": model.flat,
        "tells_unfamiliar": model.tells_unfamiliar,
        "method": method,
        "precision": precision,
    }
    return json.dumps(record) + "\n"


def seal(path: Path) -> None:
    """Fills in the checksum of a file that holds a record."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        start = content.rfind(OPENING) + len(OPENING)
        content[start : start + len(BLANK_CHECKSUM)] = _compute_checksum(content, start)


def has_record(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with _mapping(path) as content:
        return content.rfind(OPENING) >= 0


def read(path: Path) -> dict[str, Any]:
    """Returns the record of a file, once its checksum is found right."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. hier_zoo.export writes one.")
    if not has_record(path):
        raise InputError(
            f"{path} was not written by hier_zoo.export, or is cut short. Export or copy it again."
        )
    with _mapping(path) as content:
        opening = content.rfind(OPENING)
        start = opening + len(OPENING)
        if content[start : start + len(BLANK_CHECKSUM)] != _compute_checksum(content, start):
            raise InputError(f"{path} was damaged or changed after its export. Export or copy it again.")
        record = json.loads(content[opening : content.find(b"\n", opening)])
    if (version := record["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a newer hier_zoo. Upgrade to open it.")
    return record


@contextmanager
def _mapping(path: Path) -> Iterator[mmap.mmap]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from error


def _compute_checksum(content: mmap.mmap, start: int) -> bytes:
    """Covers everything but the checksum's own place at `start`."""
    with memoryview(content) as view:
        before = zlib.crc32(view[:start])
        return b"%08x" % zlib.crc32(view[start + len(BLANK_CHECKSUM) :], before)
