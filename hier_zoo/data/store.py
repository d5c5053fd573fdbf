"""Decoded images on disk, so that a photo is decoded once and memory use does not grow with the data.

Each source and shape has one folder in the cache, holding one file: rows of pixels, then a
(file key, pixel digest) pair for each row, then a checksum of those pairs. The file is never
changed. When photos are, a new file takes over the rows that still hold, and the old one is deleted.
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
import PIL
from filelock import FileLock
from tqdm import tqdm

from hier_zoo.data.images import decode_stream
from hier_zoo.data.pixels import SelectedImages, blocks, digest
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PathLike, cache_folder, replacing

VERSION = 1  # Raise it when the layout or the preparation of an image changes.
KEPT_DAYS = 30
_INDEX = np.dtype([("key", "<u8"), ("digest", "<u8")])
_CHECKSUM_BYTES = 8
_MOVE_CACHE = "Set HIER_ZOO_CACHE to a writable folder with room, or lower image_size (--image-size)."


class Store:
    """One file of the cache. Threads may share it, and it stays readable after a newer one replaces it."""

    def __init__(self, path: Path, image_shape: tuple[int, ...]) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._seeking = threading.Lock()
        self._row_bytes = int(np.prod(image_shape))
        count = max(0, path.stat().st_size - _CHECKSUM_BYTES) // (self._row_bytes + _INDEX.itemsize)
        self.shape = (count, *image_shape)
        with path.open("rb") as file:
            file.seek(count * self._row_bytes)
            pairs, checksum = file.read(count * _INDEX.itemsize), file.read()
        # A damaged file holds nothing, so its images are decoded again.
        self.index = np.frombuffer(pairs if checksum == _checksum(pairs) else b"", _INDEX)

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


def cached_images(files: Sequence[PathLike], shape: Sequence[int]) -> SelectedImages:
    """All the files as `(n, *shape)` images on disk. Raises if any cannot be read."""
    images, unreadable = readable_images(files, shape)
    if unreadable:
        raise InputError(describe_unreadable(files, unreadable) + "\nReplace them with intact copies.")
    return images


def describe_unreadable(files: Sequence[PathLike], reasons: dict[int, str]) -> str:
    lines = [f"{os.fspath(files[row])}: {reason}" for row, reason in reasons.items()]
    # A list that long means one mistake, such as a wrong folder, and not that many bad files.
    most = 1000 if len(lines) < len(files) else 10
    return f"{len(lines):,} of {len(files):,} images cannot be read:\n  " + listed(lines, most, "\n  ")


def readable_images(
    files: Sequence[PathLike], shape: Sequence[int], source: PathLike | None = None
) -> tuple[SelectedImages, dict[int, str]]:
    """The files that can be read, in order, and the reason for each position that cannot.

    `source` is the folder or table that lists the files. With it, the cache is updated when the
    list changes; without, each list has a cache of its own.
    """
    image_shape = tuple(map(int, shape))
    owner = os.path.realpath(source) if source else "\n".join(map(os.path.abspath, files))
    name = digest(os.fsencode(f"{VERSION} {PIL.__version__} {image_shape} {owner}"))
    folder = cache_folder() / "images" / f"{name:016x}"
    keys = np.fromiter(map(_file_key, files), np.uint64, len(files))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            folder.mkdir(exist_ok=True)
            os.utime(folder)
            store, reasons = _up_to_date(folder, files, keys, image_shape)
        _delete_unused(folder.parent)
    except OSError as error:
        raise InputError(f"Cannot keep decoded images in {folder}: {error}. {_MOVE_CACHE}") from error
    rows = _rows_of(keys, store.index["key"])
    unreadable = {row: reasons[keys[row]] for row in np.flatnonzero(rows < 0).tolist()}
    rows = rows[rows >= 0]
    return SelectedImages(store, rows, store.index["digest"][rows]), unreadable


def _file_key(file: PathLike) -> int:
    """Changes with the file. The inode and change time catch a swap that keeps size and date."""
    try:
        status = os.stat(file)  # noqa: PTH116
        state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    except (OSError, ValueError):
        state = "missing"
    return digest(os.fsencode(f"{os.path.abspath(file)} {state}"))  # noqa: PTH100


def _rows_of(keys: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Where each key is in `stored`, or -1."""
    if not len(stored):
        return np.full(len(keys), -1)
    order = np.argsort(stored)
    rows = order[np.searchsorted(stored[order], keys).clip(max=len(stored) - 1)]
    return np.where(stored[rows] == keys, rows, -1)


def _up_to_date(
    folder: Path, files: Sequence[PathLike], keys: np.ndarray, shape: tuple[int, ...]
) -> tuple[Store, dict[int, str]]:
    """A store with every readable file, and the others' reasons by key. The caller holds the lock."""
    newest = max(folder.glob("[!.]*.pixels"), key=os.path.getmtime, default=None)
    old = Store(newest, shape) if newest else None
    _delete_others(folder, newest)
    old_index = old.index if old is not None else np.empty(0, _INDEX)
    distinct = np.sort(np.unique(keys, return_index=True)[1])
    old_rows = _rows_of(keys[distinct], old_index["key"])
    missing, kept = distinct[old_rows < 0], old_rows[old_rows >= 0]
    reasons: dict[int, str] = {}

    def newly_decoded() -> Iterator[tuple[int, np.ndarray]]:
        decoded = decode_stream((files[row] for row in missing), shape)
        bar = tqdm(decoded, "Reading images", len(missing), leave=False, unit="image", delay=1, disable=None)
        for key, (_, image, reason) in zip(keys[missing], bar, strict=True):
            if image is None:
                reasons[key] = str(reason)
            else:
                yield key, image

    # Failures are not remembered, as they may pass. Meeting them again does not rewrite the store.
    fresh = newly_decoded()
    first = list(islice(fresh, 1))
    if old is not None and not first:
        return old, reasons
    needed, free = len(distinct) * int(np.prod(shape)), shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(f"they need {needed / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB is free")
    retained = () if old is None else chain.from_iterable(blocks(SelectedImages(old, kept)))
    path = folder / f"{uuid.uuid4().hex}.pixels"
    _write(path, chain(first, fresh, zip(old_index["key"][kept], retained, strict=True)), len(distinct))
    _delete_others(folder, path)
    return Store(path, shape), reasons


def _write(path: Path, images: Iterable[tuple[int, np.ndarray]], most: int) -> None:
    index = np.empty(most, _INDEX)
    count = 0
    try:
        with replacing(path) as scratch, scratch.open("wb", buffering=1 << 20) as file:
            for key, image in images:
                file.write(image.data)
                index[count] = key, digest(image)
                count += 1
            pairs = index[:count].tobytes()
            file.write(pairs + _checksum(pairs))
    except InputError as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None  # Reported with the way to move the cache.
        raise


def _checksum(pairs: bytes) -> bytes:
    return digest(pairs).to_bytes(_CHECKSUM_BYTES, "little")


def _delete_others(folder: Path, keep: Path | None) -> None:
    """Older stores, and what a killed process left."""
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
