"""Decoded images on disk, so that a photo is decoded once and memory use does not grow with the data.

Each source and shape has one folder in the cache, holding one file: rows of pixels, then a record
for each row, then a checksum of the records. The file is never changed. When photos are, a new
file takes over the rows that still hold, and the old one is deleted.
"""

import os
import shutil
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import PIL
from filelock import FileLock
from tqdm import tqdm

from hier_zoo.data import copies, pixels
from hier_zoo.data.images import decode_stream
from hier_zoo.data.pixels import SelectedImages, digest
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PathLike, cache_folder, replacing

VERSION = 2  # Raise it when the layout or the preparation of an image changes.
KEPT_DAYS = 30
# `key` changes with the file's place or state, `digest` with its pixels, and `identity` with its bytes.
_RECORD = np.dtype(
    [("key", "<u8"), ("digest", "<u8"), ("identity", "<u8"), ("sketch", "<f4", copies.SKETCH_SIZE)]
)
_CHECKSUM_BYTES = 8
_MOVE_CACHE = "Set HIER_ZOO_CACHE to a writable folder with room, or lower image_size (--image-size)."

Block = tuple[np.ndarray, np.ndarray]  # Some images and their records.


class Store:
    """One file of the cache. Threads may share it, and it stays readable after a newer one replaces it."""

    def __init__(self, path: Path, image_shape: tuple[int, ...]) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._seeking = threading.Lock()
        self._row_bytes = int(np.prod(image_shape))
        count = max(0, path.stat().st_size - _CHECKSUM_BYTES) // (self._row_bytes + _RECORD.itemsize)
        self.shape = (count, *image_shape)
        with path.open("rb") as file:
            file.seek(count * self._row_bytes)
            records = file.read(count * _RECORD.itemsize)
            is_intact = file.read() == _checksum(records)
        # A damaged file holds nothing, so its images are decoded again.
        self.records = np.frombuffer(records if is_intact else b"", _RECORD)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        # A memory map would be shorter, but its pages count as resident until the whole file does.
        rows = np.asarray(rows)
        images = np.empty((*rows.shape, *self.shape[1:]), np.uint8)
        for row, image in zip(rows.ravel().tolist(), images.reshape(-1, self._row_bytes), strict=True):
            if self._read_into(image, row * self._row_bytes) != self._row_bytes:
                raise InputError(f"The image cache {self.path} was cut short while in use. Run again.")
        return images

    def _read_into(self, buffer: Any, offset: int) -> int | None:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._seeking:  # Windows has no positioned read.
            self._file.seek(offset)
            return self._file.readinto(buffer)

    def find_rows(self, keys: np.ndarray) -> np.ndarray:
        """Returns the row of each key, or -1."""
        return pd.Index(self.records["key"]).get_indexer(keys)


def load_images(
    files: Sequence[PathLike], shape: Sequence[int], source: PathLike | None = None
) -> tuple[SelectedImages, np.ndarray, dict[int, str]]:
    """Returns the readable files' images and records, in order, and the reason for each other position.

    `source` is the folder or table that lists the files. With it, the cache is updated when the
    list changes; without, each list has a cache of its own.
    """
    image_shape = tuple(map(int, shape))
    owner = os.path.realpath(source) if source else "\n".join(map(os.path.abspath, files))
    name = digest(os.fsencode(f"{VERSION} {PIL.__version__} {image_shape} {owner}"))
    folder = cache_folder() / "images" / f"{name:016x}"
    keys = np.fromiter(map(_make_key, files), np.uint64, len(files))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            folder.mkdir(exist_ok=True)
            os.utime(folder)
            store, reasons = _update_store(folder, files, keys, image_shape)
        _delete_unused(folder.parent)
    except OSError as error:
        raise InputError(f"Cannot keep decoded images in {folder}: {error}. {_MOVE_CACHE}") from error
    rows = store.find_rows(keys)
    unreadable = {row: reasons[keys[row]] for row in np.flatnonzero(rows < 0).tolist()}
    rows = rows[rows >= 0]
    return SelectedImages(store, rows, store.records["digest"][rows]), store.records[rows], unreadable


def describe_unreadable(files: Sequence[PathLike], reasons: dict[int, str]) -> str:
    lines = [f"{os.fspath(files[row])}: {reason}" for row, reason in reasons.items()]
    # A list of every file means one mistake, such as a wrong folder, and not that many bad files.
    most = 1000 if len(lines) < len(files) else 10
    return f"{len(lines):,} of {len(files):,} images cannot be read:\n  " + listed(lines, most, "\n  ")


def _make_key(file: PathLike) -> int:
    """Hashes a file's place and state. The inode and change time catch a swap that keeps size and date."""
    try:
        status = os.stat(file)  # noqa: PTH116
        state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    except (OSError, ValueError):
        state = "missing"
    return digest(os.fsencode(f"{os.path.abspath(file)} {state}"))  # noqa: PTH100


def _update_store(
    folder: Path, files: Sequence[PathLike], keys: np.ndarray, shape: tuple[int, ...]
) -> tuple[Store, dict[int, str]]:
    """Returns a store with every readable file, and the others' reasons by key. The caller holds the lock."""
    newest = max(folder.glob("[!.]*.pixels"), key=os.path.getmtime, default=None)
    _delete_others(folder, newest)
    old = Store(newest, shape) if newest else None
    distinct = np.flatnonzero(~pd.Index(keys).duplicated())
    old_rows = np.full(len(distinct), -1) if old is None else old.find_rows(keys[distinct])
    missing = {keys[row]: files[row] for row in distinct[old_rows < 0]}
    reasons: dict[int, str] = {}
    blocks = _decode_blocks(missing, shape, reasons)
    first_block = list(islice(blocks, 1))
    # Failures are not remembered, as they may pass. Meeting them again does not rewrite the store.
    if old is not None and not first_block:
        return old, reasons
    needed, free = len(distinct) * int(np.prod(shape)), shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(f"they need {needed / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB is free")
    kept = () if old is None else _copy_blocks(old, old_rows[old_rows >= 0])
    path = folder / f"{uuid.uuid4().hex}.pixels"
    _write_store(path, chain(first_block, blocks, kept))
    _delete_others(folder, path)
    return Store(path, shape), reasons


def _decode_blocks(
    files: dict[int, PathLike], shape: tuple[int, ...], reasons: dict[int, str]
) -> Iterator[Block]:
    """Decodes files, given by key, a few megabytes at a time. Notes the unreadable ones in `reasons`."""
    decoded = decode_stream(files.values(), shape)
    bar = tqdm(decoded, "Reading images", len(files), leave=False, unit="image", delay=1, disable=None)
    results = zip(files, bar, strict=True)
    while batch := list(islice(results, pixels.rows_per_block(shape))):
        images, records = [], []
        for key, (file, image, reason) in batch:
            if image is None:
                reasons[key] = str(reason)
            else:
                images.append(image)
                records.append((key, digest(image), copies.identify_file(file), 0))
        if images:
            block, index = np.array(images), np.array(records, _RECORD)
            index["sketch"] = copies.sketch_images(block)
            yield block, index


def _copy_blocks(store: Store, rows: np.ndarray) -> Iterator[Block]:
    step = pixels.rows_per_block(store.shape[1:])
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        yield store[some], store.records[some]


def _write_store(path: Path, blocks: Iterable[Block]) -> None:
    index = bytearray()
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            for images, records in blocks:
                file.write(images.data)
                index += records.tobytes()
            file.write(index + _checksum(index))
    except InputError as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None  # Reported with the way to move the cache.
        raise


def _checksum(records: bytes | bytearray) -> bytes:
    return digest(records).to_bytes(_CHECKSUM_BYTES, "little")


def _delete_others(folder: Path, keep: Path | None) -> None:
    """Deletes older stores, and what a killed process left."""
    for path in folder.iterdir():
        if path != keep:
            with suppress(OSError):  # Windows keeps a file that another process is reading.
                path.unlink()


def _delete_unused(root: Path) -> None:
    oldest = time.time() - KEPT_DAYS * 86_400
    for folder in root.glob("[0-9a-f]" * 16):
        with suppress(OSError):  # Includes the timeout on a lock that another process holds.
            if folder.stat().st_mtime < oldest:
                with FileLock(folder.with_suffix(".lock"), timeout=0):
                    shutil.rmtree(folder)
